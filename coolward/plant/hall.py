"""One zone: servers between a cold and a hot aisle, inside walls, with the units that cool them.

Each flow of heat is worked out once, and taken from one mass and given to another, so energy is conserved.
"""

import math

from numpy.random import Generator

from coolward.plant.air_units import AirUnit, DxUnit, Surroundings
from coolward.plant.humidity import Humidity
from coolward.plant.physics import LONGEST_STEP_S, Drive, Kind, sensors_of
from coolward.plant.racks import Racks
from coolward.plant.thermo import AIR_KJ_KG_K, clip, moisture
from coolward.plant.water import Cdu, WaterUnit
from coolward.site.equipment import Role, Zone
from coolward.site.quantities import AIR_KG_M3
from coolward.site.simulation import Simulation

DESIGN_INLET_C = 24.0

_LEAKAGE_PER_K = 0.002  # of a server's power
_SERVER_FAN_SHARE = 0.04  # of rated power, at design speed
_FASTEST_SERVER_FAN = 1.5
_HEAT_SINK_EFFECTIVENESS = 0.6
_INNER_WALL_KW_M2_K = 0.004
_OUTER_WALL_KW_M2_K = 0.0005
_WALL_KJ_M2_K = 40.0
_ROTATION_S = 86_400.0


class Hall:
    KINDS = (Kind.IT_POWER, Kind.DEW_POINT, Kind.COLD_AISLE, Kind.RETURN)
    """What `read` gives, before the room sensors."""

    def __init__(
        self,
        zone: Zone,
        air_units: list[AirUnit],
        water_units: list[WaterUnit],
        stated: Simulation,
        outdoor_dew_c: float,
        rng: Generator,
    ) -> None:
        self.air_units = air_units
        self.cdus = [unit for unit in water_units if isinstance(unit, Cdu)]
        self._doors = [unit for unit in water_units if not isinstance(unit, Cdu)]
        self._dx_units = [unit for unit in air_units if isinstance(unit, DxUnit)]
        self._rated_kg_s = sum(unit.rated_kg_s for unit in air_units)
        self._rated_kw = zone.rated_it_power_kw
        self._air_cooled_kw = self._rated_kw * (1 - sum(cdu.share for cdu in self.cdus))
        self._servers_kw_k = self._air_cooled_kw / (stated.server_rise_k * rng.uniform(0.93, 1.07))
        self._knee_c = rng.uniform(24, 26)
        # Rooms with on/off units have no aisles to speak of.
        self._leak = rng.uniform(0.2, 0.3) if self._dx_units else rng.uniform(0.03, 0.08)
        self._delivered = rng.uniform(0.88, 0.96)
        self._room_heights = rng.uniform(0.4, 0.7, len(sensors_of(zone, Role.ROOM))).tolist()

        area_m2 = 7 * math.cbrt(zone.volume_m3) ** 2
        self._inner_kw_k = _INNER_WALL_KW_M2_K * area_m2
        self._outer_kw_k = _OUTER_WALL_KW_M2_K * area_m2
        self._wall_kj_k = _WALL_KJ_M2_K * area_m2
        self._metal_kj_k = self._air_cooled_kw * rng.uniform(8, 14)
        # Doors and panels follow the air. An aisle also holds at least a step's airflow, which keeps the step stable.
        aisle_kj_k = AIR_KJ_KG_K * AIR_KG_M3 * zone.volume_m3 / 2 + self._air_cooled_kw * rng.uniform(1, 2)
        self._aisle_kj_k = max(
            aisle_kj_k, LONGEST_STEP_S * (_FASTEST_SERVER_FAN * self._servers_kw_k + self._inner_kw_k)
        )

        racks = stated.racks or max(1, round(self._rated_kw / rng.uniform(5, 9)))
        self.racks = Racks(racks, len(sensors_of(zone, Role.INLET)), len(air_units), stated.recirculation, rng)
        self._leak = self.racks.leak or self._leak
        self.humidity = Humidity(zone, outdoor_dew_c)
        self._around = Surroundings()
        self._clock_s = rng.uniform(0, _ROTATION_S * len(air_units))
        self._cold_c, self._hot_c, self._metal_c, self._wall_c = 20.0, 28.0, 35.0, 28.0
        self.it_kw = self.cooling_kw = self.envelope_kw = 0.0

    @property
    def stored_kj(self) -> float:
        aisles_kj = self._aisle_kj_k * (self._cold_c + self._hot_c)
        return aisles_kj + self._metal_kj_k * self._metal_c + self._wall_kj_k * self._wall_c

    def read(self) -> list[float]:
        rooms_c = [self._cold_c + height * (self._hot_c - self._cold_c) for height in self._room_heights]
        return [self.it_kw, self.humidity.dew_c, self._cold_c, self._around.return_c, *rooms_c]

    def soak(self) -> None:
        """Bring the walls, which would take days, to their steady temperature."""
        inner, outer = self._inner_kw_k, self._outer_kw_k
        self._wall_c = (inner * self._hot_c + outer * self._around.outdoor_c) / (inner + outer)

    def step(self, dt_s: float, drive: Drive, load: float, outdoor_c: float, outdoor_dew_c: float) -> None:
        cold_c, hot_c = self._cold_c, self._hot_c
        servers_kw_k, exhaust_c = self._run_servers(dt_s, drive, load)

        flows_kg_s = [unit.flow_kg_s for unit in self.air_units]
        supplies_c = [unit.supply_c for unit in self.air_units]
        flow_kg_s = sum(flows_kg_s)
        supply_c = math.sumprod(flows_kg_s, supplies_c) / flow_kg_s
        # The servers draw the smaller, smoothly, of what they need and what reaches them. The rest is hot air.
        offered_kw_k, needed_kw_k = self._delivered * AIR_KJ_KG_K * flow_kg_s, (1 - self._leak) * servers_kw_k
        fresh_kw_k = math.pow(offered_kw_k**-4 + needed_kw_k**-4, -0.25)
        recirculated_kw_k = servers_kw_k - fresh_kw_k
        if len(self.racks.inlets_c):
            flows_kg_s.append(flow_kg_s * recirculated_kw_k / fresh_kw_k)
            supplies_c.append(hot_c)
            self.racks.step(servers_kw_k * dt_s / self._aisle_kj_k, flows_kg_s, supplies_c)

        around = self._around
        around.outdoor_c = outdoor_c
        around.return_c = supply_c + (hot_c - supply_c) * fresh_kw_k / (AIR_KJ_KG_K * flow_kg_s)
        around.room_c = (cold_c + hot_c) / 2
        self._run_units(dt_s, drive, outdoor_dew_c)

        self.envelope_kw = self._outer_kw_k * (outdoor_c - self._wall_c)
        from_wall_kw = self._inner_kw_k * (self._wall_c - hot_c)
        self._wall_c += (self.envelope_kw - from_wall_kw) * dt_s / self._wall_kj_k
        into_cold_kw = fresh_kw_k * (supply_c - cold_c) + recirculated_kw_k * (hot_c - cold_c)
        self._cold_c += into_cold_kw * dt_s / self._aisle_kj_k
        self._hot_c += (servers_kw_k * (exhaust_c - hot_c) + from_wall_kw) * dt_s / self._aisle_kj_k

    def _run_servers(self, dt_s: float, drive: Drive, load: float) -> tuple[float, float]:
        """Their airflow in kW/K, and its temperature after any rear doors."""
        usual_fan = 0.55 + 0.45 * load
        fan = min(usual_fan * (1 + 0.04 * max(0.0, self._cold_c - self._knee_c)), _FASTEST_SERVER_FAN)
        leakage = _LEAKAGE_PER_K * (self._cold_c - DESIGN_INLET_C)
        fans = _SERVER_FAN_SHARE * max(0.0, fan**3 - usual_fan**3)
        running = clip((70 - self._cold_c) / 20, 0.0, 1.0)  # servers shut down, some sooner than others
        self.it_kw = heat_kw = self._air_cooled_kw * (load * (1 + leakage) + fans) * running
        for cdu in self.cdus:
            leakage = _LEAKAGE_PER_K / 2 * (cdu.plate_c - cdu.PLATE_C)
            liquid_kw = cdu.share * self._rated_kw * load * (1 + leakage) * clip((100 - cdu.plate_c) / 15, 0.0, 1.0)
            self.it_kw += liquid_kw
            heat_kw += cdu.step(dt_s, drive, liquid_kw, self.humidity.dew_c)
        flow_kw_k = self._servers_kw_k * fan
        rise_k = _HEAT_SINK_EFFECTIVENESS * (self._metal_c - self._cold_c)
        self._metal_c += (heat_kw - flow_kw_k * rise_k) * dt_s / self._metal_kj_k
        exhaust_c = self._cold_c + rise_k
        doors_kw = sum([door.take(drive, exhaust_c, fan) for door in self._doors])
        return flow_kw_k, exhaust_c - doors_kw / flow_kw_k

    def _run_units(self, dt_s: float, drive: Drive, outdoor_dew_c: float) -> None:
        around, humidity = self._around, self.humidity
        around.dew_c, around.moisture = humidity.dew_c, humidity.moisture
        around.working_share = 1.0
        if any(drive.tripped):
            working_kg_s = sum(unit.rated_kg_s for unit in self.air_units if not drive.tripped[unit.at])
            around.working_share = working_kg_s / self._rated_kg_s
        if self._dx_units:
            self._clock_s += dt_s
            lead, stages = int(self._clock_s / _ROTATION_S) % len(self._dx_units), 0
            for dx_unit in self._dx_units[lead:] + self._dx_units[:lead]:
                dx_unit.stages_ahead = stages
                stages += dx_unit.spec.stages if dx_unit.enabled else 0
        power_kw = latent_kw = outdoor_kg_s = 0.0
        for unit in self.air_units:
            unit.step(dt_s, drive, around)
            power_kw += unit.power_kw
            latent_kw += unit.latent_kw
            outdoor_kg_s += unit.outdoor_kg_s
        humidity.step(dt_s, moisture(outdoor_dew_c), outdoor_kg_s, latent_kw)
        self.cooling_kw = power_kw + humidity.power_kw
