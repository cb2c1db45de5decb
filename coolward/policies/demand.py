"""What the feedback policies share: how warm a control's sensors are, and a setpoint that cannot wind up."""

import math

import numpy as np

from coolward.site.controls import Control
from coolward.site.equipment import UnitKind
from coolward.site.site import Site
from coolward.site.snapshot import Floats, Snapshot


class Demand:
    """The sensors of the heat limits that one control can help."""

    def __init__(self, site: Site, at: int) -> None:
        control = site.controls[at]
        cools_air = control.loop is None or any(
            site.units[unit].kind is not UnitKind.CDU for unit in site.units_fed(control.loop)
        )
        sensors = [
            (point, limit.heat_max_c)
            for zone, limit in site.limits
            if zone in site.zones_served[at] and limit.heat_max_c is not None
            if (cools_air if limit.loop is None else control.loop in (limit.loop, site.loops[limit.loop].source))
            if limit.loop is None or control.loop is not None
            for point in limit.points
        ]
        self._points = np.array([point for point, _ in sensors], np.intp)
        self._limits_c = np.array([limit_c for _, limit_c in sensors])

    def headroom_k(self, snapshot: Snapshot) -> Floats:
        """Of each good reading."""
        headroom_k = self._limits_c - snapshot.values[self._points]
        return headroom_k[~np.isnan(headroom_k)]


def moved(control: Control, last: float, in_force: float, cooling_share: float) -> float:
    """The next setpoint, after adding a share of the control's range of cooling.

    It starts from the value in force (M4), which makes any transfer bumpless and leaves nothing to wind up. Only what
    is too small to have been written yet carries over from `last`, the setpoint before.
    """
    if math.isnan(in_force):
        return control.safe
    small = max(control.resolution, control.deadband, 2 * control.tolerance)
    start = in_force if math.isnan(last) else min(max(last, in_force - small), in_force + small)
    return start + control.sign * cooling_share * control.span
