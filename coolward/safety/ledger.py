"""What became of each control: what we wrote, whether it followed, and whether a person has taken it (S7, H5)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from coolward.site.controls import Control, Regulates
from coolward.site.decision import Action, Inputs, Write
from coolward.site.site import Site

POLLS_TO_VERIFY = 3
UNIT_DEW_MARGIN_K = 5.0
"""A distribution unit may raise its own setpoint to as far as this above the dew point."""

_DAY_S = 86_400.0


@dataclass(frozen=True, slots=True)
class Account:
    in_force: float = math.nan
    last_seen: float = math.nan
    changed_s: float = -math.inf
    lost_since_s: float = math.inf
    """Since when the equipment has reported no value."""
    found: float = math.nan
    """In force when we last took the site."""
    watched: tuple[float | None, ...] = ()
    excused_until_s: float = -math.inf
    overridden: bool = False

    commanded: float = math.nan
    passing: tuple[float, ...] = ()
    """What the equipment may show on its way there: what it held, and an earlier write that had yet to show."""
    written_s: float = -math.inf
    failed: bool = False
    budget_free_s: float = -math.inf
    """When the writes made so far will have been paid for."""

    guarded_s: float = -math.inf
    owed_since_s: float = math.inf
    """Since when the equipment has been short of cooling that safety asked for."""

    @property
    def movable(self) -> bool:
        return not (self.overridden or math.isnan(self.in_force))


def assumed(control: Control, account: Account) -> float:
    """The value in force. If none is reported, it is as last seen or back as found, whichever cools less."""
    if not math.isnan(account.in_force):
        return account.in_force
    if math.isnan(account.last_seen):
        return control.least_cooling
    return min(account.last_seen, account.found, key=lambda value: control.sign * value)


def follow_s(site: Site, control: Control) -> float:
    """How long a write may take to show. Half a poll short, so that jitter cannot cost a whole one."""
    return control.settle_s + (POLLS_TO_VERIFY - 0.5) * site.poll_period_s


def is_pending(site: Site, control: Control, account: Account, time_s: float) -> bool:
    """Our last write is on its way."""
    arrived = abs(account.in_force - account.commanded) <= control.tolerance
    return not (arrived or account.failed) and time_s - account.written_s < follow_s(site, control)


def is_stuck(site: Site, control: Control, account: Account, time_s: float) -> bool:
    return time_s - min(account.lost_since_s, account.owed_since_s) >= follow_s(site, control)


def record(control: Control, account: Account, write: Write, time_s: float, *, live: bool = True) -> Account:
    """In shadow nothing is written, so nothing is owed or spent."""
    if write.urgent and write.adds_cooling:
        account = replace(
            account, guarded_s=time_s, owed_since_s=min(account.owed_since_s, time_s) if live else math.inf
        )
    if not live:
        return account
    cost_s = _DAY_S / control.writes_per_day if control.writes_per_day else 0.0
    return replace(
        account,
        commanded=write.value,
        passing=(account.in_force, *[account.commanded] * (time_s - account.written_s <= control.settle_s)),
        written_s=time_s,
        failed=False,
        budget_free_s=min(max(account.budget_free_s, time_s) + cost_s, time_s + _DAY_S),
    )


class Ledger:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._enables = [
            [step for step in control.acquire if not site.points[step.point].write_only] for control in site.controls
        ]
        self._watched = [
            [(at, self._longest_age_s(at)) for at in (*control.feedback, *(step.point for step in enables))]
            for control, enables in zip(site.controls, self._enables, strict=True)
        ]
        beats = site.heartbeat.points if site.heartbeat else ()
        # A control answers to the watchdog on its own devices, or else to a central one.
        self._watchdogs = [
            {at for at in beats if site.points[at].device in {site.points[p].device for p in control.points}}
            or {*beats}
            for control in site.controls
        ]

    def _longest_age_s(self, point: int) -> float:
        """Any older, and a poll was missed."""
        if point >= len(self._site.points):
            return math.inf
        device = self._site.devices[self._site.points[point].device]
        return device.updates_every_s + device.poll_period_s + self._site.poll_period_s / 2

    def review(
        self, accounts: Sequence[Account], inputs: Inputs, dew_c: Sequence[float], *, held: bool
    ) -> list[Account]:
        """`held` is whether the setpoints are ours. `dew_c` is the dew point that each control faces."""
        return [self._review(at, accounts, inputs, dew_c[at], held) for at in range(len(accounts))]

    def _review(self, at: int, accounts: Sequence[Account], inputs: Inputs, dew_c: float, held: bool) -> Account:
        site, control, account = self._site, self._site.controls[at], accounts[at]
        time_s, snapshot = inputs.time_s, inputs.snapshot
        value, age_s = snapshot.values.item, snapshot.age_s.item
        if control.feedback == control.points and any(r.control == at and not r.error for r in inputs.results):
            account = replace(account, excused_until_s=-math.inf)  # our write was read back, so nothing is on its way
        # A point that missed a poll may have rebooted, so what it shows next is not taken for a change.
        watched = tuple(
            [None if math.isnan(value(p)) or age_s(p) > most_s else value(p) for p, most_s in self._watched[at]]
        )
        if watched != account.watched or None in watched:
            taken = account.overridden or (
                held and self._taken(at, [*accounts[:at], account, *accounts[at + 1 :]], watched, inputs, dew_c)
            )
            now = snapshot.in_force(control)
            account = replace(
                account, watched=watched, in_force=now, overridden=taken, lost_since_s=min(account.lost_since_s, time_s)
            )
            if not math.isnan(now):
                found = now if math.isnan(account.found) else account.found
                changed_s = time_s if abs(now - account.last_seen) > control.tolerance else account.changed_s
                account = replace(account, last_seen=now, changed_s=changed_s, found=found, lost_since_s=math.inf)
        if not held:
            excused_s = time_s + follow_s(site, control)  # a hand-back may still be on its way
            account = replace(
                account, found=account.last_seen, excused_until_s=excused_s, commanded=math.nan, owed_since_s=math.inf
            )
        elif self._out_of_touch(at, inputs):
            account = replace(account, excused_until_s=time_s + follow_s(site, control))
        for result in inputs.results:
            if result.control == at and result.error:
                account = replace(account, failed=True, overridden=account.overridden or result.masked)
        if account.owed_since_s < math.inf:
            paid = not control.sign * (account.commanded - account.in_force) > control.tolerance
            if paid or time_s - account.owed_since_s > follow_s(site, control) + site.dwell_s:  # then try it again
                account = replace(account, owed_since_s=math.inf)
        return replace(account, overridden=False) if Action.ACK in inputs.actions else account

    def _out_of_touch(self, at: int, inputs: Inputs) -> bool:
        """Its watchdog may have expired."""
        return not self._watchdogs[at].isdisjoint(inputs.lapsed)

    def _taken(
        self, at: int, accounts: Sequence[Account], watched: tuple[float | None, ...], inputs: Inputs, dew_c: float
    ) -> bool:
        control, account = self._site.controls[at], accounts[at]
        if inputs.time_s <= account.excused_until_s or self._out_of_touch(at, inputs):
            return False
        for place, (before, now) in enumerate(zip(account.watched, watched, strict=True)):
            if before is None or now is None or abs(now - before) <= control.tolerance / 2:
                continue
            if (enable := place - len(control.feedback)) >= 0:
                step = self._enables[at][enable]
                point = self._site.points[step.point]
                if math.isclose(before, step.value * point.gain + point.offset, abs_tol=1e-9):
                    return True
            elif not self._explained(at, accounts, now, inputs.time_s, dew_c):
                return True
        return False

    def _explained(self, at: int, accounts: Sequence[Account], value: float, time_s: float, dew_c: float) -> bool:
        site, control, account = self._site, self._site.controls[at], accounts[at]
        ours = account.found if math.isnan(account.commanded) else account.commanded
        ranges: list[tuple[float, ...]] = [(ours,)]
        if control.regulates is Regulates.WATER_TEMPERATURE and dew_c + UNIT_DEW_MARGIN_K > ours:
            ranges.append((ours, dew_c + UNIT_DEW_MARGIN_K))
        # A write, on this control or on a team mate, that is still spreading.
        ranges += [
            (mate.commanded, *(mate.passing if other is control else ()))
            for other, mate in zip(site.controls, accounts, strict=True)
            if other.regulates is control.regulates and time_s - mate.written_s <= follow_s(site, other)
        ]
        return any(min(ends) - control.tolerance <= value <= max(ends) + control.tolerance for ends in ranges)
