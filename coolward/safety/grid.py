"""The values that a device can hold (G3)."""

import math

from coolward.site.controls import Control
from coolward.site.site import Site

ROUNDING = 1e-6


def snap(site: Site, control: Control, value: float, toward: float) -> float:
    """The nearest of them at or above `value` if `toward` is positive, and at or below it if not."""
    if not (step := math.copysign(control.resolution, toward)) or not math.isfinite(value):
        return value
    zero = site.points[control.points[0]].offset
    return round(zero + step * math.ceil((value - zero) / step - ROUNDING), 9)


def snap_to_safety(site: Site, control: Control, value: float) -> float:
    return snap(site, control, value, control.sign or control.safe - value)
