"""The BMS and the devices' own logic: which writes are taken, and which setpoints are then in force."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

import numpy as np

from coolward.site import quantities as q
from coolward.site.controls import Control, Regulates, Step
from coolward.site.equipment import UnitKind
from coolward.site.points import Point
from coolward.site.site import Site

SANE = {q.TEMPERATURE: (4.0, 45.0), q.PERCENT: (0.0, 100.0), q.PRESSURE: (0.0, 150.0), q.PLAIN: (0.0, 1.0)}

OPERATOR_PRIORITY = 8

USUAL = {
    Regulates.SUPPLY_TEMPERATURE: 16.0,
    Regulates.RETURN_TEMPERATURE: 26.0,
    Regulates.ROOM_TEMPERATURE: 24.0,
    Regulates.FAN_SPEED: 100.0,
    Regulates.UNDERFLOOR_PRESSURE: 25.0,
    Regulates.PUMP_SPEED: 100.0,
    Regulates.FREE_COOLING: 100.0,
    Regulates.STANDBY: 0.0,
}
USUAL_WATER_C = {UnitKind.CRAH: 7.0, UnitKind.REAR_DOOR: 18.0, UnitKind.CDU: 30.0}


def as_found(site: Site, control: Control) -> float:
    if control.as_found is not None:
        return control.as_found
    if control.regulates is Regulates.WATER_TEMPERATURE and control.loop is not None:
        usual = min(USUAL_WATER_C[site.units[at].kind] for at in site.units_fed(control.loop))
    else:
        usual = USUAL[control.regulates]
    return min(max(usual, control.min), control.max)


def _rounded(raw: float, point: Point, control: Control) -> float:
    """The value that the device keeps of `raw`."""
    if counts := control.resolution / abs(point.gain):
        raw = round(raw / counts) * counts
    return raw * point.gain + point.offset


def _ends(sequence: tuple[Step, ...], point: int, raw: float) -> bool:
    return bool(sequence) and (sequence[-1].point, sequence[-1].value) == (point, raw)


def _members_under(control: Control, written: int) -> tuple[int, ...]:
    paired = len(control.points) == len(control.feedback)
    return (control.feedback[control.points.index(written)],) if paired else control.feedback


@dataclass(slots=True)
class _Team:
    """The units under one control, each known by its feedback point."""

    control: Control
    found: float
    local: float
    """What they hold when not under remote control."""
    delays_s: dict[int, float]
    members: dict[int, float] = field(default_factory=dict)
    staged: dict[int, float] = field(default_factory=dict)
    """By write point: values taken, but not yet applied."""
    spreading: list[tuple[float, int, float]] = field(default_factory=list)
    """Time, member and value."""
    remote: bool = False
    overridden: bool = False
    asked: float = math.nan
    """The mean over `members`."""
    deaf: Sequence[float] = ()
    """What each unit that ignores its setpoint works to."""


class Bms:
    def __init__(self, site: Site, seed: int) -> None:
        rng = np.random.default_rng([seed, 1])
        self._site = site
        self._time_s = 0.0
        self.held = np.zeros(len(site.point_names))
        """What each register and feedback holds, in inside units."""
        self.setpoints = [0.0] * len(site.controls)
        """In force: the mean over each control's team."""
        self.requests = [0.0] * len(site.loops)
        self.priorities: dict[int, dict[int, float]] = {}
        """By point, the raw value in each slot that is filled."""
        self.defaults: dict[int, float] = {}
        """What a point with filled slots goes back to without them."""
        self.expiries = 0
        """How many times the watchdog has taken the site back."""
        self._deadlines_s: dict[int, float] = {}
        self._watchdog = site.heartbeat
        self._teams: list[_Team] = []
        self._listeners: dict[int, list[int]] = {}
        for at, control in enumerate(site.controls):
            point = site.points[control.points[0]]
            found = _rounded((as_found(site, control) - point.offset) / point.gain, point, control)
            delays_s = {member: control.settle_s * rng.uniform(0.1, 0.9) for member in control.feedback}
            self._teams.append(_Team(control, found, found, delays_s))
            for heard in {*control.points, *(s.point for s in control.acquire + control.commit + control.release)}:
                self._listeners.setdefault(heard, []).append(at)
        self._requesters = {loop.requests: at for at, loop in enumerate(site.loops)}
        self._take_back()

    def advance(self, time_s: float) -> None:
        self._time_s = time_s
        if self._deadlines_s and min(self._deadlines_s.values()) < time_s:
            self.expiries += 1
            self._take_back()
        for at, team in enumerate(self._teams):
            if team.spreading:
                self._spread(at)

    def command(self, at: int, raw: float | None, priority: int) -> bool:
        """Fill a slot of a point's priority array, or empty it with None. False if it is refused."""
        point, before = self._site.points[at], self.priorities.get(at, {})
        slots = {slot: value for slot, value in (before | {priority: raw}).items() if value is not None}
        if not before:
            self.defaults[at] = point.raw(self.held.item(at))
        if raw is not None and not self._is_sane(at, raw):
            return False
        self.priorities[at] = slots
        if priority <= min(slots, default=priority) and (raw is not None or priority in before):
            self.write(at, slots[min(slots)] if slots else self.defaults[at])
        return True

    def _is_sane(self, at: int, raw: float) -> bool:
        point = self._site.points[at]
        value = raw * point.gain + point.offset
        for team in (self._teams[listener] for listener in self._listeners.get(at, ())):
            if at in (control := team.control).points:
                least, most = SANE[control.regulates.dimension]
                least, most = min(least, control.min, team.found), max(most, control.max, team.found)
                if not least - control.tolerance <= value <= most + control.tolerance:
                    return False
        return point.location.span[0] <= raw <= point.location.span[1]

    def write(self, at: int, raw: float) -> bool:
        """False if it is refused."""
        point = self._site.points[at]
        if not self._is_sane(at, raw):
            return False
        value = raw * point.gain + point.offset
        for team in (self._teams[listener] for listener in self._listeners.get(at, ())):
            if at in (control := team.control).points:
                team.staged[at] = value = _rounded(raw, point, control)
        if (dog := self._watchdog) and at in dog.points:
            if dog.kind == "refresh" or value != self.held.item(at) or at not in self._deadlines_s:
                self._deadlines_s[at] = self._time_s + dog.timeout_s
        elif at in self._requesters:
            self.requests[self._requesters[at]] = max(0.0, value)
        self.held[at] = value
        for listener in self._listeners.get(at, ()):
            self._hear(listener, at, raw)
        return True

    def override(self, at: int, value: float) -> None:
        """Set a control at the units' own panel: at once, whoever has remote control."""
        for point in self._teams[at].control.points:
            if self._site.points[point].location.commandable:
                self.command(point, self._site.points[point].raw(value), OPERATOR_PRIORITY)
        self._set(at, value)
        self._teams[at].overridden = True

    def end_override(self, at: int) -> None:
        """The operator lets go: of a priority, or else by putting back the value found."""
        team = self._teams[at]
        team.overridden = False
        if commanded := [point for point in team.control.points if point in self.priorities]:
            team.local = team.found
            for point in commanded:
                self.command(point, None, OPERATOR_PRIORITY)
        else:
            self._set(at, team.found)

    def _set(self, at: int, value: float) -> None:
        team = self._teams[at]
        team.local = team.asked = value
        team.members = dict.fromkeys(team.control.feedback, value)
        team.staged.clear()
        team.spreading.clear()
        self.held[[*team.control.points, *team.control.feedback]] = value
        self._enforce(at)

    def found(self, at: int) -> float:
        return self._teams[at].found

    def ignore(self, at: int, values: Sequence[float]) -> None:
        """Some of a control's units work to `values`, one each, while every register shows what was asked."""
        self._teams[at].deaf = values
        self._enforce(at)

    def reboot(self, device: int) -> None:
        """It forgets all that it was told. Its watchdog arms again at the next pulse."""
        own = {at for at, point in enumerate(self._site.points) if point.device == device}
        for at, team in enumerate(self._teams):
            control = team.control
            if team.remote and any(step.point in own for step in control.acquire):
                team.remote = False
                self._send(team, control.feedback, team.local)
            lost = own.intersection(control.feedback)
            for written in own.intersection(control.points):
                self.held[written] = team.found
                team.staged.pop(written, None)
                lost.update(_members_under(control, written))
            if lost:
                team.spreading = [change for change in team.spreading if change[1] not in lost]
                team.spreading += [(self._time_s, member, team.found) for member in lost]
                self._spread(at)
            if len(lost) == len(control.feedback):
                team.local = team.found
        self._rest(own)
        self.priorities = {point: slots for point, slots in self.priorities.items() if point not in own}
        for point in own.intersection(self._watchdog.points if self._watchdog else ()):
            self.held[point] = 0.0
            self._deadlines_s.pop(point, None)

    def is_local(self, at: int) -> bool:
        """Neither remote control nor an operator has the control, so a plant's own controller may run it."""
        team = self._teams[at]
        return not (team.remote or team.overridden) and math.isclose(self.setpoints[at], team.found)

    def follow(self, at: int, value: float) -> None:
        """Show what a plant's own controller has set. A heartbeat freezes it, lest a move look like an override."""
        if not self._deadlines_s:
            team = self._teams[at]
            point = self._site.points[team.control.points[0]]
            team.found = _rounded((value - point.offset) / point.gain, point, team.control)
            self._set(at, team.found)

    def _take_back(self) -> None:
        self._deadlines_s.clear()
        for at, team in enumerate(self._teams):
            self._set(at, team.found)
            team.remote = team.overridden = False
        self._rest(range(len(self.held)))
        commanded, self.priorities = self.priorities, {}
        for point, slots in commanded.items():  # a watchdog clears our priority, and leaves an operator's
            if OPERATOR_PRIORITY in slots:
                self.command(point, slots[OPERATOR_PRIORITY], OPERATOR_PRIORITY)

    def _rest(self, points: Container[int]) -> None:
        """Clear the remote enables and the requests among `points`."""
        for control in self._site.controls:
            for point, raw in (*((step.point, float(not step.value)) for step in control.acquire), *control.release):
                if point in points:
                    self.held[point] = self._value_of(point, raw)
        for requester, loop in self._requesters.items():
            if requester is not None and requester in points:
                self.held[requester] = self.requests[loop] = 0.0

    def _value_of(self, point: int, raw: float) -> float:
        return raw * self._site.points[point].gain + self._site.points[point].offset

    def _hear(self, at: int, point: int, raw: float) -> None:
        team = self._teams[at]
        control = team.control
        if _ends(control.acquire, point, raw):
            needed = {step.point: self._value_of(step.point, step.value) for step in control.acquire}
            team.remote = all(math.isclose(self.held[enable], value) for enable, value in needed.items())
        elif team.remote and (_ends(control.release, point, raw) or point == control.acquire[-1].point):
            team.remote = False
            self._send(team, control.feedback, team.local)
        if (team.remote or not control.acquire) and (not control.commit or _ends(control.commit, point, raw)):
            for written, value in team.staged.items():
                self._send(team, _members_under(control, written), value)
            team.staged.clear()
        self._spread(at)

    def _send(self, team: _Team, members: tuple[int, ...], value: float) -> None:
        for member in members:
            delay_s = 0.0 if member in team.control.points else team.delays_s[member]
            team.spreading.append((self._time_s + delay_s, member, value))

    def _spread(self, at: int) -> None:
        team = self._teams[at]
        for due_s, member, value in team.spreading:
            if due_s <= self._time_s:
                self.held[member] = team.members[member] = value
        team.spreading = [change for change in team.spreading if change[0] > self._time_s]
        team.asked = sum(team.members.values()) / len(team.members)
        self._enforce(at)

    def _enforce(self, at: int) -> None:
        team = self._teams[at]
        self.setpoints[at] = team.asked
        for value in team.deaf:
            self.setpoints[at] += (value - team.asked) / (len(team.control.units) or 1)
