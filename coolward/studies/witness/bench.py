"""One plant behind its servers, and the daemon as a process of its own, taking turns on one simulated clock."""

import asyncio
import math
import multiprocessing
import os
import selectors
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from coolward.plant.plant import Plant
from coolward.plant.servers import serve
from coolward.plant.world import World
from coolward.site.equipment import Role
from coolward.site.site import Site
from coolward.studies.witness.launcher import Conditions, launch
from coolward.studies.witness.stand_in import StandIn, stand_in

HUNG_S = 120.0
"""The one limit in real seconds: how long the daemon may keep its turn."""

_PRELOADED = ["coolward.cli", "coolward.controller", "coolward.site.load", launch.__module__, "structlog"]
"""Imported once for all children. None may keep a clock under a name of its own, out of the launcher's reach."""


class Failed(Exception):
    """The message says what was observed instead."""


class Written(NamedTuple):
    time_s: float
    point: int
    was: float
    value: float
    """In inside units. NaN relinquishes."""


class Heat(NamedTuple):
    """A true temperature, against its heat limit."""

    excess_k: float
    sensor: str
    limit_c: float
    unit: str

    @property
    def limit(self) -> str:
        return f"{round(self.limit_c, 1):g} {self.unit}"

    @property
    def value(self) -> str:
        return f"{self.limit_c + self.excess_k:.1f} {self.unit}"


@contextmanager
def bench_for(site: Site) -> Iterator[Bench]:
    """Raises `BadInput` if the plant cannot be served. The daemon ends before its servers do."""
    with ExitStack() as stack:
        copy = stand_in(site, Path(stack.enter_context(TemporaryDirectory(prefix="coolward-witness-"))))
        plant = stack.enter_context(closing(World().plants(copy.site)()))
        loop = _PlantLoop(plant)
        stack.enter_context(asyncio.Runner(loop_factory=lambda: loop))
        loop.run_until_complete((servers := AsyncExitStack()).enter_async_context(serve(plant)))
        stack.callback(lambda: loop.run_until_complete(servers.aclose()))
        yield stack.enter_context(closing(Bench(copy, plant, loop.answer)))


class _PlantLoop(asyncio.SelectorEventLoop):
    """The servers' timers follow the plant's clock."""

    def __init__(self, plant: Plant) -> None:
        self._plant, self._watch = plant, _Watch()
        super().__init__(self._watch)

    def time(self) -> float:
        return time.monotonic() + self._plant.time_s

    def answer(self) -> None:
        """Runs until there is nothing left to do at this moment."""
        self._watch.when_idle = self.stop
        try:
            self.run_forever()
        finally:
            self._watch.when_idle = None


class _Watch(selectors.PollSelector):
    when_idle: Callable[[], None] | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events = super().select(0 if self.when_idle else timeout)
        if self.when_idle and not events and timeout != 0:
            self.when_idle()
        return events


class Bench:
    """Time passes only in `wait` and `until`. Everything that it tells is the plant's, but for an exit status."""

    def __init__(self, copy: StandIn, plant: Plant, answer: Callable[[], None]) -> None:
        self.site, self.plant, self._copy, self._answer = copy.site, plant, copy, answer
        self._log = self.site.file.with_name("log")
        self._log.touch()
        self.conditions = Conditions()
        self.writes: list[Written] = []
        self.exit_status: int | None = None
        self._child: multiprocessing.process.BaseProcess | None = None
        self._wake_s: float | None = None
        """When the child wants its next turn. None while it is stopped or gone."""
        heat = [(at, one.heat_max_c, one.role) for _, one in self.site.limits for at in one.points if one.heat_max_c]
        self._sensors, self._limits_c, self._roles = map(np.array, zip(*heat, strict=True))
        self.worst = self.heat
        """The highest `heat` so far."""
        self._take_write = plant.write
        plant.write = self._note_write  # type: ignore[method-assign]

    @property
    def heat(self) -> Heat:
        """The true temperature that is nearest to its heat limit, or furthest over it."""
        excess_k = self.plant.truth[self._sensors] - self._limits_c
        at = int(excess_k.argmax())
        name, unit = self.site.point_names[self._sensors[at]], "K" if self._roles[at] == Role.RISE else "°C"
        return Heat(excess_k.item(at), name, self._limits_c.item(at), unit)

    def start(self, command: str, *options: str) -> None:
        processes = multiprocessing.get_context("forkserver")
        processes.set_forkserver_preload(_PRELOADED)
        self._pipe, theirs = processes.Pipe()
        words = command, str(self.site.file), "--state", str(self.site.file.parent / "state"), *options
        child = processes.Process(target=launch, args=(words, self._copy, theirs))
        with theirs:
            child.start()
        self._child, self.exit_status = child, None
        self._give_turn()

    def signal(self, number: signal.Signals) -> None:
        if not (self._child and self._child.pid):
            raise Failed(f"The daemon had already ended. {self.last_words()}")
        os.kill(self._child.pid, number)
        if number is signal.SIGKILL:
            self._reap()
        elif number is signal.SIGSTOP:
            self._wake_s = None
        else:
            self._wake_s = self.plant.time_s

    def wait(self, duration_s: float) -> None:
        self.until(lambda: False, duration_s)

    def until(self, happened: Callable[[], object], within_s: float) -> float | None:
        """The simulated seconds that it took, or None if it did not happen in time."""
        plant, start_s = self.plant, self.plant.time_s
        while not happened():
            if (left_s := start_s + within_s - plant.time_s) < 1e-6:
                return None
            asleep_s = math.inf if self._wake_s is None else self._wake_s - plant.time_s
            if (step_s := min(left_s, asleep_s, self.site.poll_period_s)) > 0:
                plant.advance(step_s)
                self.worst = max(self.worst, self.heat)
            self._answer()
            if self._wake_s is not None:
                self._give_turn()
        return plant.time_s - start_s

    def last_words(self) -> str:
        log = self._log.read_text(encoding="utf-8", errors="replace")
        return f"Its status was {self.exit_status}, and its log ends: {log.strip().rpartition('\n')[2][:300]}"

    def close(self) -> None:
        if self._child:
            self._child.kill()
            self._reap()

    def _give_turn(self) -> None:
        try:
            self._pipe.send((self.plant.time_s, self.conditions))
            if not self._pipe.poll(HUNG_S):
                raise Failed(f"The daemon hung for {HUNG_S:g} real seconds.")
            self._wake_s = self._pipe.recv()
        except EOFError, ConnectionError:
            self._reap()

    def _reap(self) -> None:
        assert self._child
        self._child.join()
        self.exit_status = self._child.exitcode
        self._child.close()
        self._pipe.close()
        self._child = self._wake_s = None

    def _note_write(self, point: int, raw: float | None, priority: int = 16) -> bool:
        scale = self.site.points[point]
        value = math.nan if raw is None else raw * scale.gain + scale.offset
        self.writes.append(Written(self.plant.time_s, point, self.plant.bms.held.item(point), value))
        return self._take_write(point, raw, priority)
