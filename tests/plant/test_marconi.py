"""The hall against its published figures. Its energy balance is tested with the other sites' in `test_physics.py`."""

import numpy as np
import pytest

from benchmarks.marconi import as_found, hottest_under_full_cooling_c, inlets
from coolward.plant.plant import built_in_plant
from coolward.plant.traces import office_load, steady_load, steady_weather, temperate_weather
from coolward.site.errors import BadInput
from tests.plant.sites import edited, heat_excess_k, in_force, plant_of, shipped, true

STATED = 'best_rack = "22 %", worst_rack = "88 %"'


@pytest.mark.parametrize("seed", range(3))
def test_as_found_it_gives_the_published_spreads_and_overhead(seed):
    figures = as_found(built_in_plant(shipped("marconi"), office_load(seed), temperate_weather(188), seed), days=1)
    assert figures["Top less bottom, K"] == pytest.approx(6.5, rel=0.2)
    assert figures["Across the floor at the top, K"] == pytest.approx(10.8, rel=0.2)
    assert figures["Cooling overhead"] == pytest.approx(0.26, rel=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_full_cooling_keeps_the_limit_at_rated_load(seed):
    assert hottest_under_full_cooling_c(shipped("marconi"), seed) < 32


def test_the_found_settings_stay_fixed():
    plant = plant_of("marconi")
    found = {control.name: in_force(plant, control.name) for control in plant.site.controls}
    assert found == {"supply": 15, "fans": 68, "free_cooling": 20, "door_water": 23, "pump": 100, "chilled_water": 12}


def test_each_rack_is_warmer_toward_its_top():
    plant = plant_of("marconi")
    inlets_c = np.array([plant.truth[inlets(plant.site, height)] for height in ("bottom", "middle", "top")])
    assert inlets_c.shape == (3, 49)
    assert (np.diff(inlets_c, axis=0) > 0).all()


def test_the_inlets_average_to_the_cold_aisle():
    plant = plant_of("marconi")
    _, _, cold_aisle_c, *_ = plant.physics.halls[0].read()
    assert plant.truth[inlets(plant.site)].mean() == pytest.approx(cold_aisle_c, abs=0.5)


@pytest.mark.parametrize(("outdoor_c", "venting"), [(17.5, 4), (18.5, 0)])
def test_four_units_cool_with_outdoor_air_below_18_degrees(outdoor_c, venting):
    air_units = plant_of("marconi", weather=(outdoor_c, 5)).physics.halls[0].air_units
    assert sum(unit.vented_kw > 0 for unit in air_units) == venting


def test_a_load_rise_with_lost_door_capacity_overheats_it_but_free_cooling_alone_does_not():
    plant = plant_of("marconi")
    plant.drive.weather = steady_weather(15, 8)
    plant.advance(3600)
    assert heat_excess_k(plant) < -3
    plant.drive.load = steady_load(0.9)
    plant.drive.loop_capacity[0] = 0.3
    plant.advance(3600)
    assert heat_excess_k(plant) > 2
    assert true(plant, "water.door_supply") > 25


def test_a_smaller_server_rise_narrows_the_spread(tmp_path):
    dense, usual = plant_of("marconi"), plant_of(edited(tmp_path, "marconi", ('"22 K"', '"13 K"')))
    assert np.ptp(usual.truth[inlets(usual.site)]) < np.ptp(dense.truth[inlets(dense.site)]) - 2


@pytest.mark.parametrize(("best", "worst"), [(60, 40), (0, 50), (50, 100)])
def test_impossible_recirculation_is_refused(tmp_path, best, worst):
    with pytest.raises(BadInput, match=r"simulation\.recirculation.*between 1 % and 95 %"):
        edited(tmp_path, "marconi", (STATED, f'best_rack = "{best} %", worst_rack = "{worst} %"'))
