from pathlib import Path

import numpy as np
import onnx
import pytest

from configs import make_demo_policy as script
from coolward.inference.model import Model
from coolward.site.load import load_site

CONFIGS = Path(__file__).parents[2] / "configs"
READINGS = np.random.default_rng(0).uniform([18, 0, 0, -20], [50, 60, 130, 45], (200, 4))


def setpoints(model, readings):
    return script.LOWEST + (model.run(np.array(readings, float)) + 1) / 2 * (script.HIGHEST - script.LOWEST)


@pytest.fixture(scope="module")
def shipped():
    return Model(CONFIGS / "demo-policy.onnx", 4, 2)


def test_the_script_makes_the_shipped_policy(shipped, tmp_path):
    onnx.save(script.build(), tmp_path / "again.onnx")
    again = Model(tmp_path / "again.onnx", 4, 2)
    np.testing.assert_allclose([*map(again.run, READINGS)], [*map(shipped.run, READINGS)], atol=1e-4)


def test_the_script_follows_the_demo_site():
    site = load_site(CONFIGS / "demo.toml")
    inputs = [site.point_names[at] for at in site.policy.inputs]
    assert (len(inputs), inputs[script.RETURN_AIR], inputs[script.IT_POWER]) == (
        script.INPUTS,
        "return_air",
        "it_power",
    )
    ranges = [(site.controls[at].min, site.controls[at].max) for at in site.policy.outputs]
    assert ranges == list(zip(script.LOWEST, script.HIGHEST, strict=True))


def test_the_policy_follows_its_rule_of_thumb(shipped):
    error = np.abs([setpoints(shipped, row) for row in READINGS] - script.rule_of_thumb(READINGS))
    assert (error < [0.3, 1.5]).all()


@pytest.mark.parametrize("it_kw", [40, 80, 120])
def test_the_loop_settles_even_in_a_hall_with_no_thermal_mass(shipped, it_kw):
    returns_c = [25.0]
    for _ in range(40):
        supply_c, fan_pct = setpoints(shipped, [returns_c[-1], 20, it_kw, 15])
        returns_c.append(supply_c + it_kw / (script.RATED_AIRFLOW_KW_K * fan_pct / 100))
    assert np.ptp(returns_c[-5:]) < 0.01
