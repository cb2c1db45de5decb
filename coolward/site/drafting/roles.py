"""What a point is probably for, from its name and unit, and the tables that would use it so."""

from collections.abc import Iterator, Mapping

from coolward.site import quantities as q
from coolward.site.controls import Regulates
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
    ("it_power", q.POWER, ["it"]),  # even in a folder named after a cooling unit
    ("cooling_power", q.POWER, ["cooling|chiller|crac|crah|hvac", "power|kw"]),
    ("it_power", q.POWER, ["ups|pdu"]),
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
        (name, Regulates(role.removesuffix(" setpoint")), points)
        for name, roles in units.items()
        for role, points in roles.items()
        if role.endswith(" setpoint")
    ]
    yield from _controls(controls or [(next(iter(units), "unit1"), Regulates.SUPPLY_TEMPERATURE, [])])
    yield from ("", "# Live mode needs a heartbeat: a point that the BMS watches. Shadow needs none.")
    yield from ("[heartbeat]", 'point = "?"', 'timeout = "? s"')


def _controls(controls: list[tuple[str, Regulates, list[str]]]) -> Iterator[str]:
    """A control that would fight another keeps a second #. Supply air wins over return and room air."""
    holds_supply = any(regulates is Regulates.SUPPLY_TEMPERATURE for _, regulates, _ in controls)
    steered = set()
    for name, regulates, points in sorted(controls, key=lambda control: control[1].of_warm_air):
        unit, step = {"temperature": ("degC", "K"), "speed": ("%", "%"), "pressure": ("Pa", "Pa")}[words(regulates)[-1]]
        target = 'loop = "?"' if regulates in ("water_temperature", "pump_speed") else f"units = {toml([name])}"
        lines = [f"[controls.{key(f'{name}_{regulates}')}]", _choice("point", points), f'regulates = "{regulates}"']
        lines += [target, f'min = "? {unit}"', f'max = "? {unit}"', f'max_step = "? {step}"']
        if (steering := (name, target, regulates.cools)) in steered or (holds_supply and regulates.of_warm_air):
            heading = "An alternative, which would fight a control above. Keep the one that the unit obeys."
            lines = [f"# {line}" for line in (heading, *lines)]
        steered.add(steering)
        yield from ("", *lines)


def _choice(name: str, points: list[str]) -> str:
    if len(points) == 1:
        return f"{name} = {toml(points[0])}"
    return f'{name} = "?"' + (f"  # perhaps {', '.join(points[:8])}{', ...' * (len(points) > 8)}" if points else "")
