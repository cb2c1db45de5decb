"""Who is in control, as a list of polls with their readings and the state expected."""

import math
from dataclasses import replace
from itertools import groupby

import pytest

from coolward.safety.causes import Cause
from coolward.site.decision import Action, PolicyFailure, State
from tests.bench import LOST, Bench, with_control
from tests.plant.sites import edited, shipped

FULL = {"supply": 14, "fan": 100}
FAILED = PolicyFailure("no reason")


def eased(**options):
    return Bench(supply_setpoint=18, supply_air=18, fan_setpoint=85, rack_inlet_1=21, rack_inlet_2=20, **options)


def states(decisions):
    return [state for state, _ in groupby(d.state for d in decisions)]


def test_the_table_is_in_the_order_of_the_rules():
    order = [State.HANDS_OFF, State.RELEASED, State.PROTECT, State.RELEASED, State.FALLBACK]
    assert states(Cause) == order


def test_a_crossed_heat_limit_gives_safe_values_at_once_and_ends_after_the_dwell():
    bench = eased().set(rack_inlet_1=27.1)
    assert bench.poll().state is State.PROTECT
    assert bench.writes() == FULL
    assert "27.1" in bench.last.reason
    bench.set(rack_inlet_1=18, supply_air=14)
    assert states(bench.run(180)) == [State.PROTECT]
    assert bench.poll().state is State.POLICY


def test_protect_keeps_a_value_that_cools_more_than_the_safe_one():
    bench = eased(site=with_control("demo", "supply", safe=20.0)).set(rack_inlet_1=27.1)
    assert bench.poll().state is State.PROTECT
    assert bench.writes().get("supply", 18) <= 18


def test_no_safe_action_is_protect_before_any_limit_is_crossed():
    bench = eased().set(it_power=400)
    assert bench.poll().state is State.PROTECT
    assert "no safe action" in bench.last.reason


@pytest.mark.parametrize("bad", [FAILED, (math.nan, 50.0), (20.0, math.inf), (20.0,)])
def test_a_failed_policy_gives_pid_in_the_same_poll(bad):
    bench = eased()
    assert bench.poll(bad).state is State.FALLBACK
    assert 18 < bench.writes()["supply"] <= 18.5


def test_fallback_ignores_the_policy_until_the_dwell_has_passed():
    bench = eased()
    bench.run(60, FAILED)
    assert bench.period((14.0, 100.0))["supply"] > 18
    bench.run(120)
    assert bench.period((14.0, 100.0)) == FULL


def test_fallback_takes_fixed_values_where_the_file_gives_them():
    bench = eased(site=with_control("demo", "supply", fallback=15.0))
    assert bench.period(FAILED)["supply"] == 15


def test_a_third_trip_latches_until_it_is_acknowledged():
    bench = eased()
    for expected in State.POLICY, State.POLICY, State.FALLBACK:
        bench.poll(FAILED)
        assert bench.run(600)[-1].state is expected
    assert bench.run(7200)[-1].state is State.FALLBACK
    assert "latched" in bench.last.reason
    bench.poll(actions=(Action.ACK,))
    assert states(bench.run(240)) == [State.FALLBACK, State.POLICY]


def test_a_zone_much_warmer_than_the_model_explains_falls_back():
    bench = Bench(load=0.3, rack_inlet_1=15, rack_inlet_2=15).set(rack_inlet_1=21.5)
    assert states(bench.run(1800)) == [State.POLICY, State.FALLBACK]
    assert "model" in bench.last.reason


def test_s1_a_blind_zone_is_released_where_a_watchdog_can_take_over():
    bench = eased().set(rack_inlet_1=LOST)
    assert bench.poll().state is State.POLICY
    assert bench.set(rack_inlet_2=LOST).poll().state is State.RELEASED
    assert bench.period((24.0, 40.0)) == {}
    assert states(bench.set(rack_inlet_2=20).run(240)) == [State.RELEASED, State.POLICY]


def test_s1_a_blind_zone_with_no_watchdog_is_protected(tmp_path):
    site = edited(tmp_path, "demo", ('point = "watchdog"\ntimeout = "60s"', 'kind = "none"'))
    bench = eased(site=site).set(return_air=LOST)
    assert bench.poll().state is State.PROTECT
    assert bench.writes() == FULL


def test_s1_blindness_never_ends_protect():
    bench = eased()
    bench.set(rack_inlet_1=30).poll()
    assert states(bench.set(rack_inlet_1=LOST, rack_inlet_2=LOST).run(1800)) == [State.PROTECT]


SECOND_ZONE = """
[zones.annex]
volume = "600 m^3"
it_power = "it_power"
rated_it_power = "120 kW"
limits = [{ role = "inlet", points = ["outdoor_air"], max = "40 degC" }]
[units.crac2]
kind = "crac"
zone = "annex"
[units.crac1]"""


def two_zones(folder, shared):
    supply = 'units = ["crac1"]\nmin = "14'
    return edited(folder, "demo", ("[units.crac1]", SECOND_ZONE), (supply, supply.replace("crac1", shared)))


def test_s1_a_blind_zone_is_protected_while_another_is(tmp_path):
    bench = eased(site=two_zones(tmp_path, "crac1"))
    assert bench.set(outdoor_air=LOST).poll().state is State.RELEASED
    assert bench.set(rack_inlet_1=30).poll().zones == (State.PROTECT, State.PROTECT)


def test_s6_a_shared_control_takes_the_most_cooling_that_any_zone_needs(tmp_path):
    bench = eased(site=two_zones(tmp_path, "crac*")).set(outdoor_air=41)
    assert bench.poll((24.0, 40.0)).zones == (State.POLICY, State.PROTECT)
    assert bench.writes()["supply"] == 14
    assert bench.writes().get("fan", 85) <= 85  # the other zone's own control is left to its policy


def test_s2_an_interlock_that_cannot_be_read_releases():
    assert Bench("telecom").set(fire=LOST).poll().state is State.RELEASED


def test_s2_an_interlock_last_read_as_tripped_stays_tripped():
    bench = Bench("telecom")
    bench.set(fire=1).poll()
    assert states(bench.set(fire=LOST).run(3600)) == [State.HANDS_OFF]


def test_hands_off_beats_protect():
    bench = Bench("telecom").set(fire=1, room_air_1=60)
    assert bench.poll().state is State.HANDS_OFF
    assert bench.writes() == {}


@pytest.mark.parametrize("reading", [{"inlet_001": 5}, {"humidity_1": 95}, {"humidity_1": 5}])
def test_s3_only_heat_limits_trigger_protect(reading):
    assert states(Bench("colocation").set(reading).run(1200)) == [State.POLICY]


def test_s3_heat_beats_cold():
    bench = Bench("colocation").set(inlet_001=10, inlet_002=26.5)
    bench.poll()
    assert bench.writes()["team"] < 26


def test_h3_an_operators_release_waits_for_a_hot_zone_and_then_stays():
    bench = eased().set(rack_inlet_1=27.5)
    assert bench.poll(actions=(Action.RELEASE,)).state is State.PROTECT
    assert states(bench.set(rack_inlet_1=18, supply_air=14).run(600)) == [State.PROTECT, State.RELEASED]
    assert bench.set(rack_inlet_1=30).poll().state is State.RELEASED


def test_h3_a_forced_release_does_not_wait():
    assert eased().set(rack_inlet_1=30).poll(actions=(Action.FORCE_RELEASE,)).state is State.RELEASED


def test_h5_cooling_that_is_not_verified_in_three_polls_releases_the_site():
    bench = eased(obeys=False).set(rack_inlet_1=32)
    assert [d.state for d in bench.run(20)] == [State.PROTECT] * 3 + [State.RELEASED]
    assert bench.last.hot_zones == (0,)


def test_h5_a_control_that_does_not_follow_is_made_up_for_by_another():
    bench = eased(obeys=False).set(rack_inlet_1=23.5)
    for _ in range(12):
        if "supply" in bench.writes(bench.poll()):
            bench.set(supply_setpoint=bench.writes()["supply"])
        assert bench.last.state is State.POLICY
    assert "fan does not follow" in bench.last.alarms
    assert bench.last.predicted[0] + bench.last.margins[0] <= 27


def test_h5_a_heartbeat_that_no_watchdog_hears_releases_the_site():
    bench = eased()
    assert bench.poll(lapsed=shipped("demo").heartbeat.points).state is State.RELEASED


def test_a_step_depends_only_on_its_state_and_inputs():
    bench = eased()
    before = bench.state
    first = bench.set(rack_inlet_1=24).poll((24.0, 40.0))
    assert first.writes
    assert bench._controller.step(before, replace(bench.inputs))[1] == first


def test_h5_an_unreadable_setpoint_that_could_not_help_does_not_end_protect():
    bench = Bench("gpu").set({"cdu1.setpoint_actual": LOST})
    bench.run(120)
    bench.set(inlet_01=40).poll()
    assert {"supply", "fans", "door_water"} <= bench.writes().keys()
    assert states(bench.run(600)) == [State.PROTECT]


def test_one_unreadable_setpoint_does_not_release_a_cool_hall():
    assert states(Bench().set(fan_setpoint=LOST).run(600)) == [State.POLICY]


def test_h3_a_latch_alone_does_not_hold_up_a_release():
    bench = eased()
    for _ in range(3):
        bench.set(rack_inlet_1=27.1).poll()
        bench.set(rack_inlet_1=18, supply_air=14).run(600)
    assert "latched" in bench.last.reason
    assert bench.poll(actions=(Action.RELEASE,)).state is State.RELEASED


def test_h3_a_zone_that_was_hot_when_the_last_run_ended_stays_so_while_it_is_blind():
    bench = eased().set(rack_inlet_1=LOST, rack_inlet_2=LOST)
    bench.state = bench._controller.start(hot_zones=[0])
    assert bench.poll().hot_zones == (0,)
    assert states(bench.run(1200)) == [State.PROTECT]


def test_r8_one_wild_reading_does_not_cost_hours_of_protect():
    bench = eased()
    bench.set(rack_inlet_1=85).poll()
    assert bench.set(rack_inlet_1=18, supply_air=14).run(600)[-1].state is State.POLICY


def test_s6_a_shared_control_follows_the_fallback_of_one_zone_if_that_cools_more(tmp_path):
    site = with_control(two_zones(tmp_path, "crac*"), "supply", fallback=15.0)
    bench = eased(site=site, outdoor_air=20).set(outdoor_air=30)
    assert bench.run(1500)[-1].zones == (State.POLICY, State.FALLBACK)
    assert bench.period((24.0, 85.0))["supply"] == 15
