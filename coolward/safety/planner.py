"""What each control should become: what safety needs, and the policy's wish where that leaves it free."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coolward.safety import rectifier
from coolward.safety.forecast import Forecast
from coolward.safety.gate import Wish, gate, pace
from coolward.safety.grid import ROUNDING
from coolward.safety.ledger import Account
from coolward.safety.reach import must_warm, reach
from coolward.safety.rectifier import Corrected, Rectifier
from coolward.safety.supervisor import Verdict
from coolward.site.controls import Regulates
from coolward.site.decision import Inputs, Setpoints, State, Write
from coolward.site.site import Site
from coolward.site.snapshot import Floats

type Rectify = Callable[[Poll, Floats, Floats, Floats], Corrected]
"""A wish, and the lowest and highest values within reach, to the action to take."""


@dataclass(frozen=True)
class Safeguards:
    """Only `simulate` can turn these off, to show what they are worth."""

    rectifier: bool = True
    guard: bool = True
    """And with it `protect`."""
    stand_in: Rectify | None = None
    """Corrects proposals where `rectifier` is off."""


class Poll(NamedTuple):
    """What the parts of a step share."""

    inputs: Inputs
    accounts: list[Account]
    dews_c: list[float]
    in_force: Floats
    """With a cautious guess where the equipment reports none."""
    forecast: Forecast
    stuck: list[int]


class Plan(NamedTuple):
    writes: tuple[Write, ...]
    reason: str
    binding: str | None = None
    rectified: Setpoints | None = None


class Planner:
    def __init__(self, site: Site, safeguards: Safeguards) -> None:
        self._site, self._safeguards, self._rectifier = site, safeguards, Rectifier(site)
        self._correct: Rectify = self._ours if safeguards.rectifier else safeguards.stand_in or _uncorrected

    def guard(self, poll: Poll) -> Corrected | None:
        """None if the setpoints in force are safe. Controls that we cannot move are planned around."""
        if not self._safeguards.guard or rectifier.is_safe(poll.forecast):
            return None
        return self._rectifier.guard(poll.forecast, poll.in_force, self._coldest(poll))

    def missed(self, poll: Poll, zone: int) -> list[int]:
        """The stuck controls that would make a real difference to the heat limits that `zone` cannot keep."""
        actions = np.tile(self._coldest(poll), (len(poll.stuck) + 1, 1))
        for action, at in zip(actions[1:], poll.stuck, strict=True):
            control = self._site.controls[at]
            action[at] = control.more_cooling(action[at], control.safe)
        by, excess_k = poll.forecast.by, poll.forecast.excess_of(actions)
        gains_k = (excess_k[0] - excess_k[1:])[:, by.guarded & (by.zones == zone) & (excess_k[0] > 0)]
        return [at for at, gain_k in zip(poll.stuck, gains_k, strict=True) if (gain_k > rectifier.SLACK_K).any()]

    def plan(
        self, poll: Poll, verdict: Verdict, guarded: Corrected | None, wanted: Callable[[int], float] | None
    ) -> Plan:
        """`wanted` gives what the policy or the fallback asks of a control. It is None between control periods."""
        cause = [str(trip) for trip in verdict.active[:1]]
        if not verdict.state.holding:
            return Plan((), cause[0])
        wishes = [self._urgent_wish(poll, verdict, guarded, at) for at in range(len(poll.accounts))]
        binding = guarded.binding if guarded else None
        rectified, doings = None, []
        if binding:
            doings.append(f"the guard adds cooling for the {binding}")
        elif wanted and set(verdict.zones) != {State.PROTECT}:
            corrected, unchanged = self._rectify(poll, verdict, wishes, wanted)
            binding, rectified = corrected.binding, tuple(corrected.action.tolist())
            how = "is followed" if unchanged else "is followed as far as steps and bounds allow"
            who = "the fallback" if State.FALLBACK in verdict.zones else "the policy"
            doings.append(f"{who} is held back by the {binding}" if binding else f"{who} {how}")

        def allows(action: list[float]) -> bool:
            assumed = np.where(np.isnan(action), poll.in_force, action)
            return not self._safeguards.rectifier or rectifier.allows(poll.forecast, assumed)

        writes = gate(self._site, poll.accounts, wishes, poll.inputs.time_s, allows) if any(wishes) else ()
        if any(write.urgent and not write.adds_cooling for write in writes):
            doings.append("water is warmed to stay above the dew point")
        return Plan(writes, "; ".join(cause + doings) or "the setpoints in force are safe", binding, rectified)

    def _ours(self, poll: Poll, wish: Floats, low: Floats, high: Floats) -> Corrected:
        return self._rectifier.rectify(poll.forecast, wish, poll.in_force, low, high)

    def _reach(self, poll: Poll, at: int) -> tuple[float, float]:
        return reach(self._site, at, poll.accounts[at], poll.dews_c[at], poll.inputs, poll.forecast.sensed)

    def _coldest(self, poll: Poll) -> Floats:
        coldest = poll.in_force.copy()
        for at, (control, account) in enumerate(zip(self._site.controls, poll.accounts, strict=True)):
            if control.sign and account.movable and at not in poll.stuck and control.regulates is not Regulates.STANDBY:
                coldest[at] = control.more_cooling(coldest[at], self._reach(poll, at)[control.sign > 0])
        return coldest

    def _urgent_wish(self, poll: Poll, verdict: Verdict, guarded: Corrected | None, at: int) -> Wish | None:
        control, account = self._site.controls[at], poll.accounts[at]
        if must_warm(account, poll.dews_c[at]):
            low, high = self._reach(poll, at)
            return Wish(low + control.resolution, low, high, urgent=True)
        value = now = poll.in_force.item(at)
        if guarded:
            value = guarded.action.item(at)
        protecting = verdict.state is State.PROTECT and State.PROTECT in verdict.of(self._site.zones_served[at])
        if protecting:
            value = control.more_cooling(control.safe, value)
        if abs(value - now) < ROUNDING and not (protecting and math.isnan(account.in_force)):
            return None
        return Wish(value, *self._reach(poll, at), urgent=True)

    def _rectify(
        self, poll: Poll, verdict: Verdict, wishes: list[Wish | None], wanted: Callable[[int], float]
    ) -> tuple[Corrected, bool]:
        """Fills in `wishes` for the controls that safety leaves free. Also tells whether they got all they wanted."""
        site = self._site
        wish, low, high = poll.in_force.copy(), poll.in_force.copy(), poll.in_force.copy()
        free = {
            at: self._reach(poll, at)
            for at, account in enumerate(poll.accounts)
            if account.movable and wishes[at] is None and State.PROTECT not in verdict.of(site.zones_served[at])
        }
        for at, (least, most) in free.items():
            wish[at] = wanted(at)
            slowest, fastest = pace(site, site.controls[at], poll.accounts[at], poll.inputs.time_s)
            if max(least, slowest) <= min(most, fastest):
                low[at], high[at] = max(least, slowest), min(most, fastest)
        corrected = self._correct(poll, wish, low, high)
        for at, (least, most) in free.items():
            wishes[at] = Wish(corrected.action.item(at), least, most)
        return corrected, bool(abs(corrected.action - wish).max() < ROUNDING)


def _uncorrected(_poll: Poll, wish: Floats, low: Floats, high: Floats) -> Corrected:
    return Corrected(np.clip(wish, low, high), None)
