"""The only way to a setpoint write (G1 to G4). It trusts neither the policy nor the solver."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from coolward.safety.grid import ROUNDING, snap, snap_to_safety
from coolward.safety.ledger import Account, is_pending
from coolward.site.controls import Control, Regulates
from coolward.site.decision import Write
from coolward.site.site import Site

_BUDGET_BURST_S = 3600.0


class Wish(NamedTuple):
    value: float
    low: float
    high: float
    """What other rules leave of the control's range (S4, S5)."""
    urgent: bool = False
    """Safety asks for it, so the policy's pace does not apply."""


def pace(site: Site, control: Control, account: Account, time_s: float) -> tuple[float, float]:
    """The lowest and highest value that the policy may move to now (G2, G3, R6)."""
    value, since_s = account.in_force, time_s - account.written_s + site.poll_period_s / 2
    if since_s < control.hold_s or account.budget_free_s > time_s + _BUDGET_BURST_S:
        return value, value
    step = max(control.max_step, control.resolution)
    periods = math.ceil(step / control.max_step - ROUNDING)
    if since_s < (periods - 0.5) * site.control_period_s or time_s - account.guarded_s < site.dwell_s:
        step = 0.0
    low = value - step if control.sign >= 0 else -math.inf
    high = value + step if control.sign <= 0 else math.inf
    if control.regulates is Regulates.STANDBY:
        high = value
    if step:  # a value found outside the bounds comes inside in one move, since none between may be written
        low, high = min(low, control.max), max(high, control.min)
    return low, high


def gate(
    site: Site,
    accounts: Sequence[Account],
    wishes: Sequence[Wish | None],
    time_s: float,
    allows: Callable[[list[float]], bool],
) -> tuple[Write, ...]:
    """The writes that grant `wishes`, those that add cooling first. `allows` is the test of R1."""
    adding, easing = [], []
    for at, (control, account, wish) in enumerate(zip(site.controls, accounts, wishes, strict=True)):
        if wish is None or account.overridden or (value := _value(site, control, account, wish, time_s)) is None:
            continue
        # Where the value in force is unknown, only `protect` writes. It also sends a `neither` control to safety.
        if control.sign * (value - account.in_force) > 0 or (
            wish.urgent and not control.sign * (value - account.in_force) < 0
        ):
            adding.append(Write(at, value, True, wish.urgent))
        else:
            easing.append(Write(at, value, False, wish.urgent))

    forced = [write for write in easing if write.urgent]
    outcome = [account.in_force for account in accounts]
    for write in adding + easing:
        outcome[write.control] = write.value
    # G4: cooling that is added has to be seen before any is taken away. A read-back shows it, unless it has feedback.
    unseen = {
        write.control
        for write in adding
        if site.controls[write.control].feedback != site.controls[write.control].points
    }
    unseen |= {
        at
        for at, (control, account) in enumerate(zip(site.controls, accounts, strict=True))
        if is_pending(site, control, account, time_s)
    }
    if easing != forced and (unseen or not allows(outcome)):
        easing = forced
    return (*adding, *easing)


def _value(site: Site, control: Control, account: Account, wish: Wish, time_s: float) -> float | None:
    """What to write, or None."""
    now, value = account.in_force, wish.value
    if not math.isfinite(value) or (math.isnan(now) and not wish.urgent):
        return None
    low, high = max(control.min, wish.low), min(control.max, wish.high)
    if not wish.urgent:
        slowest, fastest = pace(site, control, account, time_s)
        low, high = max(low, slowest), min(high, fastest)

    low, high = snap(site, control, low, +1), snap(site, control, high, -1)
    if low > high + ROUNDING:
        return None
    value = snap_to_safety(site, control, min(max(value, low), high))

    if abs(value - now) < ROUNDING or (value - now) * (wish.value - now) <= 0:
        return None  # it is there already, or bounds and rounding would move it the other way
    if (
        not wish.urgent
        and min(abs(wish.value - now), abs(value - now)) < max(control.deadband, control.tolerance) - ROUNDING
    ):
        return None
    if is_pending(site, control, account, time_s) and control.sign * (value - account.commanded) < ROUNDING:
        return None  # as much cooling is on its way
    return value
