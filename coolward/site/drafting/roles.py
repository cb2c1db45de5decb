"""What a point is probably for, from its name and unit, and the tables that would use it so."""

from collections.abc import Iterator, Mapping

from coolward.site import quantities as q
from coolward.site.drafting.text import key, toml, words
from coolward.site.points import Point

type Roles = Mapping[str, list[str]]
"""The names of points, by role."""

_SETPOINT = "setpoint|setpt|stpt|sp|spt|set|command|cmd"
_WATER = "water|chw|chws|chwr|chwst|chwrt|coolant"
_SUPPLY, _RETURN = "supply|discharge|leaving|sat|dat|sa|da", "return|rat|ra"
_ROOM = "room|space|zone|zn"
_NOT_THE_THING_ITSELF = (
    "min|minimum|max|maximum|limit|low|high|alarm|band|deadband|offset|reset|delta|emergency|standby|unoccupied|"
    "heat|heating|preheat|reheat|hot|condenser|compressor|exhaust|mixed|economizer"
)
# The first that fits wins. Each of a role's groups must give the name a word.
_SENSORS = [
    ("dew_point", q.TEMPERATURE, ["dew|dewpoint"]),
    ("coolant_supply", q.TEMPERATURE, [_WATER, f"{_SUPPLY}|chws|chwst"]),
    ("coolant_return", q.TEMPERATURE, [_WATER, f"{_RETURN}|chwr|chwrt"]),
    ("", q.TEMPERATURE, [_WATER]),
    ("outdoor_temperature", q.TEMPERATURE, ["outdoor|outside|oat|oa"]),
    ("supply_temperature", q.TEMPERATURE, [_SUPPLY]),
    ("return_temperature", q.TEMPERATURE, [_RETURN]),
    ("", q.TEMPERATURE, ["outlet|rear"]),
    ("inlet", q.TEMPERATURE, ["inlet|intake|rack|aisle"]),
    ("room", q.TEMPERATURE, [_ROOM]),
    ("", q.PERCENT, ["outdoor|outside|oa"]),
    ("humidity", q.PERCENT, ["humidity|hum"]),
    ("cooling_power", q.POWER, ["cooling|chiller|crac|crah|hvac", "power|kw"]),
    ("it_power", q.POWER, ["it|ups|pdu"]),
]
_SETPOINTS = [
    ("water_temperature", q.TEMPERATURE, [_WATER]),
    ("supply_temperature", q.TEMPERATURE, [_SUPPLY]),
    ("return_temperature", q.TEMPERATURE, [_RETURN]),
    ("room_temperature", q.TEMPERATURE, [_ROOM]),
    ("", q.PERCENT, ["return"]),
    ("fan_speed", q.PERCENT, ["fan"]),
    ("pump_speed", q.PERCENT, ["pump"]),
    ("underfloor_pressure", q.PRESSURE, ["underfloor|floor|plenum"]),
]
_LIMITS = {"inlet": "inlet", "return_temperature": "return", "room": "room"}


def role_of(point: Point, called: str) -> str:
    """Empty where `called`, its name in its source, says too little."""
    found = set(words(called))

    def has(group: str) -> bool:
        return not found.isdisjoint(group.split("|"))

    if has(_NOT_THE_THING_ITSELF):
        return ""
    table = _SETPOINTS if has(_SETPOINT) else _SENSORS
    role = next((role for role, unit, groups in table if unit == point.dimension and all(map(has, groups))), "")
    if role and table is _SETPOINTS:
        return f"{role} setpoint" if point.location.writable and not has("effective|actual|feedback") else ""
    return role


def suggested_tables(devices: Mapping[str, Roles]) -> Iterator[str]:
    """Lines of TOML. A `?` stands wherever a person must decide, and no site loads with one."""
    site: dict[str, list[str]] = {}
    for roles in devices.values():
        for role, names in roles.items():
            site.setdefault(role, []).extend(names)
    yield from ("[zones.hall]", 'volume = "? m^3"', _choice("it_power", site.get("it_power", [])))
    yield from ('rated_it_power = "? kW"', "limits = [")
    limits = {limit: site[role] for role, limit in _LIMITS.items() if role in site} or {"inlet": ["?"]}
    yield from (f"  {toml({'role': role, 'points': names, 'max': '? degC'})}," for role, names in limits.items())
    yield "]"
    if facility := [role for role in ("cooling_power", "outdoor_temperature") if role in site]:
        yield from ("", "[facility]", *(_choice(role, site[role]) for role in facility))
    own = ("supply_temperature", "return_temperature")
    units = {name: roles for name, roles in devices.items() if any(r in own or " " in r for r in roles)}
    for name, roles in (units or {"unit1": {}}).items():
        yield from ("", f"[units.{key(name)}]", 'kind = "?"  # crac, crah or dx', 'zone = "hall"')
        yield from (_choice(role, roles[role]) for role in own if role in roles)
    controls = [
        (name, role.removesuffix(" setpoint"), points)
        for name, roles in units.items()
        for role, points in roles.items()
        if role.endswith(" setpoint")
    ]
    for name, regulates, points in controls or [(next(iter(units), "unit1"), "supply_temperature", [])]:
        unit, step = {"temperature": ("degC", "K"), "speed": ("%", "%"), "pressure": ("Pa", "Pa")}[words(regulates)[-1]]
        yield from ("", f"[controls.{key(f'{name}_{regulates}')}]", _choice("point", points))
        yield f'regulates = "{regulates}"'
        yield 'loop = "?"' if regulates in ("water_temperature", "pump_speed") else f"units = {toml([name])}"
        yield from (f'min = "? {unit}"', f'max = "? {unit}"', f'max_step = "? {step}"')


def _choice(name: str, points: list[str]) -> str:
    if len(points) == 1:
        return f"{name} = {toml(points[0])}"
    return f'{name} = "?"' + (f"  # perhaps {', '.join(points[:8])}{', ...' * (len(points) > 8)}" if points else "")
