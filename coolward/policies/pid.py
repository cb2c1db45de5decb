"""PID on the headroom of the hottest sensor, in velocity form: the fallback, and a policy in its own right."""

import math
from typing import NamedTuple

from coolward.policies.demand import Demand, moved
from coolward.site.decision import Proposal
from coolward.site.policy import PidSpec
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot

# Shares of a control's range, for each kelvin of error.
PROPORTIONAL = 0.03
INTEGRAL_S = 300.0
DERIVATIVE_S = 15.0


class Loop(NamedTuple):
    setpoint: float = math.nan
    error_k: float = math.nan
    change_k: float = 0.0


class Pid:
    def __init__(self, site: Site, spec: PidSpec) -> None:
        self._site, self._spec = site, spec
        self._demands = [Demand(site, at) for at in range(len(site.controls))]

    def advance(self, at: int, loop: Loop, snapshot: Snapshot) -> Loop:
        """One control period of control `at`. With nothing to go on, it stays where it is."""
        control, period_s = self._site.controls[at], self._site.control_period_s
        in_force, headroom_k = snapshot.in_force(control), self._demands[at].headroom_k(snapshot)
        if not headroom_k.size:
            return Loop(moved(control, math.nan, in_force, 0))
        error_k = self._spec.headroom_k - float(headroom_k.min())
        change_k = 0.0 if math.isnan(loop.error_k) else error_k - loop.error_k
        terms_k = (
            change_k + error_k * period_s / INTEGRAL_S + (change_k - loop.change_k) * min(DERIVATIVE_S / period_s, 1)
        )
        return Loop(moved(control, loop.setpoint, in_force, PROPORTIONAL * terms_k), error_k, change_k)


class PidPolicy:
    def __init__(self, site: Site, spec: PidSpec) -> None:
        self._pid, self._loops = Pid(site, spec), [Loop()] * len(site.controls)

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal:
        self._loops = [self._pid.advance(at, loop, snapshot) for at, loop in enumerate(self._loops)]
        return Proposal(tuple(loop.setpoint for loop in self._loops))
