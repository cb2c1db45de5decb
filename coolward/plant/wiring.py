"""Which true signals each point shows, worked out from the site file alone.

A role names a point, and so says what it measures. Where it names a derived point, the formula is inverted, so that
the points beneath read whatever makes it come out true. The first role to reach a point keeps it.
"""

from coolward.plant.physics import Kind, Signal, sensors_of
from coolward.site import quantities as q
from coolward.site.controls import Regulates
from coolward.site.equipment import Role, UnitKind, Zone
from coolward.site.formula import Constant, Formula, Operation, Reading
from coolward.site.site import Site

type Mix = dict[Signal, float]
"""A sum of signals, each with its gain."""

ONE = Signal(Kind.ONE)

_AT_REST = {q.TEMPERATURE: 22.0, q.PERCENT: 45.0, q.VOLTAGE: 54.0}  # a 48 V battery floats at 54 V
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def _mix(*terms: tuple[float, Mix]) -> Mix:
    total: Mix = {}
    for weight, mix in terms:
        for signal, gain in mix.items():
            total[signal] = total.get(signal, 0.0) + weight * gain
    return total


def _either(condition: Mix, if_true: float, if_false: float) -> Mix:
    return _mix((if_true - if_false, condition), (if_false, {ONE: 1.0}))


def _weights(operation: Operation) -> list[float] | None:
    """Of its operands, if it adds them up."""
    count = len(operation.operands)
    return {"+": [1.0, 1.0], "-": [1.0, -1.0], "sum": [1.0] * count, "mean": [1 / count] * count}.get(operation.name)


class Wiring:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.mixes: dict[int, Mix] = {}
        """For every point that is read."""
        self.hygrometers: list[tuple[Signal, Signal]] = []
        """The air temperature and the dew point behind each humidity signal."""
        self._wire_controls()
        self._wire_equipment()
        for at, zone in enumerate(site.zones):
            self._wire_zone(at, zone)
        self._wire(site.facility.outdoor_temperature, Kind.OUTDOOR)
        self._wire(site.facility.cooling_power, Kind.COOLING_POWER)
        for interlock in site.interlocks:
            self._bind(Reading(q.PLAIN, interlock.when), {ONE: 0.0})
        for at, point in enumerate(site.points):
            if point.location.writable:
                self._wire(at, Kind.HELD, at)
            self.mixes.setdefault(at, {ONE: _AT_REST.get(point.dimension, 0.0)})

    def is_held(self, point: int) -> bool:
        """It is a register that the BMS keeps, and not a measurement."""
        return Signal(Kind.HELD, point) in self.mixes[point]

    def _wire_controls(self) -> None:
        site = self._site
        cdu_loops = {unit.loop for unit in site.units if unit.kind is UnitKind.CDU}
        written = [*(site.heartbeat.points if site.heartbeat else ()), *(loop.requests for loop in site.loops)]
        written.append(site.facility.alarm_summary)
        for control in site.controls:
            written += [*control.points, *(step.point for step in control.acquire + control.commit + control.release)]
        for at in written:
            self._wire(at, Kind.HELD, at or 0)
        for control in site.controls:
            for at in control.feedback:
                if control.regulates is Regulates.WATER_TEMPERATURE and control.loop in cdu_loops:
                    self._wire(at, Kind.WATER_SETPOINT, control.loop or 0)
                self._wire(at, Kind.HELD, at)

    def _wire_equipment(self) -> None:
        for at, unit in enumerate(self._site.units):
            self._wire(unit.supply_temperature, Kind.UNIT_SUPPLY, at)
            self._wire(unit.return_temperature, Kind.UNIT_RETURN, at)
            self._wire(unit.running, Kind.RUNNING, at)
            self._wire(unit.available, Kind.AVAILABLE, at)
        for at, loop in enumerate(self._site.loops):
            self._wire(loop.supply_temperature, Kind.WATER_SUPPLY, at)
            self._wire(loop.return_temperature, Kind.WATER_RETURN, at)
            self._wire(loop.valve_position, Kind.VALVE, at)

    def _wire_zone(self, at: int, zone: Zone) -> None:
        self._wire(zone.it_power, Kind.IT_POWER, at)
        for role, kind in (Role.INLET, Kind.INLET), (Role.ROOM, Kind.ROOM):
            for nth, point in enumerate(sensors_of(zone, role)):
                self._wire(point, kind, at, nth)
        for point in sensors_of(zone, Role.RETURN):
            self._wire(point, Kind.RETURN, at)
        for point in sensors_of(zone, Role.RISE):
            self._bind(Reading(q.PLAIN, point), {Signal(Kind.RETURN, at): 1.0, Signal(Kind.COLD_AISLE, at): -1.0})
        for limit in zone.limits:
            if limit.loop is not None:
                kind = Kind.WATER_SUPPLY if limit.role is Role.COOLANT_SUPPLY else Kind.WATER_RETURN
                for point in limit.points:
                    self._wire(point, kind, limit.loop)
        for dew_point in zone.dew_point, *sensors_of(zone, Role.DEW_POINT):
            self._wire(dew_point, Kind.DEW_POINT, at)
        for point in sensors_of(zone, Role.HUMIDITY):
            self._wire(point, Kind.HUMIDITY, self._hygrometer(Signal(Kind.COLD_AISLE, at), at))

    def _hygrometer(self, air: Signal, zone: int) -> int:
        pair = air, Signal(Kind.DEW_POINT, zone)
        if pair not in self.hygrometers:
            self.hygrometers.append(pair)
        return self.hygrometers.index(pair)

    def _wire(self, point: int | None, kind: Kind, of: int = 0, nth: int = 0) -> None:
        if point is not None:
            self._bind(Reading(q.PLAIN, point), {Signal(kind, of, nth): 1.0})

    def _opened(self, formula: Formula) -> Formula:
        """With a derived point replaced by its formula."""
        while isinstance(formula, Reading) and (at := formula.point - len(self._site.points)) >= 0:
            formula = self._site.derived[at].formula
        return formula

    def _known(self, formula: Formula) -> Mix | None:
        """What `formula` already comes to, where that is a mix."""
        match self._opened(formula):
            case Constant(value=value):
                return {ONE: value}
            case Reading(point=at):
                return self.mixes.get(at)
            case Operation(operands=operands) as operation if weights := _weights(operation):
                mixes = [mix for operand in operands if (mix := self._known(operand))]
                if len(mixes) == len(operands):
                    return _mix(*zip(weights, mixes, strict=True))
        return None

    def _constant(self, formula: Formula) -> float:
        """Hold `formula` at a usual value if it is free, and give its value. Zero if it varies."""
        self._bind(formula, {ONE: _AT_REST.get(formula.dimension, 1.0)})
        return (self._known(formula) or {}).get(ONE, 0.0)

    def _bind(self, formula: Formula, wanted: Mix) -> None:
        match self._opened(formula):
            case Reading(point=at):
                self.mixes.setdefault(at, wanted)
            case Operation() as operation if weights := _weights(operation):
                self._split(operation, weights, wanted)
            case Operation(name="*", operands=(left, right), gain=gain):
                if right.dimension == q.VOLTAGE or self._known(right) or (right.dimension == q.PLAIN != left.dimension):
                    left, right = right, left
                if factor := gain * self._constant(left):
                    self._bind(right, _mix((1 / factor, wanted)))
            case Operation(name="/", operands=(above, below), gain=gain):
                self._bind(above, _mix((self._constant(below) / gain, wanted)))
            case Operation(name="not", operands=(operand,)):
                self._bind(operand, _either(wanted, 0.0, 1.0))
            case Operation(name="==" | "!=" | "<" | "<=" | ">" | ">=" as name, operands=(left, right)):
                self._compare(name, left, right, wanted)
            case Operation(name="dewpoint", operands=(air, humidity)):
                zone = next(iter(wanted)).of
                self._bind(air, {Signal(Kind.COLD_AISLE, zone): 1.0})
                felt = next((s for s in self._known(air) or () if s != ONE), Signal(Kind.COLD_AISLE, zone))
                self._bind(humidity, {Signal(Kind.HUMIDITY, self._hygrometer(felt, zone)): 1.0})
            case Operation(operands=operands):  # any, all, min, max and abs of equal values give that value
                for operand in operands:
                    self._bind(operand, wanted)

    def _split(self, operation: Operation, weights: list[float], wanted: Mix) -> None:
        """Share out, among the operands still free, what the others leave."""
        terms = list(zip(weights, operation.operands, strict=True))
        if not any(self._known(operand) for _, operand in terms):
            for weight, operand in terms:
                if weight < 0 or operand.dimension != operation.dimension:  # a deduction or a correction
                    self._bind(operand, {ONE: 0.0})
        rest = _mix((1.0, wanted), *((-weight, self._known(operand) or {}) for weight, operand in terms))
        free = [(weight, operand) for weight, operand in terms if not self._known(operand)]
        for weight, operand in free:
            self._bind(operand, _mix((1 / (weight * len(free)), rest)))

    def _compare(self, name: str, left: Formula, right: Formula, wanted: Mix) -> None:
        if self._known(left):
            name, left, right = _MIRRORED.get(name, name), right, left
        mark = self._constant(right)
        clear = max(1.0, abs(mark) / 5)
        yes, no = (mark, float(not mark)) if name in ("==", "!=") else (mark + clear, mark - clear)
        self._bind(left, _either(wanted, no, yes) if name in ("!=", "<", "<=") else _either(wanted, yes, no))
