"""What each point ought to read, going by its dimension and by its role in the site."""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from coolward.site import quantities as q
from coolward.site.controls import Control
from coolward.site.drafting.overlaps import Overlap, overlaps
from coolward.site.equipment import Role
from coolward.site.formula import Formula, Operation, Reading, points_of
from coolward.site.policy import OnnxSpec
from coolward.site.site import Site


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def show(self, dimension: q.Dimension) -> str:
        low, high = (f"{round(end, 1):g}" for end in self)
        ends = f"at most {high}" if self.low == -math.inf else f"{low} to {high}"
        return f"{f'at least {low}' if self.high == math.inf else ends} {dimension.symbol}"


class Expected(NamedTuple):
    role: str
    possible: Range = Range()
    """Outside this, a reading is not to be believed. A hall that has lost its cooling stays inside."""
    usual: Range = Range()
    """A mistake explains a reading only if mending it lands here."""
    wanted: Range = Range()
    """The site's own limits or bounds. Outside them, a reading may well be true."""


# The top of air that has not been through a server is 60 °C, since rooms in °F read from about 60 up.
_OF_ROLE = {
    Role.INLET: Expected("inlet air", Range(3, 60), Range(12, 35)),
    Role.ROOM: Expected("room air", Range(3, 60), Range(12, 38)),
    Role.RETURN: Expected("return air", Range(3, 75), Range(15, 45)),
    Role.COOLANT_SUPPLY: Expected("supply water", Range(-10, 75), Range(5, 45)),
    Role.COOLANT_RETURN: Expected("return water", Range(-10, 85), Range(8, 55)),
    Role.HUMIDITY: Expected("humidity", Range(1, 102), Range(12, 85)),
    Role.DEW_POINT: Expected("a dew point", Range(-40, 35), Range(-12, 22)),
}
_SUPPLY_AIR = Expected("supply air", Range(1, 60), Range(10, 30))
_OUTDOOR_AIR = Expected("outdoor air", Range(-55, 58), Range(-30, 45))
_OF_DIMENSION = {
    q.TEMPERATURE: Expected("a temperature", Range(-60, 150), Range(-15, 45), wanted=Range(-40, 60)),
    q.PERCENT: Expected("a percentage", Range(-5, 120), Range(0, 100)),
    q.POWER: Expected("a power", Range(-1e6, 1e6), Range(0.1, 5000)),
}
_ANYTHING = Expected("a number")

_LEAST_PEERS = 3
_FAR_K, _FAR_DEVIATIONS = 25.0, 8.0  # wider than a hot spot; °F for °C puts a sensor over 32 K out
_NEAR_K = 8.0
_SWAPPED_K = 3.0  # more than a fan's heat and two sensors' error


def expectations(site: Site, values: Sequence[float]) -> list[Expected]:
    """For each of `site.point_names`."""
    expected = [_OF_DIMENSION.get(point.dimension, _ANYTHING) for point in site.points + site.derived]
    for at, of_role in _roles(site):
        if at is not None:
            expected[at] = of_role
    for at, derived in reversed(list(enumerate(site.derived, len(site.points)))):
        if (whole := expected[at]) is not _OF_DIMENSION.get(derived.dimension, _ANYTHING):
            for part, of_part in _parts(derived.formula, whole):
                if expected[part] is _OF_DIMENSION.get(derived.dimension):
                    expected[part] = of_part
    for _, limit in site.limits:
        if limit.role in (Role.INLET, Role.ROOM, Role.RETURN):
            _narrow_to_peers(limit.points, values, expected)
    for unit in site.units:
        supply, back = unit.supply_temperature, unit.return_temperature
        if supply is not None and back is not None and expected[back].usual.holds(values[back]):
            possible = Range(expected[supply].possible.low, values[back] + _FAR_K)
            expected[supply] = expected[supply]._replace(role="supply air, beside its return", possible=possible)
    return expected


def written_points(site: Site) -> set[int]:
    steps = (step for control in site.controls for step in (*control.acquire, *control.commit, *control.release))
    return {
        *(at for control in site.controls for at in control.points),
        *(step.point for step in steps),
        *(site.heartbeat.points if site.heartbeat else ()),
        *(loop.requests for loop in site.loops if loop.requests is not None),
        *(at for at in [site.facility.alarm_summary] if at is not None),
    }


def used_points(site: Site) -> set[int]:
    """Those that control depends on. In a draft, any of them may come to be."""
    if not (site.zones and site.controls):
        return set(range(len(site.point_names)))
    named = [
        *(at for at, _ in _roles(site)),
        *(at for unit in site.units for at in (unit.running, unit.available)),
        *(loop.valve_position for loop in site.loops),
        *(interlock.when for interlock in site.interlocks),
        *(site.policy.inputs if isinstance(site.policy, OnnxSpec) else ()),
    ]
    used = written_points(site) | {at for at in named if at is not None}
    for at, derived in reversed(list(enumerate(site.derived, len(site.points)))):
        if at in used:
            used |= points_of(derived.formula)
    return used


def shared_addresses(site: Site) -> dict[Overlap, bool]:
    """Each overlap, and whether it fails: the site would then take one reading for two of its sensors."""
    identities = [device.connection.identity for device in site.devices]
    placed = [(identities[point.device], point) for point in site.points]
    found = dict.fromkeys(overlaps(placed), False)
    if site.zones and site.controls:
        feedback = {at for control in site.controls for at in control.feedback}
        sensors = used_points(site) - written_points(site) - feedback
        found |= dict.fromkeys(overlaps(each for at, each in enumerate(placed) if at in sensors), True)
    return found


def swapped_sensors(site: Site, values: Sequence[float]) -> Iterator[tuple[int, int]]:
    """The supply and return of each unit that seems to heat, unless it is known to be stopped."""
    for unit in site.units:
        supply, back = unit.supply_temperature, unit.return_temperature
        stopped = unit.running is not None and values[unit.running] == 0
        if supply is not None and back is not None and not stopped and values[supply] > values[back] + _SWAPPED_K:
            yield supply, back


def _roles(site: Site) -> Iterator[tuple[int | None, Expected]]:
    """Of two roles for one point, the later counts."""
    yield site.facility.outdoor_temperature, _OUTDOOR_AIR
    if total_kw := sum(zone.rated_it_power_kw for zone in site.zones):
        possible, usual = Range(-0.01 * total_kw, 5 * total_kw), Range(0.01 * total_kw, total_kw)
        yield site.facility.cooling_power, Expected("cooling power", possible, usual, Range(low=0.001 * total_kw))
    for loop in site.loops:
        yield loop.supply_temperature, _OF_ROLE[Role.COOLANT_SUPPLY]
        yield loop.return_temperature, _OF_ROLE[Role.COOLANT_RETURN]
    for unit in site.units:
        air = unit.kind.moves_air
        yield unit.supply_temperature, _SUPPLY_AIR if air else _OF_ROLE[Role.COOLANT_SUPPLY]
        yield unit.return_temperature, _OF_ROLE[Role.RETURN if air else Role.COOLANT_RETURN]
    for zone in site.zones:
        yield zone.dew_point, _OF_ROLE[Role.DEW_POINT]
        kw = zone.rated_it_power_kw
        role = f"IT power rated at {kw:g} kW"
        yield zone.it_power, Expected(role, Range(0.005 * kw, 1.5 * kw), Range(0.1 * kw, kw), Range(high=1.05 * kw))
    for _, limit in site.limits:
        wanted = Range(-math.inf if limit.min is None else limit.min, math.inf if limit.max is None else limit.max)
        limited = _OF_ROLE[limit.role]._replace(wanted=wanted)
        yield from ((at, limited) for at in limit.points)
    for control in site.controls:
        yield from ((at, _setpoint(control)) for at in (*control.points, *control.feedback))


def _setpoint(control: Control) -> Expected:
    """The BMS may hold it outside our bounds, but not by much."""
    bounds = Range(control.min - control.tolerance, control.max + control.tolerance)
    possible = {
        q.TEMPERATURE: Range(max(control.min - 12, min(control.min, 3)), control.max + 12),
        q.PERCENT: Range(0, 100),
    }.get(control.regulates.dimension, Range(min(control.min, 0), control.max + 3 * control.span))
    return Expected(f"the setpoint of {control.name}", possible, bounds, bounds)


def _parts(formula: Formula, whole: Expected) -> Iterator[tuple[int, Expected]]:
    """A meter in a sum is no larger than the sum, and a sensor in a mean is like the mean."""
    if isinstance(formula, Reading):
        yield formula.point, whole
    elif isinstance(formula, Operation):
        if formula.name in ("sum", "+") and formula.dimension == q.POWER:
            most, usual = whole.possible.high, Range(whole.usual.low / len(formula.operands), whole.usual.high)
            part = Expected(f"a part of {whole.role.removeprefix('a part of ')}", Range(-0.01 * most, most), usual)
        elif formula.name in ("mean", "min", "max"):
            part = whole._replace(wanted=Range())
        else:
            return
        for operand in formula.operands:
            yield from _parts(operand, part)


def _narrow_to_peers(points: Sequence[int], values: Sequence[float], expected: list[Expected]) -> None:
    believed = [values[at] for at in points if expected[at].possible.holds(values[at])]
    if len(believed) < _LEAST_PEERS:
        return
    middle = median(believed)
    deviation = median(abs(value - middle) for value in believed)
    far, near = max(_FAR_K, _FAR_DEVIATIONS * deviation), max(_NEAR_K, _FAR_DEVIATIONS / 2 * deviation)
    for at in points:
        role, possible, usual, wanted = expected[at]
        if usual.holds(middle) and wanted.holds(middle):  # in a hot hall, peers say little of each other
            possible = Range(max(possible.low, middle - far), min(possible.high, middle + far))
            usual = Range(max(possible.low, middle - near), middle + near)
            expected[at] = Expected(f"{role} whose peers read {middle:.1f} °C", possible, usual, wanted)
