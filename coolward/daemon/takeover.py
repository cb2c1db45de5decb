"""How a point enters the hand-back record, and moves in it to another name or priority (H1, H4)."""

from coolward.daemon.handback import LinkTo, in_force, write
from coolward.daemon.record import Entry, Record, Target, Wire
from coolward.drivers.link import LinkError


def adopt(record: Record, name: str, new: Entry, target: Target) -> bool:
    """Whether the record had the point. What it holds stands: by now the equipment may be showing our own values."""
    entries = record.entries
    if name in entries:
        new.inherit(entry := entries[name])
        entry.commit, entry.release, entry.claims = new.commit, new.release, new.claims
    for owner, entry in [*entries.items()]:
        for old in [old for old in entry.targets.values() if old.wire.is_at(target.wire)]:
            target.found, target.ours = old.found, old.ours
            del entry.targets[old.wire.name]  # the site file may have renamed it
            heir = entries.setdefault(name, new)
            heir.targets[target.wire.name] = target
            heir.inherit(entry)
            if not old.wire.shares_slot(target.wire):
                heir.claims.append(old.wire)
            if not entry.targets:
                del entries[owner]
    return target.wire.name in entries.get(name, new).targets


async def enter(record: Record, link_to: LinkTo, name: str, new: Entry, target: Target) -> bool:
    """Whether it is in the record now, though not yet on disk. If not, it may not be written."""
    if not adopt(record, name, new, target):
        try:
            target.found = await in_force(link_to, target)
        except LinkError:
            return False
        record.entries.setdefault(name, new).targets.setdefault(target.wire.name, target)
    record.entries[name].kept = False
    return True


async def enter_signal(record: Record, link_to: LinkTo, name: str, wire: Wire) -> bool:
    """For a point that nobody else writes."""
    return await enter(record, link_to, name, Entry(), Target(wire=wire, witness=wire, ours=None))


async def give_up_earlier(record: Record, link_to: LinkTo, wire: Wire) -> None:
    """Our priority under any earlier site file, which could mask a write."""
    if wire.priority is not None:
        claims = [old for entry in record.entries.values() for old in entry.claims if old.priority != wire.priority]
        for old in filter(wire.is_at, claims):
            await link_to(old).relinquish(old.location)


async def write_recorded(record: Record, link_to: LinkTo, wire: Wire, raw: float) -> None:
    await give_up_earlier(record, link_to, wire)
    await write(link_to, wire, raw)
