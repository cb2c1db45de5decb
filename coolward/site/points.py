"""Devices, and the points that are read from them."""

import keyword
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, field_validator, model_validator

from coolward.site import quantities as q
from coolward.site.errors import Mistake
from coolward.site.table import Period, Seconds, Table
from coolward.site.wire import Connection, Location

POLLS_TO_STALE = 3


def check_name(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")):
        raise Mistake(f"{name!r} cannot be a name. Use letters, digits and underscores, with a letter first.")
    if word := next(filter(keyword.iskeyword, name.split(".")), None):
        raise Mistake(f"{word!r} is a reserved word, which no expression could name. Lengthen it, as in return_air.")
    return name


Name = Annotated[str, AfterValidator(check_name)]


class Device(Table):
    name: Name
    connection: Connection
    poll_period_s: Period
    updates_every_s: Seconds = 0.0
    """How long the device itself may have held a value before we read it."""
    stale_after_s: Period | None = None
    timeout_s: Period = 1.0

    @model_validator(mode="after")
    def _can_be_fresh(self) -> Self:
        if self.max_age_s <= (needed_s := self.updates_every_s + self.poll_period_s):
            raise Mistake(f"would make sound readings stale. Make it longer than {needed_s:g}s.", "stale_after")
        return self

    @property
    def max_age_s(self) -> float:
        return self.stale_after_s or self.updates_every_s + POLLS_TO_STALE * self.poll_period_s


class Point(Table):
    name: Name
    device: int
    location: Location
    scale: float = 1.0
    unit: str = ""
    invalid: tuple[float, ...] = ()
    write_only: bool = False
    """The device refuses to read it, or answers with something other than what was written."""

    @field_validator("unit")
    @classmethod
    def _check_unit(cls, unit: str) -> str:
        q.conversion(unit)
        return unit

    @model_validator(mode="after")
    def _check_scale(self) -> Self:
        if not 1e-15 <= abs(self.gain) <= 1e15:
            raise Mistake("is zero, or out of all proportion. Give the size of one raw count, such as 0.1.", "scale")
        return self

    @cached_property
    def dimension(self) -> q.Dimension:
        return q.conversion(self.unit).dimension

    @cached_property
    def gain(self) -> float:
        """A reading is raw * gain + offset."""
        return self.scale * q.conversion(self.unit).gain

    @cached_property
    def offset(self) -> float:
        return q.conversion(self.unit).offset

    @cached_property
    def no_value_codes(self) -> tuple[float, ...]:
        """The file's own, and for a measurement the ends of its type, where makers keep "no value" and "open wire"."""
        ends = (end for end in self.location.span if abs(end) > 1 and self.location.whole and self.unit)
        return (*self.invalid, *ends)

    def raw(self, value: float) -> float:
        """The raw value that the device would hold for `value`."""
        return self.location.held((value - self.offset) / self.gain)
