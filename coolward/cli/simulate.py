"""`simulate`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from coolward.cli.options import Json, SiteFile, WorldOptions, positive
from coolward.cli.output import print_json, print_table
from coolward.plant.world import World

MOST_DAYS = 366


def simulate(
    site: SiteFile,
    /,
    *,
    policy: str = "site",
    days: float = 1.0,
    world: WorldOptions = World(),
    rectifier: Literal["nameplate", "none"] = "nameplate",
    guard: Annotated[bool, Parameter(negative="--no-guard")] = True,
    state: Path | None = None,
    json: Json = False,
) -> None:
    """Run the controller against a simulated plant, as fast as it goes.

    Parameters
    ----------
    policy
        site (the file's own), as-found (the plant's own control), trim-respond, pid, full-cooling or hostile.
    days
        Simulated days; fractions work.
    rectifier
        none lets proposals through uncorrected.
    guard
        --no-guard turns off the guard and protect.
    state
        Write a journal in this folder.
    """
    from rich.console import Console
    from rich.progress import Progress

    from coolward.controller import Safeguards
    from coolward.daemon.logs import log_nothing
    from coolward.site.load import load_site
    from coolward.studies.simulate import Study

    positive("--days", days, MOST_DAYS)
    loaded, console = load_site(site), Console(stderr=True)
    log_nothing()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=1)
        study = Study(
            world.plants(loaded), days, world.start_day, lambda _, share: progress.update(task, completed=share)
        )
        figures = study.score(study.run(policy, Safeguards(rectifier != "none", guard), state))
    if json:
        print_json(
            {"simulated": True, "site": loaded.name, "policy": policy, "days": days, "seed": world.seed} | figures
        )
    else:
        print(f"{loaded.name}, {days:g} simulated day{'s' * (days != 1)}, seed {world.seed}")
        print_table(("", policy), [(name, f"{value:g}") for name, value in figures.items()], right=[1])
