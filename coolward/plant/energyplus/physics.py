"""EnergyPlus behind the interface of any physics: a drive to orders, and reports to signals."""

import math
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coolward.plant.bms import Bms
from coolward.plant.energyplus.engine import Plan
from coolward.plant.energyplus.match import Match
from coolward.plant.energyplus.model import LOAD_SCHEDULE, STEP_S, Hall, Model
from coolward.plant.energyplus.pace import Pace
from coolward.plant.energyplus.process import Process
from coolward.plant.physics import Drive, Kind, Signal, sensors_of
from coolward.plant.traces import DAY_S
from coolward.site.equipment import Role
from coolward.site.site import Site
from coolward.site.snapshot import Floats

_THERMOSTAT_C = 21.0
_NEVER_COOL_C = 90.0
"""A thermostat that asks for nothing leaves the airflow at its scheduled minimum."""
_AIR_KJ_PER_KG_K = 1.006
_WATER_KJ_PER_KG_K = 4.19
_UNRATED = 1.4
"""The capacity of a unit with no rating, over its zone's rated power."""
_LEAD_STEPS = round(DAY_S / STEP_S)
_NODE_C = "System Node Temperature"
_NODE_SETPOINT_C = "System Node Setpoint Temperature"


class _Report(NamedTuple):
    """Of one hall, in the order of `_variables`."""

    room_c: float
    dew_point_c: float
    inlet_c: float
    cpu_w: float
    fans_w: float
    ups_w: float
    supply_c: float
    setpoint_c: float
    cold_aisle_c: float
    flow_kg_s: float
    flow_share: float
    density_kg_m3: float


def _variables(hall: Hall) -> list[tuple[str, str]]:
    return [
        ("Zone Mean Air Temperature", hall.zone),
        ("Zone Mean Air Dewpoint Temperature", hall.zone),
        ("ITE Air Inlet Dry-Bulb Temperature", hall.servers),
        *((f"ITE {part} Electricity Rate", hall.servers) for part in ("CPU", "Fan", "UPS")),
        (_NODE_C, hall.unit_outlet),
        (_NODE_SETPOINT_C, hall.unit_outlet),
        (_NODE_C, hall.hall_inlet),
        ("System Node Mass Flow Rate", hall.hall_inlet),
        ("Zone Air Terminal VAV Damper Position", hall.terminal),
        ("System Node Current Density", hall.air_node),
    ]


def _plan(site: Site, model: Model, halls: list[Hall]) -> Plan:
    actuators = [("Schedule:Constant", "Schedule Value", LOAD_SCHEDULE)]
    variables = [variable for hall in halls for variable in _variables(hall)]
    variables.append(("Site Outdoor Air Drybulb Temperature", "Environment"))
    constants = [("Zone Air Volume", hall.zone) for hall in halls]
    if site.loops and (chiller := model.chiller):
        actuators.append((chiller.schedule_type, "Schedule Value", chiller.schedule))
        constants.append(("Chiller Nominal Capacity", chiller.name))
        variables += [(_NODE_C, chiller.supply_node), (_NODE_C, chiller.return_node)]
        variables += [("System Node Mass Flow Rate", chiller.return_node), (_NODE_SETPOINT_C, chiller.supply_node)]
    for hall in halls:
        actuators.append(("Zone Temperature Control", "Cooling Setpoint", hall.zone))
        actuators.append(("Schedule:Constant", "Schedule Value", hall.flow_schedule))
    meters = ["Electricity:HVAC", *["Electricity:Plant"] * ("PlantLoop" in model.objects)]
    return Plan(actuators, [hall.supply for hall in halls], variables, constants, meters)


class EnergyPlus:
    """Each unit is run by the model's own controller while the BMS has both its controls."""

    def __init__(self, site: Site, drive: Drive, bms: Bms, model: Model, matches: list[Match], weather: Path) -> None:
        self._site, self._drive, self._bms, self._matches = site, drive, bms, matches
        self._sensor_counts = [
            (len(sensors_of(zone, Role.ROOM)), len(sensors_of(zone, Role.INLET))) for zone in site.zones
        ]
        self._reports: list[_Report] = []
        self._paces = [Pace(each.hall.own_step_s or STEP_S, _THERMOSTAT_C) for each in matches]
        self._sound_water_c: float | None = None
        self._values: Floats | None = None
        self.it_kw = self.cooling_kw = 0.0
        self.signals = self._signals()
        plan = _plan(site, model, [each.hall for each in matches])
        self._process = Process(model, plan, weather, drive.weather.start_day - 1)
        self._steps = -_LEAD_STEPS
        self.advance(0.0, 0.0)

    def advance(self, time_s: float, dt_s: float) -> None:
        """A minute is simulated once it has passed, under the drive as it then stands."""
        while (self._steps + 1) * STEP_S <= time_s + 1e-6:
            self._take(self._process.step(self._order(max(0.0, self._steps * STEP_S))))
            self._steps += 1

    def read(self) -> Floats:
        if self._values is None:
            values = [self.cooling_kw, self._outdoor_c, *self._water[:2]]
            for each, report, (rooms, inlets) in zip(self._matches, self._reports, self._sensor_counts, strict=True):
                sound = not self._drive.tripped[each.unit]
                # EnergyPlus would go on feeding the servers from a supply that has stopped.
                inlet_c, cold_aisle_c = (report.inlet_c, report.cold_aisle_c) if sound else (report.room_c,) * 2
                values += report.supply_c, report.room_c, sound, sound
                values += _it_kw(report), report.dew_point_c, cold_aisle_c, report.room_c
                values += [report.room_c] * rooms + [inlet_c] * inlets
            self._values = np.array(values)
        return self._values

    def close(self) -> None:
        self._process.close()

    def _signals(self) -> tuple[Signal, ...]:
        """In the order of `read`."""
        signals = [Signal(Kind.COOLING_POWER), Signal(Kind.OUTDOOR)]
        signals += [Signal(Kind.WATER_SUPPLY), Signal(Kind.WATER_RETURN)] * len(self._site.loops)
        for each, (rooms, inlets) in zip(self._matches, self._sensor_counts, strict=True):
            signals += [
                Signal(k, each.unit) for k in (Kind.UNIT_SUPPLY, Kind.UNIT_RETURN, Kind.RUNNING, Kind.AVAILABLE)
            ]
            signals += [Signal(k, each.zone) for k in (Kind.IT_POWER, Kind.DEW_POINT, Kind.COLD_AISLE, Kind.RETURN)]
            signals += [Signal(Kind.ROOM, each.zone, nth) for nth in range(rooms)]
            signals += [Signal(Kind.INLET, each.zone, nth) for nth in range(inlets)]
        return tuple(signals)

    def _is_local(self, each: Match) -> bool:
        return self._bms.is_local(each.supply) and self._bms.is_local(each.fan)

    def _order(self, time_s: float) -> list[float]:
        drive = self._drive
        order = [drive.load.level(time_s), *map(self._water_setpoint_c, drive.loop_capacity)]
        supplies: list[float] = []
        for each in self._matches:
            local = self._is_local(each)
            if drive.tripped[each.unit]:
                order += _NEVER_COOL_C, 0.0
            elif local:  # at its own step, a paced controller keeps the fan at full
                order += _THERMOSTAT_C, 1.0 if each.hall.own_step_s else each.hall.least_flow
            else:
                order += _NEVER_COOL_C, drive.setpoints[each.fan] / 100
            supply_c = math.nan if local else drive.setpoints[each.supply]
            supplies += supply_c, self._paces[each.zone].trim_k, self._coldest_c(each)
        return order + supplies

    def _water_setpoint_c(self, share: float) -> float:
        """What a weakened chiller can still make. NaN for a sound one."""
        if share >= 1:
            self._sound_water_c = None
            return math.nan
        _, return_c, flow_kg_s, setpoint_c = self._water
        if self._sound_water_c is None:
            self._sound_water_c = setpoint_c
        drop_k = share * self._chiller_w[0] / 1000 / (max(flow_kg_s, 1e-3) * _WATER_KJ_PER_KG_K)
        return max(self._sound_water_c, return_c - drop_k)

    def _coldest_c(self, each: Match) -> float:
        """The supply air that a weakened unit can still make. NaN for a sound one."""
        share = self._drive.unit_capacity[each.unit]
        if share >= 1 or (report := self._reports[each.zone]).flow_kg_s <= 0:
            return math.nan
        site = self._site
        rated_kw = site.units[each.unit].rated_capacity_kw or _UNRATED * site.zones[each.zone].rated_it_power_kw
        return report.room_c - share * rated_kw / (report.flow_kg_s * _AIR_KJ_PER_KG_K)

    def _take(self, values: list[float]) -> None:
        rest, loops = iter(values), len(self._site.loops)
        self._reports = [_Report._make(islice(rest, len(_Report._fields))) for _ in self._matches]
        self._outdoor_c, *self._water = islice(rest, 1 + 4 * loops)
        volumes_m3, self._chiller_w = list(islice(rest, len(self._matches))), list(islice(rest, loops))
        self._values = None
        self.it_kw = sum(map(_it_kw, self._reports))
        self.cooling_kw = sum(rest) / STEP_S / 1000
        for each, report, volume_m3 in zip(self._matches, self._reports, volumes_m3, strict=True):
            air_kg = volume_m3 * report.density_kg_m3
            self._paces[each.zone].observe(report.room_c, air_kg, report.flow_kg_s, report.flow_share)
            if self._is_local(each) and not self._drive.tripped[each.unit]:
                for at, value in (each.supply, report.setpoint_c), (each.fan, 100 * report.flow_share):
                    control = self._site.controls[at]
                    self._bms.follow(at, min(max(value, control.min), control.max))


def _it_kw(report: _Report) -> float:
    return (report.cpu_w + report.fans_w + report.ups_w) / 1000
