"""The point of a box nearest to a wish, under smooth constraints (R5)."""

from collections.abc import Callable

import daqp
import numpy as np

from coolward.site.snapshot import Floats

TOLERANCE_K = 0.02

_ROUNDS = 6
_NUDGE = 1e-4
_SOFT = 8  # daqp's mark for a constraint that may give way
_RETREAT = np.array([0, *np.geomspace(0.002, 1, 19)])[:, None]


def project(
    excess_of: Callable[[Floats], Floats],
    wish: Floats,
    box: tuple[Floats, Floats],
    span: Floats,
    hard_k: Floats,
    soft_k: Floats,
    haven: Floats,
) -> Floats:
    """The nearest action whose excess is within `hard_k`, and within `soft_k` as far as that allows.

    Distance is measured with each control scaled by its `span`. Each round adds the constraints' tangents at the
    last answer and solves again. The answer is then tested on the model itself; if it fails, it retreats toward
    `haven`, an action that the caller knows to pass.
    """
    low, high = box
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
    return path[passes.argmax()] if passes.any() else haven
