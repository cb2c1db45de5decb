"""Tables written once and stamped out: `each = { n = "1..12" }` fills `{n}` and `{2*n+100}` in name and values."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from coolward.site.errors import Mistake

MOST_POINTS = 20_000
MOST_STAMPED_MB = 10

_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})")
_CHOICE = re.compile(r"[^{}\[\]]{1,100}")
_SLOT = re.compile(r"\{(?:(\d{1,9}) *\* *)?(\w+) *(?:([-+]) *(\d{1,9}))?\}")


def stamp(name: str, table: Any) -> Iterator[tuple[str, Any]]:
    """The tables that `table` stands for, with their names. One without `each` stands for itself."""
    if not isinstance(table, dict) or "each" not in table:
        yield name, table
        return
    body = dict(table)
    if not isinstance(each := body.pop("each"), dict):
        raise Mistake('must be a table. Write it like { n = "1..12" }.', "each")
    count, choices = 1, []
    for written in each.values():
        choices.append(_choices(written))
        _refuse_too_many(count := count * len(choices[-1]))
    if count * len(repr(body)) > MOST_STAMPED_MB * 1_000_000:
        raise Mistake(f"makes more than the limit of {MOST_STAMPED_MB} MB of tables. Narrow the range.", "each")
    for chosen in itertools.product(*choices):
        slots = dict(zip(each, chosen, strict=True))
        yield fill(name, slots), fill(body, slots)


def _refuse_too_many(count: int) -> None:
    if count > MOST_POINTS:
        raise Mistake(f"makes {count:,} tables, and the limit is {MOST_POINTS:,}. Narrow the range.", "each")


def _choices(written: Any) -> list[str]:
    if isinstance(written, list) and written and all(_CHOICE.fullmatch(str(choice)) for choice in written):
        return [str(choice) for choice in written]
    match = _RANGE.fullmatch(str(written))
    if not match or int(match[1]) > int(match[2]):
        raise Mistake(f'{written!r} is not a range. Write it like "1..12", "01..12" or ["a", "b"].', "each")
    numbers = range(int(match[1]), int(match[2]) + 1)
    _refuse_too_many(len(numbers))
    return [str(number).zfill(len(match[1])) for number in numbers]


def fill(written: Any, slots: dict[str, str]) -> Any:
    """`written` with its slots filled. Slots of other names are left for a template further in."""

    def replace(slot: re.Match[str]) -> str:
        times, name, sign, plus = slot.groups()
        if name not in slots:
            return slot[0]
        if not (times or plus):
            return slots[name]
        if not slots[name].isdecimal():
            raise Mistake(f"{slot[0]} does arithmetic on {slots[name]!r}. Give {name} a range of numbers.", "each")
        return str(int(times or 1) * int(slots[name]) + int(f"{sign}{plus}" if plus else 0))

    match written:
        case str():
            return _SLOT.sub(replace, written)
        case list():
            return [fill(item, slots) for item in written]
        case dict():
            return {fill(key, slots): fill(value, slots) for key, value in written.items()}
    return written
