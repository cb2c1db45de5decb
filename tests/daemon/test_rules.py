"""The rules of takeover, writing and hand-back. The demo's controls are supply and fan, found at 16 °C and 100 %."""

import asyncio
import os
import threading
from concurrent.futures import Future

import pytest

from coolward.daemon.clock import Clock
from coolward.daemon.holder import Holder
from coolward.daemon.record import RecordFile
from coolward.daemon.release import release
from coolward.daemon.service import Daemon
from coolward.daemon.state import StateFolder
from coolward.drivers.link import Links
from coolward.drivers.simulator import SimulatedLink
from coolward.site.decision import State
from coolward.site.errors import BadInput
from coolward.site.load import load_site
from coolward.site.site import Mode
from tests.bench import with_control
from tests.daemon.bench import Bench
from tests.daemon.processes import DEADLINE_S, copy_site
from tests.plant.sites import in_force, raw


@pytest.fixture
def bench_of(tmp_path):
    with asyncio.Runner() as runner:
        yield lambda name, *edits: Bench(
            load_site(copy_site(tmp_path, name, *edits)), StateFolder(tmp_path).record, runner
        )


@pytest.fixture
def bench(bench_of):
    """Holding the demo, with nothing but the heartbeat written yet."""
    bench = bench_of("demo")
    bench.until(lambda: bench.writes)
    bench.writes.clear()
    return bench


@pytest.fixture
def released(monkeypatch):
    """`release`, once the daemon is dead."""

    def run(bench, force=False):
        urls = [device.connection for device in bench.site.devices]
        monkeypatch.setattr(Links, "to", lambda _, url, __: SimulatedLink(bench.plant, urls.index(url)))
        return bench.run(release(StateFolder(bench.record.parent), DEADLINE_S, force=force))["released"]

    return run


def soon(bench, condition):
    async def wait():
        async with asyncio.timeout(DEADLINE_S):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.001)

    bench.run(wait())


def go_as_far_as_the_disk_allows(bench):
    async def go():
        for _ in range(10):
            await bench.holder.file.save()

    bench.run(go())


def test_h1_no_record_no_takeover(bench_of):
    bench = bench_of("demo")
    (obstacle := bench.record.with_suffix(".new")).mkdir()
    bench.force("rack_inlet_1", 35)
    assert sum(len(bench.poll(24, 40).writes) for _ in range(5))
    assert bench.writes == []
    obstacle.rmdir()
    bench.until(lambda: bench.setpoints() == [14, 100])


def test_h1_the_record_is_on_disk_before_the_first_write(bench_of):
    bench, seen = bench_of("demo"), []

    async def look(_):
        seen.append(
            {name: [t.found for t in e.targets.values()] for name, e in RecordFile(bench.record).record.entries.items()}
        )

    bench.slow = dict.fromkeys(bench.site.point_names, look)
    bench.ease()
    assert seen[0] == {"supply": [160], "fan": [100]}


def test_h1_a_damaged_record_is_refused_and_kept(bench, released):
    bench.record.write_text(damaged := bench.record.read_text()[:99])
    with pytest.raises(BadInput, match=r"handback\.json"):
        released(bench)
    assert bench.record.read_text() == damaged


def test_h2_a_persons_later_change_is_left_alone(bench, released):
    bench.ease()
    bench.plant.override(1, 77)
    assert released(bench)
    assert bench.setpoints() == [16, 77]


@pytest.mark.parametrize("fault", ["refused", "ignored"])
def test_h2_hand_back_goes_past_a_failing_write_and_retries_until_verified(bench, fault):
    bench.ease()
    getattr(bench, fault).add("supply_setpoint")
    bench.force("return_air", 3276.7)  # the code for an open wire: blind, and so released
    for _ in range(5):
        bench.poll()
    assert bench.setpoints() == [16.5, 100]
    assert [*RecordFile(bench.record).record.entries] == ["supply"]
    getattr(bench, fault).clear()
    bench.until(lambda: not bench.record.exists())
    assert (bench.setpoints(), bench.plant.bms.expiries) == (bench.found, 0)


def test_h2_hand_back_goes_past_a_dead_device(bench_of):
    bench = bench_of("gpu")
    bench.force("inlet_01", 35)
    bench.until(lambda: bench.setpoints()[0] == 16)
    bench.plant.reachable[0] = False
    bench.holder.force()
    bench.attempt()
    assert [raw(bench.plant, f"crah{n}.supply_setpoint") for n in (1, 2, 3)] == [160, 180, 180]
    assert bench.setpoints()[2:] == bench.found[2:]
    bench.plant.reachable[0] = True
    bench.attempt()
    assert bench.setpoints() == bench.found
    assert not bench.record.exists()


def test_h2_a_write_that_feedback_does_not_show_yet_is_undone_too(bench_of):
    bench = bench_of("colocation", ('release = [{ point = "crah1.remote", value = 0 }]\n', ""))
    bench.force("inlet_001", 35)
    bench.until(lambda: bench.setpoints() != bench.found)
    assert in_force(bench.plant, "team") == 26
    bench.holder.force()
    bench.attempt()
    bench.plant.advance(120)
    assert [in_force(bench.plant, name) for name in ("team", "pressure")] == bench.setpoints() == bench.found


def test_h2_shutdown_waits_as_long_as_feedback_may_take(bench_of, monkeypatch):
    bench, waited_s = bench_of("colocation"), []

    async def let_go(_, within_s):
        waited_s.append(within_s)

    monkeypatch.setattr(Holder, "let_go", let_go)
    daemon = Daemon(bench.site, Mode.LIVE, StateFolder(bench.record.parent), Clock())
    daemon.stop.set()
    bench.run(daemon.run(print))
    assert waited_s[0] > 90


def test_h3_a_hot_zone_keeps_its_cooling_until_release_is_forced(bench_of, released):
    bench = bench_of("demo")
    bench.force("rack_inlet_1", 35)
    bench.until(lambda: bench.setpoints() == [14, 100])
    bench.run(bench.holder.let_go(DEADLINE_S))
    assert not released(bench)
    assert bench.setpoints() == [14, 100]
    assert released(bench, force=True)
    assert bench.setpoints() == bench.found


def test_h3_a_hot_zone_gets_back_a_found_value_that_cools_more(bench, released):
    bench.ease()
    bench.refused = {"supply_setpoint", "fan_setpoint"}
    bench.force("rack_inlet_1", 35)
    assert bench.poll().state is State.PROTECT
    assert released(bench)
    assert bench.setpoints() == bench.found


def test_h4_a_start_first_finishes_an_open_record(bench):
    bench.ease()
    bench.start()
    bench.poll()
    assert bench.setpoints() == bench.found
    assert not bench.record.exists()


def test_h4_our_own_values_are_never_recorded_as_found(bench, released):
    bench.ease()
    bench.refused = {"supply_setpoint", "fan_setpoint"}
    bench.writes.clear()
    bench.start()
    bench.until(lambda: "watchdog" in bench.writes)
    assert bench.setpoints() != bench.found
    assert released(bench)
    assert bench.setpoints() == bench.found


def test_h4_shadow_refuses_an_open_record(bench):
    daemon = Daemon(bench.site, Mode.SHADOW, StateFolder(bench.record.parent), Clock())
    daemon.stop.set()
    with pytest.raises(BadInput, match="coolward release"):
        bench.run(daemon.run(print))


def test_h5_the_heartbeat_stops_when_needed_cooling_cannot_be_verified(bench):
    bench.ease()
    bench.refused = {"supply_setpoint", "fan_setpoint"}
    bench.force("rack_inlet_1", 35)
    assert [bench.poll().state for _ in range(4)] == [State.PROTECT] * 3 + [State.RELEASED]
    bench.writes.clear()
    bench.until(lambda: bench.plant.bms.expiries)
    assert bench.writes == []


def test_h6_a_site_that_says_nothing_of_a_heartbeat_cannot_go_live(tmp_path):
    site = load_site(copy_site(tmp_path, "demo", ('[heartbeat]\npoint = "watchdog"\ntimeout = "60s"\n', "")))
    Daemon(site, Mode.SHADOW, StateFolder(tmp_path), Clock())
    with pytest.raises(BadInput, match='kind = "none"'):
        Daemon(site, Mode.LIVE, StateFolder(tmp_path), Clock())


def test_g4_easing_waits_until_added_cooling_is_verified(bench):
    answered = asyncio.Event()
    bench.slow["supply_setpoint"] = lambda _: answered.wait()
    assert len(bench.poll(15, 95, wait=False).writes) == 2
    go_as_far_as_the_disk_allows(bench)
    assert bench.setpoints() == bench.found
    answered.set()
    soon(bench, lambda: bench.setpoints() == [15, 95])


def test_g4_easing_is_dropped_if_added_cooling_is_refused(bench):
    bench.refused.add("supply_setpoint")
    assert len(bench.poll(15, 95).writes) == 2
    assert bench.setpoints() == bench.found


@pytest.mark.parametrize(("stored", "then"), [(True, [16.5, 95]), (False, [16, 100])])
def test_g5_easing_waits_until_its_decision_is_on_disk(bench, stored, then):
    bench.stored = Future()
    bench.poll(24, 40, wait=False)
    go_as_far_as_the_disk_allows(bench)
    assert bench.durable
    assert bench.setpoints() == bench.found
    bench.stored.set_result(stored)
    bench.run(bench.holder.idle())
    assert bench.setpoints() == then


def test_g5_easing_that_waited_for_the_disk_is_dropped_once_a_zone_is_hot(bench):
    bench.until(lambda: bench.setpoints() == [14, 100], 14, 100)
    for _ in range(12):
        bench.poll()
    bench.stored = Future()
    assert bench.poll(24, 40, wait=False).writes
    bench.force("rack_inlet_1", 35)
    assert bench.poll(wait=False).state is State.PROTECT
    bench.stored.set_result(True)
    bench.run(bench.holder.idle())
    assert bench.setpoints() == [14, 100]


def test_g5_adding_never_waits_for_the_disk(bench, monkeypatch):
    bench.ease()
    disk, bench.stored = threading.Event(), Future()
    monkeypatch.setattr(os, "fsync", lambda _: disk.wait())
    bench.force("rack_inlet_1", 35)
    try:
        bench.poll(wait=False)
        soon(bench, lambda: bench.setpoints() == [14, 100])
    finally:
        disk.set()


def test_hands_off_writes_nothing_even_at_shutdown_or_restart(bench_of, released):
    bench = bench_of("telecom")
    bench.ease()
    held = bench.setpoints()
    bench.force("fire", 1)
    bench.force("room_air_1", 45)
    bench.writes.clear()
    assert {bench.poll().state for _ in range(3)} == {State.HANDS_OFF}
    bench.run(bench.holder.let_go(DEADLINE_S))
    assert not released(bench)
    bench.plant.reachable[1] = False  # the fire contact
    bench.start()
    assert bench.poll().state is State.HANDS_OFF
    assert (bench.writes, bench.setpoints()) == ([], held)
    assert released(bench, force=True)
    assert bench.setpoints() == bench.found


def test_s7_a_change_between_our_poll_and_our_write_is_not_written_over(bench):
    for _ in range(5):
        bench.poll()
    bench.stored = Future()
    bench.poll(24, 40, wait=False)
    bench.plant.override(1, 77)
    bench.stored.set_result(True)
    bench.run(bench.holder.idle())
    assert bench.setpoints() == [16.5, 77]
    assert bench.poll().overridden == (1,)


def test_h2_a_person_who_puts_back_an_earlier_value_of_ours_keeps_it(bench, released):
    for supply_c in 16.5, 17:
        bench.until(lambda supply_c=supply_c: bench.setpoints()[0] == supply_c, 24, 100)
    for _ in range(5):
        bench.poll()
    bench.plant.override(0, 16.5)
    assert bench.poll().overridden == (0,)
    assert released(bench)
    assert bench.setpoints() == [16.5, 100]


def test_h2_a_unit_that_refuses_later_writes_is_still_restored(bench_of, released):
    bench = bench_of("gpu")
    least = [control.least_cooling for control in bench.site.controls]
    bench.until(lambda: raw(bench.plant, "crah1.supply_setpoint") != 180, *least)
    bench.refused.add("crah1.supply_setpoint")
    for _ in range(300):
        bench.poll(*(control.safe for control in bench.site.controls))
    assert released(bench, force=True)
    assert [raw(bench.plant, f"crah{n}.supply_setpoint") for n in (1, 2, 3)] == [180] * 3


def test_h4_a_renamed_control_keeps_its_found_value(bench, released):
    bench.ease()
    bench.site = with_control(bench.site, "supply", name="air")
    bench.refused.add("supply_setpoint")
    bench.start()
    bench.writes.clear()
    bench.until(lambda: "watchdog" in bench.writes)
    assert {*RecordFile(bench.record).record.entries} == {"air", "fan"}
    assert released(bench)
    assert bench.setpoints() == [16, 100]


def test_h5_a_toggle_changes_at_every_pulse_that_arrives(bench_of):
    bench, pulses = bench_of("demo", ('point = "watchdog"', 'kind = "toggle"\npoint = "watchdog"')), []
    bench.until(lambda: bench.writes)
    assert raw(bench.plant, "watchdog") == 1
    for refused in (set(), {"watchdog"}) * 4:
        bench.refused = refused
        bench.poll()
        pulses += [] if refused else [raw(bench.plant, "watchdog")]
    assert pulses == [0, 1, 0, 1]


def test_s4_water_is_lifted_off_the_dew_point_though_the_journal_fails(bench_of):
    bench = bench_of("gpu")
    bench.until(lambda: bench.writes)
    bench.stored = Future()
    bench.stored.set_result(False)
    before_c = in_force(bench.plant, "door_water")
    bench.force("room_air", 24)
    bench.force("room_humidity", 75)
    bench.until(lambda: in_force(bench.plant, "door_water") > before_c + 1)


def test_h5_nothing_is_eased_before_the_bms_has_heard_a_heartbeat(bench_of):
    bench = bench_of("demo")
    bench.refused.add("watchdog")
    for _ in range(4):
        bench.poll(24, 40)
    assert bench.writes == []
    (bench := bench_of("demo")).ease()
    assert bench.writes[0] == "watchdog"


def test_s7_an_override_straight_after_our_first_write_is_left_alone(bench_of):
    (bench := bench_of("demo")).ease()
    bench.plant.override(1, 48)
    assert bench.poll().overridden == (1,)
