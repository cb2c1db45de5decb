"""BACnet's engineering units (ASHRAE 135, clause 21), as site files spell them."""

import re

# "degreesKelvin" is left out: as a reading it is a temperature, and a site file's K is a difference.
_TABLE = """
2 milliamperes mA; 3 amperes A; 4 ohms ohm; 5 volts V; 6 kilovolts kV; 124 millivolts mV
8 voltAmperes VA; 9 kilovoltAmperes kVA; 15 powerFactor; 27 hertz Hz; 104 revolutionsPerMinute rpm
16 joules J; 17 kilojoules kJ; 126 megajoules MJ; 18 wattHours Wh; 19 kilowattHours kWh; 146 megawattHours MWh
20 btus Btu; 147 kiloBtus kBtu; 22 tonHours TR*h
23 joulesPerKilogramDryAir J/kg; 24 btusPerPoundDryAir Btu/lb; 117 btusPerPound Btu/lb
125 kilojoulesPerKilogram kJ/kg; 149 kilojoulesPerKilogramDryAir kJ/kg
28 gramsOfWaterPerKilogramDryAir g/kg; 210 gramsPerKilogram g/kg; 29 percentRelativeHumidity %; 98 percent %
95 noUnits; 96 partsPerMillion ppm
30 millimeters mm; 118 centimeters cm; 31 meters m; 32 inches inch; 33 feet ft; 0 squareMeters m^2; 1 squareFeet ft^2
39 kilograms kg; 40 poundsMass lb
42 kilogramsPerSecond kg/s; 43 kilogramsPerMinute kg/min; 44 kilogramsPerHour kg/h
119 poundsMassPerSecond lb/s; 45 poundsMassPerMinute lb/min; 46 poundsMassPerHour lb/h
47 watts W; 48 kilowatts kW; 49 megawatts MW; 132 milliwatts mW; 50 btusPerHour Btu/h; 157 kiloBtusPerHour kBtu/h
51 horsepower hp; 52 tonsRefrigeration TR; 35 wattsPerSquareMeter W/m^2
53 pascals Pa; 133 hectopascals hPa; 54 kilopascals kPa; 55 bars bar; 134 millibars mbar
56 poundsForcePerSquareInch psi; 57 centimetersOfWater cmH2O; 58 inchesOfWater inWC
59 millimetersOfMercury mmHg; 61 inchesOfMercury inHg
62 degreesCelsius degC; 64 degreesFahrenheit degF; 121 deltaDegreesKelvin K; 120 deltaDegreesFahrenheit delta_degF
181 degreesKelvinPerHour K/h; 91 degreesCelsiusPerHour K/h; 182 degreesKelvinPerMinute K/min
92 degreesCelsiusPerMinute K/min; 93 degreesFahrenheitPerHour delta_degF/h; 94 degreesFahrenheitPerMinute delta_degF/min
70 days day; 71 hours h; 72 minutes min; 73 seconds s; 159 milliseconds ms
74 metersPerSecond m/s; 75 kilometersPerHour km/h; 76 feetPerSecond ft/s; 77 feetPerMinute ft/min; 78 milesPerHour mph
79 cubicFeet ft^3; 80 cubicMeters m^3; 82 liters L; 83 usGallons gallon; 81 imperialGallons imperial_gallon
84 cubicFeetPerMinute CFM; 142 cubicFeetPerSecond ft^3/s; 191 cubicFeetPerHour ft^3/h
85 cubicMetersPerSecond m^3/s; 165 cubicMetersPerMinute m^3/min; 135 cubicMetersPerHour m^3/h
87 litersPerSecond L/s; 88 litersPerMinute L/min; 136 litersPerHour L/h
89 usGallonsPerMinute GPM; 192 usGallonsPerHour gallon/h; 86 imperialGallonsPerMinute imperial_gallon/min
"""
ROWS = [(int(code), name, "".join(unit)) for code, name, *unit in map(str.split, re.split("[;\n]", _TABLE.strip()))]
"""Code, name and unit."""
_UNITS = {key: unit for code, name, unit in ROWS for key in (str(code), name.lower())}


def unit_of(code_or_name: int | str) -> str | None:
    """Empty for no-units, and None if unknown. A name may be in any case, with or without hyphens and spaces."""
    return _UNITS.get(re.sub(r"(?<=[a-z])[-_ ]", "", str(code_or_name).strip().lower()))
