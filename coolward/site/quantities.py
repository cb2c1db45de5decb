"""Quantities as people write them, to the units used inside: °C, K, kW, kg/s, %, s and otherwise SI.

pint works at load time only. What it leaves behind is a gain and an offset.
"""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from coolward.site.errors import Mistake

if TYPE_CHECKING:
    import pint

AIR_KG_M3 = 1.2
WATER_KG_M3 = 1000.0

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = re.compile(rf"\s*([-+]?{NUMBER})\s*(.*?)\s*")
# pint evaluates arithmetic inside a unit, so only words, small powers and slashes are let through.
_WORD = r"[^\W\d]+(?:2O)?(?:\^?[23])?"
_UNIT = re.compile(rf"(?:%|°?{_WORD}(?:\s*[/*]\s*°?{_WORD}){{0,3}})?")
# As the trade writes them, in any case. To pint, C and F are coulombs and farads, RH is 1e27 henries and a ton a mass.
_SPELLINGS = {
    written: meant
    for meant, spellings in {
        "degC": "c °c degc",
        "degF": "f °f degf",
        "%": "rh %rh",
        "TR": "rt ton tons",
        "kW": "kw",
        "kWh": "kwh",
        "ppm": "ppm",
    }.items()
    for written in spellings.split()
}


@dataclass(frozen=True, slots=True)
class Dimension:
    """A kind of quantity, named by the unit that it has inside."""

    unit: str

    def __str__(self) -> str:
        return _DESCRIPTIONS[self][0] if self in _DESCRIPTIONS else f"a quantity in {self.unit}"

    @property
    def symbol(self) -> str:
        return {"degC": "°C", "delta_degC": "K", "delta_degC/h": "K/h"}.get(self.unit, self.unit)

    @property
    def difference(self) -> Dimension:
        return DIFFERENCE if self == TEMPERATURE else self


PLAIN = Dimension("")
PERCENT = Dimension("%")
TEMPERATURE = Dimension("degC")
DIFFERENCE = Dimension("delta_degC")
RATE = Dimension("delta_degC/h")
POWER = Dimension("kW")
MASS_FLOW = Dimension("kg/s")
VOLUME_FLOW = Dimension("m^3/s")
VOLUME = Dimension("m^3")
PRESSURE = Dimension("Pa")
DURATION = Dimension("s")
VOLTAGE = Dimension("V")
CURRENT = Dimension("A")

_DESCRIPTIONS = {
    PLAIN: ("a plain number", "1"),
    PERCENT: ("a percentage", "40 %"),
    TEMPERATURE: ("a temperature", "27 degC"),
    DIFFERENCE: ("a temperature difference", "0.5 K"),
    RATE: ("a rate of temperature change", "20 K/h"),
    POWER: ("a power", "120 kW"),
    MASS_FLOW: ("a mass flow", "12 kg/s"),
    VOLUME_FLOW: ("a volume flow", "10 m^3/s"),
    VOLUME: ("a volume", "600 m^3"),
    PRESSURE: ("a pressure", "20 Pa"),
    DURATION: ("a duration", "30s"),
    VOLTAGE: ("a voltage", "54 V"),
    CURRENT: ("a current", "100 A"),
}
# The top is above any coolant, and below most limits in °F that were typed as °C.
_PLAUSIBLE = {TEMPERATURE: (-40.0, 75.0), PERCENT: (0.0, 100.0)}


@dataclass(frozen=True, slots=True)
class Conversion:
    """inside = written * gain + offset"""

    dimension: Dimension
    gain: float
    offset: float = 0.0


@cache
def _registry() -> pint.UnitRegistry[Any]:
    import pint  # a third of a second, which commands that read no site file are spared

    registry: pint.UnitRegistry[Any] = pint.UnitRegistry(on_redefinition="ignore")
    # Left alone, pint reads "cfm" as a hundredth of a femtometre.
    registry.define("cubic_foot_per_minute = foot ** 3 / minute = cfm = CFM")
    registry.define("gallon_per_minute = gallon / minute = gpm = GPM")
    registry.define("@alias refrigeration_ton = TR")
    registry.define("@alias inch_H2O_60F = inWC = inwc")
    return registry


def _convert(unit: pint.Unit) -> Conversion:
    registry = _registry()
    one, zero = registry.Quantity(1.0, unit), registry.Quantity(0.0, unit)
    if unit.dimensionless:
        return Conversion(PERCENT, 1.0) if unit == registry.percent else Conversion(PLAIN, one.m_as(""))
    if one.check("[temperature]") and zero.m_as("K"):
        offset = zero.m_as("degC")
        return Conversion(TEMPERATURE, round(one.m_as("degC") - offset, 12), round(offset, 12))
    for dimension in _DESCRIPTIONS:
        if dimension != TEMPERATURE and one.check(registry.Unit(dimension.unit).dimensionality):
            return Conversion(dimension, one.m_as(dimension.unit))
    base = one.to_base_units()
    return Conversion(Dimension(f"{base.units:~C}"), base.magnitude)


@cache
def conversion(unit: str) -> Conversion:
    """How values in `unit` come inside. Kelvin is a difference; temperatures are in degC or degF."""
    unknown = Mistake(f"{unit!r} is not a unit. Write it like degC, degF, K, kW, %, kg/s, CFM, m^3 or min.")
    unit = unicodedata.normalize("NFKC", unit)
    unit = re.sub(r"[^\s/*]+", lambda word: _SPELLINGS.get(word[0].lower(), word[0]), unit)
    if not _UNIT.fullmatch(unit):
        raise unknown
    try:
        return _convert(_registry().parse_units(re.sub(r"(?<=[a-z])([23])\b", r"^\1", unit)))
    except ArithmeticError, AttributeError, TypeError, ValueError:  # the bases of pint's errors
        raise unknown from None


def product(left: Dimension, right: Dimension, power: int) -> Conversion:
    """The dimension of left * right ** power, and the gain that brings it inside."""
    if right == PLAIN:
        return Conversion(left, 1.0)
    return _convert(_registry().Unit(left.unit) * _registry().Unit(right.unit) ** power)


def split(text: object) -> tuple[float, Conversion]:
    """The number and the unit of a quantity such as "27 degC"."""
    match = _QUANTITY.fullmatch(str(text))
    if not match or not math.isfinite(number := float(match[1])):
        raise Mistake(f'{text!r} is not a number and a unit. Write it like "27 degC".')
    if match[2].startswith(","):
        raise Mistake(f"{text!r} has a comma. Write decimals with a point, and thousands with nothing.")
    return number, conversion(match[2])


def quantity(text: object, wanted: Dimension, *, density_kg_m3: float = math.nan) -> float:
    """`text` in the inside unit of `wanted`. With a density, a volume flow serves as a mass flow."""
    number, unit = split(text)
    if (wanted, unit.dimension) == (DIFFERENCE, TEMPERATURE):
        unit = Conversion(wanted, unit.gain)
    if (wanted, unit.dimension) == (MASS_FLOW, VOLUME_FLOW):
        unit = Conversion(wanted, unit.gain * density_kg_m3)
    if unit.dimension != wanted:
        example = _DESCRIPTIONS[wanted][1]
        raise Mistake(f'{text!r} is {unit.dimension}, but {wanted} belongs here. Write it like "{example}".')
    low, high = _PLAUSIBLE.get(wanted, (-1e9, 1e9))
    if not low <= (value := round(number * unit.gain + unit.offset, 9)) <= high:
        raise Mistake(f"{text!r} is outside {low:g} to {high:g} {wanted.symbol}. Check the number and its unit.")
    return value
