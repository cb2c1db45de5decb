"""From a limit's many sensors to its highest and lowest reading (S1, S2)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coolward.site.decision import Inputs
from coolward.site.site import Site
from coolward.site.snapshot import Floats, Snapshot


class Sensed(NamedTuple):
    values: Floats
    """Each sensor's reading or, where it is lost, our estimate of it. NaN if it was never read."""
    high: float
    low: float
    measured_high: float
    """Of the sensors that are good."""
    age_s: float
    blind: bool
    doubted: bool = False
    """A sensor is lost or suspect, so nothing may be concluded toward less cooling."""
    unproven_k: float = 0.0
    """How far a suspect reading lies above `high`. It counts against the limit, but the margin does not learn it."""
    suspects: tuple[tuple[int, str], ...] = ()
    """Each point, and why."""


class Senses:
    def __init__(self, site: Site) -> None:
        self._limits = [(np.array(limit.points, np.intp), limit.min_good_pct) for _, limit in site.limits]

    def sense(self, last: tuple[Sensed, ...] | None, inputs: Inputs) -> tuple[Sensed, ...]:
        """For each of `Site.limits`."""
        return tuple(
            [_sense(last[at] if last else None, inputs.snapshot, *limit) for at, limit in enumerate(self._limits)]
        )


def _sense(last: Sensed | None, snapshot: Snapshot, points: NDArray[np.intp], min_good_pct: float) -> Sensed:
    values = snapshot.values[points]
    high = float(values.max())
    if not math.isnan(high):
        return Sensed(values, high, float(values.min()), high, float(snapshot.age_s[points].max()), False)

    good = ~np.isnan(values)
    before = values if last is None else last.values
    if not good.any():
        return Sensed(before, math.nan, math.nan, math.nan, math.inf, True)
    # A lost sensor moves as its peers do, and so keeps its offset from them.
    moves = (values - before)[good & ~np.isnan(before)]
    estimates = np.where(good, values, before + (moves.mean() if moves.size else 0.0))
    return Sensed(
        estimates,
        float(np.nanmax(estimates)),
        float(np.nanmin(estimates)),
        float(values[good].max()),
        float(snapshot.age_s[points][good].max()),
        bool(100 * good.sum() < min_good_pct * len(points)),
        doubted=True,
    )
