"""What becomes of a request to a device, whatever protocol carries it."""

import math
from collections import Counter
from random import Random
from typing import NamedTuple

import numpy as np


class Fate(NamedTuple):
    arrives: bool
    """If so, the device acts on it at once."""
    reply_s: float
    """How long the reply then takes. Infinite where none comes."""


_LOST = Fate(False, math.inf)
_UNANSWERED = Fate(True, math.inf)


class Network:
    """Devices go by their index in the site."""

    def __init__(self, devices: int, seed: int) -> None:
        self.reachable = np.ones(devices, dtype=np.bool_)
        self.delay_s: dict[int, float] = {}
        self.delivered: dict[int, float] = {}
        """The share of requests that are answered."""
        self._seed, self._time_s = seed, 0.0
        self._asked: Counter[int] = Counter()

    def request(self, device: int, time_s: float) -> Fate:
        """Ask once for each request. Of those that are lost, half are lost on the way back."""
        delivered = self.delivered.get(device, 1.0) if self.reachable[device] else 0.0
        if delivered == 0.0:
            return _LOST
        if delivered < 1.0 and (draw := self._draw(device, time_s)) >= delivered:
            return _LOST if draw < (1 + delivered) / 2 else _UNANSWERED
        return Fate(True, self.delay_s.get(device, 0.0))

    def _draw(self, device: int, time_s: float) -> float:
        """Seeded by the moment, so that a policy that writes more often does not lose other polls than its rival."""
        if time_s != self._time_s:
            self._time_s = time_s
            self._asked.clear()
        self._asked[device] += 1
        return Random(f"link {self._seed} {device} {time_s:.3f} {self._asked[device]}").random()
