"""The water in a zone's air, and the site's own control of it."""

from coolward.plant.thermo import LATENT_KJ_KG, clip, dew_of, moisture
from coolward.site.air import dew_point_c
from coolward.site.equipment import Role, Zone
from coolward.site.quantities import AIR_KG_M3

_AIR_CHANGES_PER_S = 0.3 / 3600
_BUFFERING = 3.0  # surfaces hold twice as much water as the air
_MOST_KG_S_PER_KG = 3e-6
_RESPONSE_S = 120.0
_HUMIDIFIER_KJ_KG = 2700.0  # steam
_DRIER_KJ_KG = 1400.0
_COLD_AISLE_C = 19.0, 26.0


def _band_c(zone: Zone) -> tuple[float, float]:
    """The dew points that the site holds, a little inside the zone's limits. Without limits it holds none."""
    least_c, most_c = -80.0, 80.0
    for limit in zone.limits:
        if limit.role.of_moisture:
            relative = limit.role is Role.HUMIDITY
            if limit.min is not None and (limit.min > 0 or not relative):
                least_c = max(least_c, 1 + (dew_point_c(_COLD_AISLE_C[1], limit.min) if relative else limit.min))
            if limit.max is not None:
                most_c = min(most_c, (dew_point_c(_COLD_AISLE_C[0], limit.max) if relative else limit.max) - 1)
    middle_c = (least_c + most_c) / 2
    return min(least_c, middle_c), max(most_c, middle_c)


class Humidity:
    def __init__(self, zone: Zone, outdoor_dew_c: float) -> None:
        self._air_kg = AIR_KG_M3 * zone.volume_m3
        self._least, self._most = map(moisture, _band_c(zone))
        self.moisture = clip(moisture(outdoor_dew_c), self._least, self._most)
        self.dew_c = dew_of(self.moisture)
        self.power_kw = 0.0

    def step(self, dt_s: float, outdoor_moisture: float, outdoor_kg_s: float, latent_kw: float) -> None:
        held_kg = _BUFFERING * self._air_kg
        most_kg_s = _MOST_KG_S_PER_KG * self._air_kg
        short = clip(self.moisture, self._least, self._most) - self.moisture
        added_kg_s = clip(short * held_kg / _RESPONSE_S, -most_kg_s, most_kg_s)
        self.power_kw = added_kg_s * (_HUMIDIFIER_KJ_KG if added_kg_s > 0 else -_DRIER_KJ_KG)
        exchanged_kg = (outdoor_kg_s + _AIR_CHANGES_PER_S * self._air_kg) * dt_s
        water_kg = held_kg * self.moisture + (added_kg_s - latent_kw / LATENT_KJ_KG) * dt_s
        self.moisture = max(1e-5, (water_kg + exchanged_kg * outdoor_moisture) / (held_kg + exchanged_kg))
        self.dew_c = dew_of(self.moisture)
