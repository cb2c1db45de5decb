"""Handing back a part of the record while the rest stays ours."""

from collections.abc import Callable
from dataclasses import dataclass, field

from coolward.daemon.handback import HandBack
from coolward.daemon.record import Entry, Record, Wire

_MARK = " (dropped)"


@dataclass
class PartHandBack(HandBack):
    covers: Callable[[str], bool] = field(kw_only=True)

    @property
    def unfinished(self) -> list[str]:
        return [*filter(self.covers, super().unfinished)]


def is_dropped(entry: str) -> bool:
    return entry.endswith(_MARK)


def origin(entry: str) -> str:
    """The name of the entry that it was set apart from, or else its own."""
    return entry.removesuffix(_MARK)


def set_apart(record: Record, wanted: list[Wire]) -> None:
    """Moves each point that is not among `wanted` to an entry of its own, for which `is_dropped` holds."""
    entries = record.entries
    for name, entry in [item for item in entries.items() if not is_dropped(item[0])]:
        for point, target in [*entry.targets.items()]:
            if not any(map(target.wire.is_at, wanted)):
                del entry.targets[point]
                while any(point in other.targets for other in entries.values()) or not is_dropped(point):
                    point += _MARK  # the new file may give the old name to another address
                lags, target.wire = target.lags, target.wire.model_copy(update={"name": point})
                target.witness = target.witness if lags else target.wire
                heir = entries.setdefault(name + _MARK, Entry(hot=entry.hot))
                heir.targets[point] = target
                heir.inherit(entry)
        if not entry.targets:
            del entries[name]
    # An enable point that a remaining control shares is left to that control's hand-back.
    needed = [step for name, entry in entries.items() if not is_dropped(name) for step in entry.release]
    for name in filter(is_dropped, entries):
        entries[name].release = [step for step in entries[name].release if step not in needed]
