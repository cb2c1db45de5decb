"""The point of a box nearest to a wish, under smooth constraints (R5)."""

from collections.abc import Callable
from typing import NamedTuple

import daqp
import numpy as np

from coolward.site.snapshot import Floats

TOLERANCE_K = 0.02

_ROUNDS = 6
_NUDGE = 1e-4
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
    size = len(wish)
    action = np.clip(wish, low, high)
    nudges = np.vstack([np.zeros(size), _NUDGE * np.diag(span)])
    rows: list[Floats] = []
    limits, senses = [high / span], [np.zeros(size, np.intc)]
    for _ in range(_ROUNDS):
        excess_k = excess_of(action + nudges)
        if (excess_k[0] <= (hard_k if rows else np.minimum(hard_k, soft_k)) + TOLERANCE_K).all():
            return action
        tangents = (excess_k[1:] - excess_k[0]).T / _NUDGE
        movable = np.abs(tangents) @ (high > low) > 1e-6
        for allowed_k, sense, used in (hard_k, 0, hard_k < np.inf), (soft_k, _SOFT, soft_k < hard_k):
            used &= movable
            rows.append(tangents[used])
            limits.append((allowed_k - excess_k[0])[used] + rows[-1] @ (action / span))
            senses.append(np.full(len(rows[-1]), sense, np.intc))
        upper = np.concatenate(limits)
        lower = np.concatenate([low / span, np.full(len(upper) - size, -1e30)])
        scaled, _, outcome, _ = daqp.solve(
            np.eye(size), -wish / span, np.vstack(rows), upper, lower, np.concatenate(senses)
        )
        if outcome < 0:
            break
        action = scaled * span
    path = action + (haven - action) * _RETREAT
    passes = (excess_of(path) <= hard_k + TOLERANCE_K).all(axis=1)
    return path[passes.argmax()] if passes.any() else None
