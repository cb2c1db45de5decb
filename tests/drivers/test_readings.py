import math
from pathlib import Path

import numpy as np
import pytest

from coolward.drivers.readings import Readings
from coolward.site.load import load_site
from coolward.site.snapshot import Quality

MORE = """
[devices.slow]
url = "modbus+tcp://127.0.0.1:15020/2"
updates_every = "60s"
[devices.slow.points]
command = { address = "holding:0", type = "uint16", write_only = true }
meter = { address = "input:0", type = "float32", unit = "kW", invalid = [-999.9, 1e300] }
[derived]
doubled = "2 * total"
total = "it_power + slow.meter"
ratio = "it_power / slow.meter"
either = "it_power > 1 kW or slow.meter > 1 kW"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    file = tmp_path_factory.mktemp("site") / "site.toml"
    file.write_text((Path(__file__).parents[2] / "configs/demo.toml").read_text() + MORE)
    return load_site(file)


@pytest.fixture
def seen(site):
    """Value, quality and age of a point at `time_s`, after each of `raws` was read at 100 s."""

    def look(name, raws, time_s=100.0):
        readings = Readings(site)
        readings.update(np.array([*map(site.point_names.index, raws)], int), np.array([*raws.values()], float), 100.0)
        snapshot, at = readings.freeze(time_s), site.point_names.index(name)
        value = snapshot.values[at]
        return None if math.isnan(value) else round(value, 6), snapshot.quality[at], snapshot.age_s[at]

    return look


def test_each_device_polls_its_own_readable_points(site):
    first, second = Readings(site).polled
    assert first.tolist() == [at for at, point in enumerate(site.points) if point.device == 0]
    assert [site.point_names[at] for at in second] == ["slow.meter"]


@pytest.mark.parametrize(
    ("name", "raw", "value"),
    [("rack_inlet_2", 770, 25), ("cooling_power", 1500, 1.5), ("it_power", 0, 0), ("watchdog", 65535, 65535)],
)
def test_a_good_reading_comes_in_inside_units(seen, name, raw, value):
    assert seen(name, {name: raw}, 102) == (value, Quality.GOOD, 2)


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("rack_inlet_2", 9999),
        ("supply_air", -32768),
        ("slow.meter", np.float32(-999.9)),
        ("it_power", math.nan),
        pytest.param("it_power", np.uint64(0x7FF0_0000_2000_0000).view(float), id="signalling NaN"),
        ("it_power", -math.inf),
        ("it_power", 2.3e-41),
        ("it_power", -4e25),
    ],
)
def test_a_number_that_cannot_be_a_reading_is_invalid(seen, name, raw):
    assert seen(name, {name: raw})[:2] == (None, Quality.INVALID)


def test_a_reading_goes_stale_after_three_polls_and_the_devices_own_delay(seen):
    assert seen("it_power", {"it_power": 5}, 115) == (5, Quality.GOOD, 15)
    assert seen("it_power", {"it_power": 5}, 115.5) == (None, Quality.STALE, 15.5)
    assert seen("slow.meter", {"slow.meter": 5}, 115) == (5, Quality.GOOD, 75)
    assert seen("slow.meter", {"slow.meter": math.nan}, 116) == (None, Quality.STALE, 76)
    assert seen("it_power", {}) == (None, Quality.STALE, math.inf)


def test_a_derived_point_is_as_old_as_its_oldest_good_input(seen):
    assert seen("doubled", {"it_power": 5, "slow.meter": 2}, 101) == (14, Quality.GOOD, 61)
    assert seen("either", {"it_power": 5}, 101) == (1, Quality.GOOD, 1)


def test_a_derived_point_without_a_value_has_the_worst_quality_of_its_inputs(seen):
    assert seen("doubled", {"it_power": math.nan})[:2] == (None, Quality.STALE)
    assert seen("doubled", {"it_power": math.nan, "slow.meter": 2})[:2] == (None, Quality.INVALID)
    assert seen("ratio", {"it_power": 5, "slow.meter": 0})[:2] == (None, Quality.INVALID)


def test_a_snapshot_never_changes(site):
    readings = Readings(site)
    readings.update(slice(None), np.ones(len(site.points)), 0)
    snapshot = readings.freeze(0)
    before = repr(snapshot)
    readings.update(slice(None), np.full(len(site.points), math.nan), 1)
    readings.freeze(500)
    assert repr(snapshot) == before
    assert not snapshot.values.flags.writeable
