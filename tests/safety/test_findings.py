"""Each cause on its own, at its boundary."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from coolward.safety import findings
from coolward.safety.causes import Cause, Finding
from coolward.safety.supervisor import Trip
from coolward.site.snapshot import Quality, Snapshot
from tests.plant.sites import shipped

HOT, HOPELESS = Finding(Cause.LIMIT_CROSSED, zone=0), Finding(Cause.NO_SAFE_ACTION, zone=0)
HELD = Finding(Cause.BLIND_AND_HELD, zone=0)


def snapshot(site, stale=(), **readings):
    values = np.array([readings.get(name, 0.0) for name in site.point_names])
    quality = np.array([Quality.STALE * (at in stale) for at in range(len(values))], np.uint8)
    return Snapshot(values, quality, np.zeros(len(values)))


def sensed(site, high=0.0, blind=()):
    return [SimpleNamespace(measured_high=high, blind=limit.role in blind) for _, limit in site.limits]


def interlocks(last, **readings):
    return findings.interlocks(shipped("telecom"), snapshot(shipped("telecom"), **readings), last)


def test_an_interlock_follows_its_reading():
    assert interlocks((True, True)) == ((False, False), [])
    assert interlocks((False, False), fire=1, on_generator=2) == (
        (True, True),
        [
            Finding(Cause.STOP_INTERLOCK, "fire", interlock=0),
            Finding(Cause.RELEASE_INTERLOCK, "on_generator", interlock=1, dwell_s=1800),
        ],
    )


def test_s2_an_unreadable_interlock_stays_tripped_or_else_releases():
    assert interlocks((True, False), fire=math.nan, on_generator=math.nan) == (
        (True, False),
        [
            Finding(Cause.STOP_INTERLOCK, "fire", interlock=0),
            Finding(Cause.UNREADABLE_INTERLOCK, "on_generator", interlock=1),
        ],
    )


def test_a_limit_is_crossed_only_above_its_value():
    site = shipped("demo")
    assert [*findings.crossed(site, sensed(site, 27))] == [*findings.crossed(site, sensed(site, math.nan))] == []
    detail = f"{site.zones[0].name} inlet is 27.0 °C, over 27 °C"
    assert [*findings.crossed(site, sensed(site, 27.01))] == [HOT._replace(detail=detail)]


def test_s3_a_limit_that_is_not_on_heat_is_neither_crossed_nor_blind():
    site = shipped("colocation")
    assert not any("humidity" in finding.detail for finding in findings.crossed(site, sensed(site, 100)))
    assert findings.blind(site, sensed(site, blind=["humidity"]), (), []) == []


def blind(site, tripped=(), found=()):
    return findings.blind(site, sensed(site, blind=["inlet"]), [Trip(f, 0, ()) for f in tripped], found)


def test_s1_a_blind_zone_is_released_only_with_a_watchdog_and_no_hot_zone():
    site = shipped("demo")
    held = HELD._replace(detail=f"{site.zones[0].name} inlet")
    assert blind(site, found=[Finding(Cause.POLICY_FAILED, zone=0)]) == [held._replace(cause=Cause.BLIND)]
    assert blind(replace(site, heartbeat=None)) == blind(site, found=[HOT._replace(zone=1)]) == [held]
    assert blind(site, tripped=[HOT], found=[HOPELESS]) == [held, HOT, HOPELESS]


def unverified(finding, *, for_s=12.5, found=None, site=None, starts_s=(10, 20, 100)):
    trips, found = (Trip(finding, math.inf, starts_s),), [finding] if found is None else found
    return [*findings.unverified(site or shipped("demo"), [0, 1], {0: [1]}.get, trips, found, 100 + for_s)]


def test_h5_other_controls_get_three_polls_to_make_up_for_a_stuck_one():
    assert unverified(HOPELESS, for_s=12.4) == unverified(HOPELESS, starts_s=()) == []
    assert unverified(HOPELESS) == [Finding(Cause.UNVERIFIED, "fan")]


def test_h5_a_blind_zone_lacks_every_stuck_control_that_serves_it():
    assert unverified(HELD) == [Finding(Cause.UNVERIFIED, "supply, fan")]
    assert unverified(HELD._replace(zone=1)) == []


@pytest.mark.parametrize("found", [[], [HOT], [HOPELESS._replace(zone=1)]])
def test_h5_a_trip_that_only_waits_out_its_dwell_lacks_nothing(found):
    assert unverified(HOPELESS, found=found) == []


def test_h5_other_trips_lack_nothing():
    assert unverified(HOT) == unverified(HELD._replace(zone=None)) == []


def test_h5_the_heartbeat_is_unheard_only_when_every_watchdog_has_lapsed_or_is_silent():
    site = shipped("demo")
    site = replace(site, heartbeat=site.heartbeat.model_copy(update={"points": (0, 1)}))
    unheard = [Finding(Cause.UNHEARD, site.point_names[0])]
    assert [*findings.unheard(site, snapshot(site), [0])] == []
    assert [*findings.unheard(site, snapshot(site, stale=[1]), [0])] == unheard
    assert [*findings.unheard(replace(site, heartbeat=None), snapshot(site, stale=[0, 1]), [])] == []
    unread = replace(site, points=(SimpleNamespace(name="beat", write_only=True), *site.points[1:]))
    assert [*findings.unheard(unread, snapshot(site, stale=[0, 1]), [])] == []


def test_no_limit_is_skipped_for_want_of_its_readings():
    site = shipped("demo")
    with pytest.raises(ValueError, match="shorter"):
        [*findings.crossed(site, sensed(site)[:1])]
    with pytest.raises(ValueError, match="shorter"):
        findings.blind(site, sensed(site)[:1], (), [])
