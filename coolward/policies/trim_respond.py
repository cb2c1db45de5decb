"""Trim and respond (ASHRAE Guideline 36): ease off a little each period, and come back when sensors ask."""

import math

from coolward.policies.demand import Demand, moved
from coolward.site.decision import Proposal
from coolward.site.policy import TrimRespondSpec
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot


class TrimRespond:
    def __init__(self, site: Site, spec: TrimRespondSpec) -> None:
        self._site, self._spec = site, spec
        self._demands = [Demand(site, at) for at in range(len(site.controls))]
        self._setpoints = (math.nan,) * len(site.controls)

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal:
        self._setpoints = tuple(
            moved(control, last, snapshot.in_force(control), self._cooling_pct(demand, snapshot) / 100)
            for control, demand, last in zip(self._site.controls, self._demands, self._setpoints, strict=True)
        )
        return Proposal(self._setpoints)

    def _cooling_pct(self, demand: Demand, snapshot: Snapshot) -> float:
        spec, headroom_k = self._spec, demand.headroom_k(snapshot)
        if not headroom_k.size:
            return 0.0
        # A sensor asks once inside the headroom, and twice in its inner half.
        requests = int((headroom_k < spec.headroom_k).sum() + (headroom_k < spec.headroom_k / 2).sum()) - spec.ignore
        return min(requests * spec.respond_pct, spec.respond_max_pct) if requests > 0 else -spec.trim_pct
