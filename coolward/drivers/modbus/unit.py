"""One Modbus unit: what is asked of it, and what its replies mean. Codes are the Application Protocol's, 1.1b3."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from coolward.drivers.link import Link, LinkError, Polled, Unanswered
from coolward.drivers.modbus.blocks import Block, blocks
from coolward.drivers.modbus.bus import Bus
from coolward.drivers.modbus.framing import REFUSED, WRITE_COIL, WRITE_MANY, WRITE_ONE, reply_bytes
from coolward.site.protocols.modbus import READ_FUNCTIONS, Register
from coolward.site.snapshot import Floats

_REFUSALS = {1: "illegal function", 2: "illegal address", 3: "illegal value", 4: "device failure", 6: "device busy"}
_MENDED_BY_SPLITTING = (2, 3)  # 3 is how a device with a small buffer refuses a long block
_GATEWAY_FAILURES = {10: "has no path to the device", 11: "got no answer from the device"}

POLLS_TO_REJOIN = 100
"""Split blocks are tried whole again this often, since a device may refuse good addresses while it starts."""


class _Refused(LinkError):
    def __init__(self, code: int, what: str) -> None:
        super().__init__(f"the device refused {what}: {_REFUSALS.get(code, 'exception')} (code {code})")
        self.code = code


class ModbusLink(Link):
    """Each block of a poll takes a turn of its own, so a write slips in between them."""

    def __init__(self, bus: Bus, unit: int, timeout_s: float, polled: Sequence[Register]) -> None:
        self._bus, self._unit, self._timeout_s = bus, unit, timeout_s
        self._size = len(polled)
        self._blocks = list(blocks(list(enumerate(polled))))
        self._split: set[Block] = set()
        self._polls = 0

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
                async with self._bus.turn(self._unit, self._timeout_s, writing=False):
                    raw[block.slots] = await self._read(block)
            except _Refused as refusal:
                if refusal.code in _MENDED_BY_SPLITTING and block.halves:
                    self._split.add(block)
                    waiting.append(block)
        return Polled(raw)

    async def read(self, register: Register) -> float:
        async with self._bus.turn(self._unit, self._timeout_s, writing=False):
            raw = await self._read_one(register)
        if not math.isfinite(raw):
            raise LinkError(f"the device answered {raw} for {register.address}, which is no value")
        return raw

    async def write(self, register: Register, raw: float, *, read_back: bool) -> None:
        if not register.writable:
            raise LinkError(f"{register.address} cannot be written: it is not a coil or a whole holding register")
        try:
            words = register.encode(raw)
        except ValueError, OverflowError, struct.error:
            raise LinkError(f"{raw:g} does not fit the {register.type} at {register.address}") from None
        if register.area == "coil":
            request = struct.pack(">BHH", WRITE_COIL, register.start, 0xFF00 * words[0])
        elif (count := len(words)) == 1:
            request = struct.pack(">BHH", WRITE_ONE, register.start, *words)
        else:
            request = struct.pack(f">BHHB{count}H", WRITE_MANY, register.start, count, 2 * count, *words)
        async with self._bus.turn(self._unit, self._timeout_s, writing=True):
            if await self._exchange(request, f"the write to {register.address}") != request[1:5]:
                self._bus.framing.line.reset()
                raise LinkError(f"the device acknowledged something other than the write to {register.address}")
            if read_back and (held := await self._read_one(register)) != (sent := register.decode(words)):
                raise LinkError(f"{register.address} holds {held:.9g} after a write of {sent:.9g}")

    async def explain(self, register: Register) -> str | None:
        try:
            await self.read(register)
        except LinkError as error:
            return str(error)
        return None

    async def aclose(self) -> None:
        """The bus is closed by the `Links` that share it."""

    async def _read_one(self, register: Register) -> float:
        return (await self._read(Block([(0, register)]))).item()

    async def _read(self, block: Block) -> Floats:
        function, where = READ_FUNCTIONS[block.area], f"{block.area}:{block.start}"
        body = await self._exchange(struct.pack(">BHH", function, block.start, block.count), f"the read of {where}")
        if len(body) != 1 + (size := reply_bytes(function, block.count)) or body[0] != size:
            self._bus.framing.line.reset()  # it may be another request's, with ours still to come
            raise LinkError(f"the reply to a read of {block.count} from {where} has the wrong length")
        return block.decode(body[1:])

    async def _exchange(self, request: bytes, what: str) -> bytes:
        """The data of the reply."""
        reply = await self._bus.framing.exchange(self._unit, request, self._timeout_s)
        code = int.from_bytes(reply[1:2]) if reply[0] & REFUSED else None
        if code in _GATEWAY_FAILURES:
            self._bus.framing.line.reset()  # the gateway too may pass a late reply on
            raise Unanswered(f"the gateway {_GATEWAY_FAILURES[code]} (unit {self._unit}, code {code})")
        self._bus.answered(self._unit)
        if code is not None:
            raise _Refused(code, what)
        return reply[1:]
