"""One step of control: deterministic, with no I/O and no clock. The daemon and every study call this."""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from coolward.models.fitted import FittedModel
from coolward.policies import pid
from coolward.policies.requests import Requests
from coolward.safety import findings, ledger, supervisor
from coolward.safety.causes import Cause, Finding
from coolward.safety.forecast import Forecaster, Memory
from coolward.safety.ledger import Account, Ledger
from coolward.safety.planner import Planner, Poll, Safeguards
from coolward.safety.reach import dew_points_c, must_warm
from coolward.safety.rectifier import Corrected
from coolward.safety.supervisor import Trips, Verdict
from coolward.site.controls import Regulates
from coolward.site.decision import Action, Decision, Inputs, PolicyFailure, Proposal, State
from coolward.site.policy import PidSpec
from coolward.site.site import Site

__all__ = ["Controller", "ControllerState", "Safeguards"]


class ControllerState(NamedTuple):
    memory: Memory
    accounts: tuple[Account, ...]
    loops: tuple[pid.Loop, ...]
    interlocks: tuple[bool, ...]
    carried: tuple[Finding, ...]
    """What holds at the next poll whatever it reads."""
    trips: Trips = ()
    held: bool = False
    """Whether the setpoints in force are ours, so that a change in them is someone else's."""
    release: Action | None = None
    """An operator's: waiting for a hot zone to recover, or in force."""


class Controller:
    def __init__(
        self, site: Site, *, live: bool, safeguards: Safeguards = Safeguards(), fitted: FittedModel | None = None
    ) -> None:
        """If it is not `live`, its writes are never made, and it does not expect them to show."""
        self._site, self._live, self._safeguards = site, live, safeguards
        self._forecaster, self._ledger, self._planner = (
            Forecaster(site, fitted),
            Ledger(site),
            Planner(site, safeguards),
        )
        self._pid = pid.Pid(site, site.policy if isinstance(site.policy, PidSpec) else PidSpec())
        self._requests = Requests(site)

    def start(self, *, hands_off: bool = False, hot_zones: Iterable[int] = ()) -> ControllerState:
        """`hands_off` and `hot_zones` say how the last run ended. They stand until readings show otherwise."""
        controls = len(self._site.controls)
        interlocks = tuple(hands_off and interlock.then == "hands_off" for interlock in self._site.interlocks)
        hot = [Finding(Cause.LIMIT_CROSSED, "when the last run ended", zone) for zone in hot_zones]
        # The first poll is released, for the hand-back of an earlier run (H4).
        carried = Finding(Cause.STARTING), *hot
        return ControllerState(
            self._forecaster.start(), (Account(),) * controls, (pid.Loop(),) * controls, interlocks, carried
        )

    def step(self, before: ControllerState, inputs: Inputs) -> tuple[ControllerState, Decision]:
        site, time_s, snapshot = self._site, inputs.time_s, inputs.snapshot
        dews_c = dew_points_c(site, snapshot)
        accounts = self._ledger.review(before.accounts, inputs, dews_c, held=before.held)
        reported = tuple([account.in_force for account in accounts])
        in_force = np.array([*map(ledger.assumed, site.controls, accounts, strict=True)])
        memory, forecast = self._forecaster.look(before.memory, inputs, in_force, sum(map(math.isnan, reported)))
        stuck = [at for at, control in enumerate(site.controls) if ledger.is_stuck(site, control, accounts[at], time_s)]
        poll = Poll(inputs, accounts, dews_c, in_force, forecast, stuck)
        guarded, proposal = self._planner.guard(poll), self._checked(inputs.proposal)

        trips = (
            supervisor.acknowledge(before.trips, time_s, site.dwell_s) if Action.ACK in inputs.actions else before.trips
        )
        tripped = supervisor.active(trips, time_s)
        interlocks, found = findings.interlocks(site, snapshot, before.interlocks)
        found += self._findings(poll, [*before.carried], tripped, guarded, proposal)
        hot_zones = supervisor.hot_zones(tripped, found)
        release = _release(before.release, inputs, hot=bool(hot_zones))
        if release is Action.FORCE_RELEASE:
            found.append(Finding(Cause.OPERATOR))
        trips = supervisor.supervise(trips, found, time_s, site.dwell_s)
        verdict = supervisor.judge(trips, time_s, len(site.zones))

        loops, wanted = before.loops, None
        if proposal is not None:
            loops = tuple(
                self._pid.advance(at, loop, snapshot) if State.FALLBACK in verdict.of(zones) else pid.Loop()
                for at, (loop, zones) in enumerate(zip(loops, site.zones_served, strict=True))
            )
            wanted = partial(self._wanted, verdict, proposal, loops)
        plan = self._planner.plan(poll, verdict, guarded, wanted)
        for write in plan.writes:
            at = write.control
            accounts[at] = ledger.record(site.controls[at], accounts[at], write, time_s, live=self._live)

        decision = Decision(
            time_s=time_s,
            state=verdict.state,
            zones=verdict.zones,
            hot_zones=hot_zones,
            reason=plan.reason,
            in_force=reported,
            proposed=proposal.setpoints if isinstance(proposal, Proposal) else None,
            rectified=plan.rectified,
            writes=plan.writes,
            predicted=forecast.predicted,
            margins=forecast.margins,
            binding=plan.binding,
            overridden=tuple([at for at, account in enumerate(accounts) if account.overridden]),
            requests=self._requests.count(snapshot, reported),
            alarms=self._alarms(poll, verdict, release),
        )
        # Under hands_off nothing is handed back, and only a watchdog could change that.
        still_held = before.held and verdict.state is State.HANDS_OFF and not site.has_watchdog
        held = still_held or (self._live and verdict.state.holding)
        return ControllerState(memory, tuple(accounts), loops, interlocks, (), trips, held, release), decision

    def _checked(self, proposal: Proposal | PolicyFailure | None) -> Proposal | PolicyFailure | None:
        if isinstance(proposal, Proposal):
            values = proposal.setpoints
            if len(values) != len(self._site.controls) or not all(map(math.isfinite, values)):
                return PolicyFailure(f"it proposed {values}")
        return proposal

    def _findings(
        self, poll: Poll, found: list[Finding], tripped: Trips, guarded: Corrected | None, proposal: object
    ) -> list[Finding]:
        site, forecast = self._site, poll.forecast
        if self._safeguards.guard:
            found += findings.crossed(site, forecast.sensed)
        if guarded:
            found += [Finding(Cause.NO_SAFE_ACTION, f"for the {label}", zone) for zone, label in guarded.hopeless]
        found += findings.blind(site, forecast.sensed, tripped, found)
        if poll.stuck:
            missed = partial(self._planner.missed, poll)
            found += findings.unverified(site, poll.stuck, missed, tripped, found[:], poll.inputs.time_s)
        found += findings.unheard(site, poll.inputs.snapshot, poll.inputs.lapsed)
        if isinstance(proposal, PolicyFailure):
            found.append(Finding(Cause.POLICY_FAILED, proposal.reason))
        if self._safeguards.rectifier:
            found += [Finding(Cause.MODEL_ERROR, f"at the {bound.label}", bound.zone) for bound in forecast.surprised]
        return found

    def _wanted(
        self, verdict: Verdict, proposal: Proposal | PolicyFailure, loops: tuple[pid.Loop, ...], at: int
    ) -> float:
        """The most cooling that any zone of the control asks for (S6)."""
        control, states = self._site.controls[at], verdict.of(self._site.zones_served[at])
        if control.regulates is Regulates.STANDBY:
            return control.least_cooling
        fallback = loops[at].setpoint if control.fallback is None else control.fallback
        if isinstance(proposal, PolicyFailure) or State.POLICY not in states:
            return fallback
        proposed = proposal.setpoints[at]
        return control.more_cooling(fallback, proposed) if State.FALLBACK in states else proposed

    def _alarms(self, poll: Poll, verdict: Verdict, release: Action | None) -> tuple[str, ...]:
        site = self._site
        causes = [trip.finding for trip in verdict.active if trip.finding.cause not in (Cause.STARTING, Cause.OPERATOR)]
        alarms = [f.cause.meaning + ("" if f.zone is None else f" in {site.zones[f.zone].name}") for f in causes]
        alarms += [f"{site.controls[at].name} does not follow" for at in poll.stuck]
        for control, account, dew_c in zip(site.controls, poll.accounts, poll.dews_c, strict=True):
            if account.overridden:
                alarms.append(f"{control.name} was changed by someone else; `ack` takes it back")
            if must_warm(account, dew_c):
                alarms.append(f"{control.name} is too near the dew point")
        alarms += [
            f"{site.point_names[point]} is suspect: {why}"
            for seen in poll.forecast.sensed
            for point, why in seen.suspects
        ]
        if poll.forecast.dropped:
            alarms.append("the fitted model is set aside: check the sensors and `ack`, or `fit` again")
        if release is Action.RELEASE:
            alarms.append("a release waits for a zone to cool")
        return tuple(alarms)


def _release(before: Action | None, inputs: Inputs, *, hot: bool) -> Action | None:
    """An operator's release waits for hot zones to recover, unless forced (H3). Once in force, it stays."""
    if Action.FORCE_RELEASE in (before, *inputs.actions):
        return Action.FORCE_RELEASE
    if Action.RELEASE in (before, *inputs.actions):
        return Action.RELEASE if hot else Action.FORCE_RELEASE
    return None
