"""One request and its own reply, never another's. A request is a function code and its data, and so is a reply."""

import asyncio
import logging
import struct
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple, Protocol

from pymodbus.framer.base import FramerRTU, FramerSocket

from coolward.drivers.link import Unanswered
from coolward.drivers.modbus.line import Line

logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)  # the daemon logs a failure once, and its recovery once

REFUSED = 0x80
"""Added to the function code of a reply."""
WRITE_COIL, WRITE_ONE, WRITE_MANY = 5, 6, 16

_OWED_FOR_S = 60.0


class Framing(Protocol):
    line: Line

    async def exchange(self, unit: int, request: bytes, timeout_s: float) -> bytes:
        """Sends it at most once. Raises `Unanswered`. Calls must not overlap."""


def reply_bytes(function: int, count: int) -> int:
    """The size of the data in the reply to a read."""
    return (count + 7) // 8 if function <= 2 else 2 * count


class Mbap(Framing):
    """Modbus TCP. Some devices always send transaction 0, so a connection that is owed a reply is given up."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self._framer = FramerSocket(False, None)
        self._transaction = 0

    async def exchange(self, unit: int, request: bytes, timeout_s: float) -> bytes:
        self._transaction = self._framer.next_transaction_id(self._transaction)
        try:
            async with asyncio.timeout(timeout_s):
                await self.line.ready()
                self.line.heard = b""
                self.line.send(self._framer.intern_encode(bytes([unit]) + request, self._transaction))
                while not (reply := self._take(unit, request[0])):
                    await self.line.more()
                return reply
        except BaseException as error:
            self.line.reset()
            if isinstance(error, TimeoutError):
                raise Unanswered(f"no answer from {self.line.name} within {timeout_s:g} s") from None
            raise

    def _take(self, unit: int, function: int) -> bytes | None:
        while self.line.heard:
            length, sender, transaction, frame = self._framer.intern_decode(self.line.heard)
            self.line.heard = self.line.heard[length:]
            if not frame:
                break
            if transaction in (0, self._transaction) and unit in (0, sender) and frame[1] & ~REFUSED == function:
                return frame[1:]
        return None


class _Shape(NamedTuple):
    """All that tells the reply to one RTU request from the reply to another."""

    head: bytes
    length: int

    @classmethod
    def of(cls, unit: int, request: bytes) -> _Shape:
        if request[0] >= WRITE_COIL:
            return cls(bytes([unit]) + request[:5], 8)
        size = reply_bytes(request[0], int.from_bytes(request[3:5]))
        return cls(bytes([unit, request[0], size]), size + 5)

    @property
    def refusal(self) -> _Shape:
        return _Shape(bytes([self.head[0], self.head[1] | REFUSED]), 5)


class Rtu(Framing):
    """An RTU reply names neither its request nor its address, and no wait or new connection rules out a late one.

    But a unit answers in order. So each reply is set against the oldest open request that it fits, which closes
    that one and all before it. A request whose reply would fit an open one is held back until that is closed, by a
    short read whose reply has another shape.
    """

    def __init__(self, line: Line) -> None:
        self.line = line
        self._framer = FramerRTU(False, None)
        self._owed: dict[int, list[tuple[_Shape, float]]] = defaultdict(list)
        """By unit: its open requests and when each was sent, oldest first."""
        self._abandoned: tuple[int, float] | None = None
        """The unit and the deadline of a request that was cancelled, whose reply still has the right of way."""

    async def exchange(self, unit: int, request: bytes, timeout_s: float) -> bytes:
        await self._give_way()
        shape, owed = _Shape.of(unit, request), self._owed[unit]
        owed[:] = [(old, sent_s) for old, sent_s in owed if time.monotonic() - sent_s < _OWED_FOR_S + timeout_s]
        deadline = asyncio.timeout(timeout_s)
        try:
            async with deadline:
                while any(old == shape for old, _ in owed):
                    await self._send(unit, _unlike(request))
                    await self._reply(unit)
                await self._send(unit, request)
                while True:
                    reply = await self._reply(unit)
                    if not owed or reply[0] == request[0] | REFUSED:  # a refusal, whosever it is, carries no data
                        return reply
        except TimeoutError:
            noise = ", only bytes that make no reply: check baud, parity and wiring" if self.line.heard else ""
            self.line.reset()
            raise Unanswered(f"no answer from unit {unit} on {self.line.name} within {timeout_s:g} s{noise}") from None
        except asyncio.CancelledError:
            self._abandoned = unit, deadline.when() or 0.0
            raise

    async def _give_way(self) -> None:
        if self._abandoned:
            unit, deadline_s = self._abandoned
            with suppress(TimeoutError, Unanswered):
                async with asyncio.timeout_at(deadline_s):
                    while self._owed[unit]:
                        await self._reply(unit)
            self._abandoned = None

    async def _send(self, unit: int, request: bytes) -> None:
        await self.line.ready()
        self.line.heard = b""
        self._owed[unit].append((_Shape.of(unit, request), time.monotonic()))
        self.line.send(self._framer.intern_encode(bytes([unit]) + request, 0))

    async def _reply(self, unit: int) -> bytes:
        while not (reply := self._take(self._owed[unit])):
            await self.line.more()
        return reply

    def _take(self, owed: list[tuple[_Shape, float]]) -> bytes | None:
        heard = self.line.heard
        for at, (shape, _) in enumerate(owed):
            for head, length in shape, shape.refusal:
                start = -1
                while 0 <= (start := heard.find(head, start + 1)) <= len(heard) - length:
                    frame = heard[start : start + length]
                    if FramerRTU.check_CRC(frame[:-2], int.from_bytes(frame[-2:])):
                        self.line.heard = heard[start + length :]
                        del owed[: at + 1]
                        return frame[1:-2]
        return None


def _unlike(request: bytes) -> bytes:
    """A read at the same address, whose reply cannot pass for this request's."""
    function, start, count = struct.unpack_from(">BHH", request)
    if function >= WRITE_COIL:
        function, count = 1 if function == WRITE_COIL else 3, 1
    elif reply_bytes(function, count) > reply_bytes(function, 1):
        count = 1
    else:
        count = 9 if function <= 2 else 2
    return struct.pack(">BHH", function, start, count)
