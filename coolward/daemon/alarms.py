"""Troubles become alarms: after their delay, one to a cause, and each step of their life on record."""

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
        self._silent_since_s: dict[str, float] = {}
        self._dead_s: dict[str, float] = {}
        """When each device was last seen to have been silent for long enough to raise its alarm."""
        self._latched: list[Trouble] = []

    @property
    def active(self) -> list[Alarm]:
        return sorted(self._active.values(), key=lambda alarm: -alarm.priority)

    @property
    def summary(self) -> int:
        return max((alarm.priority for alarm in self._active.values()), default=0)

    def update(self, site: Site, time_s: float, utc_s: float, troubles: Iterable[Trouble], dead: list[str]) -> None:
        """`dead` names the devices that do not answer."""
        troubles = [*troubles, *self._latched]
        causes = {cause.text: cause for cause in self._causes(site, time_s, troubles, dead)}
        texts = [*causes, *(trouble.text for trouble in troubles)]  # a lost poll must not start a delay again
        self._since_s = {text: self._since_s.get(text, time_s) for text in texts}
        for text in [text for text in self._active if text not in causes]:
            self._record("alarm cleared", self._active.pop(text))
        for text, cause in causes.items():
            alarm = self._active.get(text)
            if time_s - self._since_s[text] >= cause.delay_s and (alarm is None or cause.priority > alarm.priority):
                self._active[text] = Alarm(text, cause.priority, utc_s)  # one that worsens asks for attention again
                self._record("alarm", self._active[text])

    def latch(self, trouble: Trouble) -> None:
        """For something that is over as soon as it happens. Its alarm stands until it is acknowledged."""
        self._latched.append(trouble)

    def acknowledge(self, who: str) -> None:
        self._latched = [trouble for trouble in self._latched if trouble.text not in self._active]
        for alarm in self._active.values():
            if not alarm.acknowledged_by:
                alarm.acknowledged_by = who
                self._record("alarm acknowledged", alarm)

    def _causes(self, site: Site, time_s: float, troubles: list[Trouble], dead: list[str]) -> Iterator[Trouble]:
        """A dead device's alarm stands for all that it explains, at the highest priority of those."""
        self._silent_since_s = {name: self._silent_since_s.get(name, time_s) for name in dead}
        long_dead = [name for name, since_s in self._silent_since_s.items() if time_s - since_s >= patience_s(site)]
        self._dead_s |= dict.fromkeys(long_dead, time_s)
        priorities = dict.fromkeys(long_dead, Priority.HIGH)
        lately_s = time_s - site.dwell_s - patience_s(site)  # the trips that it caused outlast it by the dwell
        self._dead_s = {name: seen_s for name, seen_s in self._dead_s.items() if seen_s >= lately_s}
        texts = {trouble.text for trouble in troubles}
        for trouble in troubles:
            read = site.behind(trouble.points) if dead or self._dead_s else ()
            devices = {site.devices[site.points[at].device].name for at in read if at < len(site.points)}
            if blamed := devices & self._dead_s.keys():
                priorities |= {name: max(priorities.get(name, Priority.HIGH), trouble.priority) for name in blamed}
            elif trouble.part_of not in texts and (devices.isdisjoint(dead) or trouble.text in self._active):
                yield trouble
        self._dead_s = {name: self._dead_s[name] for name in priorities}  # no blame outlasts its alarm
        for name, priority in priorities.items():
            yield Trouble(f"{name} does not answer", priority)

    def _record(self, kind: str, alarm: Alarm) -> None:
        shown = alarm.shown()
        self._note(kind, {"alarm": shown.pop("text")} | shown)
