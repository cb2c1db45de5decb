"""Trim and respond (ASHRAE Guideline 36): ease off a little each period, and come back when sensors ask."""

import math

from coolward.models.nameplate import SERVER_RISE_K
from coolward.policies.demand import Demand
from coolward.site.controls import Control
from coolward.site.decision import Proposal
from coolward.site.policy import TrimRespondSpec
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot

_FAN_HEAT_K = 1.0


class TrimRespond:
    def __init__(self, site: Site, spec: TrimRespondSpec) -> None:
        self._site, self._spec = site, spec
        self._demands = [Demand(site, at, spec.ease_first) for at in range(len(site.controls))]
        self._setpoints = (math.nan,) * len(site.controls)

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal:
        setpoints = []
        for demand, last in zip(self._demands, self._setpoints, strict=True):
            cooling_pct = self._cooling_pct(demand, snapshot)
            if self._colder_is_free(demand.control, snapshot):
                cooling_pct = abs(cooling_pct)
            setpoints.append(demand.moved(last, snapshot, cooling_pct / 100))
        self._setpoints = tuple(setpoints)
        return Proposal(self._setpoints)

    def _colder_is_free(self, control: Control, snapshot: Snapshot) -> bool:
        """While outdoor air carries the whole load, warmth saves no compressor power and costs server power."""
        outdoor = self._site.facility.outdoor_temperature
        opens_c = [self._site.units[at].free_cooling_below_c for at in control.units]
        if outdoor is None or control.sign >= 0 or not opens_c:
            return False
        outdoor_c = snapshot.values.item(outdoor)
        needed_k = _FAN_HEAT_K + SERVER_RISE_K * control.regulates.of_warm_air
        is_open = all(below_c is not None and outdoor_c < below_c for below_c in opens_c)
        return is_open and snapshot.in_force(control) > outdoor_c + needed_k

    def _cooling_pct(self, demand: Demand, snapshot: Snapshot) -> float:
        spec, headroom_k = self._spec, demand.headroom_k(snapshot)
        if not headroom_k.size:
            return 0.0
        # A sensor asks once inside the headroom, and twice in its inner half.
        requests = int((headroom_k < spec.headroom_k).sum() + (headroom_k < spec.headroom_k / 2).sum()) - spec.ignore
        return min(requests * spec.respond_pct, spec.respond_max_pct) if requests > 0 else -spec.trim_pct
