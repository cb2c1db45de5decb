"""A small perceptron, trained by Adam from a fixed seed."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from coolward.site.snapshot import Floats

_STEPS = 3000
_BATCH = 64
_RATE = 0.005
_STILL = 1e-6


def spread(columns: Floats) -> Floats:
    """To divide by. A column that never moved teaches nothing, so it is scaled away."""
    deviation = columns.std(axis=0)
    return np.where(deviation > _STILL, deviation, np.inf)


class Mlp:
    def __init__(self, inputs: Floats, targets: Floats, hidden: Sequence[int], factors: Floats | None = None) -> None:
        """Arrays are [sample, column]. It learns outputs whose sum, weighted by `factors`, gives each target."""
        random = np.random.default_rng(0)
        factors = np.ones((len(inputs), 1)) if factors is None else factors
        self._centre, self._spread = inputs.mean(axis=0), spread(inputs)
        self._shape, self._scale = (targets.shape[1], factors.shape[1]), max(float(targets.std()), _STILL)
        sizes = [inputs.shape[1], *hidden, targets.shape[1] * factors.shape[1]]
        # The last row of each layer is its bias.
        self._layers = [random.normal(0, (wide + 1) ** -0.5, (wide + 1, out)) for wide, out in pairwise(sizes)]
        self._layers[-1][:] = 0
        moments = [np.zeros((2, *layer.shape)) for layer in self._layers]
        for step, batch in enumerate(random.integers(len(inputs), size=(_STEPS, _BATCH)), 1):
            slopes = self._slopes(inputs[batch], targets[batch] / self._scale, factors[batch])
            rate = _RATE * (1 - step / _STEPS) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            for layer, slope, (mean, square) in zip(self._layers, slopes, moments, strict=True):
                mean += 0.1 * (slope - mean)
                square += 0.001 * (slope**2 - square)
                layer -= rate * mean / (np.sqrt(square) + 1e-8)

    def __call__(self, inputs: Floats) -> Floats:
        """[sample, target, factor]"""
        return self._signals(inputs)[-1].reshape(-1, *self._shape) * self._scale

    def _signals(self, inputs: Floats) -> list[Floats]:
        signals = [(inputs - self._centre) / self._spread]
        for layer in self._layers:
            total = signals[-1] @ layer[:-1] + layer[-1]
            signals.append(total if layer is self._layers[-1] else np.maximum(total, 0))
        return signals

    def _slopes(self, inputs: Floats, targets: Floats, factors: Floats) -> list[Floats]:
        """Of the squared error, by each layer's weights."""
        *signals, outputs = self._signals(inputs)
        errors = (outputs.reshape(-1, *self._shape) * factors[:, None]).sum(axis=2) - targets
        blame, slopes = (errors[..., None] * factors[:, None]).reshape(len(inputs), -1), []
        for layer, signal in zip(self._layers[::-1], signals[::-1], strict=True):
            slopes.append(np.vstack([signal.T @ blame, blame.sum(axis=0)]))
            blame = blame @ layer[:-1].T * (signal > 0)
        return slopes[::-1]
