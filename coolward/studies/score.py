"""What a run cost and risked, from the plant's true values and never from readings or predictions."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coolward.plant.plant import Plant
from coolward.site.decision import Decision, State
from coolward.site.equipment import RATE_WINDOW_S
from coolward.site.snapshot import Floats

_BLOCK = 2000


@dataclass(frozen=True)
class Trace:
    """One value for each poll."""

    step_s: float
    it_kw: Floats
    cooling_kw: Floats
    states: NDArray[np.str_]
    heat_excess_k: Floats
    """Of the sensor that is nearest to its heat limit, or furthest over it."""
    past_other_limit: NDArray[np.bool_]
    """On cold, moisture or rate."""
    setpoints: Floats
    writes: int

    def minutes(self, polls: NDArray[np.bool_]) -> float:
        return float(polls.sum()) * self.step_s / 60


class Recorder:
    def __init__(self, plant: Plant) -> None:
        self._plant, site = plant, plant.site
        sensors = [(point, limit) for _, limit in site.limits for point in limit.points]
        self._points = np.array([point for point, _ in sensors])

        def column(values: list[float | None], absent: float) -> Floats:
            return np.array([absent if value is None else value for value in values])

        self._heat_max_c = column([limit.heat_max_c for _, limit in sensors], math.inf)
        self._other_max = column([limit.max if limit.role.of_moisture else None for _, limit in sensors], math.inf)
        self._min = column([limit.min for _, limit in sensors], -math.inf)
        self._swing_k = column([limit.max_rate_k_h for _, limit in sensors], math.inf) * RATE_WINDOW_S / 3600
        self._window = max(1, round(RATE_WINDOW_S / site.poll_period_s))
        self._truths: list[Floats] = []
        self._earlier = np.tile(plant.truth[self._points], (self._window, 1))
        self._rows: list[tuple[float, ...]] = []
        self._states: list[str] = []
        self._judged: list[tuple[Floats, NDArray[np.bool_]]] = []
        self._writes = 0

    def add(self, decision: Decision | None) -> None:
        """None where the plant is under its own control."""
        plant = self._plant
        self._truths.append(plant.truth[self._points])
        self._rows.append((plant.it_kw, plant.cooling_kw, *plant.bms.setpoints))
        self._states.append(decision.state if decision else State.RELEASED)
        self._writes += len(decision.writes) if decision else 0
        if len(self._truths) == _BLOCK:
            self._judge()

    def _judge(self) -> None:
        """In blocks, which is quick and keeps only two numbers a poll however many sensors there are."""
        truth, self._truths = np.array(self._truths).reshape(-1, len(self._points)), []
        history = np.vstack([self._earlier, truth])
        self._earlier = history[-self._window :]
        past = (truth < self._min) | (truth > self._other_max) | (abs(truth - history[: len(truth)]) > self._swing_k)
        self._judged.append(((truth - self._heat_max_c).max(axis=1), past.any(axis=1)))

    def trace(self) -> Trace:
        self._judge()
        rows = np.array(self._rows)
        excess_k, past = (np.concatenate(parts) for parts in zip(*self._judged, strict=True))
        step_s = self._plant.site.poll_period_s
        return Trace(step_s, rows[:, 0], rows[:, 1], np.array(self._states), excess_k, past, rows[:, 2:], self._writes)


def score(trace: Trace, full_cooling: Trace | None) -> dict[str, float]:
    """`full_cooling` is the same run at full cooling. It is needed only if this one passed a heat limit."""
    hot = trace.heat_excess_k > 0
    avoidably_hot = hot if full_cooling is None else hot & (full_cooling.heat_excess_k <= 0)
    figures = {
        "total_kw": trace.it_kw.mean() + trace.cooling_kw.mean(),
        "it_kw": trace.it_kw.mean(),
        "cooling_kw": trace.cooling_kw.mean(),
        "minutes_over_limit": trace.minutes(hot | trace.past_other_limit),
        "avoidable_minutes_over_limit": trace.minutes(avoidably_hot | trace.past_other_limit),
        "worst_excess_k": trace.heat_excess_k.max(),
        **{f"minutes_in_{state}": trace.minutes(trace.states == state) for state in State},
    }
    return {name: round(float(value), 3) for name, value in figures.items()} | {"writes": trace.writes}
