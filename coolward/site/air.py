"""Moist air, by the Magnus formula with the constants of Alduchov and Eskridge (1996)."""

import math

_B, _C = 17.625, 243.04


def dew_point_c(air_c: float, humidity_pct: float) -> float:
    """NaN for a humidity that no working sensor reports."""
    if not (0 < humidity_pct <= 105 and -60 < air_c < 100):
        return math.nan
    gamma = math.log(humidity_pct / 100) + _B * air_c / (_C + air_c)
    return _C * gamma / (_B - gamma)


def humidity_pct(air_c: float, dew_c: float) -> float:
    return min(100.0, 100 * math.exp(_B * dew_c / (_C + dew_c) - _B * air_c / (_C + air_c)))
