"""Devices, and the points that are read from them."""

import keyword
import re
import struct
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, field_validator, model_validator

from coolward.site import quantities as q
from coolward.site.errors import Mistake
from coolward.site.table import Period, Seconds, Table

POLLS_TO_STALE = 3


def check_name(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")):
        raise Mistake(f"{name!r} cannot be a name. Use letters, digits and underscores, with a letter first.")
    if word := next(filter(keyword.iskeyword, name.split(".")), None):
        raise Mistake(f"{word!r} is a reserved word, which no expression could name. Lengthen it, as in return_air.")
    return name


Name = Annotated[str, AfterValidator(check_name)]


def modbus_endpoint(url: str) -> tuple[str, int, int]:
    """Host, port and unit id."""
    try:
        parts = urlsplit(url)
        unit = int(parts.path.strip("/"))
        if parts.scheme == "modbus+tcp" and parts.hostname and 0 <= unit <= 255 and parts.port != 0:
            return parts.hostname, parts.port or 502, unit
    except ValueError:
        pass
    raise Mistake(f'{url!r} is not a device address. Write it as "modbus+tcp://HOST:PORT/UNIT", with UNIT 0 to 255.')


class Device(Table):
    name: Name
    url: str
    poll_period_s: Period
    updates_every_s: Seconds = 0.0
    """How long the device itself may have held a value before we read it."""
    stale_after_s: Period | None = None
    timeout_s: Period = 1.0

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        modbus_endpoint(url)
        return url

    @model_validator(mode="after")
    def _can_be_fresh(self) -> Self:
        if self.max_age_s <= (needed_s := self.updates_every_s + self.poll_period_s):
            raise Mistake(f"would make sound readings stale. Make it longer than {needed_s:g}s.", "stale_after")
        return self

    @property
    def max_age_s(self) -> float:
        return self.stale_after_s or self.updates_every_s + POLLS_TO_STALE * self.poll_period_s


class RawType(StrEnum):
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"
    UINT32 = "uint32"
    INT64 = "int64"
    UINT64 = "uint64"
    FLOAT32 = "float32"
    FLOAT64 = "float64"


_STRUCT_CODES = dict(zip(RawType, "hHiIqQfd", strict=True))


class Register(Table):
    """Where and how a number is kept in a Modbus device."""

    address: str
    type: RawType
    word_order: Literal["big", "little"] = "big"

    @field_validator("address", mode="before")
    @classmethod
    def _check_address(cls, address: object) -> object:
        if not re.fullmatch(r"(holding|input):[0-9]{1,5}", str(address)):
            raise Mistake(
                f'{address!r} is not an address. Write "holding:N" or "input:N", with N as on the wire, from zero: '
                "a manual's 40001 is usually holding:0."
            )
        return address

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.start + self.width > 65536:
            raise Mistake("runs past register 65535. Give the address as on the wire, from zero.", "address")
        return self

    @cached_property
    def area(self) -> str:
        return self.address.partition(":")[0]

    @cached_property
    def start(self) -> int:
        return int(self.address.partition(":")[2])

    @cached_property
    def width(self) -> int:
        return struct.calcsize(f">{self.code}") // 2

    @cached_property
    def code(self) -> str:
        """The type as `struct` spells it."""
        return _STRUCT_CODES[self.type]

    @cached_property
    def whole(self) -> bool:
        return "int" in self.type

    @cached_property
    def span(self) -> tuple[float, float]:
        """The least and the greatest raw value."""
        if not self.whole:
            return -3.4e38, 3.4e38
        count = 2 ** (16 * self.width)
        return (0, count - 1) if self.type.startswith("u") else (-count // 2, count // 2 - 1)

    def encode(self, raw: float) -> list[int]:
        """The words that hold `raw`, in the order of their addresses."""
        words = struct.unpack(f">{self.width}H", struct.pack(f">{self.code}", round(raw) if self.whole else raw))
        return list(words if self.word_order == "big" else reversed(words))

    def decode(self, words: list[int]) -> float:
        ordered = words if self.word_order == "big" else reversed(words)
        return float(struct.unpack(f">{self.code}", struct.pack(f">{self.width}H", *ordered))[0])


class Point(Register):
    name: Name
    device: int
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
        ends = (end for end in self.span if end and self.whole and self.unit)
        return (*self.invalid, *ends)

    def raw(self, value: float) -> float:
        """The raw value that the device would hold for `value`."""
        return self.decode(self.encode((value - self.offset) / self.gain))
