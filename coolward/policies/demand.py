"""What the feedback policies share: how warm a control's sensors are, and a setpoint that cannot wind up."""

import math

import numpy as np

from coolward.site.controls import Control, Regulates
from coolward.site.equipment import Role, UnitKind
from coolward.site.policy import EaseFirst
from coolward.site.site import Site
from coolward.site.snapshot import Floats, Snapshot


class Demand:
    """The sensors of the heat limits that one control can help, and its turn among the controls that share them."""

    def __init__(self, site: Site, at: int, ease_first: EaseFirst = "both") -> None:
        self.control = control = site.controls[at]
        sensors = _sensors(site, at)
        self._points = np.array([point for point, _ in sensors], np.intp)
        self._limits_c = np.array([limit_c for _, limit_c in sensors])
        self._turn = {"flow": 1, "temperature": -1, "both": 0}[ease_first] * control.sign
        """+1 if it eases first and so cools last, -1 the other way round, 0 if it waits for no other."""
        self._partners = [
            other
            for place, other in enumerate(site.controls)
            if self._turn
            and other.sign == -control.sign
            and other.regulates is not Regulates.STANDBY
            and not {*sensors}.isdisjoint(_sensors(site, place))
        ]

    def headroom_k(self, snapshot: Snapshot) -> Floats:
        """Of each good reading."""
        headroom_k = self._limits_c - snapshot.values[self._points]
        return headroom_k[~np.isnan(headroom_k)]

    def moved(self, last: float, snapshot: Snapshot, cooling_share: float) -> float:
        """The next setpoint, after adding a share of the control's range of cooling.

        It starts from the value in force (M4), which makes any transfer bumpless and leaves nothing to wind up. Only
        what is too small to have been written yet carries over from `last`, the setpoint before.
        """
        control = self.control
        if math.isnan(in_force := snapshot.in_force(control)):
            return control.safe
        if self._turn * cooling_share > 0 and any(
            _has_room(other, snapshot, cooling_share) for other in self._partners
        ):
            cooling_share = 0
        small = _small(control)
        start = in_force if math.isnan(last) else min(max(last, in_force - small), in_force + small)
        return start + control.sign * cooling_share * control.span


def _sensors(site: Site, at: int) -> list[tuple[int, float]]:
    control = site.controls[at]
    cools_air = control.loop is None or any(
        site.units[unit].kind is not UnitKind.CDU for unit in site.units_fed(control.loop)
    )
    return [
        (point, limit.heat_max_c)
        for zone, limit in site.limits
        if zone in site.zones_served[at] and limit.heat_max_c is not None
        if (cools_air if limit.loop is None else control.loop in (limit.loop, site.loops[limit.loop].source))
        if limit.loop is None or control.loop is not None
        if limit.role is not Role.RISE or control.regulates.of_airflow
        for point in limit.points
    ]


def _small(control: Control) -> float:
    return max(control.resolution, control.deadband, 2 * control.tolerance)


def _has_room(control: Control, snapshot: Snapshot, cooling_share: float) -> bool:
    end = control.safe if cooling_share > 0 else control.least_cooling
    return abs(end - snapshot.in_force(control)) > _small(control)
