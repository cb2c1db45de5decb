"""The built-in physics, put together from a site file. What the file does not state is drawn from the seed."""

import numpy as np

from coolward.plant.air_units import AirUnit, DxUnit
from coolward.plant.bms import USUAL_WATER_C
from coolward.plant.hall import DESIGN_INLET_C, Hall
from coolward.plant.physics import LONGEST_STEP_S, Drive, Kind, Signal, sensors_of
from coolward.plant.water import Cdu, WaterLoop, WaterUnit
from coolward.site.equipment import Loop, Role, Unit, UnitKind
from coolward.site.site import Site
from coolward.site.snapshot import Floats

_UNIT_KINDS = (Kind.UNIT_SUPPLY, Kind.UNIT_RETURN, Kind.RUNNING, Kind.AVAILABLE)
_SETTLING_S = 3 * 3600


def _heat_kw(site: Site, unit: Unit) -> float:
    """What falls to it at rated IT power."""
    rated_kw = site.zones[unit.zone].rated_it_power_kw
    if unit.heat_share_pct is not None:
        return rated_kw * unit.heat_share_pct / 100
    peers = [other for other in site.units if other.zone == unit.zone]
    left = 1 - sum(other.heat_share_pct or 0 for other in peers) / 100
    return rated_kw * left / sum(other.kind.moves_air for other in peers)


class BuiltIn:
    def __init__(self, site: Site, drive: Drive, seed: int) -> None:
        self._site = site
        self._drive = drive
        self._rng = np.random.default_rng([seed, 0])
        self._named_loops = [self._loop(at, spec, site.units_fed(at)) for at, spec in enumerate(site.loops)]
        for loop, spec in zip(self._named_loops, site.loops, strict=True):
            loop.source = None if spec.source is None else self._named_loops[spec.source]
        unfed = tuple(at for at, unit in enumerate(site.units) if unit.kind is UnitKind.CRAH and unit.loop is None)
        self._unnamed_loops = [self._loop(None, Loop.model_construct(name=""), unfed)] if unfed else []
        self.loops = sorted(self._named_loops + self._unnamed_loops, key=lambda loop: loop.source is None)
        """Each before the one that cools it."""
        self.units = [self._unit(at, spec) for at, spec in enumerate(site.units)]
        self.halls = [self._hall(at) for at in range(len(site.zones))]
        self.signals = self._signals()
        self.it_kw = self.cooling_kw = self._outdoor_c = 0.0
        for _ in range(round(_SETTLING_S / LONGEST_STEP_S)):
            self.advance(0.0, LONGEST_STEP_S)
            for hall in self.halls:
                hall.soak()

    def advance(self, time_s: float, dt_s: float) -> None:
        drive = self._drive
        load = drive.load.share(time_s)
        self._outdoor_c, dew_c = drive.weather.at(time_s)
        self.it_kw = self.cooling_kw = 0.0
        for hall in self.halls:
            hall.step(dt_s, drive, load, self._outdoor_c, dew_c)
            self.it_kw += hall.it_kw
            self.cooling_kw += hall.cooling_kw
        for loop in self.loops:
            loop.step(dt_s, drive, self._outdoor_c)
            self.cooling_kw += loop.power_kw

    def read(self) -> Floats:
        values = [self._outdoor_c, self.cooling_kw]
        for unit in self.units:
            values += unit.read()
        for loop in self._named_loops:
            values += loop.read()
        for hall in self.halls:
            values += hall.read()
        return np.concatenate([np.array(values, dtype=float), *(hall.racks.inlets_c for hall in self.halls)])

    def close(self) -> None:
        """It holds nothing open."""

    def _signals(self) -> tuple[Signal, ...]:
        """In the order of `read`."""
        site = self._site
        signals = [Signal(Kind.OUTDOOR), Signal(Kind.COOLING_POWER)]
        signals += [Signal(kind, at) for at in range(len(site.units)) for kind in _UNIT_KINDS]
        signals += [Signal(kind, at) for at in range(len(site.loops)) for kind in WaterLoop.KINDS]
        for at, zone in enumerate(site.zones):
            signals += [Signal(kind, at) for kind in Hall.KINDS]
            signals += [Signal(Kind.ROOM, at, nth) for nth in range(len(sensors_of(zone, Role.ROOM)))]
        for at, zone in enumerate(site.zones):
            signals += [Signal(Kind.INLET, at, nth) for nth in range(len(sensors_of(zone, Role.INLET)))]
        return tuple(signals)

    def _loop(self, at: int | None, spec: Loop, fed: tuple[int, ...]) -> WaterLoop:
        site = self._site
        steering = {c.regulates: n for n, c in enumerate(site.controls) if at is not None and c.loop == at}
        units = [site.units[unit] for unit in fed]
        heat_kw = sum(_heat_kw(site, unit) for unit in units) or 1.0
        return WaterLoop(at, spec, steering, {unit.kind for unit in units}, heat_kw, self._rng)

    def _unit(self, at: int, spec: Unit) -> AirUnit | WaterUnit:
        site, heat_kw = self._site, _heat_kw(self._site, spec)
        steering = {control.regulates: n for n, control in enumerate(site.controls) if at in control.units}
        if spec.kind in (UnitKind.CRAC, UnitKind.DX):
            return (DxUnit if spec.kind is UnitKind.DX else AirUnit)(site, at, steering, None, heat_kw, self._rng)
        loop = self._unnamed_loops[0] if spec.loop is None else self._named_loops[spec.loop]
        if spec.kind is UnitKind.CRAH:
            return AirUnit(site, at, steering, loop, heat_kw, self._rng)
        rated_kw = site.zones[spec.zone].rated_it_power_kw
        if spec.kind is UnitKind.CDU:
            return Cdu(at, loop, heat_kw / rated_kw, rated_kw)
        approach_k = DESIGN_INLET_C + site.simulation.server_rise_k - USUAL_WATER_C[UnitKind.REAR_DOOR]
        return WaterUnit(at, loop, heat_kw / rated_kw, heat_kw / approach_k * self._rng.uniform(0.92, 1.05))

    def _hall(self, at: int) -> Hall:
        site = self._site
        units = [unit for unit in self.units if site.units[unit.at].zone == at]
        air_units = [unit for unit in units if isinstance(unit, AirUnit)]
        water_units = [unit for unit in units if isinstance(unit, WaterUnit)]
        dew_c = self._drive.weather.at(0.0)[1]
        return Hall(site.zones[at], air_units, water_units, site.simulation, dew_c, self._rng)
