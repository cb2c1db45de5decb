"""Listed points to the text of a site file that has devices and points, and suggestions for the rest."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from coolward.site.drafting.overlaps import overlaps
from coolward.site.drafting.roles import role_of, suggested_tables
from coolward.site.drafting.text import identifier, key, one_line, toml
from coolward.site.errors import BadInput, Mistake
from coolward.site.listing import LeftOut, Listed
from coolward.site.points import Point
from coolward.site.protocols import PROTOCOLS, protocol_of
from coolward.site.protocols.bacnet_units import unit_of
from coolward.site.quantities import conversion
from coolward.site.table import located
from coolward.site.templates import MOST_POINTS

_NO_UNIT = re.compile(r"|-+|n/?a|none|no[ -]?units?|enum(eration)?|state|status|bool(ean)?|binary|\w+( / \w+)+", re.I)
_MOST_COMMENT = 200


class Source(NamedTuple):
    """One device, as a list or the device itself describes it."""

    name: str
    keys: dict[str, Any]
    """`url`, and any others of a device."""
    points: Sequence[Listed]
    lines: Sequence[int] = ()
    """Of each point, if they come from a file."""


class Drafted(NamedTuple):
    name: str
    listed_as: str
    keys: dict[str, Any]
    suggested_role: str
    comment: str


@dataclass
class Draft:
    sources: list[Source]
    left_out: list[LeftOut]
    notes: list[str] = field(default_factory=list)
    points: dict[str, list[Drafted]] = field(init=False, default_factory=dict)
    """By the name of their device, in the order of `sources`."""

    def __post_init__(self) -> None:
        if (count := sum(len(source.points) for source in self.sources)) > MOST_POINTS:
            raise BadInput(f"There are {count:,} points, and a site's limit is {MOST_POINTS:,}. Take a part of them.")
        taken: dict[str, int] = {}
        for source in self.sources:
            device = identifier(source.name, "device", taken)
            self.points[device] = list(self._drafted(device, source))
        if not any(self.points.values()):
            reasons = [one_line(f"{name}: {why}") for name, why in self.left_out[:10]]
            raise BadInput("\n".join(["No point can be used, so nothing was written.", *reasons]))

    def _drafted(self, device: str, source: Source) -> Iterator[Drafted]:
        location, taken = PROTOCOLS[protocol_of(source.keys["url"])].location, dict[str, int]()
        kept = []
        for listed, line in zip_longest(source.points, source.lines):
            name, keys = identifier(listed.name, "point", taken), dict(listed.keys)
            unit = _site_unit(written := keys.pop("unit", ""))
            keys |= {"unit": unit} if unit else {}
            try:
                with located(""):
                    point = Point.with_part("location", location, keys | {"name": name, "device": 0})
            except BadInput as error:
                self.left_out.append(LeftOut(f"{listed.name} (line {line})" if line else listed.name, str(error)))
                continue
            kept.append(point)
            role = role_of(point, listed.name) or role_of(point, f"{listed.name} {listed.description}")
            remarks = [
                listed.name * (listed.name != name),
                listed.description,
                "listed as writable" * listed.commandable,
            ]
            remarks = [one_line(remark)[:_MOST_COMMENT] for remark in remarks]
            if unit is None:
                remarks.append(unknown := f"the unit {written[:40]!r} is unknown")
                self.notes.append(f"{device}.{name}: {unknown}, so it is read as a plain number. Add its `unit`.")
            comment = "; ".join(filter(None, [*remarks, role and f"suggested: {role}"]))
            yield Drafted(f"{device}.{name}", listed.name, keys, role, comment)
        self.notes += [f"{device}: {overlap}" for overlap in overlaps((device, point) for point in kept)]
        if kept and not any(listed.keys.get("unit") for listed in source.points):
            self.notes.append(f"{device}: its source gives no units, so no role is suggested. Add each `unit`.")

    def text(self, out: Path, origin: str) -> str:
        lines = [
            f"# A draft from {one_line(origin)}. It has no control and no heartbeat, so it can write nothing.",
            "# Run `coolward check` on it to read every point. Then finish the suggestions at the end.",
            *(f"# Note: {one_line(note)}" for note in self.notes),
            "",
            f"name = {toml(identifier(out.stem, 'site', {}).lstrip('_')[:60] or 'site')}",
            'mode = "shadow"',
        ]
        roles: dict[str, dict[str, list[str]]] = {}
        for source, (device, points) in zip(self.sources, self.points.items(), strict=True):
            lines += ["", f"[devices.{key(device)}]"]
            lines += [f"{key(name)} = {toml(value)}" for name, value in source.keys.items()]
            lines += ["", f"[devices.{key(device)}.points]"]
            for point in points:
                comment = f"  # {point.comment}" if point.comment else ""
                lines.append(f"{key(point.name.partition('.')[2])} = {toml(point.keys)}{comment}")
                if point.suggested_role:
                    roles.setdefault(device, {}).setdefault(point.suggested_role, []).append(point.name)
        if self.left_out:
            lines += ["", "# Left out:", *(f"#   {one_line(f'{name}: {why}')}" for name, why in self.left_out)]
        lines += [
            "",
            "# Suggestions, guessed from names and units alone. Check each against the equipment, replace every ?,",
            "# and take away one leading #. A point becomes writable only when you name it in a control.",
            "",
            *(line and f"# {line}" for line in suggested_tables(roles)),
        ]
        if len((text := "\n".join(lines) + "\n").encode()) > 10_000_000:
            raise BadInput(f"{out}: would be larger than a site file's limit of 10 MB. Take a part of the points.")
        return text


def _site_unit(written: str) -> str | None:
    """As a site file spells it. Empty for a state, and None for one that is unknown."""
    if _NO_UNIT.fullmatch(written) and not re.search(r"/ (s|min|h)$", written):
        return ""
    if not written.isdecimal() and (unit := unit_of(written)) is not None:
        return unit
    with suppress(Mistake):
        conversion(unit := re.sub(r"(?i)^(?:deg(?:rees?)?\.?|°|º) ?([cf])$", lambda m: f"deg{m[1].upper()}", written))
        return unit
    return None
