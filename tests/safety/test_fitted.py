"""When the controller uses a fitted model, and when it does not."""

import numpy as np
import pytest

from coolward.models.nameplate import Case
from coolward.site.decision import Action
from tests.bench import LOST, Bench
from tests.safety.test_equipment import SPARE
from tests.site.site_files import loaded

INLET = 0


class Flat:
    """Says that the inlets are at 18 °C, whatever is done."""

    limits = (INLET,)

    def advance(self, lags, situation, in_force):
        return np.zeros(1)

    def predict(self, lags, situation, actions):
        return np.full((len(actions), len(Case), 1), 18.0)


def fitted(site="demo", **readings):
    return Bench(site, fitted=Flat(), **{"rack_inlet_1": 18, "rack_inlet_2": 18} | readings)


def in_use(bench):
    """The nameplate model expects rated load to warm the inlets, and the flat one does not."""
    hottest_c = bench.inputs.snapshot.values[[*bench.site.limits[INLET][1].points]].max()
    return bench.last.predicted[INLET] < hottest_c + 0.5


def set_aside(bench):
    return any("fitted model" in alarm for alarm in bench.last.alarms)


def drift(bench, to_c):
    for inlet_c in np.linspace(18, to_c, 20):
        bench.set(rack_inlet_1=inlet_c, rack_inlet_2=inlet_c).run(60)


def test_heat_limits_are_tested_on_the_fitted_model():
    assert in_use(fitted())
    assert not in_use(Bench(rack_inlet_1=18, rack_inlet_2=18))


def test_a_model_whose_error_grows_is_set_aside_until_it_fits_again_and_is_acknowledged():
    drift(bench := fitted(), 25)
    assert set_aside(bench)
    bench.set(rack_inlet_1=21.5, rack_inlet_2=21.5).run(60)
    bench.set(rack_inlet_1=19, rack_inlet_2=19).run(3600)
    assert set_aside(bench)
    assert not bench.state.memory.trusted
    bench.poll(actions=(Action.ACK,))
    assert bench.state.memory.trusted
    assert not set_aside(bench)


def test_a_drift_that_a_bad_meter_may_explain_sets_the_model_aside_only_while_it_lasts():
    drift(bench := fitted().set(it_power=LOST), 25)
    assert not bench.state.memory.trusted
    bench.set(it_power=72, rack_inlet_1=21.5, rack_inlet_2=21.5).run(60)
    bench.set(rack_inlet_1=19, rack_inlet_2=19).run(3600)
    assert bench.state.memory.trusted


def test_the_nameplate_model_takes_over_while_a_unit_has_no_credit(tmp_path):
    bench = fitted(loaded(tmp_path, "demo", SPARE))
    assert in_use(bench)
    bench.set(duty_running=0).poll()
    assert not in_use(bench)


@pytest.mark.parametrize(
    "changes",
    [{"units.crac1.rated_capacity": "100 kW"}, {"zones.hall.reserve": {"load_step": "60 %"}}],
    ids=["capacity", "reserve"],
)
def test_the_nameplate_model_still_judges(changes, tmp_path):
    warm = {
        "supply_setpoint": 24,
        "supply_air": 24,
        "rack_inlet_1": 21,
        "rack_inlet_2": 21,
        "fan_setpoint": 60,
        "it_power": 50,
    }
    assert "inlet" not in fitted(**warm).last.reason
    assert "inlet" in fitted(loaded(tmp_path, "demo", changes), **warm).last.reason
