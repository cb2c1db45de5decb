"""The temperature at each inlet sensor: the supply of the units nearest to it, and its own part of the hot air."""

import numpy as np
from numpy.random import Generator

from coolward.site.simulation import Recirculation

_HEIGHTS = 3


class Racks:
    def __init__(self, racks: int, sensors: int, units: int, stated: Recirculation | None, rng: Generator) -> None:
        heights = max(_HEIGHTS, -(-sensors // racks))
        # Hot air comes over the top, and finds some racks more than others.
        gradient = 0.3 + 1.5 * np.linspace(0, 1, heights) ** 2
        self.leak: float | None = None
        """The share of hot air in all that the servers draw, where the site file states it."""
        if stated:
            tops = rng.permutation(np.linspace(stated.worst_rack_pct, stated.best_rack_pct, racks)) / 100
            exposure = np.outer(tops / (1 - tops), gradient / gradient[-1]).ravel()  # parts of hot air to one of supply
            self.leak = leak = float(np.mean(exposure / (1 + exposure)))
            exposure /= leak / (1 - leak)
        else:
            exposure = np.outer(rng.uniform(0.65, 1.35, racks), gradient).ravel()
            exposure /= exposure.mean()
        # Racks and units stand along one line, and a unit's air reaches about as far as its neighbours.
        distance = np.subtract.outer((np.arange(racks) + 0.5) / racks * units, np.arange(units) + 0.5)
        influence = (0.05 + np.exp(-((distance / 1.5) ** 2))) * rng.uniform(0.6, 1.4, distance.shape)
        influence = np.repeat(influence / influence.sum(axis=1, keepdims=True), heights, axis=0)
        # As after a survey, the worst place has a sensor, and the others are spread from there to the best.
        watched = np.sort(np.argsort(-exposure)[np.arange(sensors) * len(exposure) // max(sensors, 1)])
        self._weights = np.vstack([influence.T, exposure / units])[:, watched].copy()
        self.inlets_c = np.full(sensors, 22.0)

    def step(self, flushed: float, flows_kg_s: list[float], temperatures_c: list[float]) -> None:
        """The streams are each unit's supply, then the hot air. `flushed` is the share of the cold aisle replaced."""
        carried = [flow * temperature for flow, temperature in zip(flows_kg_s, temperatures_c, strict=True)]
        mixed = np.dot((carried, flows_kg_s), self._weights)
        self.inlets_c += (mixed[0] / mixed[1] - self.inlets_c) * flushed
