import numpy as np
import pytest

from coolward.plant.traces import steady_load
from coolward.site.formula import evaluate
from tests.plant.sites import SITES, at, edited, plant_of, raw, record, true


def as_read(plant):
    """Every point, derived ones too, as a controller would work it out from the wire."""
    values = [value * point.gain + point.offset for value, point in zip(plant.raw, plant.site.points, strict=True)]
    for derived in plant.site.derived:
        values.append(evaluate(derived.formula, values))
    return values


@pytest.mark.parametrize("name", SITES)
def test_the_wire_gives_the_true_it_power_and_no_tripped_interlock(name):
    plant = plant_of(name)
    site, values = plant.site, as_read(plant)
    assert values[site.zones[0].it_power] == pytest.approx(plant.it_kw, rel=0.02)
    assert not any(values[interlock.when] for interlock in site.interlocks)
    assert all(values[unit.available] == 1 for unit in site.units if unit.available is not None)


@pytest.mark.parametrize(
    ("it_power", "cooling_power"),
    [
        ("a + b + 2 kW", "c"),
        ("a", "b - a"),
        ("a - b", "c / 0.9"),
        ("3 * mean(a, b)", "max(c, 0 kW)"),
        ("amps * volts * factor", "sum(a, b, c)"),
    ],
)
def test_formulas_are_inverted(tmp_path, it_power, cooling_power):
    units = {"a": "kW", "b": "W", "c": "kW", "amps": "A", "volts": "V", "factor": ""}
    points = "".join(
        f'{name} = {{ device = "crac1", address = "input:{20 + 2 * n}", type = "float32", unit = "{unit}" }}\n'
        for n, (name, unit) in enumerate(units.items())
    )
    site = edited(
        tmp_path,
        "demo",
        ("[points]\n", f"[points]\n{points}"),
        ('it_power = "it_power"', f'it_power = "{it_power}"'),
        ('cooling_power = "cooling_power"', f'cooling_power = "{cooling_power}"'),
    )
    plant = plant_of(site)
    plant.drive.load = steady_load(0.9)
    plant.advance(600)
    values = as_read(plant)
    assert values[site.zones[0].it_power] == pytest.approx(plant.it_kw, rel=0.03)
    assert values[site.facility.cooling_power] == pytest.approx(plant.cooling_kw, rel=0.03)


@pytest.mark.parametrize("when", ["fire != 3", "fire >= 1", "2 > fire", "not fire == 0", "bus_volts < 46 V"])
def test_an_interlock_rests_untripped(tmp_path, when):
    plant = plant_of(edited(tmp_path, "telecom", ('when = "fire"', f'when = "{when}"')))
    assert as_read(plant)[plant.site.interlocks[0].when] == 0


def test_a_derived_dew_point_is_the_true_one():
    plant = plant_of("gpu")
    assert true(plant, "dew_point") == pytest.approx(plant.physics.halls[0].humidity.dew_c)


def test_readings_are_whole_noisy_counts_about_the_truth():
    plant = plant_of("demo")
    tenths_f = record(plant, 3000, lambda: raw(plant, "rack_inlet_2"))
    assert (tenths_f == tenths_f.round()).all()
    assert 0.5 < tenths_f.std() < 3
    assert (tenths_f.mean() / 10 - 32) / 1.8 == pytest.approx(true(plant, "rack_inlet_2"), abs=0.05)


def test_a_reading_is_clipped_to_its_type(tmp_path):
    plant = plant_of(edited(tmp_path, "telecom", ('scale = 0.1, unit = "A"', 'scale = 0.001, unit = "A"')))
    assert raw(plant, "load_amps") == 65535


def test_slow_sensors_report_once_a_period_and_not_all_together():
    plant = plant_of("colocation")
    first = at(plant, "inlet_001")
    plant.drive.unit_capacity[:] = [0.0] * 12
    plant.advance(300)
    changed = np.diff(record(plant, 315, lambda: plant.raw[first : first + 200]), axis=0) != 0
    assert (changed.sum(axis=0) == 1).all()
    assert changed.sum(axis=1).max() < 40


def test_a_write_only_point_has_no_value():
    assert np.isnan(raw(plant_of("colocation"), "crah1.apply"))


def test_a_forced_point_misleads_the_wire_but_not_the_truth():
    plant = plant_of("demo")
    plant.force(at(plant, "rack_inlet_1"), 35.0)
    plant.advance(60)
    assert raw(plant, "rack_inlet_1") == 350
    assert true(plant, "rack_inlet_1") < 25
    plant.force(at(plant, "rack_inlet_1"), None)
    assert raw(plant, "rack_inlet_1") < 250
