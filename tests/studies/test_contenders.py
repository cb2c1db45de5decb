import pytest

from coolward.site.errors import BadInput
from coolward.studies.contenders import contender, listed
from tests.bench import Bench
from tests.onnx_models import constant
from tests.plant.sites import shipped
from tests.site.site_files import loaded


def proposal(name, time_s=0, seed=0, site="demo", **readings):
    bench = Bench(site, live=False, **readings)
    return contender(bench.site, name, seed).propose(time_s, bench.inputs.snapshot).setpoints


def test_commas_part_policies_but_not_settings():
    written = ["as-found,constant:supply=18,fan=60,pid:gain=2%", "as-found"]
    assert listed(written) == ["as-found", "constant:supply=18,fan=60", "pid:gain=2%"]


def test_a_constant_takes_units_and_leaves_the_other_controls_alone():
    assert proposal("constant:supply=68degF") == pytest.approx((20, 100))
    assert proposal("constant:fan=55") == (16, 55)


def test_random_is_seeded_within_bounds_and_moves_each_quarter_hour():
    draws = [proposal("random", time_s, seed) for time_s, seed in ((0, 1), (899, 1), (900, 1), (0, 2))]
    assert draws[0] == draws[1]
    assert len({*draws}) == 3
    assert all(14 <= supply_c <= 24 and 40 <= fan_pct <= 100 for supply_c, fan_pct in draws)


def test_bang_bang_holds_full_cooling_for_a_while_after_a_warm_reading():
    bench = Bench(live=False)
    policy, asked = contender(bench.site, "bang-bang", 0), []
    for time_s, inlet_c in (0, 20), (60, 25), (900, 20), (960, 20):
        bench.set(rack_inlet_1=inlet_c).poll()
        asked.append(policy.propose(time_s, bench.inputs.snapshot).setpoints)
    assert asked == [(24, 40), (14, 100), (14, 100), (24, 40)]


def test_a_model_file_takes_the_place_of_the_sites(tmp_path):
    assert proposal(str(constant(tmp_path / "mine.onnx", [0, 0]))) == (19, 70)


def test_settings_go_on_top_of_the_site_files_baseline(tmp_path):
    site = loaded(tmp_path, "demo", {"baselines.pid": {"headroom": "20 K"}})
    assert proposal("pid:gain=1%", site=site)[0] < 16 < proposal("pid:headroom=1K", site=site)[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("constant", "needs NAME=VALUE"),
        ("constant:fan=50,fan=60", "once for each name"),
        ("constant:suply=20", "Did you mean 'supply'"),
        ("constant:supply=68", "outside 14 °C to 24 °C"),
        ("constant:supply=20kW", "a temperature belongs here"),
        ("pid:headrom=2K", "Did you mean 'headroom'"),
        ("bangbang", "Did you mean 'bang-bang'"),
        ("missing.onnx", "cannot be read"),
    ],
)
def test_a_mistake_gets_its_mend(name, message):
    with pytest.raises(BadInput, match=message):
        contender(shipped("demo"), name, 0)
