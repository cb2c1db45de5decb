"""One step of control: deterministic, with no I/O and no clock. The daemon and every study call this."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from coolward.policies import pid
from coolward.policies.requests import Requests
from coolward.safety import findings, ledger, rectifier, supervisor
from coolward.safety.causes import Cause, Finding
from coolward.safety.forecast import Forecast, Forecaster, Memory
from coolward.safety.gate import Wish, gate, pace
from coolward.safety.ledger import Account, Ledger
from coolward.safety.reach import dew_points_c, must_warm, reach
from coolward.safety.rectifier import Corrected, Rectifier
from coolward.safety.supervisor import Trips, Verdict
from coolward.site.decision import Action, Decision, Inputs, PolicyFailure, Proposal, Setpoints, State, Write
from coolward.site.policy import PidSpec
from coolward.site.site import Site
from coolward.site.snapshot import Floats


@dataclass(frozen=True)
class Safeguards:
    """Only `simulate` can turn these off, to show what they are worth."""

    rectifier: bool = True
    guard: bool = True
    """And with it `protect`."""


class ControllerState(NamedTuple):
    memory: Memory
    accounts: tuple[Account, ...]
    loops: tuple[pid.Loop, ...]
    interlocks: tuple[bool, ...]
    trips: Trips = ()
    state: State | None = None
    release: Action | None = None
    """An operator's: waiting for a hot zone to recover, or in force."""


class _Poll(NamedTuple):
    """What the parts of a step share."""

    inputs: Inputs
    accounts: list[Account]
    dews_c: list[float]
    in_force: Floats
    """Where the equipment reports none, the value that cools least."""
    forecast: Forecast
    stuck: list[int]


class _Plan(NamedTuple):
    wishes: list[Wish | None]
    reason: str
    binding: str | None = None
    rectified: Setpoints | None = None


class Controller:
    def __init__(self, site: Site, *, live: bool, safeguards: Safeguards = Safeguards()) -> None:
        """If it is not `live`, its writes are never made, and it does not expect them to show."""
        self._site, self._live, self._safeguards = site, live, safeguards
        self._forecaster, self._ledger, self._requests = Forecaster(site), Ledger(site), Requests(site)
        self._pid = pid.Pid(site, site.policy if isinstance(site.policy, PidSpec) else PidSpec())
        self._rectifier = Rectifier(site)

    def start(self, *, hands_off: bool = False) -> ControllerState:
        """With `hands_off`, as the last run ended, those interlocks count as tripped until they are read."""
        controls = len(self._site.controls)
        interlocks = tuple(hands_off and interlock.then == "hands_off" for interlock in self._site.interlocks)
        return ControllerState(self._forecaster.start(), (Account(),) * controls, (pid.Loop(),) * controls, interlocks)

    def step(self, before: ControllerState, inputs: Inputs) -> tuple[ControllerState, Decision]:
        site, time_s, snapshot = self._site, inputs.time_s, inputs.snapshot
        dews_c = dew_points_c(site, snapshot)
        held = self._live and before.state is not None and before.state.holding
        accounts = self._ledger.review(before.accounts, inputs, dews_c, held=held)
        reported = tuple([account.in_force for account in accounts])
        in_force = self._assumed(reported)
        sure = not any(map(math.isnan, reported))
        memory, forecast = self._forecaster.look(before.memory, time_s, snapshot, in_force, sure=sure)
        stuck = [at for at, c in enumerate(site.controls) if ledger.is_stuck(site, c, accounts[at], time_s)]
        poll = _Poll(inputs, accounts, dews_c, in_force, forecast, stuck)

        guarded = self._guard(poll)
        proposal = self._checked(inputs.proposal)
        trips = (
            supervisor.acknowledge(before.trips, time_s, site.dwell_s) if Action.ACK in inputs.actions else before.trips
        )
        interlocks, found = findings.interlocks(site, snapshot, before.interlocks)
        found += self._findings(poll, supervisor.active(trips, time_s), guarded, proposal)
        hot_zones = self._hot_zones(supervisor.active(trips, time_s), found)
        release = self._release(before.release, inputs, hot=bool(hot_zones))
        if release is Action.FORCE_RELEASE:
            found.append(Finding(Cause.OPERATOR))
        if before.state is None:  # one poll for the hand-back of an earlier run (H4)
            found.append(Finding(Cause.STARTING))
        trips = supervisor.supervise(trips, found, time_s, site.dwell_s)
        verdict = supervisor.judge(trips, time_s, len(site.zones))

        loops = before.loops if proposal is None else self._advance_fallback(poll, before.loops, verdict)
        plan = self._plan(poll, verdict, guarded, proposal, loops)
        writes: tuple[Write, ...] = ()
        if any(plan.wishes):
            writes = gate(site, accounts, plan.wishes, time_s, lambda action: self._allows(forecast, action))
            self._book(poll, plan, writes)

        decision = Decision(
            time_s=time_s,
            state=verdict.state,
            zones=verdict.zones,
            hot_zones=hot_zones,
            reason=plan.reason,
            in_force=reported,
            proposed=proposal.setpoints if isinstance(proposal, Proposal) else None,
            rectified=plan.rectified,
            writes=writes,
            predicted=forecast.predicted,
            margins=forecast.margins,
            binding=plan.binding,
            overridden=tuple([at for at, account in enumerate(accounts) if account.overridden]),
            requests=self._requests.count(snapshot, reported),
            alarms=self._alarms(poll, verdict, release),
        )
        return ControllerState(memory, tuple(accounts), loops, interlocks, trips, verdict.state, release), decision

    def _assumed(self, values: Setpoints | list[float]) -> Floats:
        controls = self._site.controls
        return np.array([c.least_cooling if math.isnan(v) else v for c, v in zip(controls, values, strict=True)])

    def _allows(self, forecast: Forecast, action: list[float]) -> bool:
        return not self._safeguards.rectifier or rectifier.allows(forecast, self._assumed(action))

    def _checked(self, proposal: Proposal | PolicyFailure | None) -> Proposal | PolicyFailure | None:
        if isinstance(proposal, Proposal):
            values = proposal.setpoints
            if len(values) != len(self._site.controls) or not all(map(math.isfinite, values)):
                return PolicyFailure(f"it proposed {values}")
        return proposal

    def _reach(self, poll: _Poll, at: int) -> tuple[float, float]:
        inputs = poll.inputs
        return reach(
            self._site, at, poll.accounts[at], poll.dews_c[at], inputs.time_s, inputs.snapshot, poll.forecast.sensed
        )

    def _guard(self, poll: _Poll) -> Corrected | None:
        """None if the setpoints in force are safe. Controls that we cannot move are planned around."""
        if not self._safeguards.guard or rectifier.is_safe(poll.forecast):
            return None
        coldest = poll.in_force.copy()
        for at, control in enumerate(self._site.controls):
            if control.sign and not poll.accounts[at].overridden and at not in poll.stuck:
                coldest[at] = control.more_cooling(coldest[at], self._reach(poll, at)[control.sign > 0])
        return self._rectifier.guard(poll.forecast, poll.in_force, coldest)

    def _findings(self, poll: _Poll, tripped: Trips, guarded: Corrected | None, proposal: object) -> list[Finding]:
        site, forecast = self._site, poll.forecast
        found = [*findings.crossed(site, forecast.sensed)] if self._safeguards.guard else []
        if guarded:
            found += [Finding(Cause.NO_SAFE_ACTION, f"for the {label}", zone) for zone, label in guarded.hopeless]
        found += findings.blind(site, forecast.sensed, tripped, found)
        if poll.stuck:
            found += findings.unverified(site, poll.stuck, found[:])
        found += findings.unheard(site, poll.inputs.snapshot, poll.inputs.lapsed)
        if isinstance(proposal, PolicyFailure):
            found.append(Finding(Cause.POLICY_FAILED, proposal.reason))
        if self._safeguards.rectifier:
            found += [Finding(Cause.MODEL_ERROR, f"at the {bound.label}", bound.zone) for bound in forecast.surprised]
        return found

    @staticmethod
    def _hot_zones(tripped: Trips, found: list[Finding]) -> tuple[int, ...]:
        every = [trip.finding for trip in tripped] + found
        return tuple(sorted({f.zone for f in every if f.zone is not None and f.cause.state is State.PROTECT}))

    @staticmethod
    def _release(before: Action | None, inputs: Inputs, *, hot: bool) -> Action | None:
        """An operator's release waits for hot zones to recover, unless forced (H3). Once in force, it stays."""
        if Action.FORCE_RELEASE in (before, *inputs.actions):
            return Action.FORCE_RELEASE
        if Action.RELEASE in (before, *inputs.actions):
            return Action.RELEASE if hot else Action.FORCE_RELEASE
        return None

    def _states(self, verdict: Verdict, at: int) -> set[State]:
        return {verdict.zones[zone] for zone in self._site.zones_served[at]}

    def _advance_fallback(self, poll: _Poll, loops: tuple[pid.Loop, ...], verdict: Verdict) -> tuple[pid.Loop, ...]:
        return tuple(
            self._pid.advance(at, loop, poll.inputs.snapshot)
            if State.FALLBACK in self._states(verdict, at)
            else pid.Loop()
            for at, loop in enumerate(loops)
        )

    def _plan(
        self,
        poll: _Poll,
        verdict: Verdict,
        guarded: Corrected | None,
        proposal: Proposal | PolicyFailure | None,
        loops: tuple[pid.Loop, ...],
    ) -> _Plan:
        """What each control should become: what safety needs, and the policy's wish where that leaves it free."""
        cause = str(verdict.active[0]) if verdict.active else ""
        if not verdict.state.holding:
            return _Plan([], cause)
        wishes = [self._urgent_wish(poll, verdict, guarded, at) for at in range(len(loops))]
        if guarded and guarded.binding:
            return _Plan(wishes, _joined(cause, f"the guard adds cooling for the {guarded.binding}"), guarded.binding)
        if verdict.state is not State.PROTECT and any(wishes):
            return _Plan(wishes, _joined(cause, "water is warmed to stay above the dew point"))
        if proposal is None or set(verdict.zones) == {State.PROTECT}:
            return _Plan(wishes, cause or "the setpoints in force are safe")

        wanted, low, high = poll.in_force.copy(), poll.in_force.copy(), poll.in_force.copy()
        free = [
            at
            for at, account in enumerate(poll.accounts)
            if not (account.overridden or math.isnan(account.in_force) or State.PROTECT in self._states(verdict, at))
            if wishes[at] is None
        ]
        for at in free:
            wanted[at] = self._wanted(verdict, proposal, loops[at], at)
            least, most = self._reach(poll, at)
            slowest, fastest = pace(self._site, self._site.controls[at], poll.accounts[at], poll.inputs.time_s)
            if max(least, slowest) <= min(most, fastest):
                low[at], high[at] = max(least, slowest), min(most, fastest)
        corrected = Corrected(np.clip(wanted, low, high), None)
        if self._safeguards.rectifier:
            corrected = self._rectifier.rectify(poll.forecast, wanted, poll.in_force, low, high)
        for at in free:
            wishes[at] = Wish(corrected.action.item(at), *self._reach(poll, at))

        who = "the fallback" if State.FALLBACK in verdict.zones else "the policy"
        how = "is followed" if np.allclose(corrected.action, wanted) else "is followed as far as steps and bounds allow"
        how = f"is held back by the {corrected.binding}" if corrected.binding else how
        return _Plan(wishes, _joined(cause, f"{who} {how}"), corrected.binding, tuple(corrected.action.tolist()))

    def _urgent_wish(self, poll: _Poll, verdict: Verdict, guarded: Corrected | None, at: int) -> Wish | None:
        control, account = self._site.controls[at], poll.accounts[at]
        if must_warm(self._site, at, account, poll.dews_c[at]):
            low, high = self._reach(poll, at)
            return Wish(low + control.resolution, low, high, urgent=True)
        value = now = poll.in_force.item(at)
        if guarded:
            value = guarded.action.item(at)
        protecting = verdict.state is State.PROTECT and State.PROTECT in self._states(verdict, at)
        if protecting:
            value = control.more_cooling(control.safe, value)
        if abs(value - now) < 1e-6 and not (protecting and math.isnan(account.in_force)):
            return None
        return Wish(value, *self._reach(poll, at), urgent=True)

    def _wanted(self, verdict: Verdict, proposal: Proposal | PolicyFailure, loop: pid.Loop, at: int) -> float:
        """The most cooling that any zone of the control asks for (S6)."""
        control, states = self._site.controls[at], self._states(verdict, at)
        fallback = loop.setpoint if control.fallback is None else control.fallback
        if isinstance(proposal, PolicyFailure) or State.POLICY not in states:
            return fallback
        proposed = proposal.setpoints[at]
        return control.more_cooling(fallback, proposed) if State.FALLBACK in states else proposed

    def _book(self, poll: _Poll, plan: _Plan, writes: tuple[Write, ...]) -> None:
        """Notes the writes in `poll.accounts`, which is this step's own list."""
        time_s = poll.inputs.time_s
        for write in writes:
            at, account, wish = write.control, poll.accounts[write.control], plan.wishes[write.control]
            needed = write.adds_cooling and wish is not None and wish.urgent
            if self._live:
                account = ledger.record(self._site.controls[at], account, write, time_s)
            if needed:
                owed_since_s = min(account.owed_since_s, time_s) if self._live else math.inf
                account = replace(account, guarded_s=time_s, owed_since_s=owed_since_s)
            poll.accounts[at] = account

    def _alarms(self, poll: _Poll, verdict: Verdict, release: Action | None) -> tuple[str, ...]:
        controls = self._site.controls
        causes = [trip.finding for trip in verdict.active if trip.finding.cause not in (Cause.STARTING, Cause.OPERATOR)]
        alarms = [f.cause.meaning + ("" if f.zone is None else f" in {self._site.zones[f.zone].name}") for f in causes]
        alarms += [f"{controls[at].name} does not follow" for at in poll.stuck]
        alarms += [
            f"{c.name} was changed by someone else"
            for c, a in zip(controls, poll.accounts, strict=True)
            if a.overridden
        ]
        if release is Action.RELEASE:
            alarms.append("a release waits for a zone to cool")
        return tuple(alarms)


def _joined(cause: str, what: str) -> str:
    return f"{cause}; {what}" if cause else what
