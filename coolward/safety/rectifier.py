"""The rectifier, which corrects a proposal, and the guard, which corrects the setpoints in force."""

from typing import NamedTuple

import numpy as np

from coolward.safety.forecast import Forecast
from coolward.safety.projection import TOLERANCE_K, project
from coolward.site.snapshot import Floats

SLACK_K = 0.3
"""Both aim this far inside what the guard accepts, so that noise alone does not wake it."""


class Corrected(NamedTuple):
    action: Floats
    binding: str | None
    hopeless: tuple[tuple[int, str], ...] = ()
    """Zones with no safe action, each with the limit that cannot be kept."""


def rectify(forecast: Forecast, wish: Floats, in_force: Floats, box: tuple[Floats, Floats], span: Floats) -> Corrected:
    """The allowed action nearest to `wish`.

    No limit may be broken, or broken further than it is, so that staying put is always an answer. Limits on cold,
    moisture and rate that are broken are mended as far as heat allows (S3).
    """
    heat = forecast.by.heat
    hard_k = np.maximum(forecast.excess_k, np.where(heat, -SLACK_K, 0))
    action = project(forecast.excess_of, wish, box, span, hard_k, np.where(heat, np.inf, 0), in_force)
    free = np.clip(wish, *box)
    if np.allclose(action, free):
        return Corrected(action, None)
    worst = (forecast.excess_of(free[None])[0] - np.where(heat, hard_k, 0)).argmax()
    return Corrected(action, forecast.by.columns[worst][0].label)


def guard(forecast: Forecast, in_force: Floats, coldest: Floats, span: Floats) -> Corrected:
    """The least cooling, between `in_force` and `coldest`, that makes the setpoints safe."""
    by = forecast.by
    best_k = forecast.excess_of(coldest[None])[0]
    lost = by.guarded & (best_k > 0) & (forecast.excess_k > 0)
    hopeless = {int(by.zones[at]): by.columns[at][0].label for at in np.flatnonzero(lost)}
    kept = by.guarded & ~np.isin(by.zones, [*hopeless])
    if not (kept & (forecast.excess_k > 0)).any():
        return Corrected(in_force, None, (*hopeless.items(),))
    hard_k = np.where(kept, np.maximum(best_k, np.where(forecast.excess_k > 0, -SLACK_K, 0)), np.inf)
    soft_k = np.where(by.heat, np.inf, np.maximum(forecast.excess_k, 0))
    box = np.minimum(in_force, coldest), np.maximum(in_force, coldest)
    action = project(forecast.excess_of, in_force, box, span, hard_k, soft_k, coldest)
    worst = np.where(kept, forecast.excess_k, -np.inf).argmax()
    return Corrected(action, by.columns[worst][0].label, (*hopeless.items(),))


def is_safe(forecast: Forecast) -> bool:
    """Whether the setpoints in force pass."""
    return bool(forecast.excess_k[forecast.by.guarded].max() <= 0)


def allows(forecast: Forecast, action: Floats) -> bool:
    """Whether `action` keeps every heat limit, or at least is no worse than the setpoints in force."""
    passed = forecast.excess_of(action[None])[0] <= np.maximum(forecast.excess_k + TOLERANCE_K, 0)
    return bool(passed[forecast.by.heat].all())
