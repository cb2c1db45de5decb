"""Properties of air and water, and what a compressor draws."""

import math

AIR_KJ_KG_K = 1.006
WATER_KJ_KG_K = 4.18
LATENT_KJ_KG = 2450.0

_ATMOSPHERE_PA = 101_325.0
_KELVIN = 273.15
_CONDENSER_APPROACH_K = 12.0
_LEAST_CONDENSING_C = 27.0  # head-pressure control keeps the expansion valve fed
_LEAST_LIFT_K = 12.0
_CONDENSER_FAN_SHARE = 0.03  # of the heat removed


def clip(value: float, least: float, most: float) -> float:
    return least if value < least else most if value > most else value


def moisture(dew_c: float) -> float:
    """kg of water in a kg of air, by the Magnus formula."""
    vapour_pa = 610.94 * math.exp(17.625 * dew_c / (243.04 + dew_c))
    return 0.622 * vapour_pa / _ATMOSPHERE_PA


def dew_of(moisture: float) -> float:
    gamma = math.log(moisture * _ATMOSPHERE_PA / 0.622 / 610.94)
    return 243.04 * gamma / (17.625 - gamma)


def compressor_kw(heat_kw: float, evaporating_c: float, outdoor_c: float, carnot_share: float) -> float:
    """With its condenser's fans."""
    lift_k = max(max(outdoor_c + _CONDENSER_APPROACH_K, _LEAST_CONDENSING_C) - evaporating_c, _LEAST_LIFT_K)
    return heat_kw * (lift_k / (carnot_share * (evaporating_c + _KELVIN)) + _CONDENSER_FAN_SHARE)


def compressor_capacity(outdoor_c: float) -> float:
    """As a share of its rating, which is given at 35 °C."""
    return clip(1 - 0.009 * (outdoor_c - 35), 0.0, 1.1)
