"""The paper's rectifiers against cases worked by hand.

The demo hall has 12 kg/s of air at full fan, so 12.07 kW/K, and 600 m³. Its inlets may reach 27 °C, and its air 38 °C.
"""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from coolward.safety.projection import Problem, project
from coolward.safety.published.history import SLICES, History
from coolward.safety.published.learned import Linear, MlpPod, Pod
from coolward.safety.published.nodal import Ramped, Steady, Transient
from coolward.safety.published.rectifiers import AsRead, Published, closed_form, give_up
from coolward.site.quantities import AIR_KG_M3
from tests.plant.sites import shipped

SITE = shipped("demo")
AIR_KW_K = 12 * 1.006
HALL = -1  # among the sensors
LEAST, FULL = [24, 40], [14, 100]


def readings(site=SITE, **values):
    return np.array([values.get(name, 20.0) for name in site.point_names])


def rectified(rectifier, values, wish, site=SITE):
    poll = SimpleNamespace(inputs=SimpleNamespace(snapshot=SimpleNamespace(values=values)))
    low, high = np.array([(control.min, control.max) for control in site.controls]).T
    return rectifier(poll, np.array(wish, float), low, high).action


def hall_c(model, action, **values):
    return model.predict(readings(**values), np.array([action], float))[0, HALL]


def history_of(next_c, load_kw=60.0, periods=400):
    """Random actions, held for a period each. Each ends with the hall at `next_c(supply, fan, start)`."""
    actions = np.random.default_rng(1).uniform([14, 40], [24, 100], (periods, 2))
    rows, start_c = [], 38.0
    for supply_c, fan_pct in actions:
        end_c = next_c(supply_c, fan_pct, start_c)
        # With the load read only between periods, every transition has one action.
        rows += [readings(return_air=start_c, it_power=load_kw), *[readings(it_power=math.nan)] * (SLICES - 1)]
        start_c = end_c
    return History(np.array(rows), np.roll(np.repeat(actions, SLICES, axis=0), 1, axis=0))


def settled_c(supply_c, fan_pct, _start_c=None):
    return supply_c + 100 / (AIR_KW_K * fan_pct / 100)


def test_safari_1_predicts_the_steady_state_and_takes_inlets_for_supply_air():
    predicted_c = Steady(SITE).predict(readings(it_power=60.36), np.array([[20.0, 50.0]]))[0]
    assert predicted_c == pytest.approx([20, 20, 30])


def test_safari_1_meets_the_conditions_of_equation_9():
    supply_c, fan_pct = rectified(Published(SITE, Steady(SITE)), readings(it_power=100), LEAST)
    assert settled_c(supply_c, fan_pct) == pytest.approx(38, abs=0.021)
    # Scaled by the ranges of 10 K and 60%, the move is along the limit's normal.
    per_pct_k = 100 * 100 / AIR_KW_K / fan_pct**2
    assert (24 - supply_c) / 10**2 == pytest.approx((fan_pct - 40) / 60**2 / per_pct_k, rel=0.05)


def test_safari_1_fits_alpha():
    model = Steady(SITE, history_of(settled_c, load_kw=80))  # 80 kW warms this hall as 100 kW would
    assert hall_c(model, [20, 50], it_power=40) == pytest.approx(20 + 50 / (AIR_KW_K / 2))


def test_each_hall_is_mended_by_its_own_controls():
    site = shipped("energyplus-cw")
    values = readings(site, **{"crah1.it_power": 10, "crah2.it_power": 60})
    west_c, east_c, west_pct, east_pct = rectified(Published(site, Steady(site)), values, [22, 22, 50, 50], site)
    assert (west_c, west_pct) == pytest.approx((22, 50))
    assert east_c + 60 / (6.98 * 1.006 * east_pct / 100) == pytest.approx(32, abs=0.021)


def test_safari_2_passes_an_action_whose_mean_is_safe_and_whose_peak_is_not():
    constants = 900 * 6 / (600 * AIR_KG_M3)  # time constants in a period, at 6 kg/s
    mean_c = 39 - (39 - 25) * (1 - math.exp(-constants)) / constants
    hall = {"it_power": 15 * AIR_KW_K / 2, "return_air": 25}
    assert hall_c(Transient(SITE), [24, 50], **hall) == pytest.approx(mean_c)
    assert list(rectified(Published(SITE, Transient(SITE)), readings(**hall), [24, 50])) == [24, 50]
    assert rectified(Published(SITE, Steady(SITE)), readings(**hall), [24, 50])[0] < 24


def test_safari_3_takes_the_worst_ramp_seen_from_the_present_load():
    loads_kw = [60] * 40 + [90] * 40
    rows = [readings(it_power=kw, return_air=20 + kw / AIR_KW_K) for kw in loads_kw]
    model = Ramped(SITE, History(np.array(rows), np.tile([20.0, 100.0], (80, 1))))
    at_90_kw = hall_c(Transient(SITE), [20, 50], it_power=90)
    assert hall_c(model, [20, 50], it_power=60) == pytest.approx(at_90_kw)
    assert hall_c(model, [20, 50], it_power=90) == pytest.approx(at_90_kw)


def test_safari_4_1_moves_by_equation_10():
    model = Pod(SITE, history_of(lambda supply_c, fan_pct, _: 24 + supply_c - fan_pct / 6))
    # 2 K too warm, and each whole range is worth 10 K: a tenth of each.
    action = rectified(Published(SITE, model, closed_form), readings(it_power=60), [24, 48])
    assert action == pytest.approx([23, 54])


def linear_problem(slopes_k, excess_k, span):
    zero, limits = np.zeros(len(span)), np.zeros(len(excess_k))
    return Problem(lambda a: a @ slopes_k.T + excess_k, zero, -9 * span, 9 * span, span, limits, limits + np.inf, zero)


@pytest.mark.parametrize("seed", range(5))
def test_equation_10_is_the_full_projection_where_there_is_one_limit(seed):
    random = np.random.default_rng(seed)
    problem = linear_problem(random.normal(size=(1, 6)), random.uniform(1, 5, 1), random.uniform(1, 60, 6))
    assert closed_form(problem) == pytest.approx(project(problem), abs=1e-5)


def test_equation_10_leaves_a_second_limit_broken():
    problem = linear_problem(np.eye(2), np.array([2.0, 1.0]), np.ones(2))
    assert closed_form(problem) == pytest.approx([-2, 0])
    assert project(problem) == pytest.approx([-2, -1])


def test_safari_4_2_learns_the_curve_and_finds_what_safari_1_works_out():
    history, values = history_of(settled_c, load_kw=100), readings(it_power=100)
    exact = rectified(Published(SITE, Steady(SITE)), values, LEAST)
    found = rectified(Published(SITE, MlpPod(SITE, history)), values, LEAST)
    assert (abs(found - exact) < [0.6, 3]).all()
    assert settled_c(*found) == pytest.approx(38, abs=0.2)


def test_the_linear_baseline_adds_slopes_times_the_action_to_the_reading():
    model = Linear(SITE, history_of(lambda supply_c, fan_pct, start_c: start_c + 0.1 * supply_c - 0.027 * fan_pct))
    hall = {"it_power": 60, "return_air": 37.5}
    assert hall_c(model, LEAST, **hall) == pytest.approx(37.5 + 2.4 - 1.08, abs=0.05)
    supply_c, fan_pct = rectified(Published(SITE, model), readings(**hall), LEAST)
    assert 0.1 * supply_c - 0.027 * fan_pct == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(("return_c", "action"), [(38, LEAST), (38.1, FULL), (math.nan, FULL)])
def test_simplex_acts_only_once_a_limit_is_crossed(return_c, action):
    assert list(rectified(Published(SITE, AsRead(SITE), give_up), readings(return_air=return_c), LEAST)) == action


@pytest.mark.parametrize("load_kw", [math.nan, 400])
def test_with_no_reading_or_no_safe_action_the_answer_is_full_cooling(load_kw):
    assert list(rectified(Published(SITE, Steady(SITE)), readings(it_power=load_kw), LEAST)) == FULL
