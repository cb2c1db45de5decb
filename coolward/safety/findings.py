"""Which causes hold at this poll."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from coolward.safety.causes import Cause, Finding
from coolward.safety.ledger import POLLS_TO_VERIFY
from coolward.safety.sensing import Sensed
from coolward.safety.supervisor import Trips
from coolward.site.site import Site
from coolward.site.snapshot import Quality, Snapshot


def interlocks(site: Site, snapshot: Snapshot, last: Sequence[bool]) -> tuple[tuple[bool, ...], list[Finding]]:
    """Each interlock as it was last read, and the findings. One last read as tripped stays so (S2)."""
    tripped, found = list(last), []
    for at, interlock in enumerate(site.interlocks):
        value, name = snapshot.values.item(interlock.when), site.point_names[interlock.when]
        if not math.isnan(value):
            tripped[at] = value != 0
        if tripped[at]:
            cause = Cause.STOP_INTERLOCK if interlock.then == "hands_off" else Cause.RELEASE_INTERLOCK
            found.append(Finding(cause, name, interlock=at, dwell_s=interlock.resume_after_s))
        elif math.isnan(value):
            found.append(Finding(Cause.UNREADABLE_INTERLOCK, name, interlock=at))
    return tuple(tripped), found


def crossed(site: Site, sensed: Sequence[Sensed]) -> Iterator[Finding]:
    """Only heat limits (S3), and only on real readings, however few."""
    for (zone, limit), seen in zip(site.limits, sensed, strict=True):
        if limit.heat_max_c is not None and seen.measured_high > limit.heat_max_c:
            unit = limit.role.dimension.symbol
            over = f"{seen.measured_high:.1f} {unit}, over {limit.heat_max_c:.4g} {unit}"
            yield Finding(Cause.LIMIT_CROSSED, f"{site.zones[zone].name} {limit.role} is {over}", zone)


def blind(site: Site, sensed: Sequence[Sensed], tripped: Trips, found: Iterable[Finding]) -> list[Finding]:
    """S1. `tripped` and `found` tell which zones are hot: those trips go on for as long as their zone is blind."""
    zones = {
        zone: f"{site.zones[zone].name} {limit.role}"
        for (zone, limit), seen in zip(site.limits, sensed, strict=True)
        if seen.blind and limit.heat_max_c is not None
    }
    if not zones:
        return []
    hot = [finding for finding in (*(trip.finding for trip in tripped), *found) if finding.cause.of_heat]
    cause = Cause.BLIND if site.has_watchdog and not hot else Cause.BLIND_AND_HELD
    return [Finding(cause, what, zone) for zone, what in zones.items()] + [f for f in hot if f.zone in zones]


def unverified(
    site: Site,
    stuck: list[int],
    missed: Callable[[int], list[int]],
    tripped: Trips,
    found: list[Finding],
    time_s: float,
) -> Iterator[Finding]:
    """H5: a control does not follow, and the others, having had their turn, cannot make it up or we cannot tell.

    `missed` gives the stuck controls that a zone with no safe action lacks.
    """
    lacking: set[int] = set()
    for trip in tripped:
        cause, zone = trip.finding.cause, trip.finding.zone
        lasting = trip.starts_s and time_s - trip.starts_s[-1] >= (POLLS_TO_VERIFY - 0.5) * site.poll_period_s
        if zone is not None and lasting and any((f.cause, f.zone) == (cause, zone) for f in found):
            if cause is Cause.NO_SAFE_ACTION:
                lacking.update(missed(zone))
            elif cause is Cause.BLIND_AND_HELD:
                lacking.update(at for at in stuck if zone in site.zones_served[at])
    if lacking:
        yield Finding(Cause.UNVERIFIED, ", ".join(site.controls[at].name for at in sorted(lacking)))


def unheard(site: Site, snapshot: Snapshot, lapsed: Sequence[int]) -> Iterator[Finding]:
    """When no watchdog hears us the BMS has taken over, and to go on writing would be to fight it."""
    points = site.heartbeat.points if site.heartbeat else ()
    if points and all(
        at in lapsed or (snapshot.quality.item(at) == Quality.STALE and not site.points[at].write_only) for at in points
    ):
        yield Finding(Cause.UNHEARD, site.point_names[points[0]])
