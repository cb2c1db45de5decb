"""What a limit's sensors usually read beside one another, and which of them no longer do.

Each sensor reads a level that all share, plus an offset of its own. Offsets come from hot air finding some racks more
than others, so they all swell and shrink with the heat in the zone.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coolward.site.snapshot import Floats

_FIRST_LOOK_S, _MEMORY_S = 1800.0, 12 * 3600.0
_MOST_TAUGHT_K = 0.5  # in `_MEMORY_S`, so that a drift of more than 1 K a day is not learned as normal
_APART_K, _APART_SHARE, _APART_SCATTERS = 2.5, 0.25, 3.0
_STILL_S = 600.0
_FLAT_K2 = 0.05  # offsets with less variance than this say little about their swell


class Doubt(IntEnum):
    NONE = 0
    COLD = 1
    FROZEN = 2
    RANGE = 3


class Levels(NamedTuple):
    """Of readings less their offsets. Each is one of them, chosen by rank, so a hotter reading lowers none."""

    least: float
    """The lowest, once an eighth of them, and at least one, are set aside."""
    lower: float
    upper: float
    """The two medians."""


def levels(readings: Floats, offsets: Floats) -> Levels:
    """NaN if no sensor has both."""
    ranked = readings - offsets
    ranked.sort()
    count = int(ranked.searchsorted(np.inf))  # NaN sorts last
    least = min(max(count // 8, 1), count - 1)
    return Levels(ranked.item(least), ranked.item((count - 1) // 2), ranked.item(count // 2))


class Pattern(NamedTuple):
    shape: Floats
    """Each sensor's offset at a swell of 1. NaN until it is first read."""
    weight: float
    """The sum over time of the swell squared, while the shape is first learned."""
    watched_s: float
    doubts: NDArray[np.int64]
    readings: Floats
    changed_s: Floats
    expected: Floats
    """What the others implied when each reading last changed."""

    @classmethod
    def blank(cls, sensors: int) -> Pattern:
        unknown, zeros = np.full(sensors, np.nan), np.zeros(sensors)
        return cls(unknown, 0.0, 0.0, np.zeros(sensors, np.int64), unknown, zeros, unknown)

    def trusted(self, readings: Floats) -> Floats:
        """NaN for the doubted."""
        return np.where(self.doubts, np.nan, readings)

    def swell_of(self, values: Floats) -> float:
        """By least squares. Heat in one corner of the hall barely moves it."""
        shape = self.shape - self.shape.sum() / len(values)
        flat = _FLAT_K2 * len(values)
        return (float(shape.dot(values)) + flat) / (float(shape.dot(shape)) + flat)


def learn(pattern: Pattern, readings: Floats, swell: float, step_s: float) -> Pattern:
    """An average at first, and after that too slow to follow a drift."""
    trusted, shape = pattern.trusted(readings), pattern.shape
    if np.isnan(trusted).all():
        return pattern
    if np.isnan(shape.sum()):
        level = levels(trusted, shape * swell).lower
        level = np.nanmedian(trusted) if np.isnan(level) else level
        shape = np.where(np.isnan(shape), (trusted - level) / swell, shape)
    _, lower, upper = levels(trusted, shape * swell)
    error_k, weight = np.where(np.isnan(trusted), 0.0, trusted - shape * swell - (lower + upper) / 2), pattern.weight
    if pattern.watched_s < _FIRST_LOOK_S:
        weight += step_s * swell**2
        shape = shape + error_k * (step_s * swell / weight)
    else:
        shape = shape + error_k.clip(-_MOST_TAUGHT_K, _MOST_TAUGHT_K) * (step_s / _MEMORY_S / swell)
    return pattern._replace(shape=shape, weight=weight, watched_s=pattern.watched_s + step_s)


def judge(pattern: Pattern, readings: Floats, swell: float, time_s: float, age_s: Floats) -> Pattern:
    """Finds the frozen and the too cold. One that is too hot may be over a hot spot, so it is believed."""
    if pattern.watched_s < _FIRST_LOOK_S:
        return pattern
    offsets = pattern.shape * swell
    own, (least, _, upper) = readings - offsets, levels(readings, offsets)
    read = ~np.isnan(own)
    if (others := np.count_nonzero(read) - 1) < 1:
        expected = np.full(len(own), np.nan)
    else:
        expected = offsets + (own[read].sum() - own) / others
    apart_k = _APART_K + _APART_SHARE * abs(offsets) + _APART_SCATTERS * (upper - least)

    # To stand still proves nothing in a steady hall, or on a coarse sensor.
    changed = read & (readings != pattern.readings)
    left_behind = (time_s - pattern.changed_s > _STILL_S + 2 * age_s) & (abs(expected - pattern.expected) > apart_k)
    frozen = ~changed & (left_behind | (pattern.doubts == Doubt.FROZEN))
    # Once doubted, a sensor has to come most of the way back.
    below_k = levels(np.where(frozen, np.nan, readings), offsets).least - own
    cold = below_k > np.where(pattern.doubts, apart_k / 3, apart_k)
    return pattern._replace(
        doubts=np.where(read, np.where(frozen, Doubt.FROZEN, cold * Doubt.COLD), pattern.doubts),
        readings=np.where(changed, readings, pattern.readings),
        changed_s=np.where(changed, time_s, pattern.changed_s),
        expected=np.where(changed, expected, pattern.expected),
    )
