"""A plant behind Modbus servers: TCP, RTU over TCP, and RTU on a pseudo-terminal."""

import asyncio
import logging
import math
import os
import struct
import tty
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import cast

import numpy as np
from pymodbus.constants import ExcCodes
from pymodbus.framer.base import FramerRTU, FramerSocket

from coolward.plant.plant import Plant
from coolward.plant.servers import unservable
from coolward.site.protocols.modbus import (
    BIT_AREAS,
    READ_FUNCTIONS,
    SERIAL,
    TCP,
    ModbusConnection,
    Register,
    modbus_endpoint,
)

logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)

_READS = {function: area for area, function in READ_FUNCTIONS.items()}
_AREAS = _READS | {5: "coil", 6: "holding", 15: "coil", 16: "holding"}
_MOST_KEPT = 1024


@asynccontextmanager
async def serve(plant: Plant, served: list[int]) -> AsyncIterator[None]:
    lines: dict[tuple[str, str, int], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at in served:
        connection = cast(ModbusConnection, plant.site.devices[at].connection)
        place, port, unit = modbus_endpoint(connection.url)
        lines[connection.scheme, place, port][unit].append(at)
    async with AsyncExitStack() as servers:
        for (scheme, place, port), sharing in lines.items():
            units = {unit: _Unit(plant, devices) for unit, devices in sharing.items()}
            try:
                if scheme == SERIAL:
                    servers.enter_context(_terminal(Path(place), units))
                else:
                    await servers.enter_async_context(_listener(place, port, units, rtu=scheme != TCP))
            except OSError as error:
                mend = "Give a new path outside /dev, such as /tmp/bus, in a copy of the site file."
                why = f"{place} cannot become a simulated serial port: {error.strerror}. {mend}"
                raise unservable(plant, min(min(sharing.values())), why if scheme == SERIAL else "") from None
        yield


@asynccontextmanager
async def _listener(host: str, port: int, units: dict[int, _Unit], *, rtu: bool) -> AsyncIterator[None]:
    async with await asyncio.get_running_loop().create_server(lambda: _Session(units, rtu), host, port) as server:
        try:
            yield
        finally:
            server.close()
            server.abort_clients()


@contextmanager
def _terminal(path: Path, units: dict[int, _Unit]) -> Iterator[None]:
    """A new pseudo-terminal, linked at `path`. Nothing that exists is opened, so no real line is ever spoken on."""
    if path.parent.resolve().is_relative_to("/dev"):
        raise OSError(0, "it is under /dev")
    loop = asyncio.get_running_loop()
    with ExitStack() as undo:
        ours, theirs = os.openpty()
        undo.callback(os.close, ours)
        undo.callback(os.close, theirs)  # kept open, so that clients may come and go
        tty.setraw(theirs)
        os.set_blocking(ours, False)
        path.symlink_to(os.ttyname(theirs))  # fails if anything is there, even a dangling link
        undo.callback(path.unlink, missing_ok=True)
        session = _Session(units, rtu=True)
        session.send = lambda frame: os.write(ours, frame)
        undo.callback(session.connection_lost, None)
        loop.add_reader(ours, lambda: session.data_received(os.read(ours, _MOST_KEPT)))
        undo.callback(loop.remove_reader, ours)
        yield


class _Session(asyncio.Protocol):
    """One client's requests. A unit answers in order, so a slow reply that is overtaken is lost."""

    send: Callable[[bytes], object]

    def __init__(self, units: dict[int, _Unit], rtu: bool) -> None:
        self._units = units
        self._framer = (FramerRTU if rtu else FramerSocket)(True, None)
        self._heard = b""
        self._due: dict[int, list[asyncio.TimerHandle]] = defaultdict(list)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.send = cast(asyncio.Transport, transport).write

    def connection_lost(self, exc: Exception | None) -> None:
        for timers in self._due.values():
            for timer in timers:
                timer.cancel()

    def data_received(self, data: bytes) -> None:
        self._heard = self._heard[-_MOST_KEPT:] + data
        while True:
            length, unit, transaction, frame = self._framer.intern_decode(self._heard)
            self._heard = self._heard[length:]
            if not frame:
                return
            if unit in self._units:
                reply, reply_s = self._units[unit].answer(frame[1:])
                if math.isfinite(reply_s):
                    self._reply_after(reply_s, unit, self._framer.intern_encode(frame[:1] + reply, transaction))

    def _reply_after(self, reply_s: float, unit: int, frame: bytes) -> None:
        def reply() -> None:
            while (earlier := self._due[unit].pop(0)) is not timer:
                earlier.cancel()
            with suppress(BlockingIOError):  # a terminal that nobody reads
                self.send(frame)

        timer = asyncio.get_running_loop().call_later(reply_s, reply)
        self._due[unit].append(timer)


class _Refusal(Exception):
    def __init__(self, code: ExcCodes) -> None:
        self.code = code


class _Unit:
    """One unit id. Several of the site's devices may share it."""

    def __init__(self, plant: Plant, devices: list[int]) -> None:
        self._plant, self._first = plant, devices[0]
        self._owners: dict[tuple[str, int], dict[int, Register]] = {}
        """The points in each coil or register, by their index in the site."""
        for at, point in enumerate(plant.site.points):
            if point.device in devices and isinstance(register := point.location, Register):
                for address in range(register.start, register.start + register.width):
                    self._owners.setdefault((register.area, address), {})[at] = register

    def answer(self, request: bytes) -> tuple[bytes, float]:
        """The reply, and how long it takes."""
        function, area = request[0], _AREAS.get(request[0], "")
        owners = self._owners.get((area, int.from_bytes(request[1:3])))
        arrives, reply_s = self._plant.request(self._plant.site.points[min(owners)].device if owners else self._first)
        try:
            return request[:1] + self._obey(area, request) if arrives else b"", reply_s
        except _Refusal as refusal:
            return bytes([function | 0x80, refusal.code]), reply_s
        except struct.error:
            return bytes([function | 0x80, ExcCodes.ILLEGAL_VALUE]), reply_s

    def _obey(self, area: str, request: bytes) -> bytes:
        if not area:
            raise _Refusal(ExcCodes.ILLEGAL_FUNCTION)
        function, start, count = struct.unpack_from(">BHH", request)
        if function in _READS:
            words = self._read(area, start, count)
            packed = np.packbits(words, bitorder="little") if area in BIT_AREAS else np.array(words, ">u2")
            return bytes([packed.nbytes]) + packed.tobytes()
        match function:
            case 5 if count in (0, 0xFF00):
                words = [count >> 15]
            case 6:
                words = [count]
            case 15 if len(request) == 6 + (count + 7) // 8:
                words = [request[6 + at // 8] >> at % 8 & 1 for at in range(count)]
            case 16:
                words = [*struct.unpack(f">{count}H", request[6:])]
            case _:
                raise _Refusal(ExcCodes.ILLEGAL_VALUE)
        self._write(area, start, words)
        return request[1:5]

    def _points(self, area: str, start: int, count: int) -> dict[int, Register]:
        if not 1 <= count <= (2000 if area in BIT_AREAS else 125):
            raise _Refusal(ExcCodes.ILLEGAL_VALUE)
        try:
            return {at: point for cell in range(start, start + count) for at, point in self._owners[area, cell].items()}
        except KeyError:
            raise _Refusal(ExcCodes.ILLEGAL_ADDRESS) from None

    def _read(self, area: str, start: int, count: int) -> list[int]:
        words: dict[int, int] = defaultdict(int)
        for at, point in sorted(self._points(area, start, count).items(), key=lambda pair: pair[1].bit is not None):
            raw = self._plant.read(at)
            if not self._plant.readable(at) or (point.whole and math.isnan(raw)):
                raise _Refusal(ExcCodes.ILLEGAL_ADDRESS)
            if point.bit is None:
                words.update(enumerate(point.encode(raw), point.start))
            else:
                words[point.start] = words[point.start] & ~(1 << point.bit) | point.encode(raw)[0]
        return [words[address] for address in range(start, start + count)]

    def _write(self, area: str, start: int, words: list[int]) -> None:
        points = {at: point for at, point in self._points(area, start, len(words)).items() if point.writable}
        covered = {address for point in points.values() for address in range(point.start, point.start + point.width)}
        if covered != {*range(start, start + len(words))}:
            raise _Refusal(ExcCodes.ILLEGAL_ADDRESS)
        for at, point in points.items():
            if not self._plant.write(at, point.decode(words[point.start - start :][: point.width])):
                raise _Refusal(ExcCodes.ILLEGAL_VALUE)
