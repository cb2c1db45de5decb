"""Points gathered into as few reads as Modbus allows."""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from coolward.site.protocols.modbus import BIT_AREAS, Register
from coolward.site.snapshot import Floats

MOST_REGISTERS, MOST_BITS = 125, 2000  # Modbus Application Protocol, version 1.1b3


class Block:
    """Addresses with no gap between them, and each point's slot in the result of a poll."""

    def __init__(self, members: Sequence[tuple[int, Register]]) -> None:
        self._members = members
        registers = [register for _, register in members]
        self.slots = np.array([slot for slot, _ in members])
        self.area, self.start = registers[0].area, registers[0].start
        self.count = max(register.start + register.width for register in registers) - self.start
        self._format = struct.Struct(">" + "".join(register.code for register in registers).replace("?", "H"))
        # Each point's words, high first. Points may share words.
        self._words = np.array(
            [
                register.start - self.start + word
                for register in registers
                for word in range(register.width)[:: 1 if register.word_order == "big" else -1]
            ]
        )
        self._flags = np.flatnonzero([register.bit is not None for register in registers])
        self._bits = np.array([register.bit for register in registers if register.bit is not None])

    def decode(self, data: bytes) -> Floats:
        if self.area in BIT_AREAS:
            return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").take(self._words).astype(float)
        raw = np.array(self._format.unpack(np.frombuffer(data, np.uint16).take(self._words).data), float)
        if self._flags.size:
            raw[self._flags] = raw[self._flags].astype(int) >> self._bits & 1
        return raw

    @cached_property
    def halves(self) -> tuple[Block, ...]:
        middle = len(self._members) // 2
        if not middle or self.count == 1:
            return ()
        return *blocks(self._members[:middle]), *blocks(self._members[middle:])


def blocks(members: Sequence[tuple[int, Register]]) -> Iterator[Block]:
    run: list[tuple[int, Register]] = []
    end = 0
    for slot, register in sorted(members, key=lambda member: (member[1].area, member[1].start)):
        first = run[0][1] if run else register
        stop = register.start + register.width
        most = MOST_BITS if register.area in BIT_AREAS else MOST_REGISTERS
        if run and (register.area != first.area or register.start > end or stop - first.start > most):
            yield Block(run)
            run = []
        end = max(end, stop) if run else stop
        run.append((slot, register))
    if run:
        yield Block(run)
