"""PID on the headroom of the hottest sensor, in velocity form: the fallback, and a policy in its own right."""

import math
from typing import NamedTuple

from coolward.policies.demand import Demand
from coolward.site.decision import Proposal
from coolward.site.policy import PidSpec
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot

INTEGRAL_S = 300.0
DERIVATIVE_S = 15.0


class Loop(NamedTuple):
    setpoint: float = math.nan
    error_k: float = math.nan
    change_k: float = 0.0


class Pid:
    def __init__(self, site: Site, spec: PidSpec) -> None:
        self._site, self._spec = site, spec
        self._demands = [Demand(site, at, spec.ease_first) for at in range(len(site.controls))]

    def advance(self, at: int, loop: Loop, snapshot: Snapshot) -> Loop:
        """One control period of control `at`. With nothing to go on, it stays where it is."""
        demand, period_s = self._demands[at], self._site.control_period_s
        if not (headroom_k := demand.headroom_k(snapshot)).size:
            return Loop(demand.moved(math.nan, snapshot, 0))
        error_k = self._spec.headroom_k - float(headroom_k.min())
        change_k = 0.0 if math.isnan(loop.error_k) else error_k - loop.error_k
        terms_k = (
            change_k + error_k * period_s / INTEGRAL_S + (change_k - loop.change_k) * min(DERIVATIVE_S / period_s, 1)
        )
        return Loop(demand.moved(loop.setpoint, snapshot, self._spec.gain_pct / 100 * terms_k), error_k, change_k)


class PidPolicy:
    def __init__(self, site: Site, spec: PidSpec) -> None:
        self._pid, self._loops = Pid(site, spec), [Loop()] * len(site.controls)

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal:
        self._loops = [self._pid.advance(at, loop, snapshot) for at, loop in enumerate(self._loops)]
        return Proposal(tuple(loop.setpoint for loop in self._loops))
