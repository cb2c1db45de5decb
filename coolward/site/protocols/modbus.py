"""Modbus in a site file."""

import posixpath
import re
import struct
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from coolward.site.errors import Mistake
from coolward.site.wire import Connection, Location, RawType

TCP, RTU_OVER_TCP, SERIAL = "modbus+tcp", "modbus+rtu+tcp", "modbus+rtu"

READ_FUNCTIONS = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
BIT_AREAS = ("coil", "discrete")

_ONE_BIT = re.compile(r"(coil|discrete):[0-9]{1,5}|(holding|input):[0-9]{1,5}\.([0-9]|1[0-5])")
_WHOLE_WORDS = re.compile(r"(holding|input):[0-9]{1,5}")


class Register(Location):
    """Whole registers, one bit of a register, a coil or a discrete input. The last two count as a word of 0 or 1."""

    word_order: Literal["big", "little"] = "big"

    @model_validator(mode="before")
    @classmethod
    def _a_bit_is_bool(cls, written: Any) -> Any:
        if isinstance(written, dict) and _ONE_BIT.fullmatch(str(written.get("address"))):
            return {"type": RawType.BOOL} | written
        return written

    @field_validator("address", mode="before")
    @classmethod
    def _check_address(cls, address: object) -> object:
        if not (_WHOLE_WORDS.fullmatch(str(address)) or _ONE_BIT.fullmatch(str(address))):
            raise Mistake(
                f'{address!r} is not an address. Write "holding:N", "input:N", "coil:N" or "discrete:N", with N as on '
                'the wire, from zero: a manual\'s 40001 is usually holding:0. A bit, 0 to 15, is "holding:N.B".'
            )
        return address

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if _ONE_BIT.fullmatch(self.address):
            if self.type is not RawType.BOOL:
                raise Mistake(f"is {self.type}, but {self.address} is one bit. Make it bool.", "type")
        elif self.type is RawType.BOOL:
            raise Mistake(f'cannot be bool for a register. Use uint16, or name a bit: "{self.address}.0".', "type")
        if self.start + self.width > 65536:
            raise Mistake("runs past register 65535. Give the address as on the wire, from zero.", "address")
        return self

    @cached_property
    def area(self) -> str:
        return self.address.partition(":")[0]

    @cached_property
    def start(self) -> int:
        return int(self.address.partition(":")[2].partition(".")[0])

    @cached_property
    def bit(self) -> int | None:
        """Of a register, from 0 for the least significant."""
        return int(bit) if (bit := self.address.partition(".")[2]) else None

    @cached_property
    def width(self) -> int:
        return max(1, struct.calcsize(f">{self.code}") // 2)

    @property
    def writable(self) -> bool:
        """A bit of a register is not: writing the word back would undo the device's own changes to the others."""
        return self.area in ("holding", "coil") and self.bit is None

    @property
    def cells(self) -> Iterable[Hashable]:
        return [f"{self.area}:{word}" for word in range(self.start, self.start + self.width)]

    def encode(self, raw: float) -> list[int]:
        """The words that hold `raw`, in the order of their addresses."""
        if self.type is RawType.BOOL:
            if round(raw) not in (0, 1):
                raise ValueError(f"{raw} is not a bit")
            return [round(raw) << (self.bit or 0)]
        words = struct.unpack(f">{self.width}H", struct.pack(f">{self.code}", round(raw) if self.whole else raw))
        return list(words if self.word_order == "big" else reversed(words))

    def decode(self, words: list[int]) -> float:
        if self.type is RawType.BOOL:
            return float(words[0] >> (self.bit or 0) & 1)
        ordered = words if self.word_order == "big" else reversed(words)
        return float(struct.unpack(f">{self.code}", struct.pack(f">{self.width}H", *ordered))[0])


def modbus_endpoint(url: str) -> tuple[str, int, int]:
    """Host, port and unit id. For a serial line, its path, 0 and the unit id."""
    scheme = url.partition("://")[0].lower()
    units = range(256) if scheme == TCP else range(1, 248)  # on RTU, every unit obeys a write to 0
    with suppress(ValueError):
        parts = urlsplit(url)
        path, _, last = parts.path.rstrip("/").rpartition("/")
        if (unit := int(last)) in units and url.isprintable() and "@" not in parts.netloc:
            if scheme == SERIAL and path.startswith("/") and not parts.netloc:
                return posixpath.normpath(path), 0, unit
            if scheme in (TCP, RTU_OVER_TCP) and parts.hostname and parts.port != 0 and not path:
                return parts.hostname, parts.port or 502, unit
    form = {SERIAL: f"{SERIAL}:///dev/ttyUSB0", RTU_OVER_TCP: f"{RTU_OVER_TCP}://HOST:PORT"}
    raise Mistake(
        f'is not a device address. Write it as "{form.get(scheme, f"{TCP}://HOST:PORT")}/UNIT", '
        f"with UNIT {units[0]} to {units[-1]}."
    )


class ModbusConnection(Connection):
    # The defaults of Modbus over Serial Line, version 1.02.
    baud: Annotated[int, Field(ge=1200, le=921_600)] = 19200
    parity: Literal["even", "odd", "none"] = "even"
    stop_bits: Literal[1, 2] = 1
    share_connection: bool = False
    """For a Modbus TCP gateway that allows fewer connections than it has units."""

    schemes = (TCP, RTU_OVER_TCP, SERIAL)
    location = Register

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        modbus_endpoint(url)
        return url

    @model_validator(mode="after")
    def _keys_suit_the_scheme(self) -> Self:
        for key, scheme in {"baud": SERIAL, "parity": SERIAL, "stop_bits": SERIAL, "share_connection": TCP}.items():
            if self.scheme != scheme and getattr(self, key) != ModbusConnection.model_fields[key].default:
                raise Mistake(f"has no effect except on a {scheme}:// device. Remove it.", key)
        return self

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0].lower()

    @property
    def identity(self) -> Hashable:
        return modbus_endpoint(self.url)
