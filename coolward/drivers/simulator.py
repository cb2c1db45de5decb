"""A simulated plant in the same process, behind the interface of a real device."""

import math

import numpy as np

from coolward.drivers.link import LinkError
from coolward.drivers.readings import Readings
from coolward.plant.plant import Plant
from coolward.site.points import Register
from coolward.site.snapshot import Floats, Snapshot


class SimulatedLink:
    def __init__(self, plant: Plant, device: int) -> None:
        self._plant, self._device = plant, device
        self._points = {point.address: at for at, point in enumerate(plant.site.points) if point.device == device}

    def _reach(self) -> None:
        if not self._plant.reachable[self._device]:
            raise LinkError("no answer")

    async def poll(self) -> Floats:
        self._reach()
        return self._plant.raw[[at for at in self._points.values() if not self._plant.site.points[at].write_only]]

    async def read(self, register: Register) -> float:
        self._reach()
        return float(self._plant.raw[self._points[register.address]])

    async def write(self, register: Register, raw: float, *, read_back: bool) -> None:
        self._reach()
        if not self._plant.write(self._points[register.address], raw):
            raise LinkError("the device refused the value")
        if read_back and not math.isclose(held := await self.read(register), raw, rel_tol=1e-6):
            raise LinkError(f"it holds {held:g} after a write of {raw:g}")

    def close(self) -> None:
        pass


class SimulatedPoller:
    """Every device that is due, read in one go."""

    def __init__(self, plant: Plant) -> None:
        site = plant.site
        self._plant, self._readings = plant, Readings(site)
        self._device_of = np.array([point.device for point in site.points])
        self._wait_s = np.array([device.poll_period_s - site.poll_period_s / 2 for device in site.devices])
        self._due_s = np.full(len(site.devices), -math.inf)

    def snapshot(self) -> Snapshot:
        time_s = self._plant.time_s
        read = (self._due_s <= time_s) & self._plant.reachable
        self._due_s[read] = time_s + self._wait_s[read]
        points = slice(None) if read.all() else np.flatnonzero(read[self._device_of])
        self._readings.update(points, self._plant.raw[points], time_s)
        return self._readings.freeze(time_s)
