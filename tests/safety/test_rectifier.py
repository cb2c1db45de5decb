"""The rectifier and the guard, on dictated readings."""

import numpy as np
import pytest

from coolward.safety.situation import Units
from coolward.site.decision import State
from tests.bench import LOST, Bench, with_control
from tests.plant.sites import edited

HOSTILE = (24.0, 40.0)
INLET = 0


def headroom_k(bench):
    return 27 - bench.last.predicted[INLET] - bench.last.margins[INLET]


def learned(**options):
    """After half a day at a steady 60 kW."""
    bench = Bench(load=0.5, it_power=60, **options)
    for _ in range(12 * 20 + 1):
        bench.time_s += 180 - bench.site.poll_period_s
        bench.poll()
    return bench


def test_r1_a_proposal_is_followed_only_while_its_peak_keeps_the_limit_less_its_margin():
    bench = Bench()
    decisions = bench.run(1800, HOSTILE)
    assert all(d.predicted[INLET] + d.margins[INLET] <= 27 for d in decisions)
    assert headroom_k(bench) < 1
    assert "inlet" in [d.binding for d in decisions if d.proposed][-1]


def test_r1_the_prediction_is_the_peak_and_not_the_mean(tmp_path):
    slow = edited(tmp_path, "demo", ('"600 m^3"', '"6000 m^3"'))  # a time constant of ten minutes
    bench = Bench(slow, it_power=60, return_air=21)
    time_constant_s = 6000 * 1.2 / 12
    assert bench.last.predicted[1] == pytest.approx(21 + 60 / 12.07 * (1 - np.exp(-900 / time_constant_s)), abs=0.05)


def test_r1_a_fan_is_not_slowed_on_credit_from_supply_air_that_has_yet_to_cool():
    bench = Bench(
        with_control("demo", "fan", max_step=60.0), load=1, supply_setpoint=22, supply_air=22, rack_inlet_1=25.5
    )
    bench.poll((14.0, 60.0))
    assert bench.writes()["supply"] == 14
    assert bench.writes().get("fan", 100) > 60
    assert bench.last.rectified[1] > 70


def test_r2_rated_power_is_assumed_until_half_a_day_has_been_seen():
    assert Bench(load=0.5, it_power=60, return_air=21).last.predicted[1] == pytest.approx(21 + 60 / 12.07, abs=0.05)
    assert learned(return_air=21).last.predicted[1] == pytest.approx(21, abs=0.05)


def test_r2_the_worst_recent_ramp_is_expected_again_up_to_rated_power():
    bench = learned(return_air=21)
    bench.set(it_power=84).poll()
    assert bench.set(it_power=60).poll().predicted[1] == pytest.approx(21 + 24 / 12.07, abs=0.1)
    assert bench.set(it_power=110).poll().predicted[1] == pytest.approx(21 + (60 + 0.4 * 50) / 12.07, abs=0.1)


def test_r3_an_inlet_is_its_reading_plus_the_change_in_supply_plus_a_share_of_the_change_in_rise():
    bench = Bench(it_power=60, rack_inlet_1=17, rack_inlet_2=16.5, supply_air=16)
    assert bench.set(supply_setpoint=17).poll().predicted[INLET] == pytest.approx(17 + 1 + 0.3 * 60 / 12.07, abs=0.05)


def test_r3_an_inlet_that_is_warmer_than_the_model_says_is_taken_to_recirculate_more():
    bench = Bench(it_power=60, rack_inlet_1=19, rack_inlet_2=18, supply_air=16)
    assert 19 + 0.5 * 60 / 12.07 < bench.last.predicted[INLET] < 19 + 0.6 * 60 / 12.07


def test_r4_the_margin_widens_at_once_and_narrows_slowly():
    bench = Bench(rack_inlet_1=19)
    before_k = bench.bound("inlet")
    bench.set(rack_inlet_1=21).poll()
    assert bench.bound("inlet") == pytest.approx(before_k + 2 + 2, abs=0.05)  # the error, and as much again
    bench.set(rack_inlet_1=19).run(600)
    assert before_k + 1.5 < bench.bound("inlet") < before_k + 2


def test_r4_a_lasting_error_becomes_bias():
    bench = learned(rack_inlet_1=19)
    bench.set(rack_inlet_1=21)
    for _ in range(200):
        bench.time_s += 175
        bench.poll()
    assert bench.last.predicted[INLET] == pytest.approx(21, abs=0.1)
    assert bench.bound("inlet") < 0.6


def test_r4_five_minute_sensors_widen_the_margin(tmp_path):
    slow = edited(tmp_path, "demo", ('15020/1"', '15020/1"\nupdates_every = "5min"'))
    assert Bench(slow).bound("inlet") == pytest.approx(Bench().bound("inlet") + 0.5)


def test_r5_step_limits_are_part_of_the_projection():
    bench = Bench()
    for decision in bench.run(1800, HOSTILE):
        if decision.rectified:
            assert decision.rectified[0] <= decision.in_force[0] + 0.5 + 1e-6
            assert decision.rectified[1] >= decision.in_force[1] - 5 - 1e-6


def test_r6_cooling_that_the_guard_added_stays_for_the_dwell():
    bench = Bench(supply_setpoint=18, supply_air=18, fan_setpoint=85, rack_inlet_1=21).set(rack_inlet_1=23.5)
    bench.poll()
    assert bench.writes().keys() == {"supply", "fan"}
    assert bench.last.state is State.POLICY
    assert bench.writes(*bench.run(170, HOSTILE)) == {}
    assert bench.writes(*bench.run(600, HOSTILE))


def test_the_guard_adds_cooling_between_control_periods_and_never_takes_any_away():
    bench = Bench(supply_setpoint=18, supply_air=18, fan_setpoint=85, rack_inlet_1=21)
    assert bench.writes(*bench.run(600)) == {}
    decision = bench.set(rack_inlet_1=23.5).poll()
    assert decision.writes
    assert all(write.adds_cooling for write in decision.writes)
    bench.poll()
    assert 0 <= headroom_k(bench) < 1


def test_r7_a_declared_reserve_is_kept(tmp_path):
    def settled_fan(reserve):
        site = edited(tmp_path, "demo", ("[units.crac1]", f"{reserve}\n[units.crac1]"))
        bench = learned(site=site)
        return bench.run(1800, (16.0, 40.0))[-1].in_force[1]

    assert settled_fan('[zones.hall.reserve]\nload_step = "50 %"') > settled_fan("") + 10


def test_r7_a_reserve_of_one_unit_needs_the_capacity_of_the_rest(tmp_path):
    def state(capacity):
        unit = f'kind = "crac"\nzone = "hall"\nrated_airflow = "12 kg/s"\nrated_capacity = "{capacity}"'
        more = f"[zones.hall.reserve]\nunits_lost = 1\n[units.spare]\n{unit}\n[units.crac1]\nrated_capacity = '130 kW'"
        return Bench(edited(tmp_path, "demo", ("[units.crac1]", more))).last.state

    assert (state("100 kW"), state("40 kW")) == (State.POLICY, State.PROTECT)


def test_r8_a_safe_proposal_passes_unchanged():
    bench = Bench()
    assert bench.period((16.4, 97.0)) == {"supply": 16.4, "fan": 97}


def test_h6_with_no_watchdog_only_setpoints_that_are_safe_at_rated_load_are_allowed(tmp_path):
    site = edited(tmp_path, "demo", ('point = "watchdog"\ntimeout = "60s"', 'kind = "none"'))
    assert learned(site=site, return_air=21).last.predicted[1] == pytest.approx(21 + 60 / 12.07, abs=0.05)


def test_s2_a_lost_sensor_keeps_its_offset_from_its_peers():
    bench = Bench(rack_inlet_1=21, rack_inlet_2=18)
    both = Bench(rack_inlet_1=21, rack_inlet_2=18)
    both.poll()
    both.set(rack_inlet_1=22, rack_inlet_2=19).poll()
    bench.set(rack_inlet_1=LOST).poll()
    bench.set(rack_inlet_2=19).poll()
    assert headroom_k(bench) == pytest.approx(headroom_k(both), abs=0.01)


@pytest.mark.parametrize("bad", [LOST, 0, -5])
def test_s2_bad_it_power_counts_as_rated_power(bad):
    bench = learned(return_air=21)
    assert bench.set(it_power=bad).poll().predicted[1] == pytest.approx(21 + 60 / 12.07, abs=0.05)


@pytest.mark.parametrize("fault", ["stopped", "alarm", "unreachable"])
def test_s2_a_unit_that_is_stopped_in_alarm_or_unreachable_gets_no_credit(fault):
    bench = Bench("gpu", live=False)
    before_c = bench.last.predicted[INLET]
    bench.set({"stopped": {"crah2.running": 0}, "alarm": {"crah2.alarm": 1}}.get(fault, {}))
    bench.silent = {"crah2"} if fault == "unreachable" else set()
    assert bench.run(50)[-1].predicted[INLET] > before_c + 0.5


def test_s2_a_silent_unit_gets_no_credit_though_it_has_no_running_point():
    bench = Bench()
    units = Units(bench.site, [False])
    assert units.states(bench.inputs.snapshot)[1] == (True,)
    bench.silent = {"crac1"}
    bench.run(30)
    assert units.states(bench.inputs.snapshot)[1] == (False,)


def humid(bench, dew_c):
    return bench.set(room_air=dew_c, room_humidity=100)


def test_s4_water_stays_above_the_dew_point_even_in_protect():
    bench = humid(Bench("gpu"), 14).set(inlet_01=35)
    assert bench.poll().state is State.PROTECT
    assert 16 <= bench.writes()["door_water"] < 17


def test_s4_water_is_warmed_at_once_when_the_dew_point_rises():
    bench = humid(Bench("gpu"), 19)
    bench.poll()
    assert 21 <= bench.writes()["door_water"] < 22


def test_s4_with_humidity_unknown_water_is_no_colder_than_it_was_found():
    bench = Bench("gpu").set(room_humidity=LOST, inlet_01=35)
    assert bench.poll().state is State.PROTECT
    assert "door_water" not in bench.writes()
    assert bench.writes()["supply"] == 16


def test_s5_a_neither_control_is_step_limited_both_ways_and_goes_to_safe_in_protect():
    bench = Bench("telecom", damper_limit=50, room_setpoint=28, room_air_1=27, room_air_2=26)
    assert bench.period(bench.wishing(damper=100)) == {"damper": 60}
    assert bench.period(bench.wishing(damper=0)) == {"damper": 50}
    next(tenths for tenths in range(270, 350) if bench.set(room_air_1=tenths / 10).poll().writes)
    assert (bench.last.state, [*bench.writes()]) == (State.POLICY, ["room"])
    bench.set(room_air_1=36).poll()
    assert bench.writes()["damper"] == 100


def test_s5_a_fan_that_blows_air_warmer_than_the_inlets_is_never_sped_up():
    bench = Bench(fan_setpoint=85).set(supply_air=33, rack_inlet_1=30)
    assert bench.poll().state is State.PROTECT
    assert bench.writes() == {"supply": 14}


def test_m4_shadow_works_from_what_the_equipment_reports():
    bench = Bench(live=False)
    assert [bench.period(HOSTILE) for _ in range(5)] == [{"supply": 16.5, "fan": 95}] * 5


def test_r2_under_return_air_control_the_worst_fall_in_load_is_expected_again():
    def predicted_c(dip_kw):
        bench = Bench("colocation", live=False, **{"ups_1.output": 300})
        bench.set({"ups_1.output": 300 - dip_kw}).poll()
        return bench.set({"ups_1.output": 300}).poll().predicted[INLET]

    assert predicted_c(250) > predicted_c(0) + 1


def test_s4_water_that_cannot_be_warmed_enough_raises_an_alarm_and_stops_nothing_else():
    bench = humid(Bench("gpu"), 23)
    bench.run(120)
    assert "door_water is too near the dew point" in bench.last.alarms
    assert "cdu1_pump" in bench.period(bench.wishing(cdu1_pump=95))


def test_s5_one_running_unit_that_blows_warm_air_holds_the_fans_of_its_control():
    def fans(running):
        bench = Bench("gpu").set({"crah1.supply_air": 35, "crah1.running": running, "inlet_01": 28})
        return bench.writes(bench.poll()).get("fans")

    assert (fans(running=1), fans(running=0)) == (None, 100)


def test_r4_nothing_learned_from_guessed_setpoints_is_kept():
    late = Bench(supply_setpoint=LOST, fan_setpoint=LOST, live=False).set(supply_setpoint=16, fan_setpoint=100)
    assert late.poll().predicted == pytest.approx(Bench().last.predicted, abs=0.05)
