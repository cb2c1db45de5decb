"""The log: one JSON object to a line. A trouble is logged once, and its end once."""

import atexit
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from queue import Full, Queue, ShutDown
from typing import Any

import structlog
from pydantic_core import to_json

from coolward.site.decision import Decision, Inputs
from coolward.site.site import Site

MOST_WAITING_LINES = 1000
FLUSH_WITHIN_S = 1.0

log = structlog.get_logger()


class Lines:
    """Written by a thread of their own: a reader that stalls must not stop the guard, the heartbeat or a hand-back."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor  # not sys.stdout, whose lock a blocked thread would hold at exit
        self._queue: Queue[str] = Queue(MOST_WAITING_LINES)
        self._dropped = 0
        self._writer = threading.Thread(target=self._write_until_closed, name="log", daemon=True)
        self._writer.start()

    def put(self, line: str) -> None:
        try:
            self._queue.put_nowait(line)
        except Full, ShutDown:
            self._dropped += 1

    info = warning = error = put

    def close(self) -> None:
        self._queue.shutdown()
        self._writer.join(FLUSH_WITHIN_S)

    def _write_until_closed(self) -> None:
        told = 0
        with suppress(ShutDown):
            while True:
                self._write(self._queue.get())
                if self._queue.empty() and (count := self._dropped - told):
                    told += count
                    event = {"count": count, "event": "log lines dropped", "level": "warning"}
                    self._write(to_json(event | {"timestamp": datetime.now(UTC)}).decode())

    def _write(self, line: str) -> None:
        rest = f"{line}\n".encode()
        with suppress(OSError):
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]


def log_json_lines() -> None:
    def render(_logger: Any, _level: str, event: structlog.typing.EventDict) -> str:
        return to_json(event, inf_nan_mode="null", fallback=str).decode()  # a bare NaN is not JSON

    steps, lines = structlog.processors, Lines(1)
    atexit.register(lines.close)
    structlog.configure([steps.add_log_level, steps.TimeStamper("iso"), render], logger_factory=lambda: lines)


def log_nothing() -> None:
    structlog.configure([], logger_factory=structlog.ReturnLoggerFactory())


class DecisionLog:
    def __init__(self, site: Site, *, live: bool) -> None:
        self._moves = "commanded" if live else "would_command"
        self._controls = site.controls
        self._last: Decision | None = None
        self._errors: dict[int, str | None] = {}

    def __call__(self, inputs: Inputs, decision: Decision) -> None:
        last, self._last = self._last, decision
        if last is None or decision.zones != last.zones or inputs.proposal or (decision.writes and not last.writes):
            log.info(
                "decision",
                state=decision.state,
                reason=decision.reason,
                in_force=self._shown(enumerate(decision.in_force)),
                proposed=decision.proposed and self._shown(enumerate(decision.proposed)),
                **{self._moves: self._shown((write.control, write.value) for write in decision.writes)},
            )
        for result in inputs.results:
            if result.error and result.error != self._errors.get(result.control):
                name = self._controls[result.control].name
                log.warning("write failed", control=name, value=result.value, error=result.error)
            self._errors[result.control] = result.error

    def _shown(self, values: Iterable[tuple[int, float]]) -> dict[str, float]:
        return {self._controls[at].name: round(value, 2) for at, value in values}
