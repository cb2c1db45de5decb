"""What every protocol offers: one device, in raw values."""

from collections.abc import Sequence
from typing import Protocol

from coolward.site.points import Register
from coolward.site.snapshot import Floats


class LinkError(Exception):
    """The device did not do as asked. The message says why, in words for an operator."""


class Link(Protocol):
    """Calls may overlap. Each ends within the device's timeout for each request, and connects again if it must."""

    async def poll(self) -> Floats:
        """The raw value of each register that the link was made with; NaN where the device refused that one.

        Raises `LinkError` if the device does not answer.
        """

    async def read(self, register: Register) -> float:
        """Raises `LinkError`."""

    async def write(self, register: Register, raw: float, *, read_back: bool) -> None:
        """Send it once. Raises `LinkError` unless the device took it and, with `read_back`, now holds it."""

    def close(self) -> None: ...


def open_link(url: str, timeout_s: float, polled: Sequence[Register] = ()) -> Link:
    """Imports the protocol's library, so that a daemon loads only those that its site uses."""
    from coolward.drivers.modbus import ModbusLink

    return ModbusLink(url, timeout_s, polled)
