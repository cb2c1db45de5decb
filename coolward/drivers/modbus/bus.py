"""Whose turn it is, where units share a line that carries one request at a time."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from coolward.drivers.link import LinkError, Unanswered
from coolward.drivers.modbus.framing import Framing

_MISSES_TO_REST = 2  # one may be noise
_TIMEOUTS_OF_REST = 9  # for each silent unit, so that polling them all takes at most a tenth of the line's time


@dataclass
class _Silence:
    """Of one unit, since it last answered."""

    misses: int = 0
    why: str = ""
    missed_s: float = -math.inf
    write_missed_s: float = -math.inf

    def last_s(self, writing: bool) -> float:
        """Reads that went unanswered never cost a write its try."""
        return self.write_missed_s if writing else self.missed_s


class Bus:
    def __init__(self, framing: Framing) -> None:
        self.framing = framing
        self._live: set[int] = set()
        self._silent: dict[int, _Silence] = defaultdict(_Silence)
        self._taken = False
        self._waiting: dict[asyncio.Future[None], int | None] = {}
        """In order of arrival, each with the unit that it would write to."""

    @asynccontextmanager
    async def turn(self, unit: int, timeout_s: float, *, writing: bool) -> AsyncIterator[None]:
        """Sole use of the line. Writes to units that answer go first."""
        asked_s = time.monotonic()
        self._spare_the_line(unit, timeout_s, writing, asked_s)
        await self._take(unit if writing else None)
        try:
            self._spare_the_line(unit, timeout_s, writing, asked_s)
            try:
                yield
            except Unanswered as error:
                self._missed(unit, writing, str(error))
                raise
        finally:
            self._pass_on()

    def answered(self, unit: int) -> None:
        if not self._live:  # the line itself was down, so the others deserve a fresh start
            for silence in self._silent.values():
                silence.misses = 0
        self._silent.pop(unit, None)
        self._live.add(unit)

    async def aclose(self) -> None:
        await self.framing.line.aclose()

    def _missed(self, unit: int, writing: bool, why: str) -> None:
        self._live.discard(unit)
        silence = self._silent[unit]
        silence.misses += 1
        silence.why, silence.missed_s = why, time.monotonic()
        if writing:
            silence.write_missed_s = silence.missed_s

    def _spare_the_line(self, unit: int, timeout_s: float, writing: bool, asked_s: float) -> None:
        if silence := self._silent.get(unit):
            if silence.last_s(writing) > asked_s:  # it waited behind a miss, and timeouts must not add up
                raise Unanswered(silence.why)
            rest_s = _TIMEOUTS_OF_REST * timeout_s * len(self._silent)
            if self._live and silence.misses >= _MISSES_TO_REST and asked_s < silence.last_s(writing) + rest_s:
                raise LinkError(f"{silence.why}; it is tried every {rest_s:g} s, to leave the line to the others")

    async def _take(self, written: int | None) -> None:
        if self._taken:
            called = asyncio.get_running_loop().create_future()
            self._waiting[called] = written
            try:
                await called
            except asyncio.CancelledError:
                if called.done() and not called.cancelled():
                    self._pass_on()
                raise
            finally:
                del self._waiting[called]
        self._taken = True

    def _pass_on(self) -> None:
        if waiting := [called for called in self._waiting if not called.done()]:
            min(waiting, key=lambda called: not self._urgent(self._waiting[called])).set_result(None)
        else:
            self._taken = False

    def _urgent(self, written: int | None) -> bool:
        return written is not None and written not in self._silent
