"""Mistakes that lie between tables."""

import math
from collections.abc import Iterator

from coolward.site.controls import Regulates
from coolward.site.errors import Mistake
from coolward.site.points import POLLS_TO_STALE
from coolward.site.quantities import TEMPERATURE
from coolward.site.site import Site

_LEAST_RISE_K, _MOST_RISE_K = 1.0, 60.0
_LEAST_HEAT_MAX_C, _LEAST_SETPOINT_C = 10.0, 2.0


def check(site: Site) -> None:
    """Raises the first `Mistake`, with its full key."""
    for find in _timing, _cooling, _steering, _addresses, _ranges, _sizes:
        for key, message in find(site):
            raise Mistake(message, key)


type _Found = Iterator[tuple[str, str]]


def _timing(site: Site) -> _Found:
    if site.control_period_s < site.poll_period_s:
        yield "control_period", f"is shorter than poll_period. Make it at least {site.poll_period_s:g}s."
    if site.heartbeat and site.heartbeat.timeout_s < (least_s := POLLS_TO_STALE * site.poll_period_s):
        mend = f"Make it at least {least_s:g}s, here and in the BMS, or shorten poll_period."
        yield "heartbeat.timeout", f"is under {POLLS_TO_STALE} polls, so one late poll would drop the site. {mend}"


def _cooling(site: Site) -> _Found:
    holds_warm_air = {
        (site.units[unit].zone, control.regulates.of_warm_air)
        for control in site.controls
        if control.regulates.cools == "down"
        for unit in control.units
    }
    for at, zone in enumerate(site.zones):
        units = [unit for unit in site.units if unit.zone == at]
        air = [unit for unit in units if unit.kind.moves_air]
        if not air:
            yield f"zones.{zone.name}", f'has no air unit. Give a crac, crah or dx zone = "{zone.name}".'
        if sum(unit.heat_share_pct or 0 for unit in units) >= 100:
            yield f"zones.{zone.name}", "has units whose heat_share adds up to 100 % or more. Leave the air its part."
        if zone.reserve and zone.reserve.units_lost >= len(air):
            yield f"zones.{zone.name}.reserve.units_lost", f"leaves no air unit. Make it less than {len(air)}."
        if {(at, True), (at, False)} <= holds_warm_air:
            yield f"zones.{zone.name}", "has controls of both supply and return air, which would fight. Keep one kind."
    for loop in site.loops:
        if loop.source is not None and site.loops[loop.source].source is not None:
            yield f"loops.{loop.name}.source", "names a loop that has a source itself. Name the one with the chiller."


def _steering(site: Site) -> _Found:
    steered: dict[tuple[str, object], str] = {}
    for control, zones in zip(site.controls, site.zones_served, strict=True):
        key = f"controls.{control.name}"
        if control.loop is not None and site.loops[control.loop].owner == "external":
            yield f"{key}.loop", "is external, so we may not set it. Give the loop a `requests` point instead."
        if not zones:
            yield f"{key}.loop", "feeds no unit. Name it in a unit's `loop`."
        if any(not site.units[at].kind.moves_air for at in control.units):
            yield f"{key}.units", "names a rear_door or cdu. Steer its water instead, with `loop`."
        how = control.regulates if control.regulates is Regulates.STANDBY else control.regulates.cools
        things = [f"unit {site.units[at].name}" for at in control.units]
        for thing in things if control.loop is None else [f"loop {site.loops[control.loop].name}"]:
            if (other := steered.setdefault((thing, how), control.name)) != control.name:
                yield key, f"steers {thing} as controls.{other} does. Keep one."


def _addresses(site: Site) -> _Found:
    """No register has two writers. Controls may share the points of their sequences."""
    writers = [(f"controls.{c.name}.point", f"controls.{c.name}", at) for c in site.controls for at in c.points]
    writers += [("heartbeat.point", "the heartbeat", at) for at in (site.heartbeat.points if site.heartbeat else ())]
    writers += [
        (f"loops.{p.name}.requests", f"loops.{p.name}", p.requests) for p in site.loops if p.requests is not None
    ]
    writers += [
        (f"controls.{c.name}", "a sequence", step.point)
        for c in site.controls
        for step in c.acquire + c.commit + c.release
    ]
    if site.facility.alarm_summary is not None:
        writers.append(("facility.alarm_summary", "the alarm summary", site.facility.alarm_summary))
    taken: dict[tuple[object, object], str] = {}
    for key, writer, at in writers:
        point = site.points[at]
        device = site.devices[point.device]
        for cell in point.location.cells:
            if (other := taken.setdefault((device.connection.identity, cell), writer)) != writer:
                yield key, f"writes {cell} of {device.name}, as {other} does. Give each its own address."


def _ranges(site: Site) -> _Found:
    """Whatever may be written fits its register."""
    for control in site.controls:
        key = f"controls.{control.name}"
        raws = [(f"{key}.{end}", at, (value - site.points[at].offset) / site.points[at].gain)
                for at in control.points for end, value in (("min", control.min), ("max", control.max))]  # fmt: skip
        yield from _overflows(site, raws)
        for sequence in "acquire", "commit", "release":
            steps = [(f"{key}.{sequence}", step.point, step.value) for step in getattr(control, sequence)]
            yield from _overflows(site, steps, exact=True)
        for point in (site.points[at] for at in control.points if site.points[at].location.whole):
            counts = control.resolution / abs(point.gain)
            if counts < 0.999 or abs(counts - round(counts)) > 1e-3:
                mend = f"Make it a multiple of {abs(point.scale):g} {point.unit}."
                yield f"{key}.resolution", f"is not a whole number of counts of {point.name!r}. {mend}"
    if (shown := site.facility.alarm_summary) is not None:
        yield from _overflows(site, [("facility.alarm_summary", shown, 3 / site.points[shown].gain)], exact=True)
    if beat := site.heartbeat:
        yield from _overflows(site, [("heartbeat.value", at, beat.raw(0)) for at in beat.points], exact=True)


def _sizes(site: Site) -> _Found:
    """Figures that no real site has, which a wrong unit or a slip of the name gives."""
    mend = "Check the number and its unit."
    written = {at for control in site.controls for at in (*control.points, *control.feedback)}
    for at, zone in enumerate(site.zones):
        key, units = f"zones.{zone.name}", [unit for unit in site.units if unit.zone == at]
        flows_kg_s = [unit.rated_airflow_kg_s or math.nan for unit in units if unit.kind.moves_air]
        rise_k = zone.rated_it_power_kw * (1 - sum(unit.heat_share_pct or 0 for unit in units) / 100) / sum(flows_kg_s)
        if rise_k < _LEAST_RISE_K or rise_k > _MOST_RISE_K:
            message = f"would warm its units' rated_airflow by {rise_k:.3g} K, where 5 to 20 K is usual."
            yield f"{key}.rated_it_power", f"{message} Check both numbers and their units."
        for place, limit in enumerate(zone.limits, 1):
            if limit.role.dimension == TEMPERATURE and (limit.heat_max_c or math.inf) < _LEAST_HEAT_MAX_C:
                yield f"{key}.limits[{place}].max", f"is {limit.heat_max_c:.3g} °C, which no hall can keep. {mend}"
            for point in written.intersection(limit.points):
                yield f"{key}.limits[{place}].points", f"{site.point_names[point]!r} is a setpoint. Name a sensor."
    for control in site.controls:
        if control.regulates.dimension == TEMPERATURE and control.min < _LEAST_SETPOINT_C:
            yield f"controls.{control.name}.min", f"is {control.min:.3g} °C, at which coils freeze. {mend}"


def _overflows(site: Site, raws: list[tuple[str, int, float]], *, exact: bool = False) -> _Found:
    for key, at, raw in raws:
        name, kept = site.points[at].name, site.points[at].location
        if not kept.span[0] <= raw <= kept.span[1] or (exact and kept.whole and raw % 1):
            yield (
                key,
                f"is {raw:g} raw, which the {kept.type} of {name!r} cannot hold. Check its type and scale.",
            )
