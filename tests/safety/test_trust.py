import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coolward.safety.sensing import Senses
from coolward.site.decision import Inputs, State
from coolward.site.snapshot import Snapshot
from tests.bench import LOST, Bench, Loop
from tests.plant.sites import shipped

HOT = -1


class Hall:
    """Inlets that take from 10% to 60% of the rise, read every 30 s. The demo has two, and the GPU hall 24."""

    def __init__(self, site="demo", resolution_k=0.1):
        self.site = shipped(site)
        self.points = list(self.site.limits[0][1].points)
        self.supply_c, self.rise_k, self.time_s = 18.0, 8.0, 0.0
        self.errors_k, self.pinned = np.zeros(len(self.points)), {}
        self._senses, self._resolution_k, self._rng = Senses(self.site), resolution_k, np.random.default_rng(0)
        self._sensed = None
        self.run(2400)

    @property
    def true_c(self):
        return self.supply_c + np.linspace(0.1, 0.6, len(self.points)) * self.rise_k

    def read(self):
        noisy_c = self.true_c + self.errors_k + self._rng.normal(0, 0.05, len(self.points))
        readings = np.round(noisy_c / self._resolution_k) * self._resolution_k
        readings[[*self.pinned]] = [*self.pinned.values()]
        return readings

    def sense(self, readings):
        values = np.full(len(self.site.point_names), 10.0)
        for unit in self.site.units:
            if unit.kind.moves_air:
                values[[unit.supply_temperature, unit.return_temperature]] = self.supply_c, self.supply_c + self.rise_k
        values[self.points] = readings
        snapshot = Snapshot(values, np.isnan(values).astype(np.uint8), np.zeros(len(values)))
        return self._senses.sense(self._sensed, Inputs(self.time_s + 30, snapshot))

    def poll(self, readings=None):
        self._sensed = self.sense(self.read() if readings is None else readings)
        self.time_s += 30
        return self._sensed[0]

    def run(self, duration_s, supply_k=0, rise_k=0, drift_k=0):
        """Ramps each by so much; the drift is the hottest sensor's. Gives each poll's view, and the hottest truth."""
        polls, views = duration_s // 30, []
        for _ in range(polls):
            self.supply_c += supply_k / polls
            self.rise_k += rise_k / polls
            self.errors_k[HOT] += drift_k / polls
            views.append((self.poll(), self.true_c[HOT]))
        self.last = views[-1][0]
        return views

    def named(self):
        return {self.points.index(point) - len(self.points): why for point, why in self.last.suspects}


@pytest.fixture(params=["demo", "gpu"])
def hall(request):
    return Hall(request.param)


def shortfall_k(views):
    return max(true_c - seen.high for seen, true_c in views)


def test_a_lost_sensor_moves_further_than_its_sheltered_peers(hall):
    hall.pinned[HOT] = LOST
    assert shortfall_k(hall.run(900, rise_k=6)) < 0.5
    assert hall.last.high < hall.true_c[HOT] + 0.5
    assert hall.last.doubted
    assert not hall.last.blind


def test_a_sensor_that_drifts_down_is_covered_at_once_and_then_named(hall):
    assert shortfall_k(hall.run(6 * 3600, drift_k=-6)) < 1
    assert HOT in hall.named()
    assert hall.last.doubted


def test_a_mended_sensor_is_trusted_again(hall):
    hall.run(3600, drift_k=-6)
    hall.errors_k[HOT] = 0
    hall.run(300)
    assert (hall.last.suspects, hall.last.doubted) == ((), False)


def test_a_pair_that_disagrees_is_named_together_and_is_not_blind():
    hall = Hall()
    hall.run(3600, drift_k=6)
    assert hall.named() == dict.fromkeys([-2, -1], "the limit's two sensors disagree")
    assert not hall.last.blind


def test_a_frozen_sensor_is_named_when_its_neighbours_move_and_still_counts_against_the_limit(hall):
    hall.pinned[HOT] = stuck_c = hall.last.measured_high
    hall.run(3600)
    assert not hall.named()
    hall.run(1800, supply_k=-6)
    assert hall.named() == {HOT: "it stands still while its neighbours move"}
    assert hall.last.high + hall.last.unproven_k == pytest.approx(stuck_c)


def test_a_hot_spot_is_never_voted_away_and_outlives_its_sensor(hall):
    hall.run(600, drift_k=7)
    assert hall.last.high == pytest.approx(hall.true_c[HOT] + 7, abs=0.3)
    hall.pinned[HOT] = LOST
    hall.run(600)
    assert hall.last.blind or hall.last.high > hall.true_c[HOT] + 6.5


@pytest.mark.parametrize("spike_k", [-9, 9])
def test_a_spike_is_not_learned_and_only_a_hot_one_counts(hall, spike_k):
    hall.errors_k[HOT] = spike_k
    seen = hall.poll()
    assert seen.high == pytest.approx(hall.true_c[HOT], abs=0.3)
    assert seen.high + seen.unproven_k == pytest.approx(hall.true_c[HOT] + max(spike_k, 0), abs=0.3)
    hall.errors_k[HOT] = 0
    hall.run(600)
    assert hall.named() == {HOT: "it jumps and comes back"}
    assert not hall.last.doubted


def test_a_jump_that_lasts_is_believed(hall):
    hall.supply_c += 9
    hall.run(180)
    assert hall.last.high == pytest.approx(hall.true_c[HOT], abs=0.3)
    assert not hall.last.suspects


@pytest.mark.parametrize("reading_c", [0, -40, 850])
def test_impossible_readings_are_never_believed_and_count_toward_blindness(reading_c):
    hall = Hall()
    hall.pinned[HOT] = reading_c
    hall.run(900)
    assert hall.named() == {HOT: "it reads outside what is possible"}
    assert hall.last.high == pytest.approx(hall.true_c[HOT], abs=0.3)
    assert hall.last.measured_high >= reading_c
    hall.pinned[0] = reading_c
    hall.run(60)
    assert hall.last.blind


@pytest.mark.parametrize("resolution_k", [0.5, 1])
@pytest.mark.parametrize("site", ["demo", "gpu"])
def test_coarse_sensors_are_not_suspect_in_a_steady_hall_or_a_moving_one(site, resolution_k):
    hall = Hall(site, resolution_k)
    views = hall.run(4 * 3600) + hall.run(3600, supply_k=4) + hall.run(300, rise_k=-5) + hall.run(300, rise_k=9)
    assert not any(seen.doubted or seen.suspects for seen, _ in views)


@pytest.mark.parametrize("site", ["demo", "telecom", "colocation", "gpu", "marconi"])
def test_a_unit_that_trips_makes_no_sensor_suspect(site):
    loop = Loop(site)
    loop.run(2100)
    loop.plant.inject(
        "trip", units=next(unit.name for unit in loop.site.units if unit.kind.moves_air), duration="10min"
    )
    assert not [alarm for decision in loop.run(1800) for alarm in decision.alarms if "suspect" in alarm]


def test_a_jump_over_the_limit_protects_at_once():
    assert Bench().set(rack_inlet_1=150).poll().state is State.PROTECT


def test_an_hour_of_spikes_leaves_the_margin_as_it_was():
    bench = Bench(live=False, rack_inlet_1=19)
    before_k = bench.bound("inlet")
    for _ in range(12):
        bench.set(rack_inlet_1=25).poll()
        bench.set(rack_inlet_1=19).run(295)
    assert bench.bound("inlet") == pytest.approx(before_k, abs=0.1)


ERRORS_K = st.just(0) | st.floats(-8, 8) | st.floats(-150, 150) | st.just(LOST)


@settings(max_examples=150, deadline=None)
@given(
    site=st.sampled_from(["demo", "gpu"]),
    history=st.lists(st.tuples(ERRORS_K, ERRORS_K, st.integers(1, 6)), min_size=1, max_size=4),
    which=st.sampled_from([0, HOT]),
)
def test_a_hotter_reading_never_lowers_what_counts_against_the_limit(site, history, which):
    hall = Hall(site)
    for cold_k, hot_k, polls in history:
        hall.errors_k[[0, HOT]] = cold_k, hot_k
        hall.run(30 * polls)
    readings, counted_c = hall.read(), []
    for readings[which] in [-50, 0, *np.arange(1, 40, 0.7), 99, 101, 500]:
        seen = hall.sense(readings)[0]
        if not seen.blind:
            counted_c.append(seen.high + seen.unproven_k)
    assert not any(map(math.isnan, counted_c))
    assert (np.diff(counted_c) > -1e-9).all()
