"""How far a zone's load can move before we have acted on it (R2)."""

import math
from typing import NamedTuple

REACTION_S = 180.0
"""To notice a change, write, and have the units' own loops follow."""
LEARNING_S = 12 * 3600.0

_SLOT_S = 30.0
_HOURS_KEPT = 24


class Slot(NamedTuple):
    start_s: float
    low_kw: float
    high_kw: float


class Ramps(NamedTuple):
    """The worst rise and fall within the reaction time, over the last day."""

    seen_s: float = 0.0
    load_kw: float = math.nan
    """The last good reading."""
    slots: tuple[Slot, ...] = ()
    hours: tuple[Slot, ...] = ()
    """For each hour, its worst fall (as `low_kw`) and rise (as `high_kw`)."""
    fall_kw: float = 0.0
    rise_kw: float = 0.0
    rising_kw: float = 0.0
    """The rise within the last reaction time, which the sensors have yet to show in full."""


def observe(ramps: Ramps, time_s: float, step_s: float, load_kw: float, age_s: float) -> Ramps:
    """A slow meter lengthens the time that we need to notice. Time without a good reading teaches nothing."""
    if math.isnan(load_kw):
        return ramps
    slots = _widened(ramps.slots, time_s, _SLOT_S, load_kw, load_kw)
    while slots[0].start_s < time_s - REACTION_S - age_s - _SLOT_S:
        slots = slots[1:]
    _, lows_kw, highs_kw = zip(*slots, strict=True)
    rising_kw = load_kw - min(lows_kw)
    hours = _widened(ramps.hours, time_s, 3600.0, load_kw - max(highs_kw), rising_kw)
    fall_kw, rise_kw = ramps.fall_kw, ramps.rise_kw
    if hours is not ramps.hours:
        hours = hours[-_HOURS_KEPT - 1 :]
        fall_kw, rise_kw = -min(hour.low_kw for hour in hours), max(hour.high_kw for hour in hours)
    return Ramps(ramps.seen_s + min(step_s, REACTION_S), load_kw, slots, hours, fall_kw, rise_kw, rising_kw)


def _widened(slots: tuple[Slot, ...], time_s: float, length_s: float, low: float, high: float) -> tuple[Slot, ...]:
    if not slots or time_s - slots[-1].start_s >= length_s:
        return (*slots, Slot(time_s, low, high))
    last = slots[-1]
    if last.low_kw <= low and high <= last.high_kw:
        return slots
    return (*slots[:-1], Slot(last.start_s, min(last.low_kw, low), max(last.high_kw, high)))
