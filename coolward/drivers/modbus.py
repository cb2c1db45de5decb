"""One Modbus TCP device. pymodbus carries the frames; what a reply means is checked here."""

import asyncio
import logging
import math
import struct
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from typing import cast

import numpy as np
from pymodbus.client import AsyncModbusTcpClient
from pymodbus.exceptions import ModbusException
from pymodbus.framer.base import FramerSocket
from pymodbus.pdu import ModbusPdu

from coolward.drivers.link import Link, LinkError, Links, Polled
from coolward.site.protocols.modbus import ModbusConnection, Register, modbus_endpoint

logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)  # the daemon logs a failure once, and its recovery once

# Limits and codes are those of the Modbus Application Protocol, version 1.1b3.
MOST_REGISTERS = 125
_READ = {"holding": 3, "input": 4}
_WRITE_ONE, _WRITE_MANY = 6, 16
_REFUSALS = {1: "illegal function", 2: "illegal address", 3: "illegal value", 4: "device failure", 6: "device busy"}
_MENDED_BY_SPLITTING = (2, 3)  # 3 is how a device with a small buffer refuses a long block
_GATEWAY_FAILURES = {10: "has no path to the device", 11: "got no answer from the device"}
_NO_TIMEOUT = cast(float, None)  # for pymodbus: ours covers connecting too, and a second timer costs CPU

POLLS_TO_REJOIN = 100
"""Split blocks are tried whole again this often, since a device may refuse good addresses while it starts."""


class _Unanswered(LinkError):
    pass


class _Refused(LinkError):
    def __init__(self, code: int, what: str) -> None:
        super().__init__(f"the device refused {what}: {_REFUSALS.get(code, 'exception')} (code {code})")
        self.code = code


class _Frame(ModbusPdu):
    """A request or a reply, left as bytes: pymodbus's own classes take a call for each register."""

    def __init__(self, unit: int, function: int, body: bytes) -> None:
        super().__init__(False, unit)
        self.function_code = function
        self.body = body

    def to_bytes(self) -> bytes:
        return self.preamble() + self.body


class _Framer(FramerSocket):
    """pymodbus's own raises into the event loop on a malformed reply, and reports others as the device's refusals."""

    def handleFrame(self, data: bytes, exp_devid: int, exp_tid: int) -> tuple[int, ModbusPdu | None]:
        used = 0
        while True:
            length, unit, transaction, frame = self.intern_decode(data[used:])
            used += length
            if not frame:
                return used, None
            if transaction in (0, exp_tid) and exp_devid in (0, unit):  # some devices always send transaction 0
                return used, _Frame(unit, frame[1], frame[2:])


class _Block:
    """Registers with no gap between them, each with its slot in the result of a poll."""

    def __init__(self, members: Sequence[tuple[int, Register]]) -> None:
        self._members = members
        registers = [register for _, register in members]
        self.slots = np.array([slot for slot, _ in members])
        self.area, self.start = registers[0].area, registers[0].start
        self.count = max(register.start + register.width for register in registers) - self.start
        self._format = struct.Struct(">" + "".join(register.code for register in registers))
        # Each point's words, high first. Points may share words.
        self._words = np.array(
            [
                register.start - self.start + word
                for register in registers
                for word in range(register.width)[:: 1 if register.word_order == "big" else -1]
            ]
        )

    def decode(self, data: bytes) -> tuple[float, ...]:
        return self._format.unpack(np.frombuffer(data, np.uint16).take(self._words).data)

    @cached_property
    def halves(self) -> tuple[_Block, ...]:
        middle = len(self._members) // 2
        return (*_blocks(self._members[:middle]), *_blocks(self._members[middle:])) if middle else ()


def _blocks(members: Sequence[tuple[int, Register]]) -> Iterator[_Block]:
    run: list[tuple[int, Register]] = []
    end = 0
    for slot, register in sorted(members, key=lambda member: (member[1].area, member[1].start)):
        first = run[0][1] if run else register
        stop = register.start + register.width
        if run and (register.area != first.area or register.start > end or stop - first.start > MOST_REGISTERS):
            yield _Block(run)
            run = []
        end = max(end, stop) if run else stop
        run.append((slot, register))
    if run:
        yield _Block(run)


class ModbusLink(Link):
    """Requests take turns, one at a time, so a write slips in between the blocks of a poll."""

    def __init__(self, url: str, timeout_s: float, polled: Sequence[Register] = ()) -> None:
        self._host, self._port, self._unit = modbus_endpoint(url)
        self._timeout_s = timeout_s
        self._size = len(polled)
        self._blocks = list(_blocks(list(enumerate(polled))))
        self._split: set[_Block] = set()
        self._polls = 0
        self._client: AsyncModbusTcpClient | None = None
        self._lock = asyncio.Lock()
        self._last_failure: LinkError | None = None
        self._last_write_failure: LinkError | None = None

    async def poll(self) -> Polled:
        self._polls += 1
        if self._polls % POLLS_TO_REJOIN == 0:
            self._split.clear()
        raw = np.full(self._size, math.nan)
        waiting = self._blocks[::-1]
        while waiting:
            block = waiting.pop()
            if block in self._split:
                waiting += reversed(block.halves)
                continue
            try:
                async with self._turn(writing=False):
                    raw[block.slots] = block.decode(await self._read(block.area, block.start, block.count))
            except _Refused as refusal:
                if refusal.code in _MENDED_BY_SPLITTING and block.halves:
                    self._split.add(block)
                    waiting.append(block)
        return Polled(raw)

    async def read(self, register: Register) -> float:
        async with self._turn(writing=False):
            return await self._read_one(register)

    async def write(self, register: Register, raw: float, *, read_back: bool) -> None:
        if register.area != "holding":
            raise LinkError(f"{register.address} cannot be written: it is not a holding register")
        try:
            words = register.encode(raw)
        except ValueError, OverflowError, struct.error:
            raise LinkError(f"{raw:g} does not fit the {register.type} at {register.address}") from None
        if len(words) == 1:
            function, body = _WRITE_ONE, struct.pack(">HH", register.start, *words)
        else:
            count = len(words)
            function, body = _WRITE_MANY, struct.pack(f">HHB{count}H", register.start, count, 2 * count, *words)
        async with self._turn(writing=True):
            if await self._exchange(function, body, f"the write to {register.address}") != body[:4]:
                self._hang_up()
                raise LinkError(f"the device acknowledged something other than the write to {register.address}")
            if read_back and (held := await self._read_one(register)) != (sent := register.decode(words)):
                raise LinkError(f"{register.address} holds {held:.9g} after a write of {sent:.9g}")

    async def aclose(self) -> None:
        self._hang_up()

    def _hang_up(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    @asynccontextmanager
    async def _turn(self, *, writing: bool) -> AsyncIterator[None]:
        """Sole use of the connection.

        Whoever waited behind a request that went unanswered fails with it, so that timeouts never add up. The
        exception is a write behind a read, which still gets its try.
        """
        before = self._last_write_failure if writing else self._last_failure
        async with self._lock:
            if (failure := self._last_write_failure if writing else self._last_failure) is not before:
                raise LinkError(str(failure))
            try:
                yield
            except _Unanswered as error:
                self._last_failure = error
                if writing:
                    self._last_write_failure = error
                raise

    async def _read_one(self, register: Register) -> float:
        data = await self._read(register.area, register.start, register.width)
        return register.decode(list(struct.unpack(f">{register.width}H", data)))

    async def _read(self, area: str, start: int, count: int) -> bytes:
        body = await self._exchange(_READ[area], struct.pack(">HH", start, count), f"the read of {area}:{start}")
        if len(body) != 1 + 2 * count or body[0] != 2 * count:
            self._hang_up()  # it may be another request's, with ours still to come
            raise LinkError(f"the reply for {count} registers from {area}:{start} has the wrong length")
        return body[1:]

    async def _exchange(self, function: int, body: bytes, what: str) -> bytes:
        """One request, sent once, and the body of its reply."""
        client, reply = self._client, None
        try:
            async with asyncio.timeout(self._timeout_s):
                if not (client and client.connected):
                    # A new client each time, so that nothing of the old connection can reach this one.
                    client = self._client = AsyncModbusTcpClient(
                        self._host, port=self._port, timeout=_NO_TIMEOUT, retries=0, reconnect_delay=0
                    )
                    client.ctx.framer = _Framer(False, None)
                    if not await client.connect():
                        raise _Unanswered(f"cannot connect to {self._host}:{self._port}")
                reply = await client.execute(False, _Frame(self._unit, function, body))
        except TimeoutError:
            raise _Unanswered(f"no answer from {self._host}:{self._port} within {self._timeout_s:g} s") from None
        except (ModbusException, UnicodeError) as error:  # the latter for a host name that DNS cannot spell
            raise _Unanswered(f"cannot reach {self._host}:{self._port}: {error}") from None
        finally:
            # After a timeout or a cancellation the reply may yet come, and would pass for the next one.
            if client and (reply is None or client is not self._client):
                client.close()
        assert isinstance(reply, _Frame)
        if reply.function_code == function:
            return reply.body
        code = int.from_bytes(reply.body[:1])
        if code in _GATEWAY_FAILURES:
            self._hang_up()  # the gateway too may pass a late reply on
            raise _Unanswered(f"the gateway {_GATEWAY_FAILURES[code]} (unit {self._unit}, code {code})")
        raise _Refused(code, what)


def open_link(connection: ModbusConnection, timeout_s: float, polled: Sequence[Register], links: Links) -> Link:
    return ModbusLink(connection.url, timeout_s, polled)
