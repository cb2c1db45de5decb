"""What any physics is given, and the true signals that it gives back. It knows nothing of points or registers."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from coolward.plant.traces import Load, Weather
from coolward.site.equipment import Role, Zone
from coolward.site.snapshot import Floats

LONGEST_STEP_S = 15.0


class Kind(Enum):
    # Of the site
    OUTDOOR = auto()
    COOLING_POWER = auto()
    # Of a zone
    IT_POWER = auto()
    DEW_POINT = auto()
    COLD_AISLE = auto()
    RETURN = auto()
    INLET = auto()
    ROOM = auto()
    # Of a unit
    UNIT_SUPPLY = auto()
    UNIT_RETURN = auto()
    RUNNING = auto()
    AVAILABLE = auto()
    # Of a loop
    WATER_SUPPLY = auto()
    WATER_RETURN = auto()
    VALVE = auto()
    WATER_SETPOINT = auto()
    # Not the physics' to give: the number 1, what the BMS holds for a point, and what a hygrometer feels
    ONE = auto()
    HELD = auto()
    HUMIDITY = auto()


class Signal(NamedTuple):
    kind: Kind
    of: int = 0
    nth: int = 0
    """For an inlet or a room temperature, its place in `sensors_of`."""


def sensors_of(zone: Zone, role: Role) -> list[int]:
    return list(dict.fromkeys(at for limit in zone.limits if limit.role is role for at in limit.points))


@dataclass(slots=True)
class Drive:
    """Everything that acts on the physics from outside. Any of it may change between two steps."""

    load: Load
    weather: Weather
    setpoints: list[float]
    """In force, for each control."""
    requests: list[float]
    """For colder water, for each loop."""
    tripped: list[bool]
    unit_capacity: list[float]
    loop_capacity: list[float]
    """As shares of what is sound."""


class Physics(Protocol):
    signals: tuple[Signal, ...]
    it_kw: float
    cooling_kw: float

    def advance(self, time_s: float, dt_s: float) -> None:
        """To `time_s`, by no more than `LONGEST_STEP_S`."""

    def read(self) -> Floats:
        """The value of each of `signals`."""

    def close(self) -> None: ...
