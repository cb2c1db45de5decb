"""What is left of a span once its steps are gone."""

import json
import math
from collections import Counter
from compression import zstd
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coolward.history import records
from coolward.site.decision import Decision, Inputs, State


class Summary(NamedTuple):
    """Each array holds the run's points and then its setpoints in force. With no good reading, they hold NaN."""

    run: int
    first_step: int
    last_step: int
    first_utc_s: float
    last_utc_s: float
    states: dict[State, int]
    """Steps spent in each."""
    mean: NDArray[np.float32]
    least: NDArray[np.float32]
    most: NDArray[np.float32]
    good: NDArray[np.float32]
    """How many readings were."""

    @classmethod
    def unpack(cls, run: int, first: int, last: int, start_s: float, end_s: float, states: str, data: bytes) -> Self:
        parts = np.frombuffer(records.decompress(zstd.ZstdDecompressor(), data), np.uint8).reshape(4, -1)
        arrays = (records.from_planes(part).view(np.float32) for part in parts)
        spent = {State(state): steps for state, steps in json.loads(states).items()}
        return cls(run, first, last, start_s, end_s, spent, *arrays)


class Tally:
    def __init__(self, size: int) -> None:
        self._states: Counter[State] = Counter()
        self._sum, self._good = np.zeros((2, size))
        self._least, self._most = np.full((2, size), math.nan)

    def add(self, inputs: Inputs, decision: Decision) -> None:
        values = np.concatenate((inputs.snapshot.values, decision.in_force))
        good = np.isfinite(values)
        self._states[decision.state] += 1
        self._sum += np.where(good, values, 0.0)
        self._good += good
        self._least, self._most = np.fmin(self._least, values), np.fmax(self._most, values)

    @np.errstate(all="ignore")
    def pack(self) -> tuple[str, bytes]:
        """The `states` and `data` of a summary."""
        arrays = self._sum / self._good, self._least, self._most, self._good
        parts = [plane for array in arrays for plane in records.planes(array.astype(np.float32))]
        return json.dumps(self._states), records.compress(zstd.ZstdCompressor(), parts)
