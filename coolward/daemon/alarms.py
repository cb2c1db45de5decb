"""Troubles become alarms: after their delay, one to a cause, and each step of their life on record."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from coolward.safety.alarms import Priority, Trouble, patience_s
from coolward.site.site import Site

type Note = Callable[[str, dict[str, Any]], None]
"""Records an event of some kind."""


@dataclass
class Alarm:
    text: str
    priority: Priority
    since_utc_s: float
    acknowledged_by: str | None = None

    def shown(self) -> dict[str, Any]:
        return vars(self) | {"priority": self.priority.name.lower()}


class Alarms:
    def __init__(self, note: Note) -> None:
        self._note = note
        self._active: dict[str, Alarm] = {}
        self._since_s: dict[str, float] = {}
        self._dead_s: dict[str, float] = {}
        """When each device was last seen to be dead."""

    @property
    def active(self) -> list[Alarm]:
        return sorted(self._active.values(), key=lambda alarm: -alarm.priority)

    @property
    def summary(self) -> int:
        return max((alarm.priority for alarm in self._active.values()), default=0)

    def update(self, site: Site, time_s: float, utc_s: float, troubles: Iterable[Trouble], dead: list[str]) -> None:
        """`dead` names the devices that do not answer."""
        self._dead_s |= dict.fromkeys(dead, time_s)
        causes = {cause.text: cause for cause in self._causes(site, time_s, [*troubles], dead)}
        self._since_s = {text: self._since_s.get(text, time_s) for text in causes}
        for text in [text for text in self._active if text not in causes]:
            self._record("alarm cleared", self._active.pop(text))
        for text, cause in causes.items():
            alarm = self._active.get(text)
            if time_s - self._since_s[text] >= cause.delay_s and (alarm is None or cause.priority > alarm.priority):
                self._active[text] = Alarm(text, cause.priority, utc_s)  # one that worsens asks for attention again
                self._record("alarm", self._active[text])

    def acknowledge(self, who: str) -> None:
        for alarm in self._active.values():
            if not alarm.acknowledged_by:
                alarm.acknowledged_by = who
                self._record("alarm acknowledged", alarm)

    def _causes(self, site: Site, time_s: float, troubles: list[Trouble], dead: list[str]) -> Iterator[Trouble]:
        """A dead device stands for all that it explains, at the highest priority of those."""
        priorities = dict.fromkeys(dead, Priority.HIGH)
        texts = {trouble.text for trouble in troubles}
        lately_s = time_s - site.dwell_s - patience_s(site)  # the trips that it caused outlast it by the dwell
        blamable = {d.name for d in site.devices if self._dead_s.get(d.name, -math.inf) >= lately_s}
        for trouble in troubles:
            read = site.behind(trouble.points) if blamable else ()
            blamed = blamable & {site.devices[site.points[at].device].name for at in read if at < len(site.points)}
            for name in blamed.intersection(dead):
                priorities[name] = max(priorities[name], trouble.priority)
            if not blamed and trouble.part_of not in texts:
                yield trouble
        for name, priority in priorities.items():
            yield Trouble(f"{name} does not answer", priority, delay_s=patience_s(site))

    def _record(self, kind: str, alarm: Alarm) -> None:
        shown = alarm.shown()
        self._note(kind, {"alarm": shown.pop("text")} | shown)
