"""`run`, and the commands that operate a daemon."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from coolward.cli.options import Duration, Json, SiteFile, StateDir, positive, seconds
from coolward.cli.output import print_json
from coolward.site.errors import BadInput

if TYPE_CHECKING:
    from coolward.daemon.state import StateFolder

OptionalSite = Annotated[Path | None, Parameter(help="The site file. With --state it is not read.")]


def run(
    site: SiteFile,
    /,
    *,
    mode: Annotated[Literal["shadow", "live"] | None, Parameter(help="In place of the file's mode.")] = None,
    rectifier: Annotated[
        Literal["best", "nameplate", "fitted"], Parameter(help="best is the model that `fit` validated, if any.")
    ] = "best",
    state: StateDir = None,
    duration: Duration = None,
    speed: Annotated[float, Parameter(show=False)] = 1.0,
) -> int:
    """Run the daemon. It logs JSON lines, and hands the equipment back when it stops."""
    import asyncio

    from coolward.cli.signals import stop_on_signal
    from coolward.daemon.clock import Clock, check_speed
    from coolward.daemon.logs import DecisionLog, log_json_lines
    from coolward.daemon.service import Daemon
    from coolward.daemon.state import StateFolder
    from coolward.site.load import load_site
    from coolward.site.site import Mode

    loaded, duration_s = load_site(site), seconds("--duration", duration)
    check_speed(loaded, speed)
    folder = StateFolder(state) if state else StateFolder.default(loaded.name)
    daemon = Daemon(loaded, Mode(mode or loaded.mode), folder, Clock(positive("--speed", speed, 10_000)), rectifier)

    async def serve() -> bool:
        stop_on_signal(daemon.stop, duration_s)
        return await daemon.run(DecisionLog(loaded, live=(mode or loaded.mode) != Mode.SHADOW))

    log_json_lines()
    return int(not asyncio.run(serve()))


def ack(site: OptionalSite = None, /, *, state: StateDir = None, json: Json = False) -> None:
    """Clear latched trips, and take back controls that a person has changed."""
    import asyncio

    from coolward.daemon.control import send
    from coolward.site.decision import Action

    reply = asyncio.run(send(_folder(site, state), Action.ACK, 60))
    if json:
        print_json(reply)
    else:
        print(f"Acknowledged. The site is in {reply['state']}: {reply['reason']}.")


def release(
    site: OptionalSite = None,
    /,
    *,
    state: StateDir = None,
    force: Annotated[
        bool, Parameter(help="Restore everything, even with a hot zone or after a fire interlock.")
    ] = False,
    timeout: Annotated[str, Parameter(help="How long to keep trying a device that fails.")] = "30s",
    json: Json = False,
) -> int:
    """Hand the equipment back to the BMS, whether the daemon is running or dead."""
    import asyncio

    from coolward.daemon.release import release

    report: dict[str, Any] = asyncio.run(release(_folder(site, state), seconds("--timeout", timeout) or 0, force=force))
    if json:
        print_json(report)
    else:
        for name, outcome in report["outcomes"].items():
            print(f"{name}: {outcome}")
        print(report["summary"])
    return int(not report["released"])


def _folder(site: Path | None, state: Path | None) -> StateFolder:
    from coolward.daemon.state import StateFolder
    from coolward.site.table import read_toml

    if state:
        return StateFolder(state)
    # Only the name is read, so that a mistake elsewhere in the file cannot stop a release.
    if site and isinstance(name := read_toml(site).get("name"), str):
        return StateFolder.default(name)
    raise BadInput("Name the site file, or the daemon's state folder with --state.")
