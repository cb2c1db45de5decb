"""What every protocol offers: one device, in raw values."""

from collections.abc import Iterable, Sequence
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


class Links:
    """Links by url. An unknown one is opened: a hand-back record may name a device that the site no longer has."""

    def __init__(self, known: Iterable[tuple[str, Link]] = ()) -> None:
        self._links = dict(known)

    def to(self, url: str, timeout_s: float) -> Link:
        if url not in self._links:
            self._links[url] = open_link(url, timeout_s)
        return self._links[url]

    def close(self) -> None:
        for link in self._links.values():
            link.close()
