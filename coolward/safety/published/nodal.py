"""Safari-1, 2 and 3: each hall is one well-mixed volume (Eq. 1), and its racks breathe pure supply air."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from coolward.models.nameplate import AIR_KJ_KG_K, Case, NameplateModel, Situation
from coolward.safety.published.history import PERIOD_S, SLICE_S, SLICES, History, sensors_of
from coolward.site.controls import Regulates
from coolward.site.equipment import Role
from coolward.site.errors import Mistake
from coolward.site.quantities import AIR_KG_M3
from coolward.site.site import Site
from coolward.site.snapshot import Floats

_WARM = Role.RETURN, Role.ROOM
_DESCRIBED = Regulates.SUPPLY_TEMPERATURE, Regulates.FAN_SPEED, Regulates.UNDERFLOOR_PRESSURE, Regulates.STANDBY
_BANDS = 20  # of starting load: 5% of rated power each, as in Fig. 9
_SLICES_LEFT = np.arange(SLICES)[::-1]


class Steady:
    """Safari-1: where the hall settles (Eq. 3)."""

    def __init__(self, site: Site, history: History | None = None) -> None:
        """`history` fits the paper's alpha, which is otherwise that of air. Raises `Mistake` for other sites."""
        self._warm = [_warm_points(site, zone) for zone in range(len(site.zones))]
        self._meters = [zone.it_power for zone in site.zones]
        sensors = sensors_of(site)
        self._zones = [sensor.zone for sensor in sensors]
        self._of_warm = np.array([sensor.role is not Role.INLET for sensor in sensors], float)
        self._of_supply = np.array([(s.role is Role.INLET) - (s.role is Role.RISE) for s in sensors], float)
        self._nameplate, running = NameplateModel(site), (True,) * len(site.units)
        self._sound = Situation(self._nameplate.start(), 0, np.empty(0), running, running, (0.0,) * len(site.loops))
        self._gain = np.ones(len(site.zones))
        """Air's heat capacity by volume, over alpha."""
        if history:
            _, actions, after = history.transitions(self.points(site))
            supply_c, air_kw_k = self._air(actions)
            rise_k, measured_k = after[:, self._meters] / air_kw_k, self._warm_c(after) - supply_c
            self._gain = (rise_k * measured_k).sum(axis=0) / (rise_k**2).sum(axis=0)

    @staticmethod
    def points(site: Site) -> list[int]:
        return [point for at, zone in enumerate(site.zones) for point in (zone.it_power, *_warm_points(site, at))]

    def predict(self, values: Floats, actions: Floats) -> Floats:
        supply_c, air_kw_k = self._air(actions)
        warm_c = self._hall_c(values, supply_c, air_kw_k)
        sensors_c: Floats = warm_c[:, self._zones] * self._of_warm + supply_c[:, self._zones] * self._of_supply
        return sensors_c

    def _hall_c(self, values: Floats, supply_c: Floats, air_kw_k: Floats) -> Floats:
        return supply_c + self._gain * values[self._meters] / air_kw_k

    def _air(self, actions: Floats) -> tuple[Floats, Floats]:
        flows = self._nameplate.flows(self._sound, actions)
        return flows.aim_c[:, Case.OBSERVED], flows.air_kw_k[:, Case.OBSERVED]

    def _warm_c(self, values: Floats) -> Floats:
        return np.stack([np.fmax.reduce(values[..., points], axis=-1) for points in self._warm], axis=-1)


class Transient(Steady):
    """Safari-2: the mean over the period, which is below the peak whenever the hall is warming."""

    def __init__(self, site: Site, history: History | None = None) -> None:
        super().__init__(site, history)
        self._air_kj_k = np.array([zone.volume_m3 for zone in site.zones]) * AIR_KG_M3 * AIR_KJ_KG_K

    def _loads_kw(self, load_kw: Floats) -> Floats:
        """[zone, slice]"""
        return np.repeat(load_kw[:, None], SLICES, axis=1)

    def _hall_c(self, values: Floats, supply_c: Floats, air_kw_k: Floats) -> Floats:
        start_c, per_s = self._warm_c(values), air_kw_k / self._air_kj_k
        settled_c = supply_c[..., None] + (self._gain / air_kw_k)[..., None] * self._loads_kw(values[self._meters])
        left = np.exp(-per_s * SLICE_S)[..., None]
        end_c = start_c * np.exp(-per_s * PERIOD_S) + (settled_c * (1 - left) * left**_SLICES_LEFT).sum(axis=2)
        mean_c: Floats = settled_c.mean(axis=2) - (end_c - start_c) / (per_s * PERIOD_S)  # Eq. 1, integrated
        return mean_c


class Ramped(Transient):
    """Safari-3: as Safari-2, under the worst ramp that history shows from the present load, or the nearest seen."""

    def __init__(self, site: Site, history: History) -> None:
        super().__init__(site, history)
        self._ramps = [_envelopes(history.values[:, zone.it_power], zone.rated_it_power_kw) for zone in site.zones]

    def _loads_kw(self, load_kw: Floats) -> Floats:
        zones = zip(load_kw, self._ramps, strict=True)
        return np.array([kw + rises_kw[abs(starts_kw - kw).argmin()] for kw, (starts_kw, rises_kw) in zones])


def _envelopes(load_kw: Floats, rated_kw: float) -> tuple[Floats, Floats]:
    """The starting loads seen, and from each the greatest rise by the end of each slice."""
    spans_kw = sliding_window_view(load_kw, SLICES + 1)
    spans_kw = spans_kw[~np.isnan(spans_kw[:, [0, -1]]).any(axis=1)]
    bands, rises_kw = np.round(spans_kw[:, 0] / rated_kw * _BANDS), spans_kw[:, 1:] - spans_kw[:, :1]
    seen = np.unique(bands)
    worst_kw = np.array([np.fmax.reduce(rises_kw[bands == band]) for band in seen])
    return seen * rated_kw / _BANDS, np.nan_to_num(worst_kw)


def _warm_points(site: Site, zone: int) -> list[int]:
    """The sensors of the hall's air. Raises `Mistake` unless Eq. 1 describes the zone."""
    name, units = site.zones[zone].name, [unit for unit in site.units if unit.zone == zone]
    controls = [control for control, served in zip(site.controls, site.zones_served, strict=True) if zone in served]
    sensors = [sensor for sensor in sensors_of(site) if sensor.zone == zone]
    points = [sensor.point for sensor in sensors if sensor.role in _WARM]
    points = points or [unit.return_temperature for unit in units if unit.return_temperature is not None]
    obstacles = [
        *(f"a control of {c.regulates} ({c.name})" for c in controls if c.regulates not in _DESCRIBED),
        *(f"a {unit.kind} ({unit.name})" for unit in units if not unit.kind.moves_air),
        *(f"a limit on {sensor.role}" for sensor in sensors if sensor.role.of_coolant),
        *["no control of supply_temperature"] * all(c.regulates is not Regulates.SUPPLY_TEMPERATURE for c in controls),
        *["no sensor of return or room air"] * (not points),
    ]
    if obstacles:
        mend = "Use safari-4.1, safari-4.2, linear or simplex, which take any site."
        raise Mistake(f"describes halls run by supply temperature and airflow, and {name} has {obstacles[0]}. {mend}")
    return points
