"""What every protocol offers: one device, in raw values."""

import asyncio
import socket
import struct
from collections.abc import Callable, Hashable, Sequence
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from coolward.site.errors import BadInput
from coolward.site.protocols import protocol_of
from coolward.site.snapshot import Floats
from coolward.site.wire import Connection, Location


class LinkError(Exception):
    """The device did not do as asked. The message says why, in words for an operator."""


class Unanswered(LinkError):
    """The device was not reached, or said nothing."""


class Masked(LinkError):
    """The write was taken, but a stronger priority holds the point."""


def hang_up(transport: asyncio.WriteTransport) -> None:
    """With a reset, or the kernel would go on trying to deliver a write that has been given up."""
    with suppress(OSError):
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.abort()


class Polled(NamedTuple):
    raw: Floats
    """NaN where the device refused that one, or marked it as bad."""
    age_s: Floats | float = 0.0
    """How old each was when the poll began, where the protocol says. Infinite if it has never had a value."""


class Closable(Protocol):
    async def aclose(self) -> None:
        """Never raises, and ends within the timeout."""


class Link(Closable, Protocol):
    """Calls may overlap, and may be cancelled. Each request ends within the device's timeout, and connects again if
    it must. A write is sent once."""

    async def poll(self) -> Polled:
        """Of each location that the link was made with. Raises `LinkError` if the device does not answer."""

    async def read(self, location: Any) -> float:
        """A good value, or `LinkError`."""

    async def write(self, location: Any, raw: float, *, read_back: bool) -> None:
        """Raises `LinkError` unless the device took it and, with `read_back`, now holds it."""

    async def relinquish(self, location: Any) -> bool:
        """True once our priority is seen to be empty. False, with nothing written, where there are no priorities."""
        return False

    async def is_masked(self, location: Any) -> bool:
        """Whether a priority stronger than ours holds the point."""
        return False

    async def explain(self, location: Any) -> str | None:
        """For `check`, and never writing: why it has no good value, or why a write to it would have no effect."""
        return None


class Links:
    """The links of one process, and what they share: a serial bus, a socket, a session."""

    def __init__(self) -> None:
        self._shared: dict[Hashable, Closable] = {}
        self._first: dict[Connection, Link] = {}
        self._closing = AsyncExitStack()

    def open(self, connection: Connection, timeout_s: float, polled: Sequence[Location] = ()) -> Link:
        """Raises `BadInput` for a file or password that is missing. It connects only when it is used.

        The protocol's module is imported now, so that a daemon loads only those that its site uses. Its `open_link`
        takes these arguments, and then the `Links`.
        """
        module = import_module(f"coolward.drivers.{protocol_of(connection.url)}")
        link: Link = module.open_link(connection, timeout_s, polled, self)
        self._closing.push_async_callback(link.aclose)
        self._first.setdefault(connection, link)
        return link

    def to(self, connection: Connection, timeout_s: float) -> Link:
        """One that is not open yet is opened: a hand-back record may name a device that the site no longer has."""
        try:
            return self._first.get(connection) or self.open(connection, timeout_s)
        except BadInput as error:  # one device's missing secret must not keep the others from being handed back
            raise LinkError(str(error)) from None

    def shared[T: Closable](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._shared:
            self._shared[key] = made = make()
            self._closing.push_async_callback(made.aclose)
        return cast(T, self._shared[key])

    async def aclose(self) -> None:
        await self._closing.aclose()
