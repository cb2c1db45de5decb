"""What every protocol says in a site file: how to reach a device, and where in it a number is kept."""

import ipaddress
import struct
from collections.abc import Hashable, Iterable
from enum import StrEnum
from functools import cached_property
from typing import ClassVar, Self

from coolward.site.table import Table


class RawType(StrEnum):
    BOOL = "bool"
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"
    UINT32 = "uint32"
    INT64 = "int64"
    UINT64 = "uint64"
    FLOAT32 = "float32"
    FLOAT64 = "float64"


_STRUCT_CODES = dict(zip(RawType, "?hHiIqQfd", strict=True))


class Location(Table):
    """The keys of a point that belong to its protocol. The hand-back record stores them, so they survive JSON."""

    address: str
    type: RawType

    @property
    def writable(self) -> bool:
        """Whether the protocol could write it. Only a site file's controls and heartbeat ever do."""
        return False

    @property
    def commandable(self) -> bool:
        """Whether a simulated device gives it a priority array. A real one is asked."""
        return False

    @property
    def cells(self) -> Iterable[Hashable]:
        """Two locations of one device overlap if they share one of these."""
        return (self.address,)

    @cached_property
    def code(self) -> str:
        """The type as `struct` spells it."""
        return _STRUCT_CODES[self.type]

    @cached_property
    def whole(self) -> bool:
        return "float" not in self.type

    @cached_property
    def span(self) -> tuple[float, float]:
        """The least and the greatest raw value."""
        if not self.whole:
            return -3.4e38, 3.4e38
        count = 2 if self.type is RawType.BOOL else 256 ** struct.calcsize(f">{self.code}")
        return (-count // 2, count // 2 - 1) if self.type.startswith("int") else (0, count - 1)

    def as_sensor(self) -> Self:
        """As it should be read where safety rests on it."""
        return self

    def held(self, raw: float) -> float:
        """What is left of `raw` once the type holds it."""
        packed = struct.pack(f">{self.code}", round(raw) if self.whole else raw)
        return float(struct.unpack(f">{self.code}", packed)[0])


class Connection(Table):
    """The keys of a device that belong to its protocol.

    The hand-back record stores them, so they survive JSON, name files in full and hold no secret. A validator finds
    the folder of the site file in its context.
    """

    url: str

    schemes: ClassVar[tuple[str, ...]]
    location: ClassVar[type[Location]] = Location

    @property
    def identity(self) -> Hashable:
        """The same for two spellings of one device."""
        return self.url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
