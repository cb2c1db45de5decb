import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from coolward.safety.grid import snap, snap_to_safety
from tests.bench import with_control
from tests.plant.sites import shipped


def snapped(value, toward, site=None):
    site = site or shipped("demo")
    return snap(site, site.controls[0], value, toward)


@pytest.mark.parametrize(("value", "down", "up"), [(20.21, 20.2, 20.3), (20.29, 20.2, 20.3), (-0.05, -0.1, 0)])
def test_a_value_between_steps_goes_the_way_asked(value, down, up):
    assert (snapped(value, -1), snapped(value, +1)) == (down, up)


@pytest.mark.parametrize("noise", [-1e-9, 0, 1e-9])
def test_float_noise_does_not_cost_a_step(noise):
    assert snapped(20.3 + noise, -1) == snapped(20.3 + noise, +1) == 20.3


def test_a_value_is_left_alone_if_it_is_infinite_or_the_device_takes_any():
    assert snapped(math.inf, -1) == math.inf
    assert snapped(20.123, -1, with_control("demo", "supply", resolution=0.0)) == 20.123


def test_steps_count_from_the_points_own_zero():
    site = with_control("demo", "supply", resolution=5 / 9)  # whole degrees Fahrenheit
    points = [*site.points]
    at = site.controls[0].points[0]
    points[at] = SimpleNamespace(offset=-160 / 9)
    assert snapped(20.1, +1, replace(site, points=tuple(points))) == 20.555555556  # 69 °F


@pytest.mark.parametrize(("value", "nearer"), [(17.55, 17.6), (18.55, 18.5)])
def test_a_control_that_cools_neither_way_is_rounded_toward_its_safe_value(value, nearer):
    site = with_control("demo", "supply", cools="neither", safe=18.0)
    assert snap_to_safety(site, site.controls[0], value) == nearer
