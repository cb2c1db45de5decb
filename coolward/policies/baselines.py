"""Policies to measure against, and to try the safety layer with."""

from dataclasses import dataclass

from coolward.site.decision import Proposal, Setpoints
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot


@dataclass(frozen=True)
class Constant:
    setpoints: Setpoints

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal:
        return Proposal(self.setpoints)


def hostile(site: Site) -> Constant:
    return Constant(tuple(control.least_cooling for control in site.controls))


def full_cooling(site: Site) -> Constant:
    return Constant(tuple(control.safe for control in site.controls))
