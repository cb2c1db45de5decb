"""Carries decisions out: takes the site over, writes, beats and hands back. Shadow mode has none of this (M1)."""

import asyncio
import math
from collections.abc import Coroutine, Hashable, Iterator
from dataclasses import replace
from typing import Any

import structlog

from coolward.daemon import record, summary, takeover
from coolward.daemon.dropped import PartHandBack, is_dropped, set_apart
from coolward.daemon.handback import LinkTo, in_force, write
from coolward.daemon.pulse import Pulse
from coolward.daemon.record import Entry, RecordFile, Target, Wire
from coolward.drivers.link import LinkError, Masked
from coolward.site.decision import Decision, State, Write, WriteResult
from coolward.site.site import Site
from coolward.site.snapshot import Floats, Snapshot

DISK_WAIT_S = 5.0
"""After this, a write that takes cooling away is given up."""
NOTE_WAIT_S = 0.05
"""A write that adds cooling gives the record this long to learn its value, so that a crash cannot disown it."""
DEW_WAIT_S = 1.0
"""Water is lifted off the dew point after this, whether or not the decision is on disk (S4)."""
LONGEST_RETRY_S = 30.0

log = structlog.get_logger()


class Holder:
    """`act` starts the work and returns, so that no device can delay the next poll."""

    def __init__(self, site: Site, link_to: LinkTo, file: RecordFile) -> None:
        self._link_to, self.file = link_to, file
        self._wire_up(site)
        self._dismissed = False
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._results: list[WriteResult] = []
        self._seen: Floats
        self._state: State | None = None
        self._hot_zones: tuple[int, ...] | None = None
        self._overridden: tuple[int, ...] = ()
        self._beneath: set[int] = set()
        """Overridden controls under which a priority of ours may still lie."""
        self._synced: set[str] = set()
        """The points whose found value and priority are on disk."""
        self._disk_failed = False
        self._requests: dict[int, int] = {}
        self.hand_back = PartHandBack(file, link_to, covers=self._goes_back)
        self._dropping = PartHandBack(file, link_to, covers=is_dropped)
        self._retry_s = self._retry_at_s = 0.0

    def _wire_up(self, site: Site) -> None:
        """What the record holds and `site` does not name is set apart, to be handed back (H2, H4)."""
        self._site, self._pulse = site, Pulse(site)
        written = [point for control in site.controls for point in control.points]
        written += [step.point for control in site.controls for step in control.acquire + control.commit]
        written += [loop.requests for loop in site.loops if loop.requests is not None]
        self._summary = None
        if (shown := site.facility.alarm_summary) is not None:
            self._summary = summary.Summary(site, shown, self._link_to, self.file)
            written.append(shown)
        self._wires = {at: record.wire(site, at) for at in written} | self._pulse.wires
        set_apart(self.file.record, [*self._wires.values()])

    def reload(self, site: Site, time_s: float) -> None:
        """Goes on holding, under another site file. What that no longer names is handed back."""
        self._cancel(*self._tasks)
        places = {control.name: at for at, control in enumerate(site.controls)}
        named = [(self._site.controls[result.control].name, result) for result in self._results]
        self._results = [replace(result, control=places[name]) for name, result in named if name in places]
        pulse, synced = self._pulse, [wire for wire in self._wires.values() if wire.name in self._synced]
        self._wire_up(site)
        self._pulse.restart(time_s, holding=self._holding)
        self._pulse.inherit(pulse)
        self._dropping = PartHandBack(self.file, self._link_to, covers=is_dropped)
        self._hot_zones, self._overridden, self._beneath, self._requests = None, (), set(), {}
        self._retry_s, self._retry_at_s = 0.0, -math.inf
        if self._holding:
            for at in range(len(site.controls)):
                for member in self._members(at):  # now, so that what is synced can be written under its new name
                    takeover.adopt(self.file.record, *member)
            same = {wire.name for wire in self._wires.values() if any(map(wire.shares_slot, synced))}
            self._synced = same & self._recorded()
            self._start("take over", self._take_over())

    @property
    def _holding(self) -> bool:
        return self._state is not None and self._state.holding

    @property
    def owed(self) -> list[str]:
        """The entries of the record that should have been handed back by now."""
        return [] if self._state is State.HANDS_OFF else [*filter(self._returning.covers, self.file.record.entries)]

    @property
    def finished(self) -> bool:
        """Whether it could be done away with, and leave nothing behind."""
        return not (self._holding or self._tasks or self.file.record.entries)

    @property
    def _returning(self) -> PartHandBack:
        return self._dropping if self._holding else self.hand_back

    def _goes_back(self, entry: str) -> bool:
        return entry != summary.ENTRY or self._dismissed or not self._summary

    def dismiss(self, *, dismissed: bool) -> None:
        """Whether an operator has released the site. Then even the alarm summary is handed back."""
        if dismissed and not self._dismissed:
            self._cancel("summary")
            self._retry_at_s = -math.inf
        self._dismissed = dismissed

    def announce(self, priority: int, time_s: float) -> None:
        """Also while the supervisor has released the site, which is when the BMS most needs to know."""
        if self._summary and self._state is not State.HANDS_OFF and not self._dismissed:
            self._start("summary", self._summary.show(priority, time_s))

    def results(self) -> tuple[WriteResult, ...]:
        results, self._results = self._results, []
        return tuple(results)

    def lapsed(self, time_s: float) -> tuple[int, ...]:
        return self._pulse.lapsed(time_s)

    def act(self, decision: Decision, snapshot: Snapshot, stored: asyncio.Future[bool] | None) -> None:
        """`stored` tells when the decision is on disk; None if there is no journal."""
        self._seen = snapshot.values
        self._watch_disk()
        self._follow(decision.state, decision.time_s)
        if decision.hot_zones != self._hot_zones:
            self._hot_zones = decision.hot_zones
            self._stop_easing()
            self._mark_hot()
            self.file.save()
        if decision.overridden != self._overridden:
            self._overridden = decision.overridden
            self._beneath = {*decision.overridden}
            for target in (target for at in decision.overridden for target in self._targets(at)):
                target.settle()
            self.file.save()
        may_hand_back = decision.state is not State.HANDS_OFF and "take over" not in self._tasks
        if may_hand_back and decision.time_s >= self._retry_at_s and self._returning.unfinished:
            self._retry_s = min(2 * self._retry_s or self._site.poll_period_s, LONGEST_RETRY_S)
            self._retry_at_s = decision.time_s + self._retry_s
            self._start("hand back", self._attempt_hand_back())
        if not decision.state.holding:
            return
        if not self._synced:
            self._start("take over", self._take_over())
        self._write_all(decision, stored)
        for at in [*self._beneath]:
            self._start(("give way", at), self._give_way(at))
        if self._synced:
            self._beat(decision.time_s)
            for at, count in enumerate(decision.requests):
                if (asked := self._site.loops[at].requests) is not None and self._requests.get(at) != count:
                    self._start(("requests", at), self._request(at, asked, count))

    def force(self) -> None:
        """The next hand-back restores everything, hot or not."""
        self.hand_back.force, self._retry_at_s = True, -math.inf

    async def idle(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def let_go(self, within_s: float) -> None:
        """At shutdown. Under `hands_off` nothing is written, and the record stays open."""
        self._cancel(*self._tasks)
        self._state, self._dismissed = State.RELEASED, True
        if not self.file.record.hands_off:
            await self.hand_back.finish(within_s)
        self._report()

    def _watch_disk(self) -> None:
        """A failure is logged once, and the record is tried again at each poll."""
        if error := self.file.error:
            if not self._disk_failed:
                log.error("the hand-back record cannot be written", error=str(error))
            self.file.save()
        self._disk_failed = bool(error)

    def _follow(self, state: State, time_s: float) -> None:
        before, self._state = self._state, state
        if state is before or (before is not None and before.holding and state.holding):
            return
        self._cancel(*self._tasks)
        self._synced, self._requests = set(), {}
        self._pulse.restart(time_s, holding=state.holding)
        force = self.hand_back.force and not state.holding
        self.hand_back = PartHandBack(self.file, self._link_to, force, covers=self._goes_back)
        self._retry_s, self._retry_at_s = 0.0, -math.inf
        self.file.record.hands_off = state is State.HANDS_OFF
        self.file.save()

    def _start(self, key: Hashable, work: Coroutine[Any, Any, Any]) -> None:
        """Unless the same work is still under way."""
        if key in self._tasks:
            work.close()
        elif not (task := asyncio.create_task(work, eager_start=True)).done():
            self._tasks[key] = task
            task.add_done_callback(lambda done: self._tasks.get(key) is done and self._tasks.pop(key))

    def _cancel(self, *keys: Hashable) -> None:
        for key in keys:
            if task := self._tasks.pop(key, None):
                task.cancel()

    async def _attempt_hand_back(self) -> None:
        before = dict(self._returning.outcomes)
        await self._returning.attempt()
        if self._returning.outcomes != before:
            self._report()

    def _report(self) -> None:
        if owed := self.owed:
            log.warning("hand-back is unfinished", outcomes=self._returning.outcomes, open=owed)
        elif self._returning.outcomes:
            log.info("handed back", outcomes=self._returning.outcomes)

    def _targets(self, control: int) -> list[Target]:
        entry = self.file.record.entries.get(self._site.controls[control].name, Entry())
        return [target for name, target in entry.targets.items() if name in self._synced]

    def _mark_hot(self) -> None:
        for control, zones in zip(self._site.controls, self._site.zones_served, strict=True):
            if entry := self.file.record.entries.get(control.name):
                entry.hot = not set(zones).isdisjoint(self._hot_zones or ())

    async def _take_over(self) -> None:
        await asyncio.gather(*(self._learn(at) for at in range(len(self._site.controls))))
        await self._sync()

    async def _sync(self) -> OSError | None:
        self._mark_hot()
        names = self._recorded()
        if not (error := await self.file.save()):
            self._synced = names
        return error

    def _recorded(self) -> set[str]:
        """The points that the record holds as this site file has them."""
        entries = [entry for name, entry in self.file.record.entries.items() if name != summary.ENTRY]
        held = {name: target.wire for entry in entries for name, target in entry.targets.items()}
        return {wire.name for wire in self._wires.values() if wire.name in held and wire.shares_slot(held[wire.name])}

    def _members(self, at: int) -> Iterator[tuple[str, Entry, Target]]:
        site, control = self._site, self._site.controls[at]
        for place in range(len(control.points)):
            yield control.name, record.entry(site, control), record.target(site, control, place)

    async def _learn(self, at: int) -> None:
        """A point that cannot be read is not recorded, so not written. The next write tries again."""
        await asyncio.gather(*(takeover.enter(self.file.record, self._link_to, *each) for each in self._members(at)))

    async def _give_way(self, control: int) -> None:
        """S7. The units of a team that still follow us keep their cooling."""
        alone = len(self._site.controls[control].points) == 1

        async def relinquish(wire: Wire) -> bool:
            try:
                if alone or await self._link_to(wire).is_masked(wire.location):
                    await self._link_to(wire).relinquish(wire.location)
            except LinkError:
                return False  # the next poll tries again
            return True

        if all(await asyncio.gather(*(relinquish(target.wire) for target in self._targets(control) if target.ours))):
            self._beneath.discard(control)

    def _stop_easing(self) -> None:
        """What an earlier decision would take away no longer stands."""
        self._cancel(*(("ease", at) for at in range(len(self._site.controls))))

    def _write_all(self, decision: Decision, stored: asyncio.Future[bool] | None) -> None:
        if decision.writes:
            self._stop_easing()
        for order in decision.writes:
            was = decision.in_force[order.control]
            kind = "add" if order.adds_cooling else "warm" if order.urgent else "ease"
            self._start((kind, order.control), self._write(order, was, stored))

    async def _write(self, order: Write, was: float, stored: asyncio.Future[bool] | None) -> bool:
        try:
            seen = self._seen
            await self._prepare(order, was, stored)
            await self._send(order, seen)
        except (LinkError, OSError) as error:
            why = str(error) or "the disk is too slow"
            self._results.append(WriteResult(order.control, order.value, why, isinstance(error, Masked)))
            return False
        self._results.append(WriteResult(order.control, order.value))
        return True

    async def _prepare(self, order: Write, was: float, stored: asyncio.Future[bool] | None) -> None:
        """Whatever must be on disk, or verified, before this write (H1, G4, G5)."""
        control = self._site.controls[order.control]
        adding = [self._tasks[key] for at in range(len(self._site.controls)) if (key := ("add", at)) in self._tasks]
        points = [self._site.points[at] for at in control.points]
        synced = [point.name in self._synced for point in points]
        if not all(synced) and (taking := self._tasks.get("take over")):
            hurried = any(synced) and (order.adds_cooling or order.urgent)
            await asyncio.wait([taking], timeout=NOTE_WAIT_S if hurried else None)
        if not any(point.name in self._synced for point in points):
            await self._learn(order.control)
            if error := await self._sync():
                raise error
        elif any(point.name not in self._synced for point in points):
            self._start(("learn", order.control), self._take_over())  # a unit that was away must not delay the rest
        for point in points:
            if point.name in self._synced:
                target = self.file.record.entries[control.name].targets[point.name]
                if target.ours and abs((was - point.offset) / point.gain - target.ours[-1]) <= target.tolerance:
                    target.settle()
                target.note(point.raw(order.value))
        noted = self.file.save()
        if order.adds_cooling or order.urgent:
            waits: list[asyncio.Future[Any]] = [noted] if order.adds_cooling or stored is None else [noted, stored]
            if not all(wait.done() for wait in waits):
                await asyncio.wait(waits, timeout=NOTE_WAIT_S if order.adds_cooling else DEW_WAIT_S)
            return
        async with asyncio.timeout(DISK_WAIT_S):
            if await noted or not (stored is None or await stored):
                raise OSError("its decision could not be stored")
        if (pulse := self._pulse).wires and not pulse.armed:  # a watchdog may arm only at its first pulse
            self._beat(min(pulse.heard_s.values()))
            await asyncio.gather(
                *(asyncio.shield(task) for at in pulse.wires if (task := self._tasks.get(("beat", at))))
            )
            if not pulse.armed:
                raise LinkError("the BMS has yet to hear a heartbeat")
        # Those that failed before this write started have left their results.
        if not all([await asyncio.shield(task) for task in adding]) or any(result.error for result in self._results):
            raise LinkError("cooling that had to come first was not verified")

    async def _send(self, order: Write, seen: Floats) -> None:
        control = self._site.controls[order.control]
        points = [at for at in control.points if self._site.points[at].name in self._synced]
        if not points:
            raise LinkError("its setpoint could not be read for the hand-back record")
        for step in control.acquire:
            wire = self._wires[step.point]
            if not wire.readable or await self._link_to(wire).read(wire.location) != step.value:
                await write(self._link_to, wire, step.value)
        errors = await asyncio.gather(*(self._put(order, at, seen) for at in points), return_exceptions=True)
        if not all(errors):
            for step in control.commit:
                await write(self._link_to, self._wires[step.point], step.value, read_back=False)
        for error in filter(None, errors):
            raise error

    async def _put(self, order: Write, at: int, seen: Floats) -> None:
        """A person's change since the decision's poll must not be written over before the next poll sees it (S7)."""
        point, wire = self._site.points[at], self._wires[at]
        entry = self.file.record.entries[self._site.controls[order.control].name]
        target = entry.targets[point.name]
        if not (target.lags or math.isnan(seen[at])):
            now, known = await in_force(self._link_to, target), [point.raw(seen[at]), *(target.ours or ())]
            if all(abs(now - raw) > target.tolerance for raw in known):
                raise LinkError(f"{point.name} has just been changed by someone else")
        await takeover.write_recorded(self.file.record, self._link_to, wire, point.raw(order.value))

    def _beat(self, time_s: float) -> None:
        for point in self._pulse.wires:
            pulse = self._pulse.send(self.file.record, self._link_to, point, self._seen[point], time_s)
            self._start(("beat", point), pulse)

    async def _request(self, loop: int, point: int, count: int) -> None:
        wire = self._wires[point]
        if wire.name not in self._synced:
            name = f"{self._site.loops[loop].name} requests"
            await takeover.enter_signal(self.file.record, self._link_to, name, wire)
            await self._sync()
        if wire.name in self._synced:
            try:
                await takeover.write_recorded(
                    self.file.record, self._link_to, wire, self._site.points[point].raw(count)
                )
            except LinkError:
                return  # the next poll tries again
            self._requests[loop] = count
