import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from coolward.controller import Safeguards
from coolward.site.errors import BadInput
from coolward.studies.environment import CoolingEnv
from tests.plant.sites import CONFIGS


@pytest.mark.parametrize("site", ["demo", "telecom", "colocation", "gpu"])
def test_it_passes_gymnasiums_own_checker(site):
    with gymnasium.make("coolward/Cooling-v0", site=CONFIGS / f"{site}.toml") as env:
        check_env(env.unwrapped)


def episode(action, **options):
    with CoolingEnv(CONFIGS / "demo.toml", days=1 / 24, **options) as env:
        env.reset(seed=1)
        steps = [env.step(np.array(action, np.float32)) for _ in range(60)]
    assert [truncated for *_, truncated, _ in steps] == [False] * 59 + [True]
    return sum(reward for _, reward, *_ in steps), max(info["worst_excess_k"] for *_, info in steps)


def test_saving_power_earns_more_and_overheating_far_less():
    cold, eased = episode([-1, 1]), episode([1, -1])
    bare = episode([1, -1], safeguards=Safeguards(rectifier=False, guard=False))
    assert bare[0] < cold[0] < eased[0]
    assert cold[1] < eased[1] < 0 < bare[1]


def test_it_observes_what_the_sites_model_would_or_what_it_is_told_to():
    assert CoolingEnv(CONFIGS / "demo.toml").inputs == ["return_air", "cooling_power", "it_power", "outdoor_air"]
    assert CoolingEnv(CONFIGS / "demo.toml", inputs=["rack_*"]).inputs == ["rack_inlet_1", "rack_inlet_2"]
    with pytest.raises(BadInput, match="Did you mean 'it_power'"):
        CoolingEnv(CONFIGS / "demo.toml", inputs=["it_pwr"])
