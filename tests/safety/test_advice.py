"""M2, and what a restart or a reload keeps, on readings that the test dictates."""

import math
from dataclasses import replace

import pytest

from coolward.controller import Controller
from coolward.site.decision import Action, PolicyFailure, State
from tests.bench import Bench
from tests.plant.sites import edited


def change(bench, site=None, **options):
    controller = Controller(site := site or bench.site, live=True, **options)
    bench.state, bench._controller, bench.site = controller.inherit(bench._controller, bench.state), controller, site


@pytest.fixture
def bench():
    change(bench := Bench(load=0.4), asks=True)
    assert bench.period(bench.wishing(fan=40)) == {}
    assert bench.last.advice.moves == ((1, 95),)
    return bench


def test_m2_an_approval_covers_one_proposal_once(bench):
    first = bench.last.advice.id
    assert not bench.poll(approved=("another",)).writes
    assert bench.writes(bench.poll(approved=(first,))) == {"fan": 95}
    assert bench.period(bench.wishing(fan=40)) | bench.period(bench.wishing(fan=40)) == {}
    assert bench.last.advice.id != first
    assert not bench.poll(approved=(first,)).writes


def test_m2_a_proposal_stands_until_it_expires(bench):
    advice = bench.last.advice
    assert {decision.advice for decision in bench.run(240, bench.wishing(supply=24))} == {advice}
    bench.run(advice.expires_s - bench.time_s)
    assert not bench.poll(approved=(advice.id,)).writes


def test_m2_an_approved_move_is_rectified_again(bench):
    bench.state = bench.state._replace(advice=replace(advice := bench.last.advice, moves=((1, 40),)))
    assert bench.writes(bench.poll(approved=(advice.id,))) == {"fan": 95}


def test_m2_protect_does_not_ask_and_withdraws_the_proposal(bench):
    advice = bench.last.advice
    decision = bench.set(rack_inlet_1=35).poll(approved=(advice.id,))
    assert (decision.state, bench.writes(), decision.advice) == (State.PROTECT, {"supply": 14}, None)


def test_m2_the_guard_does_not_ask(bench):
    while not bench.last.writes:
        bench.set(rack_inlet_1=bench.inputs.snapshot.values[5] + 0.1).poll()
    assert (bench.last.state, bench.last.advice) == (State.POLICY, None)
    assert bench.last.reason.startswith("the guard adds cooling")


def test_m3_a_latch_outlives_a_restart_though_its_cause_comes_again():
    bench = Bench()
    for _ in range(3):
        bench.poll(PolicyFailure("no"))
        bench.run(200)
    controller = Controller(bench.site, live=True)
    bench.state = controller.restart(controller.start(), controller.latches(bench.state))
    bench.poll(PolicyFailure("no"))
    assert bench.run(600)[-1].state is State.FALLBACK
    bench.poll(actions=(Action.ACK,))
    assert bench.run(200)[-1].state is State.POLICY


@pytest.mark.parametrize(("edit", "same_model"), [(('"27 degC"', '"28 degC"'), True), (("600 m", "500 m"), False)])
def test_a_reload_keeps_the_load_history_and_the_margin_of_an_unchanged_model(tmp_path, edit, same_model):
    bench = Bench(load=0.4)
    bench.run(60)
    bench.set(rack_inlet_1=bench.inputs.snapshot.values[5] + 2).run(600)
    margin_k, seen_s = bench.bound("inlet"), bench.state.memory.ramps[0].seen_s
    assert margin_k > 1
    change(bench, edited(tmp_path, "demo", edit))
    assert bench.poll().state is State.POLICY
    assert bench.state.memory.ramps[0].seen_s == seen_s + 5
    assert math.isclose(bench.bound("inlet"), margin_k, abs_tol=0.05) == same_model
