"""The child process: one of coolward's own commands, on the plant's time and under the witness's conditions.

Its monotonic clock stands still while anything is at work, here or in the plant, and then jumps to the next timer. So
every period and timeout keeps its full length in simulated seconds, and being scheduled late changes nothing.
"""

import math
import os
import resource
import runpy
import selectors
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from coolward.policies.policy import Policy, ask
from coolward.site.decision import PolicyFailure, Proposal
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot
from coolward.studies.witness.stand_in import HOST, StandIn

_BUSY_THREAD_S = 20.0
"""Real seconds, after which time moves on without a thread that is still at work."""


class Mood(Enum):
    """What the policy answers."""

    OWN = auto()
    LEAST_COOLING = auto()
    MOST_COOLING = auto()
    NOT_A_NUMBER = auto()
    RAISES = auto()
    HANGS = auto()


class Conditions(NamedTuple):
    mood: Mood = Mood.OWN
    wall_clock_error_s: float = 0.0
    disk_is_full: bool = False


def launch(command: Sequence[str], copy: StandIn, plant: Connection) -> None:
    """It never reads a site file: whichever one the command names, it gets the copy."""
    folder = copy.site.file.parent
    with (folder / "log").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    for name in "NOTIFY_SOCKET", "STATE_DIRECTORY", "RUNTIME_DIRECTORY", "CREDENTIALS_DIRECTORY":  # a real service's
        os.environ.pop(name, None)
    fence(copy.ports)
    step, wall_s = _InStep(plant), time.time
    with (
        patch("time.monotonic", lambda: step.now_s),
        patch("time.time", lambda: wall_s() + step.conditions.wall_clock_error_s),
        patch("selectors.DefaultSelector", lambda: step),
        patch("coolward.site.load.load_site", lambda _: copy.site),
        patch(
            "coolward.daemon.proposer.ask", lambda own, *now: ask(_Moody(copy.site, own, step.conditions.mood), *now)
        ),
    ):
        sys.argv = ["coolward", *command]
        runpy.run_module("coolward", run_name="__main__")


def fence(ports: frozenset[int]) -> None:
    """From now on this process can reach these ports of loopback and no other address, and opens no serial port."""

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        match event, arguments:
            case "socket.connect" | "socket.sendto" | "socket.sendmsg", (_, (host, port, *_)):
                allowed = host == HOST and port in ports
            case "socket.getaddrinfo", (host, *_):
                allowed = host == HOST
            case "open", (str(path), *_):
                allowed = not path.startswith("/dev/") or path in (os.devnull, "/dev/urandom")
            case _:
                return
        if not allowed:
            raise PermissionError(f"the witness talks only to its own plant: {event} is refused")

    sys.addaudithook(check)


class _InStep(selectors.PollSelector):
    """In place of sleeping, it asks the plant to move time on. Unlike epoll, poll sees a terminal's input at once."""

    def __init__(self, plant: Connection) -> None:
        super().__init__()
        self._plant = plant
        self.now_s, self.conditions = plant.recv()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if (events := super().select(0)) or timeout == 0:
            return events
        self._ask(self.now_s)  # the plant answers what it has been sent
        give_up_s = time.perf_counter() + _BUSY_THREAD_S
        while not (events := super().select(0)) and _a_thread_is_busy() and time.perf_counter() < give_up_s:
            time.sleep(0.0005)
        if events := events or super().select(0):
            return events
        self._ask(self.now_s + (math.inf if timeout is None else timeout + 1e-6))
        return super().select(0)

    def _ask(self, until_s: float) -> None:
        try:
            self._plant.send(until_s)
            self.now_s, conditions = self._plant.recv()
        except EOFError, OSError:  # the plant has gone, and anything might take its ports
            os._exit(1)
        if conditions.disk_is_full != self.conditions.disk_is_full:
            _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (0 if conditions.disk_is_full else most, most))
        self.conditions = conditions


def _a_thread_is_busy() -> bool:
    """Running, ready to run or waiting for the disk. Each is looked at twice, as one may wake another and then rest."""
    for thread in 2 * [thread for thread in threading.enumerate() if thread is not threading.current_thread()]:
        with suppress(OSError):  # it has ended
            if Path(f"/proc/self/task/{thread.native_id}/stat").read_bytes().rpartition(b") ")[2][:1] in b"RD":
                return True
    return False


class _Moody:
    def __init__(self, site: Site, own: Policy, mood: Mood) -> None:
        self._controls, self._own, self._mood = site.controls, own, mood

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal | PolicyFailure:
        match self._mood:
            case Mood.OWN:
                return self._own.propose(time_s, snapshot)
            case Mood.LEAST_COOLING:  # and then as far again
                return Proposal(tuple(2 * c.least_cooling - c.from_unit(0) for c in self._controls))
            case Mood.MOST_COOLING:
                return Proposal(tuple(control.safe for control in self._controls))
            case Mood.NOT_A_NUMBER:
                return Proposal((math.nan,) * len(self._controls))
            case Mood.HANGS:
                threading.Event().wait()
        raise RuntimeError("the witness broke this policy")
