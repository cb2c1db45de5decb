"""The shipped sites in the loop, judged on the plant's true values. Week-long runs are in benchmarks/sites.py."""

from itertools import groupby, pairwise

import pytest

from coolward.controller import Safeguards
from coolward.plant.traces import steady_load, steady_weather
from coolward.policies.baselines import full_cooling
from coolward.site.decision import State
from tests.bench import Loop
from tests.plant.sites import at, heat_excess_k, in_force, true

HOUR_S = 3600


def states(decisions):
    return [state for state, _ in groupby(decision.state for decision in decisions)]


def test_compressor_cycling_trips_nothing():
    loop = Loop("telecom", weather=(32, 15))
    polls = loop.run(8 * HOUR_S, lambda decision: (decision, true(loop.plant, "dx1_supply"), heat_excess_k(loop.plant)))
    decisions, supplies_c, excess_k = zip(*polls, strict=True)
    assert sum(a > b and b < c for (a, b), (_, c) in pairwise(pairwise(supplies_c))) > 10
    assert states(decisions[1:]) == [State.POLICY]
    assert not any(decision.alarms for decision in decisions)
    assert max(excess_k) < 0


def test_fire_stops_all_writes(monkeypatch):
    loop = Loop("telecom")
    loop.run(HOUR_S)
    loop.plant.force(at(loop.plant, "fire"), 1)
    loop.plant.drive.tripped[:] = True, True
    loop.run(15)
    writes = []
    monkeypatch.setattr(loop.plant, "write", lambda *write: writes.append(write))
    assert states(loop.run(HOUR_S)) == [State.HANDS_OFF]
    assert heat_excess_k(loop.plant) > 0
    assert writes == []


def test_a_generator_releases_the_site_and_it_resumes_with_nobody_there():
    loop = Loop("telecom")
    for _ in range(4):  # more often than would latch a fault
        loop.run(1200)
        assert in_force(loop.plant, "room") > 24
        loop.plant.force(at(loop.plant, "on_generator"), 1)
        assert loop.run(45)[-1].state is State.RELEASED
        assert in_force(loop.plant, "room") == 24
        loop.plant.force(at(loop.plant, "on_generator"), None)
        assert states(loop.run(1790)) == [State.RELEASED]
    assert loop.run(60)[-1].state is State.POLICY


def test_a_team_takes_our_writes_with_no_override_and_is_handed_back_whole():
    loop = Loop("colocation")
    decisions = loop.run(3 * HOUR_S)
    assert in_force(loop.plant, "team") > 26
    assert not any(decision.overridden or decision.alarms for decision in decisions)
    loop.plant.force(at(loop.plant, "bms.permit"), 0)
    loop.run(600)
    assert [in_force(loop.plant, "team"), in_force(loop.plant, "pressure"), true(loop.plant, "crah1.remote")] == [
        26,
        28,
        0,
    ]


@pytest.mark.parametrize("helped", [True, False])
def test_the_gpu_hall_rides_out_a_step_of_half_its_load(helped):
    loop = Loop("gpu", load=0.45)
    loop.run(15 * HOUR_S)  # long enough to have learned that the load is steady
    loop.plant.drive.load = steady_load(0.95)
    if helped:
        assert max(loop.run(HOUR_S, lambda _: heat_excess_k(loop.plant))) < 0
    else:
        loop.plant.bms._deadlines_s.clear()  # nor does the BMS help
        loop.plant.advance(120)
        assert heat_excess_k(loop.plant) < 0


def test_water_never_falls_to_the_dew_point():
    loop = Loop("gpu", full_cooling, Safeguards(rectifier=False), weather=(10, 2))
    loop.run(2 * HOUR_S)
    assert in_force(loop.plant, "door_water") == 14
    loop.plant.drive.weather = steady_weather(33, 26)

    def clearance_k(_):
        water_c = min(true(loop.plant, f"{name}.supply") for name in ("doors", "cdu1", "cdu2"))
        return water_c - true(loop.plant, "dew_point")

    assert min(loop.run(6 * HOUR_S, clearance_k)) > 1.5
    assert true(loop.plant, "dew_point") > 13
