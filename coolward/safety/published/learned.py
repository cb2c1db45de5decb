"""The models that know no physics, and so take any site: Safari-4.1, 4.2 and the linear baseline."""

from collections.abc import Callable

import numpy as np

from coolward.safety.published.history import History, sensors_of
from coolward.safety.published.mlp import Mlp, spread
from coolward.site.site import Site
from coolward.site.snapshot import Floats

MODES = 5


class Pod:
    """Safari-4.1: the sensors' mean field, plus modes whose coefficients are linear in load and action (Eq. 4)."""

    def __init__(self, site: Site, history: History) -> None:
        self._meters = [zone.it_power for zone in site.zones]
        before, actions, after = history.transitions(self.points(site))
        fields_c = after[:, [sensor.point for sensor in sensors_of(site)]]
        self._mean_c = fields_c.mean(axis=0)
        self._modes = np.linalg.svd(fields_c - self._mean_c, full_matrices=False).Vh[:MODES]
        conditions = np.hstack([before[:, self._meters], actions])
        self._coefficients = self._learn(conditions, (fields_c - self._mean_c) @ self._modes.T)

    @staticmethod
    def points(site: Site) -> list[int]:
        return [sensor.point for sensor in sensors_of(site)] + [zone.it_power for zone in site.zones]

    def predict(self, values: Floats, actions: Floats) -> Floats:
        conditions = np.hstack([np.tile(values[self._meters], (len(actions), 1)), actions])
        field_c: Floats = self._mean_c + self._coefficients(conditions) @ self._modes
        return field_c

    def _learn(self, conditions: Floats, coefficients: Floats) -> Callable[[Floats], Floats]:
        centre, scale = conditions.mean(axis=0), spread(conditions)
        weights = np.linalg.lstsq((conditions - centre) / scale, coefficients)[0]
        return lambda now: (now - centre) / scale @ weights


class MlpPod(Pod):
    """Safari-4.2: the coefficients come from a perceptron."""

    def _learn(self, conditions: Floats, coefficients: Floats) -> Callable[[Floats], Floats]:
        mlp = Mlp(conditions, coefficients, (32, 64))
        return lambda now: mlp(now)[..., 0]


class Linear:
    """Each sensor changes by the action times slopes that a perceptron reads from the state (5.3.6)."""

    def __init__(self, site: Site, history: History) -> None:
        self._sensors, self._state = [sensor.point for sensor in sensors_of(site)], self.points(site)
        self._span = np.array([control.span for control in site.controls])
        before, actions, after = history.transitions(self._state)
        changes_k = (after - before)[:, self._sensors]
        self._slopes = Mlp(before[:, self._state], changes_k, (32, 32, 32), actions / self._span)

    @staticmethod
    def points(site: Site) -> list[int]:
        facility = site.facility.cooling_power, site.facility.outdoor_temperature
        return Pod.points(site) + [point for point in facility if point is not None]

    def predict(self, values: Floats, actions: Floats) -> Floats:
        changes_k: Floats = actions / self._span @ self._slopes(values[None, self._state])[0].T
        return changes_k + values.take(self._sensors)
