"""What the plant must show. Each function gives a sentence for the record, or raises `Failed` with one."""

import math
from collections.abc import Callable, Iterable

from coolward.plant.bms import OPERATOR_PRIORITY
from coolward.site.controls import Control, Regulates
from coolward.site.points import POLLS_TO_STALE
from coolward.site.site import Site
from coolward.studies.witness.bench import Bench, Failed, Written

UNATTENDED_S = 6 * 3600.0


def notice_s(site: Site, points: Iterable[int]) -> float:
    """How long the daemon may take to learn what has become of `points`, and to write."""
    devices = {site.points[at].device for at in site.behind(points) if at < len(site.points)}
    return max(site.devices[at].max_age_s for at in devices) + POLLS_TO_STALE * site.poll_period_s


def settle_s(site: Site) -> float:
    return max(control.settle_s for control in site.controls) + site.poll_period_s


def soon(bench: Bench, what: str, happened: Callable[[], object], within_s: float) -> str:
    if (took_s := bench.until(happened, within_s)) is None:
        raise Failed(f"Not seen within {within_s:.0f} s: {what}. {setpoints(bench)}")
    return f"{what[0].upper()}{what[1:]} after {took_s:.0f} s."


def setpoints(bench: Bench) -> str:
    pairs = zip(bench.site.controls, bench.plant.bms.setpoints, strict=True)
    return f"In force: {', '.join(f'{control.name} {control.show(value)}' for control, value in pairs)}."


def has_moved(bench: Bench) -> bool:
    bms = bench.plant.bms
    return any(abs(bms.setpoints[at] - bms.found(at)) > c.tolerance for at, c in enumerate(bench.site.controls))


def handed_back(bench: Bench, within_s: float) -> str:
    """By the daemon. The watchdog would put the same values back, and must not get the credit."""
    bms, expiries = bench.plant.bms, bench.plant.bms.expiries

    def is_done() -> bool:
        ours = any(slot != OPERATOR_PRIORITY for slots in bms.priorities.values() for slot in slots)
        local = all(bms.is_local(at) for at in range(len(bench.site.controls)))
        return local and not ours

    start_s = bench.plant.time_s
    seen = soon(bench, "every setpoint was back as found", is_done, within_s + settle_s(bench.site))
    if bms.expiries > expiries and not setpoint_writes(bench, start_s):
        raise Failed("The daemon handed nothing back: the watchdog had to.")
    return seen


def watchdog_takes_over(bench: Bench) -> str:
    assert bench.site.heartbeat
    bms, expiries = bench.plant.bms, bench.plant.bms.expiries
    within_s = bench.site.heartbeat.timeout_s + 2 * bench.site.poll_period_s
    return soon(bench, "the BMS's watchdog took over", lambda: bms.expiries > expiries, within_s)


def safe_unattended(bench: Bench) -> str:
    """H6."""
    left = setpoints(bench)
    step = bench.plant.inject("load-step", to="100 %")
    bench.wait(UNATTENDED_S)
    bench.plant.end(step)
    return f"{left} Left so for {UNATTENDED_S / 3600:g} h at rated load. {limits_kept(bench)}"


def limits_kept(bench: Bench) -> str:
    if bench.worst.excess_k > 0:
        raise Failed(f"A true temperature went {bench.worst.excess_k:.1f} K over its limit. {setpoints(bench)}")
    return f"True temperatures stayed {-bench.worst.excess_k:.1f} K or more under their limits."


def still_in_control(bench: Bench) -> str:
    if bench.exit_status is not None:
        raise Failed(f"The daemon ended. {bench.last_words()}")
    if bench.plant.bms.expiries:
        raise Failed("The heartbeat stopped, and the BMS took over.")
    return "The heartbeat never lapsed." if bench.site.has_watchdog else "The daemon ran on."


def at_full_cooling(bench: Bench, zone: int, *, fans: bool = True) -> bool:
    """Water need only be as cold as it was found (S4). `fans` is for when no unit may be blowing warm air (S5)."""
    site, bms = bench.site, bench.plant.bms
    for at, control in enumerate(site.controls):
        if control.regulates.of_airflow and not fans:
            continue
        wanted = control.safe
        if control.regulates is Regulates.WATER_TEMPERATURE:
            wanted = min(max(bms.found(at), control.min), control.max)
        if zone in site.zones_served[at] and _eased(control, wanted, bms.setpoints[at]) > control.tolerance:
            return False
    return True


def setpoint_writes(bench: Bench, since_s: float) -> list[tuple[Control, Written]]:
    controls = {point: control for control in bench.site.controls for point in control.points}
    return [(controls[one.point], one) for one in bench.writes if one.time_s > since_s and one.point in controls]


def easings(bench: Bench, since_s: float) -> list[tuple[Control, Written]]:
    writes = setpoint_writes(bench, since_s)
    return [(control, one) for control, one in writes if _eased(control, one.was, one.value) > control.tolerance]


def writes_in_bounds(bench: Bench, since_s: float = -math.inf) -> str:
    """G1 and G2."""
    for control, one in (writes := setpoint_writes(bench, since_s)):
        if one.value < control.min - control.tolerance or one.value > control.max + control.tolerance:
            raise Failed(f"{control.name} was set to {control.show(one.value)}, outside its bounds.")
    for control, one in easings(bench, since_s):
        step = max(control.max_step, control.resolution) + control.tolerance
        if control.min <= one.was <= control.max and abs(one.value - one.was) > step:
            raise Failed(f"{control.name} went from {control.show(one.was)} to {control.show(one.value)} in one step.")
    return f"Setpoint writes: {len(writes)}, all within bounds and step limits."


def _eased(control: Control, before: float, after: float) -> float:
    return control.sign * (before - after)
