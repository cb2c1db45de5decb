"""A simulated site as its devices show it: a physics, behind a BMS and sensors."""

import math
from collections.abc import Callable, Iterable

from coolward.plant.bms import Bms
from coolward.plant.built_in import BuiltIn
from coolward.plant.faults import Fault, fault
from coolward.plant.injector import Armed, Injector
from coolward.plant.network import Fate, Network
from coolward.plant.physics import LONGEST_STEP_S, Drive, Physics
from coolward.plant.sensors import Sensors
from coolward.plant.traces import Load, Weather
from coolward.plant.wiring import Wiring
from coolward.site.site import Site
from coolward.site.snapshot import Floats


class Plant:
    """Points, units, loops and controls go by their index in the site."""

    def __init__(self, site: Site, load: Load, weather: Weather, seed: int, build: Callable[[Drive], Physics]) -> None:
        self.site = site
        self.time_s = 0.0
        self.network = Network(len(site.devices), seed)
        self.reachable = self.network.reachable
        self.bms = Bms(site, seed)
        self.drive = Drive(
            load,
            weather,
            self.bms.setpoints,
            self.bms.requests,
            tripped=[False] * len(site.units),
            unit_capacity=[1.0] * len(site.units),
            loop_capacity=[1.0] * len(site.loops),
        )
        self.physics = build(self.drive)
        wiring = Wiring(site)
        self._writable = {at for at in range(len(site.points)) if wiring.is_held(at)}
        self._sensors = Sensors(site, wiring, self.physics.signals, self.physics.read(), self.bms.held, seed)
        self._injector = Injector(site, self.drive, self.bms, self._sensors, self.network, seed)

    @property
    def raw(self) -> Floats:
        """What the devices hold for each of `site.points`. NaN for one that is not `readable`."""
        return self._sensors.raw

    @property
    def truth(self) -> Floats:
        """Each of `site.point_names` now, with no noise or fault. NaN for a derived point that no limit needs."""
        return self._sensors.truth

    @property
    def it_kw(self) -> float:
        return self.physics.it_kw

    @property
    def cooling_kw(self) -> float:
        return self.physics.cooling_kw

    def advance(self, dt_s: float) -> None:
        start_s, steps = self.time_s, math.ceil(dt_s / LONGEST_STEP_S)
        for step in range(1, steps + 1):
            self.time_s = start_s + dt_s * step / steps
            self.bms.advance(self.time_s)
            self.physics.advance(self.time_s, dt_s / steps)
            if self.time_s >= self._injector.due_s:
                self._injector.advance(self.time_s)
            self._sense()

    def request(self, device: int) -> Fate:
        """Whatever serves a device asks this once about each request, before it reads or writes."""
        return self.network.request(device, self.time_s)

    def readable(self, point: int) -> bool:
        """False if it is write_only, or has dropped out."""
        return not (self.site.points[point].write_only or point in self._sensors.absent)

    def read(self, point: int) -> float:
        """The raw value that a server sends."""
        return self.raw.item(point)

    def write(self, point: int, raw: float | None, priority: int = 16) -> bool:
        """False if it is refused. The point shows it at once; any other feedback, after an `advance`.

        Only a commandable point heeds `priority`, and takes None to relinquish it.
        """
        written = self.site.points[point]
        if point not in self._writable or not self.reachable[written.device]:
            return False
        if written.location.commandable:
            taken = self.bms.command(point, raw, priority)
        else:
            taken = raw is not None and self.bms.write(point, raw)
        self._sensors.show_held(point)
        return taken

    def schedule(self, faults: Iterable[Fault]) -> list[Armed]:
        """Arm faults, beside any others. Their starts count from now."""
        armed = self._injector.arm(faults, self.time_s)
        self._catch_up()
        return armed

    def inject(self, kind: str, **keys: object) -> Armed:
        """Arm one fault, from the keys that a file would give it. Raises `BadInput`."""
        return self.schedule([fault(self.site, kind, **keys)])[0]

    def end(self, armed: Armed) -> None:
        """End a fault now, or call it off."""
        self._injector.end(armed, self.time_s)
        self._catch_up()

    def force(self, point: int, value: float | None) -> None:
        """Make a point read `value`, in inside units, whatever is true. None ends that."""
        self.force_raw(point, None if value is None else self.site.points[point].raw(value))

    def force_raw(self, point: int, raw: float | None) -> None:
        if raw is None:
            self._sensors.forced.pop(point, None)
        else:
            self._sensors.forced[point] = raw
        self._sense()

    def override(self, control: int, value: float) -> None:
        """An operator's change of setpoint."""
        self.bms.override(control, value)
        self._sense()

    def close(self) -> None:
        self.physics.close()

    def _catch_up(self) -> None:
        if self.time_s >= self._injector.due_s:
            self._injector.advance(self.time_s)
            self._sense()

    def _sense(self) -> None:
        self._sensors.sense(self.time_s, self.physics.read())


def built_in_plant(site: Site, load: Load, weather: Weather, seed: int) -> Plant:
    """Settled at the as-found setpoints, under the load and weather of time 0."""
    return Plant(site, load, weather, seed, lambda drive: BuiltIn(site, drive, seed))
