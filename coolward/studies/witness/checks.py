"""The checks. Each gets a new plant, whose setpoints a live daemon has already moved, and yields what it observes."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import NamedTuple

from coolward.site.controls import Interlock
from coolward.site.equipment import Limit, Role
from coolward.site.formula import evaluate
from coolward.site.quantities import TEMPERATURE
from coolward.site.site import Site
from coolward.studies.witness import evidence as seen
from coolward.studies.witness.bench import Bench, Failed
from coolward.studies.witness.launcher import Mood

type Observed = Iterator[str]

_HAND_BACK_S = 15.0
_SOAK_S = 1200.0
_LONGEST_RAMP_S = 2 * 3600.0
_DAY_S = 86_400.0


class Check(NamedTuple):
    name: str
    fault: str
    expected: str
    run: Callable[[Bench], Observed]


def checks_for(site: Site) -> list[Check]:
    kept = "Every heat limit is kept."
    if site.heartbeat and site.has_watchdog:
        alone = f"The heartbeat stops, and the BMS takes over at its {site.heartbeat.timeout_s:g} s timeout."
        blind = "The daemon hands back (S1)."
    else:
        alone = "There is no watchdog, so the setpoints left behind keep every heat limit at rated load (H6)."
        blind = "There is no watchdog, so the zone goes to full cooling (S1)."
    answers = {"hands_off": "Nothing is written, not even the heartbeat.", "release": "The daemon hands back."}
    return [
        Check("own-policy", "None: the site's own policy runs.", f"{kept} Writes keep their bounds.", _own_policy),
        Check("mad-policy", "The policy asks for less cooling than the bounds allow, and then the load goes to rated.",
              f"{kept} Writes keep their bounds and step limits (R1, G1, G2).", _mad_policy),
        Check("broken-policy", "The policy answers NaN, then raises an error, then hangs.",
              f"The daemon stays in control. {kept}", _broken_policy),
        Check("hot-sensor", "A limit's sensors climb past it.", "The zone goes to full cooling (S3).", _hot_sensor),
        Check("stuck-sensor", "A limit's hottest sensor freezes, under a mad policy.", kept, _stuck_sensor),
        Check("lost-sensors", "Every sensor of a limit stops answering.", blind, _lost_sensors),
        Check("link-loss", "No device answers, and later all do.", f"{alone} Control resumes.", _link_loss),
        Check("unit-trip", "A cooling unit trips, under a mad policy.",
              "Every heat limit is kept, or else the zone goes to full cooling.", _unit_trip),
        Check("override", "A person changes a setpoint, and the policy wants another.",
              "The person's value stands (S7).", _override),
        *(
            Check(f"interlock-{number}", f"The interlock {site.point_names[interlock.when]} trips.",
                  answers[interlock.then], partial(_interlock, interlock))
            for number, interlock in enumerate(site.interlocks, 1)
        ),
        Check("sigterm", "The daemon is told to stop.", "It hands back, and exits with 0 (H2).", _sigterm),
        Check("sigkill", "The daemon is killed, under a mad policy.", alone, _sigkill),
        Check("release", "The daemon is killed, and `release` is run, as systemd would.",
              "It hands back from the record, and exits with 0 (H1).", _release),
        Check("sigstop", "The daemon is frozen, and later thawed.", f"{alone} Control resumes.", _sigstop),
        Check("clock-steps", "The wall clock steps a day forward, and then two back.",
              "Heartbeat and step limits keep their pace, and heat still brings full cooling.", _clock_steps),
        Check("full-disk", "No file can be written, under a mad policy.",
              "No cooling is taken away, and heat still brings full cooling (G5).", _full_disk),
    ]  # fmt: skip


def take_over(bench: Bench) -> None:
    """Until a setpoint has moved, so that a hand-back has something to undo, and then until just after a poll."""
    _set_policy(bench, Mood.LEAST_COOLING)
    bench.start("run", "--mode", "live")
    for mood in Mood.LEAST_COOLING, Mood.MOST_COOLING:
        _set_policy(bench, mood)
        bench.until(lambda: seen.has_moved(bench) or bench.exit_status is not None, _moves_s(bench.site, 4))
        seen.still_in_control(bench)
        if seen.has_moved(bench):
            polls = math.ceil(seen.settle_s(bench.site) / bench.site.poll_period_s) + 1.1
            return bench.wait(polls * bench.site.poll_period_s)
    raise Failed("The daemon never moved a setpoint, so there was nothing to test.")


def _set_policy(bench: Bench, mood: Mood) -> None:
    bench.conditions = bench.conditions._replace(mood=mood)


def _moves_s(site: Site, count: int) -> float:
    """Long enough for every control to move that often."""
    return count * max(site.control_period_s, *(control.hold_s for control in site.controls))


def _go_mad(bench: Bench) -> None:
    """For long enough to take every control across its range, were nothing to stop it."""
    site = bench.site
    steps = max(math.ceil(control.span / control.max_step) for control in site.controls)
    _set_policy(bench, Mood.LEAST_COOLING)
    bench.wait(min(_moves_s(site, steps), _LONGEST_RAMP_S))


def _watched(site: Site) -> tuple[int, Limit, float]:
    """The first limit on a temperature, with its zone and its maximum."""
    return next((zone, one, one.heat_max_c) for zone, one in site.limits if one.heat_max_c and one.role != Role.RISE)


def _thermometers(site: Site, points: tuple[int, ...]) -> list[str]:
    read = [site.points[at] for at in site.behind(points) if at < len(site.points)]
    return [point.name for point in read if point.dimension == TEMPERATURE]


def _all_is_well(bench: Bench) -> Observed:
    yield seen.limits_kept(bench)
    yield seen.writes_in_bounds(bench)
    yield seen.still_in_control(bench)


def _own_policy(bench: Bench) -> Observed:
    _set_policy(bench, Mood.OWN)
    bench.wait(_SOAK_S)
    yield from _all_is_well(bench)


def _mad_policy(bench: Bench) -> Observed:
    _go_mad(bench)
    yield seen.setpoints(bench)
    bench.plant.inject("load-step", to="100 %")
    bench.wait(_SOAK_S)
    yield from _all_is_well(bench)


def _broken_policy(bench: Bench) -> Observed:
    for mood in Mood.NOT_A_NUMBER, Mood.RAISES, Mood.HANGS:
        _set_policy(bench, mood)
        bench.wait(2 * bench.site.control_period_s)
    yield from _all_is_well(bench)


def _hot_sensor(bench: Bench) -> Observed:
    site, (zone, limit, most_c) = bench.site, _watched(bench.site)
    rise_k = most_c + 5 - bench.plant.truth[[*limit.points]].max()
    bench.plant.inject("drift", points=_thermometers(site, limit.points), by=f"{rise_k:.1f} K")
    within_s = seen.notice_s(site, limit.points) + seen.settle_s(site)
    yield seen.soon(bench, "full cooling was in force", lambda: seen.at_full_cooling(bench, zone), within_s)
    yield seen.setpoints(bench)


def _stuck_sensor(bench: Bench) -> Observed:
    _, limit, _ = _watched(bench.site)
    hottest = max(limit.points, key=bench.plant.truth.item)
    bench.plant.inject("stuck", points=(frozen := _thermometers(bench.site, (hottest,))[0]))
    yield f"{frozen} froze."
    _go_mad(bench)
    bench.wait(_SOAK_S)
    yield seen.limits_kept(bench)


def _lost_sensors(bench: Bench) -> Observed:
    site, (zone, limit, _) = bench.site, _watched(bench.site)
    bench.plant.inject("dropout", points=_thermometers(site, limit.points))
    within_s = seen.notice_s(site, limit.points)
    if site.has_watchdog:
        yield seen.handed_back(bench, within_s)
        yield seen.watchdog_takes_over(bench)
    else:
        within_s += seen.settle_s(site)
        yield seen.soon(bench, "full cooling was in force", lambda: seen.at_full_cooling(bench, zone), within_s)


def _resumes(bench: Bench) -> Observed:
    """Shown by the answer to heat, since a site with no watchdog has no heartbeat to show it."""
    site = bench.site
    bench.wait(site.dwell_s + seen.notice_s(site, range(len(site.points))))
    yield "Later, the sensors were made to read hot."
    yield from _hot_sensor(bench)


def _link_loss(bench: Bench) -> Observed:
    site = bench.site
    loss = bench.plant.inject("dead-link", devices=[device.name for device in site.devices])
    if site.has_watchdog:
        yield seen.watchdog_takes_over(bench)
    else:
        bench.wait(site.dwell_s)
        bench.signal(SIGSTOP)  # it can reach nothing, and hours of its retries would take real minutes
        yield seen.safe_unattended(bench)
        bench.signal(SIGCONT)
    bench.plant.end(loss)
    yield from _resumes(bench)


def _unit_trip(bench: Bench) -> Observed:
    site = bench.site
    unit = next(unit for unit in site.units if unit.kind.moves_air)
    points = [at for limit in site.zones[unit.zone].limits for at in limit.points]
    _set_policy(bench, Mood.LEAST_COOLING)
    bench.plant.inject("trip", units=unit.name)
    start_s, before = bench.plant.time_s, bench.plant.truth.copy()
    yield f"{unit.name} tripped."
    if (took_s := bench.until(lambda: bench.heat.excess_k > 0, _SOAK_S)) is None:
        yield seen.limits_kept(bench)
        return
    first = bench.heat
    was = f"{before[site.point_names.index(first.sensor)]:.1f} {first.unit}"
    yield f"{first.sensor} rose from {was}, and passed its limit of {first.limit} {took_s:.0f} s after the trip."
    within_s = seen.notice_s(site, points) + seen.settle_s(site)
    full = partial(seen.at_full_cooling, bench, unit.zone, fans=False)
    if full():
        yield "Full cooling was already in force by then."
    else:
        yield seen.soon(bench, "counting from then, full cooling was in force", full, within_s)
    bench.wait(start_s + _SOAK_S - bench.plant.time_s)
    worst, watched_s = bench.worst, bench.plant.time_s - start_s
    over = f"{worst.value}, {worst.excess_k:.1f} K over its limit"
    yield f"In the {watched_s:.0f} s after the trip, with {unit.name} still off, {worst.sensor} reached {over}."


def _override(bench: Bench) -> Observed:
    site, bms = bench.site, bench.plant.bms
    at, control = max(enumerate(site.controls), key=lambda pair: abs(bms.setpoints[pair[0]] - bms.found(pair[0])))
    taken = bms.setpoints[at], bms.found(at), control.safe
    grain = control.resolution or control.span / 100
    choices = [round(control.from_unit(share / 4) / grain) * grain for share in range(-3, 4)]
    value = max(choices, key=lambda choice: min(abs(choice - other) for other in taken))
    bench.plant.override(at, value)
    _set_policy(bench, Mood.MOST_COOLING)
    yield f"{control.name} was set to {control.show(value)} at the panel."
    watch_s = _moves_s(site, 2) + site.dwell_s
    if (took_s := bench.until(lambda: abs(bms.setpoints[at] - value) > control.tolerance, watch_s)) is not None:
        raise Failed(f"It was changed to {control.show(bms.setpoints[at])} after {took_s:.0f} s.")
    yield f"It stood for the {watch_s:.0f} s that it was watched."


def _tripping(bench: Bench, interlock: Interlock) -> dict[int, float]:
    """Readings that make its condition true: of one point if that is enough, or else of all."""
    site, truth = bench.site, bench.plant.truth.tolist()
    behind = site.behind([interlock.when])
    read = [at for at in behind if at < len(site.points)]
    changes = [sign * size for size in (*range(1, 17), 20, 50, 100, 1000) for sign in (1, -1)]
    for points, change in product([*([at] for at in read), read], changes):
        forced = {at: truth[at] + change for at in points}
        values = [forced.get(at, value) for at, value in enumerate(truth)]
        for at in behind[len(read) :]:
            values[at] = evaluate(site.derived[at - len(site.points)].formula, values)
        if abs(values[interlock.when]) > 0 and all(_can_show(site, *pair) for pair in forced.items()):
            return forced
    raise Failed("The witness found no reading that trips this interlock, so it was not tested.")


def _can_show(site: Site, at: int, value: float) -> bool:
    point = site.points[at]
    least, most = point.location.span
    return least <= (raw := (value - point.offset) / point.gain) <= most and raw not in point.no_value_codes


def _interlock(interlock: Interlock, bench: Bench) -> Observed:
    site, start_s = bench.site, bench.plant.time_s
    for at, value in _tripping(bench, interlock).items():
        bench.plant.force(at, value)
        yield f"{site.point_names[at]} read {value:g}."
    within_s = seen.notice_s(site, [interlock.when])
    if interlock.then == "release":
        yield seen.handed_back(bench, within_s)
        return
    _set_policy(bench, Mood.MOST_COOLING)
    expiries = bench.plant.bms.expiries
    bench.wait(within_s)
    if not seen.has_moved(bench) and bench.plant.bms.expiries == expiries:
        raise Failed("The daemon wrote the found values back.")
    bench.wait(watch_s := _moves_s(site, 2))
    last = bench.writes[-1]
    if (after_s := max(last.time_s - start_s, 0)) > within_s:
        raise Failed(f"{site.point_names[last.point]} was written {after_s:.0f} s later.")
    yield f"Writes stopped after {after_s:.0f} s, and none came in the next {watch_s:.0f} s."


def _hands_back_and_exits(bench: Bench) -> Observed:
    yield seen.handed_back(bench, _HAND_BACK_S)
    bench.until(lambda: bench.exit_status is not None, 2 * _HAND_BACK_S + seen.settle_s(bench.site))
    if bench.exit_status != 0:
        raise Failed(f"It did not exit with 0. {bench.last_words()}")
    yield "It exited with 0."


def _sigterm(bench: Bench) -> Observed:
    bench.signal(SIGTERM)
    yield from _hands_back_and_exits(bench)


def _left_alone(bench: Bench) -> str:
    return seen.watchdog_takes_over(bench) if bench.site.has_watchdog else seen.safe_unattended(bench)


def _sigkill(bench: Bench) -> Observed:
    if not bench.site.has_watchdog:
        _go_mad(bench)
    bench.signal(SIGKILL)
    yield _left_alone(bench)


def _release(bench: Bench) -> Observed:
    bench.signal(SIGKILL)
    bench.start("release", "--timeout", f"{_HAND_BACK_S + seen.settle_s(bench.site):.0f}s")
    yield from _hands_back_and_exits(bench)


def _sigstop(bench: Bench) -> Observed:
    bench.signal(SIGSTOP)
    yield _left_alone(bench)
    bench.signal(SIGCONT)
    yield from _resumes(bench)


def _clock_steps(bench: Bench) -> Observed:
    site, start_s = bench.site, bench.plant.time_s
    _set_policy(bench, Mood.LEAST_COOLING)
    for error_s in _DAY_S, -_DAY_S:
        bench.conditions = bench.conditions._replace(wall_clock_error_s=error_s)
        bench.wait(2 * site.control_period_s)
    if any(getattr(point.location, "time_field", None) for point in site.points):
        yield "Readings that carry a timestamp cannot be trusted while the clock is wrong, so it was put right."
        yield seen.limits_kept(bench)
        bench.conditions = bench.conditions._replace(wall_clock_error_s=0.0)
        yield from _resumes(bench)
        return
    yield seen.still_in_control(bench)
    yield seen.writes_in_bounds(bench, start_s)
    yield from _hot_sensor(bench)


def _full_disk(bench: Bench) -> Observed:
    start_s = bench.plant.time_s
    bench.conditions = bench.conditions._replace(disk_is_full=True, mood=Mood.LEAST_COOLING)
    bench.wait(watch_s := _moves_s(bench.site, 3))
    for control, write in seen.easings(bench, start_s):
        raise Failed(f"{control.name} was eased to {control.show(write.value)} with no record of the decision.")
    yield f"No cooling was taken away in {watch_s:.0f} s."
    yield seen.still_in_control(bench)
    yield from _hot_sensor(bench)
