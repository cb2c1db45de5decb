"""Giving the equipment back, from the record alone (H2, H3). The only writes that do not pass the gate."""

import asyncio
import math
from collections.abc import Callable, Hashable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress

from coolward.daemon.record import LAST_WAIT_S, Entry, RecordFile, Target, Wire
from coolward.drivers.link import Link, LinkError, Masked, Unanswered

type LinkTo = Callable[[Wire], Link]

_PATIENCE = 8
"""Attempts to wait for feedback before a write that was taken is sent again. Such registers may wear out."""
_SAVE_WAIT_S = 0.2
"""A stalled disk must not hold up the next attempt."""


async def write(link_to: LinkTo, wire: Wire, raw: float, *, read_back: bool = True) -> None:
    await link_to(wire).write(wire.location, raw, read_back=read_back and wire.readable)


async def in_force(link_to: LinkTo, target: Target) -> float:
    raw = await link_to(target.witness).read(target.witness.location) * target.gain + target.offset
    if not math.isfinite(raw):
        raise LinkError(f"{target.witness.name} holds no number")
    return raw


class _RollCall:
    """One read of each device, all at once, so that the dead cost an attempt one timeout between them."""

    def __init__(self, link_to: LinkTo, entries: Iterable[Entry], turn: int) -> None:
        devices: dict[Hashable, list[Wire]] = {}
        for wire in (wire for entry in entries for wire in entry.wires if wire.readable):
            devices.setdefault(wire.connection, []).append(wire)
        self._link_to = link_to
        # Points take turns, so that one which never answers cannot condemn its device.
        self._calls = {
            device: asyncio.create_task(self._silence(wires[turn % len(wires)])) for device, wires in devices.items()
        }

    async def wait_for(self, wire: Wire) -> None:
        """Raises `Unanswered` if its device did not answer."""
        if (call := self._calls.get(wire.connection)) and (why := await call) is not None:
            raise Unanswered(why)

    def close(self) -> None:
        for call in self._calls.values():
            call.cancel()

    async def _silence(self, wire: Wire) -> str | None:
        try:
            await self._link_to(wire).read(wire.location)
        except LinkError as error:
            return str(error) if isinstance(error, Unanswered) else None  # a refusal is an answer
        return None


@dataclass
class HandBack:
    """One hand-back, over as many attempts as it takes."""

    file: RecordFile
    link_to: LinkTo
    force: bool = False
    outcomes: dict[str, str] = field(default_factory=dict)
    """What became of each entry so far, in words."""
    _attempts: int = 0
    _sent: dict[str, int] = field(default_factory=dict)
    _tried: set[str] = field(default_factory=set)
    _roll: _RollCall = field(init=False)

    @property
    def unfinished(self) -> list[str]:
        """The entries that another attempt could close."""
        return [name for name, entry in self.file.record.entries.items() if self.force or not entry.kept]

    async def attempt(self) -> None:
        """Goes on past any device that fails. Cooling is added before it is taken away (G4)."""
        entries, names = self.file.record.entries, self.unfinished
        self._roll = _RollCall(self.link_to, (entries[name] for name in names), self._attempts)
        with closing(self._roll):
            await asyncio.gather(*(self._restore(name, entries[name], adding_only=True) for name in names))
            restored = await asyncio.gather(*(self._restore(name, entries[name]) for name in names))
            await self._close(names, {*compress(names, restored)})
        self._tried.update(names)
        self._attempts += 1
        await asyncio.wait([self.file.save()], timeout=_SAVE_WAIT_S)

    async def _close(self, names: list[str], restored: set[str]) -> None:
        """Entries may share an enable point, so none is dropped before every value has had its turn."""
        entries = self.file.record.entries
        needed = [step for entry in entries.values() if entry.kept and not self.force for step in entry.release]
        waiting = [step for name in {*names} - restored - self._tried for step in entries[name].release]
        claimants = dict(entries)
        for name in names:
            entry = entries[name]
            written = any(target.ours for target in entry.targets.values())
            steps = [step for step in entry.release if written and step not in needed]
            if any(step in waiting for step in steps):
                continue
            released = await self._run(name, steps)
            if name in restored:
                del claimants[name]
                shared = [wire for other in claimants.values() for wire in other.claims]
                freed = [await self._relinquish(name, wire) for wire in entry.claims if wire not in shared]
                if released and None not in freed:
                    del entries[name]

    async def _restore(self, name: str, entry: Entry, *, adding_only: bool = False) -> bool:
        """Whether every point is relinquished, verified as found, or a person's."""
        self.outcomes[name], entry.kept = "restored", False
        targets = [target for target in entry.targets.values() if not (adding_only and target.cools_more)]
        freed = await asyncio.gather(*(self._relinquish(name, target.wire) for target in targets))
        if any(freed) and not await self._run(name, entry.commit, read_back=False):
            freed[freed.index(True)] = None
        if freed and all(freed):
            self.outcomes[name] = "relinquished"
        targets = [target for target, is_free in zip(targets, freed, strict=True) if is_free is False]
        due = await asyncio.gather(*(self._is_due(name, entry, target, adding_only) for target in targets))
        moved = [target for target, is_due in zip(targets, due, strict=True) if is_due]
        if moved:
            unsent = [
                target for target in moved if self._sent.get(target.wire.name, -math.inf) + _PATIENCE <= self._attempts
            ]
            taken = await asyncio.gather(*(self._run(name, [(target.wire, target.found)]) for target in unsent))
            if unsent and await self._run(name, entry.commit, read_back=False):
                for target in compress(unsent, taken):
                    if target.lags:
                        target.note(target.found)
                        self._sent[target.wire.name] = self._attempts
            due += await asyncio.gather(*(self._is_due(name, entry, target, adding_only) for target in moved))
        if (late := any(due[len(targets) :])) and self.outcomes[name] == "restored":
            self.outcomes[name] = "not restored: the equipment does not show the value yet"
        return not (late or None in due or None in freed or entry.kept)

    async def _relinquish(self, name: str, wire: Wire) -> bool | None:
        """Whether the point has priorities. None if we cannot tell, or ours may still be there."""
        try:
            await self._roll.wait_for(wire)
            return await self.link_to(wire).relinquish(wire.location)
        except LinkError as error:
            self.outcomes[name] = f"not restored: {error}"
            return None

    async def _is_due(self, name: str, entry: Entry, target: Target, adding_only: bool) -> bool | None:
        """Whether the found value has to be written. None if we cannot tell."""
        try:
            await self._roll.wait_for(target.witness)
            now = await in_force(self.link_to, target)
        except LinkError as error:
            self.outcomes[name] = f"not restored: {error}"
            return None
        if target.lags and target.ours and abs(now - target.found) <= target.tolerance:
            now = target.ours[-1]  # it may still be on its way
        if abs(now - target.found) <= target.tolerance:
            return False
        if target.ours is not None and all(abs(now - raw) > target.tolerance for raw in target.ours):
            self.outcomes[name] = "left alone: someone else has changed it"
            return False
        eases = target.cools * (now - target.found) > 0
        if eases and entry.hot and not self.force:
            self.outcomes[name], entry.kept = "kept, because a zone is hot; `release --force` restores it", True
            return False
        return not (eases and adding_only)

    async def _run(self, name: str, steps: list[tuple[Wire, float]], *, read_back: bool = True) -> bool:
        done = True
        for wire, raw in steps:
            try:
                await self._roll.wait_for(wire)
                await write(self.link_to, wire, raw, read_back=read_back)
            except Masked:
                pass  # the point is a person's, and our slot beneath theirs is among the claims
            except LinkError as error:
                self.outcomes[name], done = f"not restored: {error}", False
        return done

    async def finish(self, within_s: float) -> None:
        """Attempts until nothing is left to do, or time runs out."""
        try:
            async with asyncio.timeout(within_s):
                await self.attempt()
                pause_s = 0.2
                while self.unfinished:
                    await asyncio.sleep(pause_s := min(2 * pause_s, 5))
                    await self.attempt()
        except TimeoutError:
            for name in self.unfinished:
                if not self.outcomes.get(name, "").startswith("not"):
                    self.outcomes[name] = "not restored: no answer in time"
        await asyncio.wait([self.file.save()], timeout=LAST_WAIT_S)
