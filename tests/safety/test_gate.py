"""The gate on its own, given wishes that no sound solver would make."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coolward.safety import ledger
from coolward.safety.gate import Wish, gate
from coolward.safety.ledger import Account
from tests.bench import with_control
from tests.plant.sites import shipped

NOW_S = 10_000.0


def through(site=None, *, supply=None, fan=None, urgent=False, accounts=None, safe=True, time_s=NOW_S):
    site = site or shipped("demo")
    wishes = [None if value is None else Wish(value, -math.inf, math.inf, urgent) for value in (supply, fan)]
    writes = gate(site, accounts or [Account(20.0), Account(70.0)], wishes, time_s, lambda _: safe)
    return [(site.controls[write.control].name, write.value) for write in writes]


def written(ago_s, **more):
    return [Account(20.0, commanded=20.0, written_s=NOW_S - ago_s, **more), Account(70.0)]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.floats(), st.floats(), st.floats(-50, 200) | st.just(math.nan), st.booleans())
def test_g1_whatever_is_wished_writes_are_finite_and_in_bounds(supply, fan, in_force, urgent):
    for name, value in through(supply=supply, fan=fan, urgent=urgent, accounts=[Account(in_force)] * 2):
        assert 14 <= value <= 24 if name == "supply" else 40 <= value <= 100


@pytest.mark.parametrize(("wish", "value"), [(13.9, 14), (14, 14), (14.1, 14.1), (-1e9, 14)])
def test_g1_cooling_stops_at_the_bound(wish, value):
    assert through(supply=wish, urgent=True) == [("supply", value)]


@pytest.mark.parametrize("wish", [math.nan, math.inf, -math.inf])
def test_g1_a_wish_that_is_not_finite_writes_nothing(wish):
    assert through(supply=wish, fan=wish, urgent=True) == []


def test_g1_a_setpoint_found_outside_the_bounds_comes_inside_in_one_move():
    assert through(supply=20, accounts=[Account(12.0), Account(70.0)]) == [("supply", 14)]
    assert through(supply=14, urgent=True, accounts=[Account(12.0), Account(70.0)]) == [("supply", 14)]


@pytest.mark.parametrize(("wish", "value"), [(20.4, 20.4), (20.5, 20.5), (20.6, 20.5), (24, 20.5), (15, 15)])
def test_g2_the_step_limit_slows_only_moves_toward_less_cooling(wish, value):
    assert through(supply=wish) == [("supply", value)]


def test_g2_a_second_step_waits_for_the_next_period():
    assert through(supply=24, accounts=written(10)) == []
    assert through(supply=24, accounts=written(60)) == [("supply", 20.5)]


@pytest.mark.parametrize("wish", [19, 20.5])
def test_g2_hold_time_stops_the_policy_both_ways(wish):
    site = with_control("demo", "supply", hold_s=900)
    assert through(site, supply=wish, accounts=written(890)) == []
    assert through(site, supply=wish, accounts=written(900)) == [("supply", wish)]


def test_g2_the_deadband_drops_small_moves():
    site = with_control("demo", "supply", deadband=0.3)
    assert through(site, supply=20.2) == through(site, supply=19.8) == []
    assert through(site, supply=20.3) == [("supply", 20.3)]


def test_g2_the_write_budget_holds_over_a_day():
    site = with_control("demo", "supply", writes_per_day=48)
    account, count = Account(20.0), 0
    for minute in range(1440):
        wishes = [Wish(19.5 if account.in_force == 20 else 20, 14, 24), None]
        for write in gate(site, [account, Account(70.0)], wishes, minute * 60.0, lambda _: True):
            account = replace(ledger.record(site.controls[0], account, write, minute * 60.0), in_force=write.value)
            count += 1
    assert 48 <= count <= 48 + 3  # an hour's worth may be spent ahead


def test_g2_cooling_that_safety_needs_passes_hold_deadband_and_budget():
    site = with_control("demo", "supply", hold_s=900, deadband=0.5, writes_per_day=1)
    assert through(site, supply=19.9, urgent=True, accounts=written(1, budget_free_s=1e9)) == [("supply", 19.9)]


def test_g3_values_are_rounded_toward_cooling():
    assert through(supply=20.39, fan=66.1) == [("supply", 20.3), ("fan", 67)]
    assert through(supply=19.99, fan=70.01, urgent=True) == [("supply", 19.9), ("fan", 71)]


def test_g3_a_step_under_the_resolution_is_one_whole_step_taken_less_often():
    site = with_control("demo", "supply", resolution=1.0)
    assert through(site, supply=24, accounts=written(60)) == []
    assert through(site, supply=24, accounts=written(120)) == [("supply", 21)]
    assert through(site, supply=24, accounts=written(120), safe=False) == []
    assert through(site, supply=20.9, accounts=written(120)) == []


def test_g4_writes_that_add_cooling_come_first():
    assert through(supply=20.5, fan=90) == [("fan", 90), ("supply", 20.5)]


def test_g4_nothing_is_eased_until_cooling_shows_in_its_feedback():
    assert through(with_control("demo", "fan", feedback=(3,)), supply=20.5, fan=90) == [("fan", 90)]
    on_its_way = Account(70.0, commanded=90.0, written_s=NOW_S - 5)
    assert through(supply=20.5, accounts=[Account(20.0), on_its_way]) == []


def test_a_solver_that_eases_past_a_limit_is_not_believed():
    assert through(supply=20.5, fan=90, safe=False) == [("fan", 90)]


def test_cooling_that_is_on_its_way_is_neither_repeated_nor_undone():
    accounts = [Account(20.0, commanded=18.0, written_s=NOW_S - 5), Account(70.0)]
    assert (
        through(supply=18, urgent=True, accounts=accounts) == through(supply=19, urgent=True, accounts=accounts) == []
    )
    assert through(supply=17, urgent=True, accounts=accounts) == [("supply", 17)]


def test_s7_a_control_that_a_person_has_taken_is_never_written():
    assert through(supply=14, urgent=True, accounts=[Account(20.0, overridden=True), Account(70.0)]) == []
