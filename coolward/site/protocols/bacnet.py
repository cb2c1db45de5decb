"""BACnet/IP in a site file."""

import re
from collections.abc import Hashable
from functools import cached_property
from ipaddress import IPv4Address
from typing import Any, Self

from pydantic import StrictInt, field_validator, model_validator

from coolward.site.errors import Mistake, suggest
from coolward.site.wire import Connection, Location, RawType

PORT = 47808
NO_INSTANCE = 2**22 - 1
OBJECT_TYPES = {
    "analog-input": 0,
    "analog-output": 1,
    "analog-value": 2,
    "binary-input": 3,
    "binary-output": 4,
    "binary-value": 5,
    "multi-state-input": 13,
    "multi-state-output": 14,
    "multi-state-value": 19,
}
_TYPES = {"analog": RawType.FLOAT32, "binary": RawType.BOOL, "multi-state": RawType.UINT32}


def _family(address: str) -> str:
    return address.rpartition("-")[0]


class BacnetObject(Location):
    type: RawType = RawType.FLOAT32
    priority_array: bool = True
    """For simulation only."""

    @model_validator(mode="before")
    @classmethod
    def _default_type(cls, written: Any) -> Any:
        if isinstance(written, dict) and (usual := _TYPES.get(_family(str(written.get("address"))))):
            return {"type": usual} | written
        return written

    @field_validator("address", mode="before")
    @classmethod
    def _check_address(cls, address: object) -> str:
        if not (match := re.fullmatch(r"(.+):([0-9]{1,7})", str(address))) or int(match[2]) >= NO_INSTANCE:
            raise Mistake(f'{address!r} is not an object. Write it like "analog-input:3", up to {NO_INSTANCE - 1}.')
        if match[1] not in OBJECT_TYPES:
            raise Mistake(f"{match[1]!r} is not a type of object that can be read. {suggest(match[1], OBJECT_TYPES)}")
        return f"{match[1]}:{int(match[2])}"

    @cached_property
    def identifier(self) -> tuple[int, int]:
        """The object's type and instance."""
        kind, _, instance = self.address.partition(":")
        return OBJECT_TYPES[kind], int(instance)

    @property
    def family(self) -> str:
        """Analog, binary or multi-state, which settles how its value is sent."""
        return _family(self.address)

    @property
    def writable(self) -> bool:
        return "-input:" not in self.address

    @property
    def commandable(self) -> bool:
        return self.writable and self.priority_array


def host_and_port(text: str, usual_port: int = PORT) -> tuple[str, int]:
    match = re.fullmatch(r"([a-z0-9][a-z0-9._-]*)(?::([0-9]{1,5}))?", text.lower())
    if not match or (match[2] and not 0 < int(match[2]) < 65536):
        raise Mistake('is not an address. Write it as "HOST" or "HOST:PORT", with an IPv4 address or a name.')
    return match[1], int(match[2] or usual_port)


def bacnet_endpoint(url: str) -> tuple[str, int, int]:
    """Host, port and device instance."""
    match = re.fullmatch(r"(?i:bacnet)://([^/]+)/([0-9]{1,7})/?", url)
    if not match or int(match[2]) >= NO_INSTANCE:
        raise Mistake(
            'is not a device address. Write it as "bacnet://HOST[:PORT]/DEVICE_INSTANCE", '
            f"with an instance from 0 to {NO_INSTANCE - 1}."
        )
    return *host_and_port(match[1]), int(match[2])


class BacnetConnection(Connection):
    priority: StrictInt = 12
    network: StrictInt | None = None
    """With `mac`, for a device behind a router. The URL's host is then the router."""
    mac: StrictInt | str | None = None
    bbmd: str | None = None
    local_address: str | None = None

    schemes = ("bacnet",)
    location = BacnetObject

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        bacnet_endpoint(url)
        return url

    @field_validator("priority")
    @classmethod
    def _check_priority(cls, priority: int) -> int:
        if not 9 <= priority <= 16:
            raise Mistake("must be 9 to 16. Priorities 1 to 8 belong to life safety, the equipment and the operator.")
        return priority

    @field_validator("network")
    @classmethod
    def _check_network(cls, network: int | None) -> int | None:
        if network is not None and not 1 <= network <= 65534:
            raise Mistake("must be a network number, from 1 to 65534.")
        return network

    @field_validator("mac", mode="before")
    @classmethod
    def _check_mac(cls, mac: object) -> object:
        station = type(mac) is int and 0 <= mac <= 254  # 255 is every station of an MS/TP bus
        if mac is None or station or re.fullmatch(r"(?i)[0-9a-f]{2}(:[0-9a-f]{2}){1,6}", str(mac)):
            return mac
        raise Mistake('must be a station number from 0 to 254, without quotes, or bytes like "0a:00:00:07:ba:c0".')

    @field_validator("bbmd")
    @classmethod
    def _check_bbmd(cls, bbmd: str | None) -> str | None:
        if bbmd is not None:
            host_and_port(bbmd)
        return bbmd

    @field_validator("local_address")
    @classmethod
    def _check_local_address(cls, address: str | None) -> str | None:
        try:
            if address is not None:
                IPv4Address(host_and_port(address)[0])
        except ValueError:
            raise Mistake('must be an IPv4 address of this machine, like "10.0.0.5" or "10.0.0.5:47808".') from None
        return address

    @model_validator(mode="after")
    def _check_route(self) -> Self:
        if (self.network is None) != (self.mac is None):
            missing = "mac" if self.mac is None else "network"
            raise Mistake("is missing. A device behind a router needs both network and mac.", missing)
        return self

    @property
    def route(self) -> tuple[int, bytes] | None:
        """The network and the address on it, if that is not the URL's."""
        if self.network is None or self.mac is None:
            return None
        return self.network, bytes([self.mac]) if isinstance(self.mac, int) else bytes.fromhex(
            self.mac.replace(":", "")
        )

    @property
    def identity(self) -> Hashable:
        return "bacnet", *bacnet_endpoint(self.url)
