"""What the paper's models predict, and what they learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from coolward.site.equipment import Role
from coolward.site.site import Site
from coolward.site.snapshot import Floats

PERIOD_S = 900.0
"""The paper's control period. Its models look this far ahead, however often they are asked."""
SLICES = 15
SLICE_S = PERIOD_S / SLICES


class Sensor(NamedTuple):
    point: int
    zone: int
    role: Role
    max_c: float


def sensors_of(site: Site) -> list[Sensor]:
    """Those under a heat limit: the paper knows no other kind."""
    return [
        Sensor(point, zone, limit.role, limit.heat_max_c)
        for zone, limit in site.limits
        if limit.heat_max_c is not None
        for point in limit.points
    ]


class Transitions(NamedTuple):
    before: Floats
    """[transition, point]"""
    actions: Floats
    """[transition, control]: the mean over the period."""
    after: Floats


class History(NamedTuple):
    """One row for each slice of time, with NaN for what is unknown."""

    values: Floats
    in_force: Floats

    def transitions(self, points: Sequence[int]) -> Transitions:
        """Every span of one period that has all its setpoints, and `points` at both ends."""
        actions = sliding_window_view(self.in_force[1:], SLICES, axis=0).mean(axis=2)
        known = ~np.isnan(self.values[:, points]).any(axis=1)
        whole = known[:-SLICES] & known[SLICES:] & ~np.isnan(actions).any(axis=1)
        return Transitions(self.values[:-SLICES][whole], actions[whole], self.values[SLICES:][whole])
