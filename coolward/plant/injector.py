"""Faults at work on a plant. At each start or end, all are undone and those in force are applied anew, oldest first."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from random import Random

from coolward.plant import faults as f
from coolward.plant.bms import Bms
from coolward.plant.network import Network
from coolward.plant.physics import Drive
from coolward.plant.sensors import Sensors
from coolward.plant.traces import steady_load
from coolward.site.site import Site

_SLACK_S = 1e-6  # for the rounding in a sum of steps


@dataclass(eq=False, slots=True)
class Armed:
    """One fault on one plant, in that plant's time."""

    fault: f.Fault
    number: int
    start_s: float
    end_s: float
    caught: dict[int, float] = field(default_factory=dict)
    """What each point or control that it freezes is frozen at."""


class Injector:
    def __init__(self, site: Site, drive: Drive, bms: Bms, sensors: Sensors, network: Network, seed: int) -> None:
        self._site, self._drive, self._bms, self._sensors, self._network = site, drive, bms, sensors, network
        self._seed, self._count = seed, 0
        self._waiting: list[Armed] = []
        self._active: list[Armed] = []
        self._undo = ExitStack()
        self._next_change_s = math.inf
        self.due_s = math.inf
        """Until then, `advance` has nothing to do."""

    def arm(self, faults: Iterable[f.Fault], time_s: float) -> list[Armed]:
        armed = [
            Armed(fault, number, time_s + fault.start_s, time_s + fault.start_s + fault.duration_s)
            for number, fault in enumerate(faults, self._count)
        ]
        self._count += len(armed)
        self._waiting = sorted(self._waiting + armed, key=lambda one: one.start_s)
        self._plan()
        return armed

    def end(self, armed: Armed, time_s: float) -> None:
        self._waiting = [one for one in self._waiting if one is not armed]
        armed.end_s = min(armed.end_s, time_s)
        self._plan()

    def advance(self, time_s: float) -> None:
        """A fault that falls wholly between two calls lasts from the second until the next."""
        now_s = time_s + _SLACK_S
        if now_s >= self._next_change_s:
            ended = [one for one in self._active if one.end_s <= now_s]
            self._active = [one for one in self._active if one.end_s > now_s]
            for one in ended:
                self._finish(one.fault)
            while self._waiting and self._waiting[0].start_s <= now_s:
                self._active.append(self._waiting.pop(0))
                self._begin(self._active[-1], time_s)
            self._apply()
            self._plan()
        self._sensors.errors = self._errors(now_s)

    def _plan(self) -> None:
        changes_s = [one.end_s for one in self._active] + [one.start_s for one in self._waiting[:1]]
        self._next_change_s = min(changes_s, default=math.inf)
        varying = any(isinstance(one.fault, f.Drift | f.Spike) for one in self._active)
        self.due_s = -math.inf if varying else self._next_change_s - _SLACK_S

    def _begin(self, armed: Armed, time_s: float) -> None:
        match armed.fault:
            case f.Stuck(points=points, value=value):
                sensors = self._sensors
                armed.caught = {at: sensors.shown(at) if value is None else sensors.raw_of(at, value) for at in points}
            case f.IgnoredSetpoint(controls=controls, value=value):
                armed.caught = {at: self._bms.setpoints[at] if value is None else value for at in controls}
            case f.Override(controls=controls, value=value):
                for at in controls:
                    self._bms.override(at, value)
            case f.Spike():
                armed.start_s = time_s  # so that the first is never over before it is seen

    def _finish(self, fault: f.Fault) -> None:
        match fault:
            case f.Override():
                others = [one.fault for one in self._active if isinstance(one.fault, f.Override)]
                standing = {at: other.value for other in others for at in other.controls}
                for at in fault.controls:
                    if at in standing:
                        self._bms.override(at, standing[at])
                    else:
                        self._bms.end_override(at)
            case f.Reboot():
                for device in fault.devices:
                    self._bms.reboot(device)

    def _apply(self) -> None:
        self._undo.close()
        drive, sensors, network = self._drive, self._sensors, self._network
        sensors.pinned, sensors.absent, network.delay_s, network.delivered = {}, set(), {}, {}
        deaf: dict[int, dict[int | None, float]] = defaultdict(dict)
        for armed in self._active:
            match fault := armed.fault:
                case f.Stuck():
                    sensors.pinned |= armed.caught
                case f.NoValue():
                    codes = {at: f.no_value_code(self._site.points[at]) for at in fault.points}
                    sensors.pinned |= {at: code for at, code in codes.items() if code is not None}
                case f.Dropout():
                    sensors.absent.update(fault.points)
                case f.Trip():
                    for at in fault.units:
                        self._set(drive.tripped, at, True)
                case f.LostCapacity():
                    for at in fault.units:
                        self._set(drive.unit_capacity, at, drive.unit_capacity[at] * fault.remaining_pct / 100)
                case f.ChillerLoss():
                    for at in fault.loops:
                        self._set(drive.loop_capacity, at, drive.loop_capacity[at] * fault.remaining_pct / 100)
                case f.LoadStep():
                    self._undo.callback(setattr, drive, "load", drive.load)
                    drive.load = steady_load(fault.to_pct / 100)
                case f.IgnoredSetpoint():
                    for at, value in armed.caught.items():
                        for unit in self._site.controls[at].units or (None,):  # a loop has no units of its own
                            if not fault.units or unit in fault.units:
                                deaf[at][unit] = value
                case f.SlowLink():
                    for at in fault.devices:
                        network.delay_s[at] = network.delay_s.get(at, 0.0) + fault.delay_s
                case f.LossyLink():
                    for at in fault.devices:
                        network.delivered[at] = network.delivered.get(at, 1.0) * (1 - fault.loss_pct / 100)
                case f.DeadLink() | f.Reboot():
                    network.delivered |= dict.fromkeys(fault.devices, 0.0)
        for at, units in deaf.items():
            self._bms.ignore(at, [*units.values()])
            self._undo.callback(self._bms.ignore, at, ())

    def _set[T](self, values: list[T], at: int, value: T) -> None:
        self._undo.callback(values.__setitem__, at, values[at])
        values[at] = value

    def _errors(self, time_s: float) -> dict[int, float]:
        errors: dict[int, float] = defaultdict(float)
        for armed in self._active:
            elapsed_s = time_s - armed.start_s
            match fault := armed.fault:
                case f.Drift():
                    for at in fault.points:
                        errors[at] += fault.by * (elapsed_s / fault.over_s if elapsed_s < fault.over_s else 1.0)
                case f.Spike():
                    for at in fault.points:
                        if self._spikes(fault, armed.number, at, elapsed_s):
                            errors[at] += fault.by
        return errors

    def _spikes(self, fault: f.Spike, number: int, point: int, elapsed_s: float) -> bool:
        lasting_s = fault.lasting_s or self._site.devices[self._site.points[point].device].poll_period_s
        slot = int(elapsed_s / lasting_s)
        if slot == 0 or fault.every_s is None:
            return slot == 0
        return Random(f"spike {self._seed} {number} {point} {slot}").random() < lasting_s / fault.every_s
