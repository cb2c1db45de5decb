"""What the messages of one topic say: a point's latest value, and when it was taken."""

import json
import math
import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from coolward.site.protocols.mqtt import Topic
from coolward.site.wire import RawType

MOST_BYTES = 65_536
MOST_AHEAD_S = 5.0
"""How far a publisher's clock may be ahead of ours."""

_LATEST_S = 1e11  # the year 5138 in seconds, and 1973 in milliseconds
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TRUTHS = {"true": 1.0, "false": 0.0}


class _Junk(Exception):
    pass


class Latest:
    """The wall clock dates a message once, as it arrives. From then on it ages by the monotonic clock."""

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self.raw = math.nan
        self.taken_s = -math.inf
        """On the monotonic clock."""
        self.problem: str | None = "nothing has been published on this topic since we subscribed"
        self._stamp_s = -math.inf
        self._refused_stamp_s = math.nan

    def take(self, payload: bytes, *, retained: bool, now_s: float, wall_s: float) -> None:
        try:
            value, stamp_s = _parts(self._topic, payload)
        except _Junk as junk:
            return self._take_junk(str(junk), retained, now_s)
        if stamp_s is None:
            if retained:
                return self._take_junk("the broker kept a message with no timestamp, of any age", retained, now_s)
            self.taken_s = now_s
        elif stamp_s > wall_s + MOST_AHEAD_S or stamp_s == self._refused_stamp_s:  # waiting does not make it true
            self._refused_stamp_s = stamp_s
            return self._take_junk("its timestamp was in the future: check both clocks", retained, now_s)
        elif stamp_s > self._stamp_s:
            self._stamp_s, self.taken_s = stamp_s, now_s - max(wall_s - stamp_s, 0.0)
        elif stamp_s < self._stamp_s or self.problem:  # a replay
            return None
        self.raw = _number(value)
        if self._topic.type is RawType.FLOAT32 and abs(self.raw) <= self._topic.span[1]:
            self.raw = self._topic.held(self.raw)  # as its codes for "no value" are
        self.problem = "the value in its last message is not a number" if math.isnan(self.raw) else None
        return None

    def spoil(self, problem: str, now_s: float) -> None:
        self.raw, self.taken_s, self.problem = math.nan, now_s, problem

    def _take_junk(self, problem: str, retained: bool, now_s: float) -> None:
        """What the broker kept may be older than what we hold, so it displaces nothing."""
        if not retained:
            self.spoil(problem, now_s)
        elif self.taken_s == -math.inf:
            self.problem = problem


def _parts(topic: Topic, payload: bytes) -> tuple[Any, float | None]:
    """The value as it was written, and its Unix time."""
    if len(payload) > MOST_BYTES:
        raise _Junk(f"its last message is larger than the limit of {MOST_BYTES:,} bytes")
    if topic.field:
        document = _json(payload)
        return _find(document, topic.field), _unix_s(_find(document, topic.time_field)) if topic.time_field else None
    text = payload.decode(errors="replace").strip("\0\ufeff")
    if text.lstrip().startswith("{"):
        raise _Junk("its messages are JSON: name the value with `field`")
    value, stamped, stamp = text.partition(";")
    return value, _unix_s(stamp) if stamped else None


@lru_cache(maxsize=1)  # for the other points of the same message
def _json(payload: bytes) -> Any:
    try:
        return json.loads(payload.rstrip(b"\0"), parse_int=float)
    except ValueError, RecursionError:
        raise _Junk("its last message is not JSON") from None


def _find(document: Any, path: str) -> Any:
    if isinstance(document, dict) and path in document:
        return document[path]
    try:
        for key in path.split("."):
            document = document[int(key) if isinstance(document, list) else key]
    except LookupError, TypeError, ValueError:
        raise _Junk(f"its last message has no field {path!r}") from None
    return document


def _number(value: Any) -> float:
    if isinstance(value, str):
        text = value.strip().lower()
        value = float(text) if _NUMBER.fullmatch(text) else _TRUTHS.get(text)
    return float(value) if isinstance(value, float | bool) and math.isfinite(value) else math.nan


def _unix_s(stamp: Any) -> float:
    if (count := _number(stamp)) >= 0:
        while count > _LATEST_S:
            count /= 1000
        return count
    with suppress(ValueError):
        if isinstance(stamp, str) and (moment := datetime.fromisoformat(stamp.strip())).tzinfo:
            return moment.timestamp()
    raise _Junk("its timestamp is neither Unix time nor ISO 8601 with a time zone")
