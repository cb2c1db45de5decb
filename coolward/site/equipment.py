"""What is cooled and what cools it: zones and their limits, units, water loops."""

from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from coolward.site import quantities as q
from coolward.site.errors import Mistake
from coolward.site.names import (
    Condition,
    LoopIndex,
    PercentPoint,
    PowerPoint,
    TemperaturePoint,
    WritablePoint,
    ZoneIndex,
    names_of,
)
from coolward.site.table import Celsius, Kilowatts, Percent, Period, Positive, Seconds, Table, measured


class Role(StrEnum):
    INLET = "inlet"
    RETURN = "return"
    ROOM = "room"
    RISE = "rise"
    """Across the racks."""
    COOLANT_SUPPLY = "coolant_supply"
    COOLANT_RETURN = "coolant_return"
    HUMIDITY = "humidity"
    DEW_POINT = "dew_point"

    @property
    def dimension(self) -> q.Dimension:
        return {Role.HUMIDITY: q.PERCENT, Role.RISE: q.DIFFERENCE}.get(self, q.TEMPERATURE)

    @property
    def of_moisture(self) -> bool:
        return self in (Role.HUMIDITY, Role.DEW_POINT)

    @property
    def of_coolant(self) -> bool:
        return self in (Role.COOLANT_SUPPLY, Role.COOLANT_RETURN)


RATE_WINDOW_S = 900.0
"""A rate of change is judged over 15 minutes, as in ASHRAE's thermal guidelines."""


class Limit(Table):
    role: Role
    points: tuple[int, ...]
    loop: LoopIndex | None = None
    min: float | None = None
    max: float | None = None
    max_rate_k_h: Annotated[float, measured(q.RATE), Positive] | None = None
    min_good_pct: Annotated[Percent, Positive] = 50.0

    @field_validator("points", "min", "max", mode="before")
    @classmethod
    def _in_the_roles_dimension(cls, written: Any, info: ValidationInfo) -> Any:
        dimension = info.data.get("role", Role.INLET).dimension
        if info.field_name == "points":
            return names_of(info).readable(written, dimension)
        return q.quantity(written, dimension)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None and self.max_rate_k_h is None:
            raise Mistake("limits nothing. Add `max`, `min` or `max_rate`.")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise Mistake("is not below `max`. Swap them, or correct one.", "min")
        if self.role is Role.RISE and self.min is not None:
            raise Mistake("does not apply to rise. Remove it.", "min")
        if (self.role.of_moisture or self.role is Role.RISE) and self.max_rate_k_h:
            raise Mistake(f"does not apply to {self.role}. Remove it.", "max_rate")
        if self.role.of_coolant != (self.loop is not None):
            raise Mistake("belongs to every coolant limit, and to no other. Add or remove it.", "loop")
        return self

    @cached_property
    def heat_max_c(self) -> float | None:
        """Its `max`, if this is a heat limit: the only kind that triggers `protect` (S3)."""
        return None if self.role.of_moisture else self.max


class Reserve(Table):
    load_step_pct: Percent = 0.0
    """Of rated power."""
    units_lost: int = Field(0, ge=0)
    ride_through_s: Period = 900.0


class Zone(Table):
    name: str
    volume_m3: Annotated[float, measured(q.VOLUME), Positive]
    it_power: PowerPoint
    rated_it_power_kw: Kilowatts
    dew_point: TemperaturePoint | None = None
    limits: tuple[Limit, ...]
    reserve: Reserve | None = None

    @model_validator(mode="after")
    def _has_a_heat_limit(self) -> Self:
        if all(limit.heat_max_c is None or limit.role is Role.RISE for limit in self.limits):
            raise Mistake("has no heat limit, so nothing would keep it cool. Give a temperature a `max`.", "limits")
        return self


class UnitKind(StrEnum):
    CRAC = "crac"
    """Air, cooled by a compressor that modulates."""
    CRAH = "crah"
    """Air, cooled by chilled water."""
    DX = "dx"
    """Air, cooled by compressors that switch on and off under a thermostat."""
    REAR_DOOR = "rear_door"
    CDU = "cdu"
    """Coolant distribution: water to cold plates."""

    @property
    def moves_air(self) -> bool:
        return self not in (UnitKind.REAR_DOOR, UnitKind.CDU)


class Unit(Table):
    name: str
    kind: UnitKind
    zone: ZoneIndex
    loop: LoopIndex | None = None
    rated_airflow_kg_s: Annotated[float, measured(q.MASS_FLOW, density_kg_m3=q.AIR_KG_M3), Positive] | None = None
    rated_capacity_kw: Kilowatts | None = None
    heat_share_pct: Annotated[Percent, Positive] | None = None
    """Of the zone's IT heat, what this rear door or CDU takes at rated conditions."""
    stages: int = Field(1, ge=1, le=8)
    free_cooling_below_c: Celsius | None = None
    min_run_s: Seconds = 180.0
    supply_temperature: TemperaturePoint | None = None
    return_temperature: TemperaturePoint | None = None
    running: Condition | None = None
    available: Condition | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind.moves_air == (self.heat_share_pct is not None):
            raise Mistake("belongs to every rear_door and cdu, and to no other unit. Add or remove it.", "heat_share")
        if not self.kind.moves_air and self.loop is None:
            raise Mistake(f"is missing. Name the water loop that feeds this {self.kind}.", "loop")
        if self.kind in (UnitKind.CRAC, UnitKind.DX) and self.loop is not None:
            raise Mistake(f'does not feed a {self.kind}. Remove it, or make the unit a "crah".', "loop")
        return self


class Loop(Table):
    name: str
    owner: Literal["ours", "external"] = "ours"
    source: LoopIndex | None = None
    """The loop that cools this one through a mixing valve. Without one it has a chiller."""
    rated_flow_kg_s: Annotated[float, measured(q.MASS_FLOW, density_kg_m3=q.WATER_KG_M3), Positive] | None = None
    supply_temperature: TemperaturePoint | None = None
    return_temperature: TemperaturePoint | None = None
    valve_position: PercentPoint | None = None
    requests: WritablePoint | None = None
    """Where an external plant takes our count of requests for colder water (ASHRAE Guideline 36)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.requests is not None and self.owner != "external":
            raise Mistake('are for a plant that others run. Remove this, or set owner = "external".', "requests")
        return self


class Facility(Table):
    cooling_power: PowerPoint | None = None
    outdoor_temperature: TemperaturePoint | None = None
    alarm_summary: WritablePoint | None = None
    """Where the BMS reads the highest priority among our alarms."""
