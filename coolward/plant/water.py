"""A water loop, cooled by a chiller or through a mixing valve; and the units that only pass heat to it."""

from numpy.random import Generator

from coolward.plant.bms import USUAL_WATER_C
from coolward.plant.physics import Drive, Kind
from coolward.plant.thermo import WATER_KJ_KG_K, clip, compressor_capacity, compressor_kw
from coolward.site.controls import Regulates
from coolward.site.equipment import Loop, UnitKind

type Steering = dict[Regulates, int]
"""The controls that steer one unit or loop."""

_DESIGN_RISE_K = 6.0
_SPARE = 1.35
_PUMP_KW_PER_KG_S = 0.3  # 210 kPa at 70 %
_EVAPORATOR_APPROACH_K = 3.0
_CDU_DEW_MARGIN_K = 3.0
# The plant's own reset, after ASHRAE Guideline 36: it warms the water steadily, and each request cools it.
_RESET_SPAN_K = 6.0
_TRIM_K_S = 0.1 / 300
_RESPOND_K_S = 0.2 / 300
_MOST_REQUESTS = 4.0


class WaterLoop:
    KINDS = (Kind.WATER_SUPPLY, Kind.WATER_RETURN, Kind.VALVE, Kind.WATER_SETPOINT)

    def __init__(
        self, at: int | None, spec: Loop, steering: Steering, fed: set[UnitKind], heat_kw: float, rng: Generator
    ) -> None:
        """`at` is None for the plant behind units that name no loop. `heat_kw` is its load at rated IT power."""
        self._at = at
        self._takes_requests = spec.requests is not None
        self._temperature = steering.get(Regulates.WATER_TEMPERATURE)
        self._speed = steering.get(Regulates.PUMP_SPEED)
        self._coldest_c = min((USUAL_WATER_C[kind] for kind in fed), default=USUAL_WATER_C[UnitKind.CRAH])
        self._warmest_c = self._coldest_c + _RESET_SPAN_K * (self._takes_requests or UnitKind.CRAH in fed)
        self._rated_kg_s = spec.rated_flow_kg_s or heat_kw / (WATER_KJ_KG_K * _DESIGN_RISE_K)
        self._capacity_kw = _SPARE * heat_kw * rng.uniform(0.97, 1.1)
        self._carnot_share = rng.uniform(0.5, 0.58)
        self._lag_s = rng.uniform(30, 50) if spec.source is not None else rng.uniform(90, 150)
        self._half_kj_k = WATER_KJ_KG_K * self._rated_kg_s * self._lag_s
        self.source: WaterLoop | None = None
        self.setpoint_c = self.supply_c = self.return_c = (self._coldest_c + self._warmest_c) / 2
        self.pump = self.transfer = 1.0
        self.removed_kw = self.pump_kw = self.power_kw = self.valve = 0.0
        # What the things that it feeds report during a step
        self.load_kw = self.widest_valve = 0.0
        self.floor_c = -100.0

    @property
    def stored_kj(self) -> float:
        return self._half_kj_k * (self.supply_c + self.return_c)

    def read(self) -> tuple[float, ...]:
        return self.supply_c, self.return_c, 100 * self.valve, self.setpoint_c

    def take(self, heat_kw: float, valve: float) -> None:
        self.load_kw += heat_kw
        if valve > self.widest_valve:
            self.widest_valve = valve

    def step(self, dt_s: float, drive: Drive, outdoor_c: float) -> None:
        """After everything that it feeds."""
        self.setpoint_c = max(self._asked_c(dt_s, drive), self.floor_c)
        flow_kw_k = WATER_KJ_KG_K * self._rated_kg_s * self.pump
        if self.source:
            most_kw = 0.85 * WATER_KJ_KG_K * self._rated_kg_s * self.pump * (self.return_c - self.source.supply_c)
        else:
            most_kw = self._capacity_kw * compressor_capacity(outdoor_c)
        most_kw = max(0.0, most_kw) * (1.0 if self._at is None else drive.loop_capacity[self._at])
        # It feeds the load forward and trims on its own supply, so that a load drop does not overcool the water.
        wanted_kw = flow_kw_k * (self.return_c - self.setpoint_c + self.supply_c - self.setpoint_c)
        lagged_kw = self.removed_kw + (clip(wanted_kw, 0.0, most_kw) - self.removed_kw) * dt_s / (
            self._lag_s / 2 + dt_s
        )
        self.removed_kw = min(lagged_kw, most_kw)
        self.valve = self.removed_kw / most_kw if most_kw else 1.0
        self.power_kw = self.pump_kw = _PUMP_KW_PER_KG_S * self._rated_kg_s * self.pump**3
        if self.source:
            self.source.take(self.removed_kw, self.valve)
        else:
            evaporating_c = self.supply_c - _EVAPORATOR_APPROACH_K
            self.power_kw += compressor_kw(self.removed_kw, evaporating_c, outdoor_c, self._carnot_share)
        carried_kw = flow_kw_k * (self.return_c - self.supply_c)
        self.supply_c += (carried_kw - self.removed_kw) * dt_s / self._half_kj_k
        self.return_c += (self.load_kw + self.pump_kw - carried_kw) * dt_s / self._half_kj_k
        if self._speed is not None:
            self.pump += (max(0.05, drive.setpoints[self._speed] / 100) - self.pump) * dt_s / 20
            self.transfer = 1 / (0.65 + 0.35 / self.pump)  # a third of a coil's resistance is on its water side
        self.load_kw = self.widest_valve = 0.0
        self.floor_c = -100.0

    def _asked_c(self, dt_s: float, drive: Drive) -> float:
        if self._temperature is not None:
            return drive.setpoints[self._temperature]
        if self._takes_requests and self._at is not None:
            requests = drive.requests[self._at]
        else:
            requests = 20 * (self.widest_valve - 0.8)
        change_k = (_TRIM_K_S - _RESPOND_K_S * clip(requests, 0.0, _MOST_REQUESTS)) * dt_s
        return clip(self.setpoint_c + change_k, self._coldest_c, self._warmest_c)


class WaterUnit:
    """A rear door or a CDU. It has no loop of its own: it passes on what the water's temperature and flow allow."""

    def __init__(self, at: int, loop: WaterLoop, share: float, conductance_kw_k: float) -> None:
        self.at = at
        self.loop = loop
        self.share = share
        self._conductance_kw_k = conductance_kw_k
        self._sound = True

    def read(self) -> tuple[float, ...]:
        return self.loop.supply_c, self.loop.return_c, self._sound, self._sound

    def take(self, drive: Drive, hot_c: float, airflow: float = 1.0) -> float:
        """The kW that it takes from something at `hot_c`."""
        self._sound = not drive.tripped[self.at]
        effect = self._sound * drive.unit_capacity[self.at] * self.loop.transfer * airflow
        heat_kw = self._conductance_kw_k * effect * (hot_c - self.loop.supply_c)
        self.loop.take(heat_kw, 0.0)
        return heat_kw


class Cdu(WaterUnit):
    """With the cold plates that it serves."""

    PLATE_C = 50.0
    """At rated load, on water of the usual temperature."""

    def __init__(self, at: int, loop: WaterLoop, share: float, rated_it_kw: float) -> None:
        self._rated_kw = share * rated_it_kw
        super().__init__(at, loop, share, self._rated_kw / (self.PLATE_C - USUAL_WATER_C[UnitKind.CDU]))
        self._plates_kj_k = 2.0 * self._rated_kw
        self.plate_c = self.PLATE_C

    @property
    def stored_kj(self) -> float:
        return self._plates_kj_k * self.plate_c

    def step(self, dt_s: float, drive: Drive, it_kw: float, dew_c: float) -> float:
        """The kW that escape to the air, beyond what does at rated conditions."""
        self.loop.floor_c = max(self.loop.floor_c, dew_c + _CDU_DEW_MARGIN_K)
        escaped_kw = 0.004 * it_kw * (self.plate_c - self.PLATE_C)
        self.plate_c += (it_kw - escaped_kw - self.take(drive, self.plate_c)) * dt_s / self._plates_kj_k
        return escaped_kw
