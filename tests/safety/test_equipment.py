"""Standby units and limits on the rise across the racks."""

import pytest

from coolward.policies.baselines import BangBang
from coolward.site.decision import State
from tests.bench import Bench, Loop
from tests.plant.sites import heat_excess_k, in_force, true
from tests.site.site_files import loaded, refusal

SPARE = {
    "points.spare_enable": {"device": "crac1", "address": "holding:3", "type": "uint16"},
    "points.spare_running": {"device": "crac1", "address": "input:5", "type": "uint16"},
    "points.duty_running": {"device": "crac1", "address": "input:6", "type": "uint16"},
    "units.crac1.running": "duty_running",
    "units.crac2": {"kind": "crac", "zone": "hall", "rated_airflow": "12 kg/s", "running": "spare_running"},
    "controls.supply.units": ["crac*"],
    "controls.fan.units": ["crac*"],
    "controls.spare": {"point": "spare_enable", "regulates": "standby", "units": ["crac2"], "min_run": "20min"},
}
RISE = {
    "derived.rack_rise": "return_air - supply_air",
    "zones.hall.limits": [
        {"role": "inlet", "points": ["rack_inlet_*"], "max": "27 degC"},
        {"role": "rise", "points": ["rack_rise"], "max": "11 K"},
    ],
}


@pytest.fixture
def spare(tmp_path):
    return loaded(tmp_path, "demo", SPARE)


def test_no_policy_starts_a_standby_unit(spare):
    assert "spare" not in Bench(spare).period((14, 100, 1))


def test_protect_starts_a_standby_unit_which_runs_its_minimum_and_then_rests(spare):
    bench = Bench(spare, rack_inlet_1=20)
    bench.set(rack_inlet_1=27.1).poll()
    assert (bench.last.state, bench.writes()["spare"]) == (State.PROTECT, 1)
    bench.set(rack_inlet_1=17, spare_running=1)
    assert "spare" not in bench.writes(*bench.run(19 * 60, (14, 100, 1)))
    while "spare" not in bench.period((14, 100, 1)):
        assert bench.time_s < 7200
    bench.set(rack_inlet_1=30, spare_running=0)
    assert "spare" not in bench.writes(*bench.run(230))
    assert bench.writes(*bench.run(70))["spare"] == 1


def test_a_standby_unit_that_was_found_running_is_not_stopped(spare):
    bench = Bench(spare, spare_enable=1, spare_running=1)
    assert "spare" not in bench.writes(*bench.run(3600, (16, 100, 0)))


def test_a_standby_unit_carries_the_hall_while_the_duty_unit_is_out(spare):
    loop = Loop(spare)
    loop.run(1800)
    trip = loop.plant.inject("trip", units="crac1")
    assert max(loop.run(3600, lambda _: heat_excess_k(loop.plant))) < 0
    assert in_force(loop.plant, "spare") == 1
    loop.plant.end(trip)
    loop.run(1800)
    assert in_force(loop.plant, "spare") == 0


def test_a_limit_on_the_rise_holds_the_fan_up_and_no_further(tmp_path):
    loop = Loop(loaded(tmp_path, "demo", RISE), load=0.9)
    assert 9 < max(loop.run(2 * 3600, lambda _: true(loop.plant, "rack_rise"))) < 11
    assert 80 < in_force(loop.plant, "fan") < 100


def test_a_rise_over_its_limit_gives_protect(tmp_path):
    decision = Bench(loaded(tmp_path, "demo", RISE)).set(supply_air=16, return_air=28).poll()
    assert decision.state is State.PROTECT
    assert "rise is 12.0 K, over 11 K" in decision.reason


def test_keys_that_do_not_apply_are_refused(tmp_path):
    assert refusal(tmp_path, "demo", {"controls.fan.min_run": "5min"}).startswith("controls.fan.min_run: does not")
    assert refusal(tmp_path, "demo", SPARE | {"controls.spare": SPARE["controls.spare"] | {"max": 2}}).startswith(
        "controls.spare.max: does not"
    )


def test_r1_no_policy_breaks_a_limit_on_the_rise_by_dropping_the_supply(tmp_path):
    loop = Loop(loaded(tmp_path, "demo", RISE), BangBang, load=0.9)
    assert max(loop.run(3 * 3600, lambda _: true(loop.plant, "rack_rise"))) < 11


def test_s5_a_supply_reading_that_cannot_be_true_does_not_hold_the_fan_back():
    bench = Bench(fan_setpoint=50, return_air=30).set(supply_air=85, rack_inlet_1=28)
    assert bench.writes(bench.poll())["fan"] == 100


def test_a_dead_supply_sensor_does_not_bring_protect():
    assert {decision.state for decision in Bench().set(supply_air=0).run(1800)} == {State.POLICY}
