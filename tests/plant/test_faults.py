import asyncio
import math

import numpy as np
import pytest

from coolward.drivers.link import LinkError
from coolward.drivers.simulator import SimulatedLink, SimulatedPoller
from coolward.plant.faults import KINDS, fault, read_faults
from coolward.site.errors import BadInput
from coolward.site.snapshot import Quality
from tests.plant.sites import CONFIGS, at, edited, heat_excess_k, in_force, plant_of, raw, record, shipped, true, write

INLET = "rack_inlet_1"


def errors(kind, duration_s, point=INLET, seed=0, **keys):
    """Raw counts by which a faulty sensor differs from its sound twin, every 5 s."""
    sound, faulty = plant_of("demo", seed=seed), plant_of("demo", seed=seed)
    faulty.inject(kind, points=point, start="10s", **keys)
    wrong, right = (record(one, duration_s, lambda one=one: raw(one, point), 5) for one in (faulty, sound))
    return wrong - right


def test_a_plant_is_untouched_before_a_sensor_fault_and_after_it():
    sound, faulty = plant_of("demo"), plant_of("demo")
    faulty.inject("stuck", points=INLET, start="30s", duration="1min", value="122 degF")
    wrong, right = (record(one, 150, lambda one=one: [*one.raw, *one.truth]) for one in (faulty, sound))
    assert np.argwhere(wrong != right).tolist() == [[step, at(sound, INLET)] for step in (1, 2, 3, 4)]
    assert wrong[1, at(sound, INLET)] == 500


def test_a_stuck_sensor_keeps_its_last_reading_while_the_rack_warms():
    plant = plant_of("demo")
    last = raw(plant, INLET)
    plant.inject("stuck", points=INLET)
    plant.inject("trip", units="crac1")
    assert set(record(plant, 600, lambda: raw(plant, INLET))) == {last}
    assert true(plant, INLET) > last / 10 + 5


def test_a_stuck_register_hides_a_write_that_is_in_force():
    plant = plant_of("demo")
    plant.inject("stuck", points="supply_setpoint")
    assert write(plant, "supply_setpoint", 200)
    assert (raw(plant, "supply_setpoint"), in_force(plant, "supply")) == (160, 20)


def test_a_drift_ramps_holds_and_ends_in_the_sensors_own_unit():
    seen = errors("drift", 45, "rack_inlet_2", by="-2 K", over="20s", duration="30s")
    assert seen.tolist() == [0, 0, -9, -18, -27, -36, -36, 0, 0]


def test_a_reading_stays_within_its_type():
    plant = plant_of("demo")
    plant.inject("drift", points=INLET, by="1e6 K")
    assert raw(plant, INLET) == 32767


def test_one_spike_lasts_one_poll():
    assert errors("spike", 25, by="8 K").tolist() == [0, 80, 0, 0, 0]


def test_spikes_come_at_random_as_the_seed_says():
    first, again, other = (errors("spike", 5000, seed=seed, by="8 K", every="50s") for seed in (0, 0, 1))
    assert 70 < np.count_nonzero(first) < 130
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize("kind", ["no-value", "dropout"])
@pytest.mark.parametrize("point", [INLET, "rack_inlet_2", "it_power"])
def test_a_missing_reading_is_invalid_until_the_fault_ends(kind, point):
    plant = plant_of("demo")
    poller = SimulatedPoller(plant)
    plant.inject(kind, points=point, duration="5s")
    assert np.flatnonzero(poller.snapshot().quality).tolist() == [at(plant, point)]
    plant.advance(5)
    assert not poller.snapshot().quality.any()


@pytest.mark.parametrize(
    ("site", "kind", "keys"),
    [
        ("demo", "trip", {"units": "*"}),
        ("demo", "lost-capacity", {"units": "crac1", "remaining": "20 %"}),
        ("demo", "ignored-setpoint", {"controls": "supply", "value": "30 degC"}),
        ("gpu", "chiller-loss", {"loops": "chilled_water"}),
    ],
)
def test_lost_cooling_overheats_the_hall_and_it_recovers(site, kind, keys):
    plant = plant_of(site)
    plant.inject(kind, duration="30min", **keys)
    plant.advance(1800)
    assert heat_excess_k(plant) > 0
    plant.advance(7200)
    assert heat_excess_k(plant) < 0


def test_overlapping_faults_end_one_by_one():
    plant = plant_of("demo")
    for start, duration in (("15s", "30s"), ("30s", "30s")):
        plant.inject("trip", units="crac1", start=start, duration=duration)
        plant.inject("lost-capacity", units="crac1", start=start, duration=duration, remaining="50 %")
    seen = record(plant, 60, lambda: [*plant.drive.tripped, *plant.drive.unit_capacity])
    assert seen.tolist() == [[1, 0.5], [1, 0.25], [1, 0.5], [0, 1]]


def test_a_load_step_gives_way_to_a_later_one_and_then_to_the_trace():
    plant = plant_of("demo", load=0.6)
    plant.inject("load-step", to="90 %", duration="45s")
    plant.inject("load-step", to="30 %", start="15s", duration="15s")
    assert record(plant, 60, lambda: plant.it_kw / 120) == pytest.approx([0.9, 0.3, 0.9, 0.6], rel=0.05)


def test_a_fault_can_be_ended_early_or_called_off():
    plant = plant_of("demo")
    plant.advance(100)
    now, later = plant.inject("trip", units="crac1"), plant.inject("trip", units="crac1", start="10s")
    assert plant.drive.tripped == [True]
    plant.end(now)
    plant.end(later)
    assert not record(plant, 30, lambda: plant.drive.tripped[0]).any()


def test_a_fault_shorter_than_a_step_still_happens():
    plant = plant_of("demo")
    plant.inject("trip", units="crac1", start="1s", duration="1s")
    assert record(plant, 30, lambda: plant.drive.tripped[0]).tolist() == [True, False]


def test_an_ignored_setpoint_reads_back_as_written_and_is_obeyed_afterwards():
    plant = plant_of("demo")
    armed = plant.inject("ignored-setpoint", controls="supply")
    assert write(plant, "supply_setpoint", 200)
    assert (raw(plant, "supply_setpoint"), in_force(plant, "supply")) == (200, 16)
    plant.end(armed)
    assert in_force(plant, "supply") == 20


def test_one_unit_that_ignores_its_setpoint_pulls_its_team_by_its_share():
    plant = plant_of("colocation")
    found = in_force(plant, "team")
    plant.inject("ignored-setpoint", controls="team", units="crah3", value=f"{found + 6} degC")
    assert in_force(plant, "team") == pytest.approx(found + 6 / 12)


def test_an_override_ends_at_the_one_still_standing_and_then_at_the_found_value():
    plant = plant_of("demo")
    assert write(plant, "supply_setpoint", 220)
    plant.inject("override", controls="supply", value="18 degC", duration="45s")
    plant.inject("override", controls="supply", value="20 degC", start="15s", duration="15s")
    assert record(plant, 45, lambda: raw(plant, "supply_setpoint")).tolist() == [200, 180, 160]


def test_a_rebooted_device_is_silent_and_comes_back_having_forgotten():
    plant = plant_of("demo")
    assert write(plant, "supply_setpoint", 220)
    assert write(plant, "watchdog", 7)
    plant.inject("reboot", devices="crac1", duration="30s")
    assert record(plant, 30, lambda: plant.request(0).arrives).tolist() == [False, True]
    assert (raw(plant, "supply_setpoint"), in_force(plant, "supply"), raw(plant, "watchdog")) == (160, 16, 0)
    plant.advance(120)
    assert plant.bms.expiries == 0


@pytest.mark.parametrize(("device", "remote", "share_kept"), [("crah1", 0, 0), ("crah5", 1, 11 / 12), ("bms", 1, 1)])
def test_a_reboot_resets_only_what_the_device_holds(device, remote, share_kept):
    plant = plant_of("colocation")
    found, point = in_force(plant, "team"), plant.site.points[at(plant, "crah1.setpoint")]
    for name, value in (("remote", 1), ("setpoint", point.raw(found + 3)), ("apply", 1)):
        assert write(plant, f"crah1.{name}", value)
    plant.advance(plant.site.controls[0].settle_s)
    asked = in_force(plant, "team")
    plant.end(plant.inject("reboot", devices=device))
    assert asked > found + 2
    assert raw(plant, "crah1.remote") == remote
    assert in_force(plant, "team") == pytest.approx(found + (asked - found) * share_kept)


def ages_s(plant, polls):
    poller = SimulatedPoller(plant)
    return record(plant, 5 * polls, lambda: poller.snapshot().age_s[at(plant, INLET)], 5).tolist()


@pytest.mark.parametrize(
    ("delay", "expected"),
    [
        ("2s", [0, 0, 0, 0, 0]),
        ("4s", [math.inf, 5, 5, 5, 5]),
        ("7s", [math.inf, math.inf, 10, 15, 10]),
        ("9s", [math.inf] * 5),
    ],
)
def test_a_slow_link_makes_readings_old_and_past_the_timeout_loses_them(tmp_path, delay, expected):
    plant = plant_of(edited(tmp_path, "demo", ("[devices.crac1]", '[devices.crac1]\ntimeout = "8s"')))
    plant.inject("slow-link", devices="*", delay=delay)
    assert ages_s(plant, 5) == expected


def test_a_dead_link_goes_stale_and_comes_back():
    plant = plant_of("demo")
    poller = SimulatedPoller(plant)
    poller.snapshot()
    plant.inject("dead-link", devices="crac1", duration="25s")
    seen = record(plant, 25, lambda: poller.snapshot().quality[at(plant, INLET)] == Quality.STALE, 5)
    assert seen.tolist() == [False, False, False, True, False]


def test_a_lossy_link_loses_the_same_polls_whatever_else_is_sent():
    def lost(writes):
        plant = plant_of("demo")
        poller = SimulatedPoller(plant)
        plant.inject("lossy-link", devices="crac1", loss="30 %")
        return record(plant, 2500, lambda: (poller.snapshot().age_s[0] > 0, *map(plant.request, [0] * writes))[0], 5)

    assert lost(0).mean() == pytest.approx(0.3, abs=0.06)
    assert lost(0).tolist() == lost(3).tolist()


def test_a_write_that_fails_on_a_lossy_link_may_have_landed():
    plant = plant_of("demo")
    plant.inject("lossy-link", devices="crac1", loss="50 %")
    link, point = SimulatedLink(plant, 0), plant.site.points[at(plant, "fan_setpoint")]

    async def outcome(value):
        try:
            await link.write(point.location, value, read_back=False)
        except LinkError:
            return "failed", in_force(plant, "fan") == value
        return "taken", in_force(plant, "fan") == value

    async def outcomes():
        return {await outcome(value) for value in range(40, 100)}

    assert asyncio.run(outcomes()) == {("taken", True), ("failed", True), ("failed", False)}


def test_one_schedule_gives_many_plants_the_same_day():
    schedule = read_faults(CONFIGS / "faults/demo.toml", shipped("demo"))

    def day(faults):
        plant = plant_of("demo")
        plant.schedule(faults)
        return record(plant, 8 * 3600, lambda: plant.raw, 60).tolist()

    assert day(schedule) == day(schedule) != day(())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('units = "crac1"', r"faults\[1\]\.kind: is missing\. Use one of: stuck"),
        ('kind = "tripp"', r"kind: 'tripp' is not a kind of fault\. Did you mean 'trip'"),
        ('kind = "trip"', r"units: is missing"),
        ('kind = "trip"\nunit = "crac1"', r"unit: is not a key here\. Did you mean 'units'"),
        ('kind = "trip"\nunits = "crac2"', r"units: there is no unit 'crac2'\. Did you mean 'crac1'"),
        ('kind = "trip"\nunits = "*"\nstart = 5', r"start: 5 is a plain number, but a duration"),
        ('kind = "trip"\nunits = "*"\nduration = "0s"', r"duration: should be greater than 0"),
        ('kind = "drift"\npoints = "*_power"\nby = "2 K"', r"by: .* but 'it_power' takes a power\. Write it like"),
        ('kind = "stuck"\npoints = "rack*"\nvalue = "2 K"', r"value: .* takes a temperature\."),
        ('kind = "no-value"\npoints = "watchdog"', r"points: 'watchdog' has no code"),
        ('kind = "override"\ncontrols = "fan"\nvalue = "120 %"', r"value: '120 %' is outside 0 to 100"),
        ('kind = "lossy-link"\ndevices = "*"\nloss = 0.2', r"loss: 0.2 is a plain number"),
        ("[[faults]]\n" * 1000, "faults: has more than the limit of 1,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_file_key_and_mend(tmp_path, keys, message):
    (path := tmp_path / "bad.toml").write_text(f"[[faults]]\n{keys}")
    with pytest.raises(BadInput, match=rf"bad\.toml: .*{message}"):
        read_faults(path, shipped("demo"))


def test_an_empty_file_does_not_pass_for_a_day_without_faults(tmp_path):
    (path := tmp_path / "empty.toml").touch()
    with pytest.raises(BadInput, match="faults: is missing"):
        read_faults(path, shipped("demo"))


def test_a_unit_can_ignore_only_its_own_controls():
    with pytest.raises(BadInput, match="'cdu1' is under none of these controls"):
        fault(shipped("gpu"), "ignored-setpoint", controls="supply", units="cdu1")


def test_the_manual_has_every_kind():
    manual = (CONFIGS.parent / "docs/faults.md").read_text(encoding="utf-8")
    assert [kind for kind in KINDS if f"| `{kind}` |" not in manual] == []
