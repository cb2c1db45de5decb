import math

import pytest

from tests.plant.sites import at, control_at, edited, in_force, plant_of, raw, record, write


def team_reports(plant):
    return [raw(plant, f"crah{n}.setpoint_actual") for n in range(1, 13)]


def command_team(plant, *steps):
    for point, value in steps:
        assert write(plant, f"crah1.{point}", value)


def test_a_write_shows_at_once_and_is_in_force():
    plant = plant_of("demo")
    assert write(plant, "supply_setpoint", 205)
    assert raw(plant, "supply_setpoint") == 205
    assert in_force(plant, "supply") == pytest.approx(20.5)


@pytest.mark.parametrize(
    ("point", "value"),
    [("supply_air", 200), ("supply_setpoint", 900), ("supply_setpoint", math.nan), ("fan_setpoint", 101)],
)
def test_a_bad_write_is_refused_and_changes_nothing(point, value):
    plant = plant_of("demo")
    before = plant.raw.tolist()
    assert not write(plant, point, value)
    assert plant.raw.tolist() == before
    assert plant.bms.setpoints == [16, 100]


def test_a_control_with_no_found_value_starts_at_a_usual_one(tmp_path):
    site = edited(tmp_path, "telecom", ('as_found = "24 degC"', ""), ('min = "22 degC"', 'min = "25 degC"'))
    assert in_force(plant_of(site), "room") == 25


def test_the_device_rounds_to_its_resolution(tmp_path):
    plant = plant_of(edited(tmp_path, "demo", ('max_step = "0.5 K"', 'max_step = "1 K"\nresolution = "1 K"')))
    assert write(plant, "supply_setpoint", 207)
    assert raw(plant, "supply_setpoint") == 210


@pytest.mark.parametrize(
    ("name", "setpoint", "watchdog", "pulses"),
    [
        ("demo", "supply_setpoint", "watchdog", range(1, 21)),
        ("telecom", "room_setpoint", "watchdog", [0, 1] * 10),
        ("gpu", "doors.setpoint", "doors.bms_timer", [90] * 20),
    ],
)
def test_the_watchdog_arms_at_the_first_pulse_and_restores_on_expiry(name, setpoint, watchdog, pulses):
    plant = plant_of(name)
    found, timeout_s = raw(plant, setpoint), plant.site.heartbeat.timeout_s
    assert write(plant, setpoint, found + 10)
    plant.advance(3 * timeout_s)
    for pulse in pulses:
        assert write(plant, watchdog, pulse)
        plant.advance(timeout_s - 1)
    assert raw(plant, setpoint) == found + 10
    plant.advance(2)
    assert raw(plant, setpoint) == found
    assert plant.bms.expiries == 1


def test_a_counter_that_stands_still_is_no_pulse():
    plant = plant_of("demo")
    for _ in range(3):
        assert write(plant, "watchdog", 7)
        plant.advance(25)
    assert plant.bms.expiries == 1


def test_expiry_drops_remote_enable(tmp_path):
    point = 'remote = { device = "crac1", address = "holding:9", type = "uint16" }\nwatchdog  '
    sequence = 'as_found = "100 %"\nacquire = [{ point = "remote", value = 1 }]'
    plant = plant_of(edited(tmp_path, "demo", ("watchdog  ", point), ('as_found = "100 %"', sequence)))
    assert all(write(plant, *step) for step in [("remote", 1), ("fan_setpoint", 70), ("watchdog", 1)])
    assert in_force(plant, "fan") == 70
    plant.advance(61)
    assert raw(plant, "remote") == 0
    assert write(plant, "fan_setpoint", 60)
    assert in_force(plant, "fan") == 100


@pytest.mark.parametrize("steps", [[("remote", 1), ("setpoint", 28)], [("setpoint", 28), ("apply", 1)]])
def test_a_setpoint_needs_both_remote_enable_and_commit(steps):
    plant = plant_of("colocation")
    command_team(plant, *steps)
    plant.advance(120)
    assert raw(plant, "crah1.setpoint") == 28
    assert team_reports(plant) == [26] * 12


def test_a_write_spreads_through_the_team_within_its_settling_time_and_release_undoes_it():
    plant = plant_of("colocation")
    command_team(plant, ("remote", 1), ("setpoint", 28), ("apply", 1))
    reached = record(plant, 90, lambda: team_reports(plant).count(28)).tolist()
    assert reached == sorted(reached)
    assert 0 < reached[2] < reached[-1] == 12
    command_team(plant, ("remote", 0))
    plant.advance(90)
    assert team_reports(plant) == [26] * 12


def test_an_operators_change_beats_a_write_that_is_still_spreading():
    plant = plant_of("colocation")
    command_team(plant, ("remote", 1), ("setpoint", 28), ("apply", 1))
    plant.override(control_at(plant, "team"), 23)
    plant.advance(90)
    assert team_reports(plant) == [23] * 12


def test_each_unit_takes_its_own_write_where_a_control_names_several():
    plant = plant_of("gpu")
    assert write(plant, "crah2.fan_setpoint", 60)
    plant.advance(10)
    assert [raw(plant, f"crah{n}.fan_setpoint") for n in (1, 2, 3)] == [90, 60, 90]
    assert in_force(plant, "fans") == 80


def test_an_unreachable_device_takes_no_write():
    plant = plant_of("demo")
    plant.reachable[plant.site.points[at(plant, "fan_setpoint")].device] = False
    assert not write(plant, "fan_setpoint", 70)
