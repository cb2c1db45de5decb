import json
import os
import select
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from coolward.plant.traces import steady_load
from coolward.plant.world import World
from coolward.site.errors import BadInput
from coolward.site.load import load_site
from coolward.studies.environment import CoolingEnv

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared/data"
MODELS = {"dx": DATA / "energyplus/one-hall-dx.epJSON", "cw": DATA / "energyplus/two-hall-cw.epJSON"}
WEATHER = DATA / "weather/chicago.epw"

pytest.importorskip("pyenergyplus", reason="needs the extra [energyplus]")
pytestmark = pytest.mark.skipif(not MODELS["dx"].exists(), reason="needs the models in ../shared/data")


def site_file(name):
    return ROOT / f"configs/energyplus-{name}.toml"


def plants(name="dx", model=None, site=None, **options):
    options = {"plant": f"energyplus:{model or MODELS[name]}", "weather": WEATHER} | options
    return World(**options).plants(load_site(site or site_file(name)))


def true(plant, name):
    return plant.truth[plant.site.point_names.index(name)]


def write(plant, **raws):
    for name, raw in raws.items():
        assert plant.write(plant.site.point_names.index(name), raw)


def changed_model(folder, change):
    objects = json.loads(MODELS["dx"].read_bytes())
    change(objects)
    (path := folder / "model.epJSON").write_text(json.dumps(objects))
    return path


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    """Where runs keep their files. None may be left."""
    (folder := tmp_path / "runs").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def dx():
    with closing(plants(server_curve="mild")()) as plant:
        yield plant


def test_one_seed_gives_one_result_across_the_new_year_whatever_the_step():
    make, ends = plants(start="12-31", seed=7), []
    for step_s in 60, 60, 7.5:
        with closing(make()) as plant:
            for _ in range(round(25 * 3600 / step_s)):
                plant.advance(step_s)
            ends.append((plant.truth.tolist(), plant.raw.tolist()))
    assert ends[0] == ends[1]
    assert ends[0][0] == ends[2][0]


def test_takeover_has_no_bump_and_release_returns_to_the_models_controller(dx):
    dx.advance(9 * 3600)
    assert true(dx, "supply_setpoint") == pytest.approx(true(dx, "supply_air"), abs=0.06)
    write(dx, remote=1)
    dx.advance(600)
    assert true(dx, "hall_air") == pytest.approx(21, abs=0.1)
    write(dx, supply_setpoint=200, fan_setpoint=50)
    dx.advance(3600)
    assert true(dx, "supply_air") == pytest.approx(20, abs=0.1)
    assert true(dx, "hall_air") == pytest.approx(20 + dx.it_kw / 5, abs=1.5)
    write(dx, remote=0)
    dx.advance(3600)
    assert true(dx, "hall_air") == pytest.approx(21, abs=0.05)


def test_a_heartbeat_freezes_the_registers_and_its_loss_gives_the_unit_back(dx):
    shown_c = true(dx, "supply_setpoint")
    dx.drive.load = steady_load(1)
    write(dx, watchdog=1)
    dx.advance(240)
    assert true(dx, "supply_setpoint") == shown_c > true(dx, "supply_air") + 1
    write(dx, watchdog=2, remote=1, supply_setpoint=240)
    dx.advance(240)
    assert true(dx, "hall_air") > 25
    dx.advance(3600)
    assert true(dx, "hall_air") == pytest.approx(21, abs=0.05)


def test_a_weakened_or_tripped_unit_warms_the_hall(dx):
    dx.drive.unit_capacity[0] = 0.1
    dx.advance(600)
    assert true(dx, "hall_air") > 25
    dx.drive.unit_capacity[0] = 1
    dx.advance(3600)
    dx.drive.tripped[0] = True
    dx.advance(600)
    assert true(dx, "inlet_air") > 27
    assert true(dx, "running") == 0
    assert dx.cooling_kw == pytest.approx(0, abs=0.01)
    dx.drive.tripped[0] = False
    dx.advance(3600)
    assert true(dx, "hall_air") == pytest.approx(21, abs=0.05)


def test_chilled_water_holds_steady_until_the_chiller_is_lost():
    with closing(plants("cw")()) as plant:
        plant.advance(12 * 3600)
        supplies_c = [plant.advance(60) or true(plant, "crah1.supply_air") for _ in range(30)]
        assert np.ptp(supplies_c) < 0.3
        plant.drive.loop_capacity[0] = 0
        plant.advance(1800)
        assert true(plant, "plant.water_supply") > 12
        assert true(plant, "crah1.hall_air") > 25
        plant.drive.loop_capacity[0] = 1
        plant.advance(2 * 3600)
        assert true(plant, "plant.water_supply") == pytest.approx(7, abs=0.2)


def test_a_hot_hall_on_chilled_water_is_cooled_after_a_hand_back_or_a_trip():
    with closing(plants("cw", server_curve="mild")()) as plant:

        def hottest_inlet_c():
            return max(plant.advance(60) or true(plant, "crah1.inlet_air") for _ in range(30))

        plant.advance(12 * 3600)
        write(plant, **{"crah1.remote": 1, "crah1.supply_setpoint": 220, "crah1.fan_setpoint": 40})
        plant.advance(3600)
        write(plant, **{"crah1.remote": 0})
        plant.advance(60)
        assert true(plant, "crah1.supply_air") < 22
        assert hottest_inlet_c() < 24
        plant.drive.tripped[0] = True
        plant.advance(900)
        plant.drive.tripped[0] = False
        assert hottest_inlet_c() < 27
        assert true(plant, "crah1.hall_air") < 26


def test_simulate_gives_the_same_output_twice_with_the_controller_in_the_loop():
    command = [sys.executable, "-m", "coolward", "simulate", site_file("dx"), "--plant", f"energyplus:{MODELS['dx']}"]
    command += ["--weather", WEATHER, "--days", "0.1", "--policy", "trim-respond", "--json"]
    first, second = (subprocess.check_output(command) for _ in range(2))
    assert first == second
    figures = json.loads(first)
    assert figures["writes"] > 0
    assert figures["minutes_in_policy"] > 60


def test_it_passes_gymnasiums_own_checker():
    with CoolingEnv(site_file("dx"), World(plant=f"energyplus:{MODELS['dx']}", weather=WEATHER)) as env:
        check_env(env, skip_render_check=True)


def test_a_scheduled_fault_starts_and_ends(tmp_path):
    faults = tmp_path / "faults.toml"
    faults.write_text('[[faults]]\nkind = "trip"\nunits = "crac"\nstart = "1h"\nduration = "10min"\n')
    with closing(plants(server_curve="mild", faults=faults)()) as plant:
        before_c, during_c, after_c = (plant.advance(dt_s) or true(plant, "hall_air") for dt_s in (3540, 600, 3600))
    assert during_c > 27
    assert (before_c, after_c) == pytest.approx((21, 21), abs=0.1)


def test_a_run_ends_and_tidies_up_when_its_parent_is_killed(runs):
    script = (
        "from tests.plant.test_energyplus import plants, tempfile;"
        f"tempfile.tempdir = {str(runs)!r}; plant = plants()();"
        "print(plant.physics._process._child.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdin=-1, stdout=-1, text=True) as parent:
        child = Path(f"/proc/{int(parent.stdout.readline())}")
        reports = os.open(child / "fd/3", os.O_RDONLY)  # the pipe ends when the child does
        assert list(runs.iterdir())
        parent.kill()
    assert select.select([reports], [], [], 20)[0]
    assert os.read(reports, 1) == b""
    os.close(reports)


def test_a_fatal_error_is_given_in_energyplus_words(tmp_path):
    model = changed_model(tmp_path, lambda m: m["Fan:VariableVolume"]["EC Plug Fan 1"].update(pressure_rise="high"))
    with pytest.raises(BadInput, match=r"EnergyPlus stopped.*pressure_rise"):
        plants(model=model)()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weather": None}, "--weather: is missing"),
        ({"plant": "energyplus"}, "energyplus:FILE"),
        ({"plant": "built-in", "server_curve": "mild"}, "for EnergyPlus only"),
        ({"model": "absent.epJSON"}, "cannot be read"),
        ({"model": WEATHER}, "is not JSON"),
        ({"model": MODELS["cw"]}, "one zone for each of East Zone, West Zone"),
        ({"site": ROOT / "configs/demo.toml"}, "add `acquire`"),
    ],
)
def test_bad_input_says_what_to_mend(options, message):
    with pytest.raises(BadInput, match=message):
        plants(**options)


def test_a_model_with_no_servers_is_refused(tmp_path):
    with pytest.raises(BadInput, match="has no 'ElectricEquipment:ITE:AirCooled'"):
        plants(model=changed_model(tmp_path, lambda m: m.pop("ElectricEquipment:ITE:AirCooled")))


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyenergyplus", None)
    with pytest.raises(BadInput, match=r"coolward\[energyplus\]"):
        plants()
