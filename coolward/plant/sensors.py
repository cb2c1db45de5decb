"""True signals to the raw values that devices hold: noise, whole counts, slow sensors and faulty ones."""

import math
from collections.abc import Sequence

import numpy as np

from coolward.plant.physics import Kind, Signal
from coolward.plant.wiring import ONE, Wiring
from coolward.site import quantities as q
from coolward.site.air import humidity_pct
from coolward.site.formula import evaluate
from coolward.site.site import Site
from coolward.site.snapshot import Floats
from coolward.site.wire import RawType

_NOISE = {q.TEMPERATURE: 0.07, q.PERCENT: 0.3}  # standard deviations, in K and in points
_METER_NOISE = 0.003  # of the first reading
_NOISE_BLOCK = 50_000
_EXACT = {Kind.ONE, Kind.HELD, Kind.RUNNING, Kind.AVAILABLE, Kind.WATER_SETPOINT}


class Sensors:
    def __init__(
        self, site: Site, wiring: Wiring, signals: Sequence[Signal], values: Floats, held: Floats, seed: int
    ) -> None:
        """`values` are those of `signals` now. `held` is the BMS's own array, which it keeps up to date."""
        points = site.points
        self._rng = np.random.default_rng([seed, 2])
        self._held = held
        layout = [
            *signals,
            *(Signal(Kind.HELD, at) for at in range(len(held))),
            ONE,
            *(Signal(Kind.HUMIDITY, at) for at in range(len(wiring.hygrometers))),
        ]
        column = {signal: at for at, signal in enumerate(layout)}
        terms = [(at, column[signal], gain) for at, mix in wiring.mixes.items() for signal, gain in mix.items()]
        self._rows, self._columns, self._gains = map(np.array, zip(*terms, strict=True))
        self._hygrometers = [(column[air], column[dew]) for air, dew in wiring.hygrometers]
        judged = site.behind(at for _, limit in site.limits for at in limit.points)
        self._derived = [(at, site.derived[at - len(points)].formula) for at in judged if at >= len(points)]
        self._unknown = np.array([0.0] * len(points) + [np.nan] * len(site.derived))
        self.truth = self._true(values)

        self._offset = np.array([point.offset for point in points])
        self._counts = np.array([np.nan if point.write_only else 1 / point.gain for point in points])
        self._least, self._most = np.array([point.location.span for point in points], dtype=float).T.copy()
        self._whole = np.array([point.location.whole for point in points])
        self._single = np.flatnonzero([point.location.type is RawType.FLOAT32 for point in points])
        measured = np.array([any(s.kind not in _EXACT for s in wiring.mixes[at]) for at in range(len(points))])
        self._sigma = measured * np.array(
            [_NOISE.get(point.dimension, _METER_NOISE * abs(self.truth[at])) for at, point in enumerate(points)]
        )
        self._noise: list[Floats] = []

        self._period_s = measured * np.array([site.devices[point.device].updates_every_s for point in points])
        self._any_slow = bool(self._period_s.any())
        self._due_s = self._period_s * self._rng.random(len(points))
        self._sampled = self._measure()
        self.errors: dict[int, float] = {}
        """Added to readings, in inside units. Each of the next three prevails over those before it."""
        self.pinned: dict[int, float] = {}
        """Raw values that faults hold points at."""
        self.forced: dict[int, float] = {}
        """Raw values that points show whatever is true."""
        self.absent: set[int] = set()
        """Points that their device does not answer for."""
        self.raw = self._sampled.copy()

    def sense(self, time_s: float, values: Floats) -> None:
        self.truth = self._true(values)
        self.raw = self._measure()
        if self._any_slow:
            due = self._due_s <= time_s
            np.copyto(self._sampled, self.raw, where=due)
            np.add(self._due_s, self._period_s, out=self._due_s, where=due)
            self.raw = self._sampled.copy()
        if self.errors or self.pinned or self.forced or self.absent:
            for point in {*self.errors, *self.pinned, *self.forced, *self.absent}:
                self.raw[point] = self._distorted(point, self.raw.item(point))

    def show_held(self, point: int) -> None:
        """A register shows a write at once, between two samples."""
        self.truth[point] = value = self._held.item(point)
        raw = (value - self._offset.item(point)) * self._counts.item(point)
        self.raw[point] = self._distorted(point, round(raw, 0) if self._whole.item(point) else raw)

    def raw_of(self, point: int, value: float) -> float:
        """The nearest to `value` that the point can show."""
        return self._fitted(point, (value - self._offset.item(point)) * self._counts.item(point))

    def shown(self, point: int) -> float:
        """Its latest raw value, or the true one if it shows none."""
        raw = self.raw.item(point)
        return self.raw_of(point, self.truth.item(point)) if math.isnan(raw) else raw

    def _fitted(self, point: int, raw: float) -> float:
        raw = min(max(raw, self._least.item(point)), self._most.item(point))
        if self._whole.item(point):
            return round(raw, 0)
        return float(np.float32(raw)) if point in self._single else raw

    def _distorted(self, point: int, raw: float) -> float:
        if point in self.absent:
            return math.nan
        if point in self.errors:
            raw = self._fitted(point, raw + self.errors[point] * self._counts.item(point))
        return self.forced.get(point, self.pinned.get(point, raw))

    def _true(self, values: Floats) -> Floats:
        humidities = [humidity_pct(values.item(air), values.item(dew)) for air, dew in self._hygrometers]
        terms = np.concatenate((values, self._held, [1.0, *humidities]))[self._columns] * self._gains
        truth: Floats = np.bincount(self._rows, terms, len(self._unknown)) + self._unknown
        if self._derived:
            known = truth.tolist()
            for at, formula in self._derived:
                truth[at] = known[at] = evaluate(formula, known)
        return truth

    def _measure(self) -> Floats:
        count = len(self._offset)
        if not self._noise:
            self._noise = list(
                self._rng.standard_normal((1 + _NOISE_BLOCK // count, count)) * self._sigma - self._offset
            )
        raw: Floats = (self.truth[:count] + self._noise.pop()) * self._counts
        np.rint(raw, out=raw, where=self._whole)
        np.minimum(np.maximum(raw, self._least, out=raw), self._most, out=raw)
        raw[self._single] = raw[self._single].astype(np.float32)
        return raw
