"""The point of a box nearest to a wish, under smooth constraints (R5)."""

from collections.abc import Callable
from typing import NamedTuple

import daqp
import numpy as np

from coolward.site.snapshot import Floats

TOLERANCE_K = 0.02

_ROUNDS = 6
_BATCH = 128
_NUDGE = 1e-4
_NUDGES_AT_ONCE = 16  # so that the model's arrays stay in the processor's cache
_SOFT = 8  # daqp's mark for a constraint that may give way
_RETREAT = np.array([0, *np.geomspace(0.002, 1, 19)])[:, None]


class Problem(NamedTuple):
    excess_of: Callable[[Floats], Floats]
    """[action, control] to [action, constraint]."""
    wish: Floats
    low: Floats
    high: Floats
    span: Floats
    """Distance is measured with each control scaled by this."""
    hard_k: Floats
    """The excess that each constraint allows."""
    soft_k: Floats
    """The excess to keep within as far as `hard_k` allows."""
    haven: Floats
    """An action that is expected to pass."""

    def pinned(self, at: int, value: float) -> Problem:
        low, high, haven = self.low.copy(), self.high.copy(), self.haven.copy()
        low[at] = high[at] = haven[at] = value
        return self._replace(low=low, high=high, haven=haven)


def project(problem: Problem) -> Floats | None:
    """The nearest action that passes, or None.

    Each round adds the constraints' tangents at the last answer and solves again. The answer is then tested on the
    model itself; if it fails, it retreats toward the haven until it passes.
    """
    excess_of, wish, low, high, span, hard_k, soft_k, haven = problem
    action, aim_k = np.clip(wish, low, high), np.minimum(hard_k, soft_k)
    nudges = np.eye(len(wish) + 1, len(wish), -1) * (_NUDGE * span)  # the first is no nudge at all
    changes_k, programme = np.empty((len(nudges), len(hard_k))), _Programme(problem)
    for _ in range(_ROUNDS):
        for at in range(0, len(nudges), _NUDGES_AT_ONCE):
            nudged_k = excess_of(action + nudges[at : at + _NUDGES_AT_ONCE])
            if not at and ((excess_k := nudged_k[0]) <= aim_k + TOLERANCE_K).all():
                return action
            np.subtract(nudged_k, excess_k, out=changes_k[at : at + _NUDGES_AT_ONCE])
        if (scaled := programme.solve(action / span, excess_k, changes_k[1:])) is None:
            break
        action, aim_k = scaled * span, hard_k
    path = action + (haven - action) * _RETREAT
    passes = (excess_of(path) <= hard_k + TOLERANCE_K).all(axis=1)
    return path[passes.argmax()] if passes.any() else None


class _Programme:
    """The quadratic programme, in scaled controls, with the tangents that it has been given so far."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._rows: list[Floats] = []
        self._limits = [problem.high / problem.span]
        self._senses = [np.zeros(len(problem.wish), np.intc)]

    def solve(self, origin: Floats, excess_k: Floats, changes_k: Floats) -> Floats | None:
        """`changes_k` is [control, constraint], for a nudge from `origin`.

        Few of many constraints bind, so they are taken in batches, worst first, until the answer breaks no other.
        """
        _, wish, low, high, span, hard_k, soft_k, _ = self._problem
        room_k = np.array([hard_k, np.where(soft_k < hard_k, soft_k, np.inf)]) - excess_k
        left_k = room_k
        while True:
            worst = np.sort(left_k.argpartition(min(_BATCH, left_k.size) - 1, axis=None)[:_BATCH])
            soft, at = np.divmod(worst, len(excess_k))
            tangents = changes_k[:, at].T / _NUDGE
            used = (room_k.take(worst) < np.inf) & (np.abs(tangents) @ (high > low) > 1e-6)
            self._rows.append(tangents[used])
            self._limits.append(room_k.take(worst[used]) + self._rows[-1] @ origin)
            self._senses.append((_SOFT * soft[used]).astype(np.intc))
            room_k.put(worst, np.inf)

            upper = np.concatenate(self._limits)
            lower = np.concatenate([low / span, np.full(len(upper) - len(wish), -1e30)])
            scaled: Floats
            scaled, _, outcome, _ = daqp.solve(
                np.eye(len(wish)), -wish / span, np.vstack(self._rows), upper, lower, np.concatenate(self._senses)
            )
            if outcome < 0:
                return None
            left_k = room_k - (scaled - origin) / _NUDGE @ changes_k
            if not (left_k < -TOLERANCE_K).any():
                return scaled
