"""Policies to measure against, and to try the safety layer with."""

import math
from dataclasses import dataclass

import numpy as np

from coolward.policies.demand import Demand
from coolward.site.decision import Proposal
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot

_HOLD_S = 900.0
_BANG_K = 3.0


@dataclass
class Constant:
    site: Site
    setpoints: dict[int, float]
    """By control. The others stay where they are."""

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal:
        controls = enumerate(self.site.controls)
        return Proposal(tuple(self.setpoints.get(at, snapshot.unchanged(control)) for at, control in controls))


def hostile(site: Site) -> Constant:
    return Constant(site, {at: control.least_cooling for at, control in enumerate(site.controls)})


def full_cooling(site: Site) -> Constant:
    return Constant(site, {at: control.safe for at, control in enumerate(site.controls)})


@dataclass(frozen=True)
class Random:
    """Anywhere within the bounds, and somewhere else every quarter of an hour."""

    site: Site
    seed: int

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal:
        shares = np.random.default_rng([self.seed, int(time_s / _HOLD_S)]).uniform(-1, 1, len(self.site.controls))
        return Proposal(tuple(c.from_unit(share) for c, share in zip(self.site.controls, shares.tolist(), strict=True)))


class BangBang:
    """The least cooling until a sensor nears its limit, and then the most for a quarter of an hour."""

    def __init__(self, site: Site) -> None:
        self._warm_s = {Demand(site, at): -math.inf for at in range(len(site.controls))}

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal:
        self._warm_s |= {demand: time_s for demand in self._warm_s if (demand.headroom_k(snapshot) < _BANG_K).any()}
        return Proposal(
            tuple(
                demand.control.safe if time_s - warm_s < _HOLD_S else demand.control.least_cooling
                for demand, warm_s in self._warm_s.items()
            )
        )
