"""The daemon: a cycle each poll period until it is told to stop, and then the hand-back."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, closing, suppress

import structlog

from coolward.controller import Controller
from coolward.daemon import control, systemd
from coolward.daemon.calendar import housekeeping
from coolward.daemon.clock import Clock
from coolward.daemon.cycle import Cycle
from coolward.daemon.holder import Holder
from coolward.daemon.poller import Poller
from coolward.daemon.proposer import Proposer
from coolward.daemon.record import RecordFile
from coolward.daemon.state import StateFolder
from coolward.drivers.link import Links
from coolward.history.journal import Journal
from coolward.policies.policy import digest, open_policy
from coolward.site.decision import Action, Decision, Inputs
from coolward.site.errors import BadInput
from coolward.site.site import Mode, Site

HAND_BACK_S = 15.0
"""At shutdown, on top of the longest `settle`. What is left stays in the record, for `release` or the next start."""

log = structlog.get_logger()


class Daemon:
    def __init__(self, site: Site, mode: Mode, state: StateFolder, clock: Clock, rectifier: str = "best") -> None:
        """Raises `BadInput` if it may not start."""
        if mode is Mode.ADVISE:
            raise BadInput(f"{site.file}: mode: this version has no advise mode. Use shadow or live.")
        if mode is Mode.LIVE and site.heartbeat is None:  # H6
            mend = 'Add one, or say that the equipment has no watchdog with kind = "none".'
            raise BadInput(f"{site.file}: heartbeat: is missing, so the site cannot go live. {mend}")
        self._site, self._mode, self._state, self._clock = site, mode, state, clock
        self._policy = open_policy(site, site.policy)
        self._fitted = state.fitted(site, rectifier)
        self._asked: list[tuple[Action, asyncio.Future[Decision]]] = []
        self._holder: Holder | None = None
        self.stop = asyncio.Event()

    async def run(self, watch: Callable[[Inputs, Decision], None]) -> bool:
        """Whether everything was handed back."""
        site, live = self._site, self._mode is Mode.LIVE
        async with AsyncExitStack() as stack:
            stack.enter_context(self._state.locked())
            file = stack.enter_context(closing(RecordFile(self._state.record)))
            if file.record.entries and not live:  # H4
                mend = f"Run `coolward release --state {self._state.path}` first."
                raise BadInput(f"{self._state.record}: an earlier run has not handed back, and shadow cannot. {mend}")
            journal = stack.enter_context(closing(Journal(self._state.journal, site, self._mode, digest(self._policy))))
            stack.enter_context(housekeeping(journal, site))
            links = await stack.enter_async_context(aclosing(Links()))
            poller = stack.enter_context(closing(Poller(site, self._clock, links)))
            if live:
                self._holder = Holder(site, lambda wire: links.to(wire.connection, wire.timeout_s), file)
                settle_s = self._clock.real_s(max(c.settle_s for c in site.controls))
                stack.push_async_callback(self._holder.let_go, HAND_BACK_S + settle_s)
            await stack.enter_async_context(control.listen(self._state, self._obey))
            stack.callback(systemd.notify, "STOPPING=1")
            log.info("started", site=site.name, mode=self._mode, state=self._state.path, fitted=bool(self._fitted))
            if journal.set_aside:
                log.error("the journal was corrupt, and a new one has been started", kept_as=journal.set_aside)
            controller = Controller(site, live=live, fitted=self._fitted)
            await self._cycles(Cycle(site, controller, self._holder, journal), poller, journal, watch)
        return not file.record.entries

    async def _cycles(
        self, cycle: Cycle, poller: Poller, journal: Journal, watch: Callable[[Inputs, Decision], None]
    ) -> None:
        clock, proposer = self._clock, Proposer(self._site, self._policy)
        next_s, journal_error = clock.now_s(), None
        try:
            while not self.stop.is_set():
                snapshot = await poller.snapshot()
                time_s, asked, self._asked = clock.now_s(), self._asked, []
                actions = tuple(action for action, _ in asked)
                inputs, decision = cycle.run(time_s, time.time(), snapshot, proposer.collect(time_s), actions)
                if cycle.policy_is_due(time_s):
                    proposer.ask(time_s, snapshot)
                for _, answer in asked:
                    if not answer.done():
                        answer.set_result(decision)
                watch(inputs, decision)
                if journal.error != journal_error:
                    journal_error = journal.error
                    log.warning(
                        "the journal fails" if journal_error else "the journal works again", error=journal_error
                    )
                systemd.notify(f"READY=1\nWATCHDOG=1\nSTATUS={self._mode}, {decision.state}: {decision.reason}")
                next_s = max(next_s + self._site.poll_period_s, clock.now_s())
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.stop.wait(), clock.real_s(next_s - clock.now_s()))
        finally:
            proposer.interrupt()

    async def _obey(self, action: Action) -> control.Reply:
        answer: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        self._asked.append((action, answer))
        log.info("operator action", action=action)
        decision = await answer
        reply: control.Reply = {"state": decision.state, "reason": decision.reason, "outcomes": {}, "open": []}
        if holder := self._holder:
            await holder.idle()
            reply |= {"outcomes": holder.hand_back.outcomes, "open": [*holder.file.record.entries]}
        return reply
