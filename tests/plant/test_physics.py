import numpy as np
import pytest

from coolward.plant.air_units import AirUnit
from coolward.plant.plant import built_in_plant
from coolward.plant.traces import office_load, steady_load, steady_weather, temperate_weather
from tests.plant.sites import (
    SITES,
    at,
    control_at,
    edited,
    heat_excess_k,
    plant_of,
    record,
    shipped,
    true,
    write,
)

HOUR_S = 3600


def set_all(plant, choose):
    for index, control in enumerate(plant.site.controls):
        plant.override(index, choose(control))


@pytest.mark.parametrize("name", SITES)
def test_energy_balances_through_a_transient(name):
    plant = plant_of(name, load=0.3, weather=(14, 12))
    physics = plant.physics
    air = [unit for unit in physics.units if isinstance(unit, AirUnit)]
    masses = [*physics.halls, *physics.loops, *air, *(cdu for hall in physics.halls for cdu in hall.cdus)]

    def gained_and_lost_kw():
        gained = plant.it_kw + sum(hall.envelope_kw for hall in physics.halls)
        gained += sum(unit.fan_kw + unit.latent_kw * (unit.loop is not None) for unit in air)
        gained += sum(loop.pump_kw for loop in physics.loops)
        lost = sum(unit.vented_kw + unit.coil_kw * (unit.loop is None) for unit in air)
        return gained, lost + sum(loop.removed_kw for loop in physics.loops if loop.source is None)

    before_kj = sum(mass.stored_kj for mass in masses)
    plant.drive.load = steady_load(1.0)
    set_all(plant, lambda control: (control.least_cooling + control.safe) / 2)
    gained_kj, lost_kj = 15 * record(plant, 600, gained_and_lost_kw).sum(axis=0)
    stored_kj = sum(mass.stored_kj for mass in masses) - before_kj
    assert stored_kj > 0.05 * gained_kj
    assert lost_kj + stored_kj == pytest.approx(gained_kj, rel=0.005)


@pytest.mark.parametrize(
    ("name", "control", "more", "less", "watched"),
    [
        ("demo", "supply", 15, 21, "rack_inlet_1"),
        ("demo", "fan", 100, 70, "return_air"),
        ("telecom", "room", 23, 31, "room_air_1"),
        ("colocation", "team", 23, 29, "inlet_100"),
        ("gpu", "supply", 17, 22, "inlet_01"),
        ("gpu", "fans", 100, 70, "inlet_03"),
        ("gpu", "cdu1_pump", 100, 60, "cdu1.return_water"),
        ("marconi", "supply", 14, 20, "inlet_01_bottom"),
        ("marconi", "fans", 100, 60, "inlet_01_top"),
        ("marconi", "pump", 100, 50, "water.door_return"),
    ],
)
def test_less_cooling_is_warmer_and_costs_less(name, control, more, less, watched):
    (cool_c, dear_kw), (warm_c, cheap_kw) = (outcome(name, control, value, watched) for value in (more, less))
    assert warm_c > cool_c + 0.5
    assert cheap_kw < dear_kw


def outcome(name, control, value, watched, **conditions):
    """The mean of a point, and of cooling power, once a setpoint has taken effect."""
    plant = plant_of(name, **conditions)
    plant.override(control_at(plant, control), value)
    plant.advance(HOUR_S)
    return record(plant, HOUR_S, lambda: (true(plant, watched), plant.cooling_kw)).mean(axis=0)


def test_under_return_control_slower_fans_cost_less_and_need_colder_supply():
    fast, slow = (outcome("colocation", "pressure", value, "crah1.supply_air") for value in (30, 18))
    assert slow[0] < fast[0] - 1
    assert slow[1] < fast[1]


@pytest.mark.parametrize(("control", "cold", "warm"), [("door_water", 16, 23), ("cdu1_water", 22, 36)])
def test_warmer_water_leaves_more_heat_to_the_air(control, cold, warm):
    assert outcome("gpu", control, warm, "crah1.return_air")[0] > outcome("gpu", control, cold, "crah1.return_air")[0]


def test_the_damper_saves_power_only_in_cool_weather():
    def saving_kw(outdoor_c):
        shut, opened = (outcome("telecom", "damper", v, "room_air_1", weather=(outdoor_c, 2)) for v in (0, 100))
        return shut[1] - opened[1]

    assert saving_kw(8) > 1
    assert saving_kw(25) == 0


def test_hot_weather_costs_more():
    assert plant_of("demo", weather=(38, 10)).cooling_kw > 1.2 * plant_of("demo", weather=(18, 10)).cooling_kw


def test_servers_draw_about_their_rating_and_more_when_warm():
    plant = plant_of("demo", load=1.0)
    cool_kw = plant.it_kw
    plant.override(control_at(plant, "supply"), 28)
    plant.advance(HOUR_S)
    assert cool_kw == pytest.approx(120, rel=0.02)
    assert plant.it_kw > 1.03 * cool_kw


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", SITES)
def test_full_cooling_keeps_every_heat_limit_at_rated_load_in_hot_weather(name, seed):
    plant = plant_of(name, load=1.0, weather=(44, 22), seed=seed)
    dew_point = plant.site.zones[0].dew_point
    floor_c = -np.inf if dew_point is None else plant.truth[dew_point] + 2
    set_all(plant, lambda control: max(control.safe, floor_c) if control.regulates.of_water else control.safe)
    plant.advance(1200)
    assert record(plant, HOUR_S, lambda: heat_excess_k(plant)).max() < -3


@pytest.mark.parametrize("name", SITES)
def test_the_least_cooling_breaks_a_heat_limit(name):
    plant = plant_of(name, load=0.9)
    set_all(plant, lambda control: control.least_cooling)
    assert record(plant, HOUR_S, lambda: heat_excess_k(plant)).max() > 1


@pytest.mark.parametrize("name", SITES)
def test_the_found_setpoints_keep_every_limit_through_a_day(name):
    plant = built_in_plant(shipped(name), office_load(1), temperate_weather(190), 1)
    truths = record(plant, 24 * HOUR_S, lambda: plant.truth, step_s=60)
    for _, limit in plant.site.limits:
        values = truths[:, list(limit.points)]
        assert limit.min is None or values.min() >= limit.min
        assert limit.max is None or values.max() <= limit.max


@pytest.mark.parametrize("name", ["demo", "colocation", "gpu", "marconi"])
def test_a_plant_starts_settled(name):
    plant = plant_of(name)
    before_k = heat_excess_k(plant)
    plant.advance(HOUR_S)
    assert heat_excess_k(plant) == pytest.approx(before_k, abs=0.2)


def test_the_length_of_a_step_hardly_matters():
    def after_a_load_step(step_s):
        plant = plant_of("demo", load=0.4)
        plant.drive.load = steady_load(1.0)
        return record(plant, 300, lambda: true(plant, "return_air"), step_s)[-1]

    assert after_a_load_step(300) == pytest.approx(after_a_load_step(1), abs=0.2)


def test_a_seed_is_one_hall():
    def readings(seed):
        plant = plant_of("gpu", seed=seed)
        return record(plant, 300, lambda: np.concatenate([plant.raw, [plant.cooling_kw]]))

    assert np.array_equal(readings(3), readings(3))
    assert readings(3)[-1, -1] != readings(4)[-1, -1]


def test_dx_units_keep_their_minimum_run_and_take_turns_to_lead():
    plant = plant_of("telecom", load=0.4, weather=(30, 10))
    units = plant.physics.units
    stages = record(plant, 48 * HOUR_S, lambda: [unit.stages_on for unit in units])
    for own in stages.T:
        starts, stops = (np.flatnonzero(np.diff((own > 0).astype(int)) == edge) for edge in (1, -1))
        runs_s = [15 * (stops[stops > start][0] - start) for start in starts[:-1]]
        assert len(runs_s) > 20
        assert min(runs_s) >= 180
    assert (stages > 0).all(axis=1).mean() < 0.01


def test_the_lag_unit_takes_over_from_a_tripped_lead():
    plant = plant_of("telecom", load=0.4)
    lead = next(unit.at for unit in plant.physics.units if not unit.stages_ahead)
    plant.drive.tripped[lead] = True
    assert record(plant, HOUR_S, lambda: heat_excess_k(plant)).max() < -3
    assert [true(plant, f"dx{lead + 1}_{point}") for point in ("state", "alarm")] == [0, 1]
    assert true(plant, f"dx{2 - lead}_state") == 1


def test_lost_units_warm_the_racks_nearest_to_them_most():
    plant = plant_of("colocation", load=0.9)
    first = at(plant, "inlet_001")
    before_c = plant.truth[first : first + 200]
    plant.drive.tripped[0] = plant.drive.tripped[1] = True
    plant.advance(600)
    rise_k = plant.truth[first : first + 200] - before_c
    assert rise_k[:20].mean() > rise_k[-20:].mean() + 1


@pytest.mark.parametrize(("name", "capacities"), [("demo", "unit_capacity"), ("gpu", "loop_capacity")])
def test_lost_capacity_overheats_the_hall_but_stays_finite(name, capacities):
    plant = plant_of(name, load=0.9)
    getattr(plant.drive, capacities)[0] = 0.0
    plant.advance(6 * HOUR_S)
    assert 5 < heat_excess_k(plant) < 80


def test_requests_bring_colder_water_from_an_external_plant():
    plant = plant_of("gpu")
    warm_c, cheap_kw = true(plant, "chilled_supply"), plant.cooling_kw
    assert write(plant, "plant_requests", 3)
    plant.advance(2 * HOUR_S)
    assert true(plant, "chilled_supply") < warm_c - 3
    assert plant.cooling_kw > cheap_kw


def test_a_cdu_raises_its_own_setpoint_above_the_dew_point():
    plant = plant_of("gpu", weather=(30, 24))
    assert write(plant, "cdu1.setpoint", 120)
    plant.advance(1200)
    assert true(plant, "cdu1.setpoint") == 12
    assert true(plant, "cdu1.setpoint_actual") > true(plant, "dew_point") + 2
    assert true(plant, "cdu1.supply") > true(plant, "dew_point") + 2


def test_a_cold_coil_dries_the_air():
    def dew_point_c(supply_c):
        plant = plant_of("demo", weather=(30, 20))
        plant.override(control_at(plant, "supply"), supply_c)
        plant.advance(6 * HOUR_S)
        return plant.physics.halls[0].humidity.dew_c

    assert dew_point_c(14) < dew_point_c(24) - 2


def test_the_site_humidifies_in_dry_weather():
    plant = plant_of("colocation")
    plant.drive.weather = steady_weather(25, -15)
    plant.advance(8 * HOUR_S)
    assert true(plant, "humidity_1") > 30
    assert plant.physics.halls[0].humidity.power_kw > 1


def test_a_tripped_unit_warms_only_its_own_zone(tmp_path):
    annex = """
        annex_air = { device = "crac1", address = "input:20", type = "int16", scale = 0.1, unit = "degC" }
        annex_power = { device = "crac1", address = "input:21", type = "uint16", unit = "kW" }
        [zones.annex]
        volume = "100 m^3"
        it_power = "annex_power"
        rated_it_power = "20 kW"
        limits = [{ role = "inlet", points = ["annex_air"], max = "27 degC" }]
        [units.annex]
        kind = "crah"
        zone = "annex"
        [heartbeat]"""
    plant = plant_of(edited(tmp_path, "demo", ("[heartbeat]", annex)))
    hall_c = true(plant, "rack_inlet_1")
    assert true(plant, "annex_air") < 27
    assert plant.it_kw == pytest.approx(true(plant, "it_power") + true(plant, "annex_power"))
    plant.drive.tripped[0] = True
    plant.advance(1200)
    assert true(plant, "annex_air") > 27
    assert true(plant, "rack_inlet_1") == pytest.approx(hall_c, abs=0.1)
