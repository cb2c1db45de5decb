"""Modbus in a site file."""

import re
import struct
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import field_validator, model_validator

from coolward.site.errors import Mistake
from coolward.site.wire import Connection, Location


class Register(Location):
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

    @property
    def writable(self) -> bool:
        return self.area == "holding"

    @property
    def cells(self) -> Iterable[Hashable]:
        return [f"{self.area}:{word}" for word in range(self.start, self.start + self.width)]

    def encode(self, raw: float) -> list[int]:
        """The words that hold `raw`, in the order of their addresses."""
        words = struct.unpack(f">{self.width}H", struct.pack(f">{self.code}", round(raw) if self.whole else raw))
        return list(words if self.word_order == "big" else reversed(words))

    def decode(self, words: list[int]) -> float:
        ordered = words if self.word_order == "big" else reversed(words)
        return float(struct.unpack(f">{self.code}", struct.pack(f">{self.width}H", *ordered))[0])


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


class ModbusConnection(Connection):
    schemes = ("modbus+tcp",)
    location = Register

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        modbus_endpoint(url)
        return url

    @property
    def identity(self) -> Hashable:
        return modbus_endpoint(self.url)
