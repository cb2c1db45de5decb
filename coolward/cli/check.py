"""`check`."""

from typing import Annotated, Any

from cyclopts import Parameter

from coolward.cli.options import Json, SiteFile
from coolward.cli.output import print_json, print_table


def check(
    site: SiteFile,
    /,
    *,
    offline: Annotated[bool, Parameter(help="Only validate the files.")] = False,
    json: Json = False,
) -> int:
    """Validate a site file, and read every point once. Never writes."""
    import asyncio

    from coolward.drivers.survey import survey
    from coolward.policies.policy import open_policy
    from coolward.site.load import load_site
    from coolward.site.policy import OnnxSpec

    loaded, notes = load_site(site), []
    if isinstance(loaded.policy, OnnxSpec) and not loaded.policy.file.exists():
        notes.append(f"The policy {loaded.policy.file} is not there yet. `run` and `simulate` need it.")
    else:
        open_policy(loaded, loaded.policy)
    if loaded.heartbeat is None:
        notes.append("There is no [heartbeat], so the site can run in shadow but not live.")
    points = [] if offline else asyncio.run(survey(loaded))
    bad = [point for point in points if point.problem]

    if json:
        report: dict[str, Any] = {"site": loaded.name, "passed": not bad, "notes": notes, "points": points}
        print_json(report)
        return int(bool(bad))
    counts = {"point": loaded.points, "device": loaded.devices, "zone": loaded.zones, "control": loaded.controls}
    print(f"{site} is valid:", ", ".join(f"{len(of)} {what}{'s' * (len(of) != 1)}" for what, of in counts.items()))
    for note in notes:
        print(note)
    if points:
        rows = [
            (p.name, p.device, p.address, _number(p.raw, 10), _number(p.value, 6), p.unit, p.problem or "good")
            for p in points
        ]
        print_table(("point", "device", "address", "raw", "value", "unit", "quality"), rows, right=(3, 4))
        print(f"{len(bad)} of {len(points)} points have no good reading." if bad else "Every point has a good reading.")
    return int(bool(bad))


def _number(value: float, digits: int) -> str:
    return f"{value:.{digits}g}".replace("nan", "")
