"""PID, trim and respond, and plant requests."""

import numpy as np
import pytest

from coolward.policies.pid import PidPolicy
from coolward.policies.trim_respond import TrimRespond
from coolward.site.policy import PidSpec, TrimRespondSpec
from tests.bench import LOST, Bench, Loop
from tests.plant.sites import heat_excess_k


def proposals(policy, bench, count=1):
    bench.poll()
    return [policy.propose(0, bench.inputs.snapshot).setpoints for _ in range(count)][-1]


def test_pid_starts_without_a_bump():
    bench = Bench(live=False, supply_setpoint=19.3, fan_setpoint=71, rack_inlet_1=24)
    assert proposals(PidPolicy(bench.site, PidSpec.model_validate({"headroom": "3 K"})), bench) == pytest.approx(
        (19.3, 71)
    )


@pytest.mark.parametrize(("policy", "spec"), [(PidPolicy, PidSpec), (TrimRespond, TrimRespondSpec)])
def test_nothing_winds_up_while_the_equipment_does_not_follow(policy, spec):
    bench = Bench(live=False, supply_setpoint=20, rack_inlet_1=26.9)
    policy = policy(bench.site, spec())
    assert 19 < proposals(policy, bench, 1000)[0] < 20
    assert proposals(policy, bench.set(rack_inlet_1=18), 5)[0] > 20


@pytest.mark.parametrize(("policy", "spec"), [(PidPolicy, PidSpec), (TrimRespond, TrimRespondSpec)])
def test_with_no_reading_a_setpoint_stays(policy, spec):
    bench = Bench(live=False).set(rack_inlet_1=LOST, rack_inlet_2=LOST, return_air=LOST)
    assert proposals(policy(bench.site, spec()), bench, 100) == (16, 100)


def test_pid_settles_at_its_headroom():
    loop = Loop("demo", lambda site: PidPolicy(site, PidSpec.model_validate({"headroom": "3 K"})), load=1.0)
    excess_k = loop.run(3 * 3600, lambda _: heat_excess_k(loop.plant))
    assert excess_k[-360:] == pytest.approx([-3] * 360, abs=0.5)


def test_trims_smaller_than_the_resolution_add_up_to_a_step():
    bench = Bench("colocation", live=False)
    assert proposals(TrimRespond(bench.site, TrimRespondSpec()), bench, 30)[0] >= 27


def test_ignored_requests_do_not_stop_the_trim():
    bench = Bench(live=False, rack_inlet_1=25.9, supply_setpoint=20)
    supply_c = [proposals(TrimRespond(bench.site, TrimRespondSpec(ignore=n)), bench)[0] for n in (0, 1)]
    assert supply_c[0] < 20 < supply_c[1]


def test_an_external_plant_is_asked_for_colder_water_by_what_falls_short():
    bench = Bench("gpu")
    assert bench.set({"doors.valve": 50}).poll().requests[0] == 0
    assert bench.set({"doors.valve": 99}).poll().requests[0] == 1
    assert bench.set({"crah1.supply_air": 20.5, "crah2.supply_air": 22}).poll().requests == (1 + 2 + 3, 0, 0, 0)


def test_a_room_is_not_warmed_while_outdoor_air_cools_it_for_nothing():
    def room_c(outdoor_c):
        bench = Bench("telecom", live=False, outdoor_air=outdoor_c)
        return proposals(TrimRespond(bench.site, TrimRespondSpec()), bench)[0]

    assert room_c(2) < 24 < room_c(16) == room_c(30)


@pytest.mark.parametrize(("policy", "spec"), [(PidPolicy, PidSpec), (TrimRespond, TrimRespondSpec)])
def test_what_eases_first_cools_last(policy, spec):
    def moves(supply_c, fan_pct, inlet_c):
        bench = Bench(live=False, supply_setpoint=supply_c, fan_setpoint=fan_pct, rack_inlet_1=inlet_c)
        supply, fan = proposals(policy(bench.site, spec(ease_first="flow")), bench)
        return np.sign([round(supply - supply_c, 6), fan - fan_pct]).tolist()

    assert [moves(18, 70, 20), moves(18, 40, 20)] == [[0, -1], [1, -1]]
    assert [moves(18, 70, 26.5), moves(14, 70, 26.5)] == [[-1, 0], [-1, 1]]
