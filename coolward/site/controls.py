"""What we write: controls and the heartbeat; and the interlocks that stop us."""

import math
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, ValidateAs, ValidationInfo, field_validator, model_validator

from coolward.site import quantities as q
from coolward.site.errors import Mistake
from coolward.site.names import Condition, LoopIndex, Names, UnitIndices, WritablePoints, names_of
from coolward.site.points import Point
from coolward.site.table import Period, Seconds, Table

_SIGNS = {"up": 1, "down": -1, "neither": 0}


class Regulates(StrEnum):
    SUPPLY_TEMPERATURE = "supply_temperature"
    RETURN_TEMPERATURE = "return_temperature"
    ROOM_TEMPERATURE = "room_temperature"
    WATER_TEMPERATURE = "water_temperature"
    FAN_SPEED = "fan_speed"
    UNDERFLOOR_PRESSURE = "underfloor_pressure"
    PUMP_SPEED = "pump_speed"
    FREE_COOLING = "free_cooling"
    """How far a damper or a free-cooling valve may open."""
    STANDBY = "standby"
    """1 runs a spare unit. No policy can start it: `protect` does."""

    @property
    def dimension(self) -> q.Dimension:
        if self.endswith("temperature"):
            return q.TEMPERATURE
        return {Regulates.UNDERFLOOR_PRESSURE: q.PRESSURE, Regulates.STANDBY: q.PLAIN}.get(self, q.PERCENT)

    @property
    def cools(self) -> str:
        if self is Regulates.FREE_COOLING:
            return "neither"
        return "down" if self.dimension == q.TEMPERATURE else "up"

    @property
    def of_water(self) -> bool:
        return self in (Regulates.WATER_TEMPERATURE, Regulates.PUMP_SPEED)

    @property
    def of_airflow(self) -> bool:
        return self in (Regulates.FAN_SPEED, Regulates.UNDERFLOOR_PRESSURE)

    @property
    def of_warm_air(self) -> bool:
        """The units hold the air that comes back to them, and supply whatever that takes."""
        return self in (Regulates.RETURN_TEMPERATURE, Regulates.ROOM_TEMPERATURE)


class Step(NamedTuple):
    """One write of an acquire, commit or release sequence."""

    point: int
    value: float
    """Raw."""


class _WrittenStep(Table):
    points: WritablePoints = Field(alias="point")
    value: float


def _one_step_a_point(written: tuple[_WrittenStep, ...]) -> tuple[Step, ...]:
    return tuple(Step(point, step.value) for step in written for point in step.points)


Steps = Annotated[tuple[Step, ...], ValidateAs(tuple[_WrittenStep, ...], _one_step_a_point)]


def _feedback(names: Names, written: Any, points: tuple[int, ...], dimension: q.Dimension) -> tuple[int, ...]:
    if written is None:
        for point in (names.points[at] for at in points):
            if isinstance(point, Point) and point.write_only:
                raise Mistake(f"is missing, and {point.name!r} is write_only. Add the point that shows the setpoint.")
        return points
    found = names.readable(written, dimension)
    for point in (names.points[at] for at in found):
        if not isinstance(point, Point):
            raise Mistake(f"{point.name!r} is derived, and hand-back needs an address. Name a point that is read.")
    if len(points) > 1 and len(found) not in (1, len(points)):  # hand-back pairs them off
        raise Mistake(f"names {len(found)} points for the {len(points)} written. Name one for each, or one for all.")
    return found


def _left_out() -> Any:
    """The default of a key whose validator works it out from the keys before it."""
    return Field(None, validate_default=True)


class Control(Table):
    name: str
    regulates: Regulates
    points: tuple[int, ...] = Field(alias="point")
    feedback: tuple[int, ...] = _left_out()
    """Where the equipment reports the setpoint in force."""
    units: UnitIndices = ()
    loop: LoopIndex | None = None
    min: float
    max: float
    max_step: float = Field(gt=0)
    cools: Literal["up", "down", "neither"] = _left_out()
    safe: float = _left_out()
    fallback: float | None = None
    """A fixed value to take the place of PID."""
    as_found: float | None = None
    """What a simulated plant's own control holds."""
    resolution: float = _left_out()
    """Zero where the device takes any value."""
    deadband: float = Field(0.0, ge=0)
    hold_s: Seconds = 0.0
    settle_s: Seconds = 0.0
    """How long `feedback` may take to show a write."""
    writes_per_day: int | None = Field(None, ge=1)
    min_run_s: Seconds = 1800.0
    min_rest_s: Seconds = 300.0
    acquire: Steps = ()
    commit: Steps = ()
    release: Steps = ()

    @model_validator(mode="before")
    @classmethod
    def _standby_is_off_or_on(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        standby, fixed = (
            written.get("regulates") == Regulates.STANDBY,
            {"min": 0, "max": 1, "max_step": 1, "resolution": 1},
        )
        for key in written.keys() & ({*fixed, "safe", "cools"} if standby else {"min_run", "min_rest"}):
            raise Mistake(f"does not apply to a control of {written.get('regulates')}. Remove it.", key)
        return written | fixed if standby else written

    @field_validator("*", mode="before")
    @classmethod
    def _in_the_dimension_regulated(cls, written: Any, info: ValidationInfo) -> Any:
        earlier, key = info.data, info.field_name
        if "regulates" not in earlier:
            return written
        dimension, names = earlier["regulates"].dimension, names_of(info)
        match key:
            case "points":
                return names.writable(written, dimension)
            case "feedback":
                return _feedback(names, written, earlier.get("points", ()), dimension)
            case "cools" if written is None:
                return earlier["regulates"].cools
            case "safe" if written is None:
                if earlier.get("cools") == "neither":
                    raise Mistake("is missing. This control cools neither way, so say where it goes in `protect`.")
                return earlier.get("max" if earlier.get("cools") == "up" else "min")
            case "resolution" if written is None:
                points = [names.points[at] for at in earlier.get("points", ())]
                return max((abs(p.gain) for p in points if isinstance(p, Point) and p.location.whole), default=0.0)
            case "min" | "max" | "safe" | "fallback" | "as_found":
                return q.quantity(written, dimension)
            case "max_step" | "resolution" | "deadband":
                return q.quantity(written, dimension.difference)
        return written

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min >= self.max:
            raise Mistake("is not below `max`. Swap them, or correct one.", "min")
        for key, value in ("safe", self.safe), ("fallback", self.fallback):
            if value is not None and not self.min <= value <= self.max:
                raise Mistake("is outside `min` to `max`. Move it inside.", key)
        if self.sign * _SIGNS[self.regulates.cools] < 0:
            raise Mistake(f"is the wrong way: {self.regulates} cools {self.regulates.cools}. Remove it.", "cools")
        if self.resolution < 0 or self.resolution > self.span or self.deadband > max(self.max_step, self.resolution):
            key = "deadband" if self.deadband > self.max_step else "resolution"
            raise Mistake("leaves the control no room to move. Make it positive and smaller.", key)
        wanted, other = ("loop", "units") if self.regulates.of_water else ("units", "loop")
        if wanted not in self.model_fields_set or other in self.model_fields_set:
            raise Mistake(f"must name what a control of {self.regulates} steers, in place of `{other}`.", wanted)
        return self

    @cached_property
    def sign(self) -> int:
        """+1 if a higher value cools more, -1 if a lower one does, 0 if neither."""
        return _SIGNS[self.cools]

    @cached_property
    def span(self) -> float:
        return self.max - self.min

    @cached_property
    def tolerance(self) -> float:
        """Two values this close are the same setpoint."""
        return max(self.resolution / 2, self.span / 1000)

    @cached_property
    def least_cooling(self) -> float:
        """The end of the range furthest from cooling, or from `safe` where neither way cools."""
        toward = self.sign or math.copysign(1, 2 * self.safe - self.min - self.max)
        return self.min if toward > 0 else self.max

    def more_cooling(self, one: float, other: float) -> float:
        return one if self.sign * (one - other) >= 0 else other

    def from_unit(self, share: float) -> float:
        """-1 to 1 spans `min` to `max`."""
        return self.min + (share + 1) / 2 * self.span

    def show(self, value: float) -> str:
        return f"{round(value, 2):g} {self.regulates.dimension.symbol}".strip()


class Heartbeat(Table):
    kind: Literal["counter", "toggle", "refresh", "none"] = "counter"
    points: WritablePoints = Field((), alias="point")
    timeout_s: Period = math.inf
    value: float | None = None
    """The raw value that `refresh` writes again and again; by default the timeout in seconds."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, given in ("point", bool(self.points)), ("timeout", math.isfinite(self.timeout_s)):
            if given == (self.kind == "none"):
                raise Mistake('belongs to every heartbeat but kind = "none". Add or remove it.', key)
        if self.value is not None and self.kind != "refresh":
            raise Mistake('belongs to kind = "refresh" alone. Remove it, or change the kind.', "value")
        return self

    def raw(self, beat: int) -> float:
        """What the `beat`-th pulse writes."""
        if self.kind == "refresh":
            return round(self.timeout_s) if self.value is None else self.value
        return beat % 2 if self.kind == "toggle" else beat % 30_000 + 1  # fits any register, and is never zero


class Interlock(Table):
    when: Condition
    then: Literal["hands_off", "release"]
    resume_after_s: Seconds | None = None
