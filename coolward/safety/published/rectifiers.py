"""Three ways to correct a proposal. None keeps a margin, and each gives full cooling where it has no answer."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from coolward.safety.grid import ROUNDING
from coolward.safety.planner import Poll
from coolward.safety.projection import TOLERANCE_K, Problem, project
from coolward.safety.published.history import sensors_of
from coolward.safety.rectifier import Corrected
from coolward.site.site import Site
from coolward.site.snapshot import Floats

type Solver = Callable[[Problem], Floats | None]


class Model(Protocol):
    def predict(self, values: Floats, actions: Floats) -> Floats:
        """[action, sensor] for the next period, from every point's reading now. Sensors are those of `sensors_of`."""


class Published:
    """A `Rectify` that solves Eq. 7, with each control scaled by its range."""

    def __init__(self, site: Site, model: Model, solve: Solver = project) -> None:
        self.model, self._solve = model, solve
        sensors = sensors_of(site)
        self._max_c = np.array([sensor.max_c for sensor in sensors])
        self._labels = [f"limit on {site.point_names[sensor.point]}" for sensor in sensors]
        self._span, self._safe = np.array([(control.span, control.safe) for control in site.controls]).T
        # The search passes what is within its tolerance, which must not reach past the limit.
        self._hard_k, self._soft_k = np.full(len(sensors), -TOLERANCE_K), np.full(len(sensors), np.inf)

    def __call__(self, poll: Poll, wish: Floats, low: Floats, high: Floats) -> Corrected:
        def excess_of(actions: Floats) -> Floats:
            return self.model.predict(poll.inputs.snapshot.values, actions) - self._max_c

        free, safe = np.clip(wish, low, high), np.clip(self._safe, low, high)
        excess_k = excess_of(free[None])[0]
        if (excess_k <= 0).all():
            return Corrected(free, None)
        action = None
        if not np.isnan(excess_k).any():
            action = self._solve(Problem(excess_of, wish, low, high, self._span, self._hard_k, self._soft_k, safe))
        return Corrected(safe if action is None else action, self._labels[excess_k.argmax()])


def closed_form(problem: Problem) -> Floats | None:
    """Eq. 10 and 11, for a linear model. It mends only the worst limit, and meets the bounds by clipping."""
    start = np.clip(problem.wish, problem.low, problem.high)
    excess_k = problem.excess_of(np.vstack([start, start + np.diag(problem.span)]))
    slopes_k = (excess_k[1:] - excess_k[0]).T
    multipliers = np.maximum(excess_k[0], 0) / np.maximum((slopes_k**2).sum(axis=1), ROUNDING**2)
    worst = multipliers.argmax()
    if abs(slopes_k[worst]).max() < ROUNDING:
        return None
    action: Floats = np.clip(start - multipliers[worst] * slopes_k[worst] * problem.span, problem.low, problem.high)
    return action


class AsRead:
    """With `give_up`, the simplex baseline: the policy until a limit is crossed, and then full cooling."""

    def __init__(self, site: Site) -> None:
        self._sensors = [sensor.point for sensor in sensors_of(site)]

    def predict(self, values: Floats, actions: Floats) -> Floats:
        return np.tile(values[self._sensors], (len(actions), 1))


def give_up(_problem: Problem) -> None:
    return None
