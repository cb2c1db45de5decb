"""Who is in control: down at once, back up after a dwell, and latched by repeated trips. The rules are in `causes`."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from coolward.safety.causes import Cause, Clears, Finding
from coolward.site.decision import State

TRIPS_TO_LATCH = 3
LATCH_WINDOW_S = 3600.0

_RANK = {cause: rank for rank, cause in enumerate(Cause)}


class Trip(NamedTuple):
    finding: Finding
    clears_s: float
    """Infinite while latched."""
    starts_s: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.finding}{' (latched until `ack`)' if self.clears_s == math.inf else ''}"


type Trips = tuple[Trip, ...]


class Verdict(NamedTuple):
    state: State
    zones: tuple[State, ...]
    active: Trips
    """In the order of the table."""

    def of(self, zones: Iterable[int]) -> set[State]:
        return {self.zones[zone] for zone in zones}


def supervise(trips: Trips, findings: Iterable[Finding], time_s: float, dwell_s: float) -> Trips:
    """Trips that have cleared are remembered for as long as they count toward a latch."""
    known = {_key(trip.finding): trip for trip in trips if time_s <= trip.clears_s + LATCH_WINDOW_S}
    for finding in findings:
        before = known.get(_key(finding), Trip(finding, -math.inf, ()))
        starts_s = before.starts_s
        if time_s > before.clears_s:
            starts_s = (*(start_s for start_s in starts_s if time_s - start_s < LATCH_WINDOW_S), time_s)
        if finding.cause.clears is Clears.AT_ONCE:
            clears_s, starts_s = time_s, ()
        elif finding.cause.clears is Clears.LATCHING and len(starts_s) >= TRIPS_TO_LATCH:
            clears_s = math.inf
        else:
            clears_s = time_s + (dwell_s if finding.dwell_s is None else finding.dwell_s)
        known[_key(finding)] = Trip(finding, clears_s, starts_s)
    return tuple(sorted(known.values(), key=lambda trip: _RANK[trip.finding.cause]))


def acknowledge(trips: Trips, time_s: float, dwell_s: float) -> Trips:
    """A latched trip starts its dwell, and its count starts again."""
    return tuple(Trip(trip.finding, time_s + dwell_s, ()) if trip.clears_s == math.inf else trip for trip in trips)


def active(trips: Trips, time_s: float) -> Trips:
    return tuple(trip for trip in trips if time_s <= trip.clears_s)


def hot_zones(tripped: Trips, found: Iterable[Finding]) -> tuple[int, ...]:
    """Those that need `protect`, or lately did. A latch alone does not make a zone hot."""
    every = [*(trip.finding for trip in tripped if trip.clears_s < math.inf), *found]
    return tuple(sorted({f.zone for f in every if f.zone is not None and f.cause.state is State.PROTECT}))


def judge(trips: Trips, time_s: float, zones: int) -> Verdict:
    if not (now := active(trips, time_s)):
        return Verdict(State.POLICY, (State.POLICY,) * zones, ())
    state = now[0].finding.cause.state
    if not state.holding:
        return Verdict(state, (state,) * zones, now)
    # A zone in protect keeps the site, so releases further down the table wait.
    held = [trip.finding for trip in now if trip.finding.cause.state.holding]
    states = (next((f.cause.state for f in held if f.zone in (None, zone)), State.POLICY) for zone in range(zones))
    return Verdict(state, tuple(states), now)


def _key(finding: Finding) -> tuple[Cause, int | None, int | None]:
    return finding.cause, finding.zone, finding.interlock
