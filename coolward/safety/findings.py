"""Which causes hold at this poll."""

import math
from collections.abc import Iterable, Iterator, Sequence

from coolward.safety.causes import Cause, Finding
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
            detail = (
                f"{site.zones[zone].name} {limit.role} is {seen.measured_high:.1f} °C, over {limit.heat_max_c:.4g} °C"
            )
            yield Finding(Cause.LIMIT_CROSSED, detail, zone)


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


def unverified(site: Site, stuck: Iterable[int], found: Sequence[Finding]) -> Iterator[Finding]:
    """H5: a control does not follow, and the others cannot make it up or we cannot tell."""
    beyond_help = {f.zone for f in found if f.cause in (Cause.NO_SAFE_ACTION, Cause.BLIND_AND_HELD)}
    if names := [site.controls[at].name for at in stuck if beyond_help.intersection(site.zones_served[at])]:
        yield Finding(Cause.UNVERIFIED, ", ".join(names))


def unheard(site: Site, snapshot: Snapshot, lapsed: Sequence[int]) -> Iterator[Finding]:
    """When no watchdog hears us the BMS has taken over, and to go on writing would be to fight it."""
    points = site.heartbeat.points if site.heartbeat else ()
    if points and all(
        at in lapsed or (snapshot.quality.item(at) == Quality.STALE and not site.points[at].write_only) for at in points
    ):
        yield Finding(Cause.UNHEARD, site.point_names[points[0]])
