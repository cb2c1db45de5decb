"""The log: one JSON object to a line. A trouble is logged once, and its end once."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import structlog
from pydantic_core import to_json

from coolward.site.decision import Decision, Inputs
from coolward.site.site import Site

log = structlog.get_logger()


class _Stdout(structlog.PrintLogger):
    def msg(self, message: str) -> None:
        with suppress(OSError):  # a log that cannot be written is no reason to stop cooling, or to skip a hand-back
            print(message, file=sys.stdout, flush=True)

    info = warning = error = msg


def log_json_lines() -> None:
    def render(_logger: Any, _level: str, event: structlog.typing.EventDict) -> str:
        return to_json(event, inf_nan_mode="null", fallback=str).decode()  # a bare NaN is not JSON

    steps = structlog.processors
    structlog.configure([steps.add_log_level, steps.TimeStamper("iso"), render], logger_factory=lambda: _Stdout())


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
