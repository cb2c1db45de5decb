"""Units that move and cool air, each under its own loop."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from coolward.plant.bms import USUAL
from coolward.plant.physics import Drive
from coolward.plant.thermo import AIR_KJ_KG_K, LATENT_KJ_KG, clip, compressor_capacity, compressor_kw, moisture
from coolward.plant.water import Steering, WaterLoop
from coolward.site.controls import Regulates
from coolward.site.site import Site

_SPARE = 1.4
_DESIGN_DROP_K = 14.0
_DRAUGHT = 0.04  # the share of its airflow that leaks through a stopped unit
_FLUSH_S = 25.0  # coil, casing and plenum hold the heat of this much airflow
_FAN_LAG_S = 20.0
_LEAST_SUPPLY_C = 10.0
_EVAPORATOR_APPROACH_K = 7.0
_COIL_CONTACT = 0.1  # the share of the air that touches the coldest rows of a coil
_RETURN_RESET_S = 400.0
_FREE_COOLING_BELOW_C = 18.0
_STAGE_GAP_K = 0.7
_DIFFERENTIAL_K = 1.0
_LEAST_REST_S = 120.0


@dataclass(slots=True)
class Surroundings:
    """What the air units of one zone share during a step."""

    outdoor_c: float = 20.0
    return_c: float = 26.0
    room_c: float = 24.0
    dew_c: float = 10.0
    moisture: float = 0.0
    working_share: float = 1.0
    """Of the zone's rated airflow, in units that have not tripped."""


class AirUnit:
    """A CRAC or a CRAH: it modulates its compressor or its valve."""

    _HOLDS = Regulates.SUPPLY_TEMPERATURE
    """Where no control says otherwise."""

    def __init__(
        self, site: Site, at: int, steering: Steering, loop: WaterLoop | None, heat_kw: float, rng: Generator
    ) -> None:
        """`heat_kw` is its part of the zone's heat, which sizes whatever the file leaves out."""
        spec = site.units[at]
        self.at = at
        self.spec = spec
        self.loop = loop
        rated_kw = spec.rated_capacity_kw or _SPARE * heat_kw
        self._capacity_kw = rated_kw * rng.uniform(0.94, 1.03)
        rated_kg_s = spec.rated_airflow_kg_s or rated_kw / (AIR_KJ_KG_K * _DESIGN_DROP_K)
        self.rated_kg_s = rated_kg_s * rng.uniform(0.94, 1.02)
        self._rated_fan_kw = rated_kg_s * rng.uniform(0.55, 0.75)
        self._carnot_share = rng.uniform(0.42, 0.5)
        self._lag_s = rng.uniform(45, 90)
        self._kj_k = AIR_KJ_KG_K * self.rated_kg_s * _FLUSH_S
        # A water coil is rated on air 20 K warmer than its water.
        self._effectiveness = min(0.85, self._capacity_kw / (20 * AIR_KJ_KG_K * self.rated_kg_s))

        self._holds = next((kind for kind in steering if kind.cools == "down"), self._HOLDS)
        self._holds_supply = self._holds is Regulates.SUPPLY_TEMPERATURE
        self._holds_room = self._holds is Regulates.ROOM_TEMPERATURE
        self._temperature = steering.get(self._holds)
        self._speed = steering.get(Regulates.FAN_SPEED)
        self._pressure = steering.get(Regulates.UNDERFLOOR_PRESSURE)
        self._full_pressure_pa = 0.0 if self._pressure is None else 1.1 * site.controls[self._pressure].max
        self._standby = steering.get(Regulates.STANDBY)
        self._damper = steering.get(Regulates.FREE_COOLING)
        self._free_below_c = spec.free_cooling_below_c
        if self._free_below_c is None and self._damper is not None:
            self._free_below_c = _FREE_COOLING_BELOW_C

        self.available = self.enabled = self.running = True
        self._fan = 1.0
        self.flow_kg_s = self.rated_kg_s
        self.supply_c = self._reset_c = 18.0
        self._return_c = 26.0
        self.fan_kw = self.coil_kw = self.latent_kw = self.vented_kw = self.power_kw = self.outdoor_kg_s = 0.0

    @property
    def stored_kj(self) -> float:
        return self._kj_k * self.supply_c

    def read(self) -> tuple[float, ...]:
        return self.supply_c, self._return_c, self.running, self.available

    def step(self, dt_s: float, drive: Drive, around: Surroundings) -> None:
        self.available = not drive.tripped[self.at]
        self.enabled = self.available and (self._standby is None or drive.setpoints[self._standby] > 0.5)
        self._return_c = intake_c = around.return_c
        flow_kw_k = AIR_KJ_KG_K * self.flow_kg_s
        setpoint_c = USUAL[self._holds] if self._temperature is None else drive.setpoints[self._temperature]
        sensed_c = self.supply_c if self._holds_supply else around.room_c if self._holds_room else intake_c
        target_c = self._aim(dt_s, setpoint_c, sensed_c - setpoint_c)
        self.power_kw = self.fan_kw = self._rated_fan_kw * (0.03 + 0.97 * self._fan**3) if self.running else 0.0
        if self._free_below_c is not None:
            opening = self._opening(drive, around, target_c) if around.outdoor_c < self._free_below_c else 0.0
            self.outdoor_kg_s = opening * self.flow_kg_s
            self.vented_kw = opening * flow_kw_k * (intake_c - around.outdoor_c)
        intake_c += (self.fan_kw - self.vented_kw) / flow_kw_k

        if loop := self.loop:
            # Slower air leaves closer to the water's temperature.
            effectiveness = self._effectiveness / (self._effectiveness + (1 - self._effectiveness) * self._fan**0.5)
            most_kw = effectiveness * loop.transfer * flow_kw_k * (intake_c - loop.supply_c)
        else:
            most_kw = self._capacity_kw * compressor_capacity(around.outdoor_c) * (1 + 0.015 * (intake_c - 27))
            most_kw = min(most_kw, 0.9 * flow_kw_k * (intake_c - 5))  # a colder coil would ice
        most_kw = most_kw * drive.unit_capacity[self.at] if most_kw > 0 and self.running else 0.0
        called_kw = self._call(flow_kw_k * (intake_c - target_c), most_kw)
        self.coil_kw += (called_kw - self.coil_kw) * dt_s / self._lag_s
        if loop and self.coil_kw > most_kw:
            self.coil_kw = most_kw
        duty = called_kw / most_kw if most_kw else 0.0

        surface_c = (loop.supply_c + self.supply_c) / 2 if loop else self.supply_c - _EVAPORATOR_APPROACH_K
        self.latent_kw = 0.0
        if surface_c < around.dew_c:
            excess = around.moisture - moisture(surface_c)
            self.latent_kw = LATENT_KJ_KG * _COIL_CONTACT * duty * self.flow_kg_s * excess
        if loop:
            loop.take(self.coil_kw + self.latent_kw, duty)
        else:
            self.power_kw += compressor_kw(called_kw + self.latent_kw, surface_c, around.outdoor_c, self._carnot_share)
        self.supply_c += (flow_kw_k * (intake_c - self.supply_c) - self.coil_kw) * dt_s / self._kj_k
        self._turn_fan(dt_s, drive, around)

    def _aim(self, dt_s: float, setpoint_c: float, error_k: float) -> float:
        """The supply temperature that it wants. Under a return or room setpoint, an outer PI loop chooses that."""
        self.running = self.enabled
        if self._holds_supply:
            return setpoint_c
        reset_c = self._reset_c - error_k * dt_s / _RETURN_RESET_S
        self._reset_c = clip(reset_c, self.supply_c - 3, self.supply_c + 3)  # no windup at either end
        return max(self._reset_c - error_k / 2, _LEAST_SUPPLY_C)

    def _call(self, needed_kw: float, most_kw: float) -> float:
        return clip(needed_kw, 0.0, most_kw)

    def _opening(self, drive: Drive, around: Surroundings, target_c: float) -> float:
        if not self.running or (gap_k := around.return_c - around.outdoor_c) < 2:
            return 0.0
        most = 1.0 if self._damper is None else drive.setpoints[self._damper] / 100
        return clip((around.return_c + self.fan_kw / (AIR_KJ_KG_K * self.flow_kg_s) - target_c) / gap_k, 0.0, most)

    def _turn_fan(self, dt_s: float, drive: Drive, around: Surroundings) -> None:
        if not self.running:
            wanted = _DRAUGHT
        elif self._speed is not None:
            wanted = drive.setpoints[self._speed] / 100
        elif self._pressure is not None:  # the floor's pressure goes as the square of the whole team's airflow
            wanted = (
                math.sqrt(max(0.0, drive.setpoints[self._pressure]) / self._full_pressure_pa) / around.working_share
            )
        else:
            wanted = 1.0
        self._fan += (clip(wanted, _DRAUGHT, 1.0) - self._fan) * dt_s / _FAN_LAG_S
        self.flow_kg_s = self.rated_kg_s * self._fan


class DxUnit(AirUnit):
    """Its compressors switch under a thermostat. The lead unit's blower always runs; a lag unit's, only when called."""

    _HOLDS = Regulates.ROOM_TEMPERATURE
    stages_ahead = 0
    """Of the units that start before this one."""
    stages_on = 0
    _since_switch_s = math.inf

    def _aim(self, dt_s: float, setpoint_c: float, error_k: float) -> float:
        """Switch a stage if it is time to. The supply temperature that it gives back is for the damper alone."""
        self._since_switch_s += dt_s
        over_k = error_k - _STAGE_GAP_K * (self.stages_ahead + self.stages_on)
        stages = self.stages_on
        if not self.enabled:
            stages = 0
        elif over_k > _DIFFERENTIAL_K and stages < self.spec.stages and self._since_switch_s >= _LEAST_REST_S:
            stages += 1
        elif over_k + _STAGE_GAP_K < -_DIFFERENTIAL_K and stages and self._since_switch_s >= self.spec.min_run_s:
            stages -= 1
        if stages != self.stages_on:
            self.stages_on, self._since_switch_s = stages, 0.0
        self.running = self.enabled and (stages > 0 or not self.stages_ahead)
        opened = clip((error_k + 2 * _DIFFERENTIAL_K) / (2.5 * _DIFFERENTIAL_K), 0.0, 1.0)
        return self._return_c + opened * (_LEAST_SUPPLY_C - self._return_c)

    def _call(self, needed_kw: float, most_kw: float) -> float:
        return most_kw * self.stages_on / self.spec.stages
