"""An EnergyPlus model: the halls in it, and the changes that let it be driven from outside."""

import json
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from coolward.plant.energyplus.engine import Supply
from coolward.site.errors import BadInput

type Fields = dict[str, Any]
type Objects = dict[str, dict[str, Fields]]
"""By type, then by name."""

STEP_S = 60.0
LOAD_SCHEDULE = "Coolward Load"

_VERSION = "25.2"
_MOST_MB = 50
_YEARS = 50
_WARM_UP_DAYS = 2
_SERVERS = "ElectricEquipment:ITE:AirCooled"
_TERMINAL = "AirTerminal:SingleDuct:VAV:NoReheat"
_CURVES = (
    "cpu_power_input_function_of_loading_and_air_temperature_curve_name",
    "air_flow_function_of_loading_and_air_temperature_curve_name",
)
_COEFFICIENTS = {"stock": (), "mild": ((-0.045, 0.003), (-0.2, 0.02)), "flat": ((0.0, 0.0), (0.1, 0.0))}
"""For each of `_CURVES`: the constant, and the gain for each °C of inlet."""


class Hall(NamedTuple):
    """By the names in the model."""

    zone: str
    servers: str
    terminal: str
    least_flow: float
    """The share of full flow that its own controller keeps."""
    flow_schedule: str
    unit_outlet: str
    hall_inlet: str
    supply: Supply
    air_node: str
    own_step_s: float | None
    """The model's own time step, if its controller depends on that."""


class Chiller(NamedTuple):
    name: str
    supply_node: str
    return_node: str
    schedule_type: str
    schedule: str
    """Of its loop's setpoint."""


@dataclass(frozen=True)
class Model:
    path: Path
    objects: Objects
    halls: list[Hall]
    chiller: Chiller | None

    def starting(self, day: int) -> Objects:
        """With a run that starts on that day of the year, and outlasts any use."""
        first = date(2002, 1, 1) + timedelta(day)
        period = {
            "begin_year": first.year,
            "begin_month": first.month,
            "begin_day_of_month": first.day,
            "end_year": first.year + _YEARS,
            "end_month": 12,
            "end_day_of_month": 31,
        }
        return self.objects | {"RunPeriod": {"Coolward": period}}


def read_model(path: Path, server_curve: str) -> Model:
    """Raises `BadInput`."""
    try:
        if path.stat().st_size > _MOST_MB * 1e6:
            raise BadInput(f"{path}: is over {_MOST_MB} MB. Give a smaller model.")
        objects = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: is not JSON: {error}. Give an epJSON file; EnergyPlus converts IDF to it.") from None
    try:
        version = str(next(iter(objects["Version"].values()))["version_identifier"])
        if version.split(".")[:2] != _VERSION.split("."):
            raise BadInput(f"{path}: is for EnergyPlus {version}. Convert it to {_VERSION}.")
        halls = [_hall(path, objects, servers) for servers in objects[_SERVERS]]
        chiller = _chiller(objects)
        _prepare(objects, halls, server_curve)
    except (LookupError, ArithmeticError, TypeError, AttributeError, StopIteration) as error:
        lack = f"has no {error}" if isinstance(error, KeyError) else "is not laid out as epJSON"
        raise BadInput(f"{path}: {lack}. Give a data centre model, as docs/energyplus.md describes.") from None
    return Model(path, objects, halls, chiller)


def _hall(path: Path, objects: Objects, servers: str) -> Hall:
    zone, inlet = (objects[_SERVERS][servers][field] for field in ("zone_or_space_name", "supply_air_node_name"))

    def only[T](found: list[T], what: str) -> T:
        if len(found) != 1:
            raise BadInput(f"{path}: {zone} has {len(found)} of {what}. Give it exactly one.")
        return found[0]

    terminal = only(
        [name for name, box in objects[_TERMINAL].items() if box["air_outlet_node_name"] == inlet], _TERMINAL
    )
    managers = [
        m for m in objects.get("SetpointManager:SingleZone:Cooling", {}).values() if m["control_zone_name"] == zone
    ]
    own_step_s = 3600 / next(iter(objects["Timestep"].values()))["number_of_timesteps_per_hour"] if managers else None
    connections = [c for c in objects["ZoneHVAC:EquipmentConnections"].values() if c["zone_name"] == zone]
    managers = managers or list(objects.get("SetpointManager:Warmest", {}).values())
    target = only(managers, "SetpointManager:SingleZone:Cooling or :Warmest")["setpoint_node_or_nodelist_name"]
    nodes = [node["node_name"] for node in objects.get("NodeList", {}).get(target, {}).get("nodes", ())] or [target]
    outlets = [loop["supply_side_outlet_node_names"] for loop in objects["AirLoopHVAC"].values()]
    before_fan = [
        (mixed["setpoint_node_or_nodelist_name"], mixed["fan_inlet_node_name"], mixed["fan_outlet_node_name"])
        for mixed in objects.get("SetpointManager:MixedAir", {}).values()
        if mixed["reference_setpoint_node_name"] in nodes
    ]
    return Hall(
        zone,
        servers,
        terminal,
        float(objects[_TERMINAL][terminal]["constant_minimum_air_flow_fraction"]),
        f"Coolward Flow {zone}",
        only([outlet for outlet in outlets if outlet in nodes], "AirLoopHVAC"),
        inlet,
        Supply(nodes, before_fan),
        only(connections, "ZoneHVAC:EquipmentConnections")["zone_air_node_name"],
        own_step_s,
    )


def _chiller(objects: Objects) -> Chiller | None:
    """If there is just one, and just one loop with a scheduled setpoint."""
    managers = objects.get("SetpointManager:Scheduled", {}).values()
    schedules = {manager["setpoint_node_or_nodelist_name"]: manager["schedule_name"] for manager in managers}
    found = [
        Chiller(name, node, loop["plant_side_inlet_node_name"], kind, schedules[node])
        for name in objects.get("Chiller:Electric", ())
        for loop in objects["PlantLoop"].values()
        if (node := loop["plant_side_outlet_node_name"]) in schedules
        for kind in ("Schedule:Compact", "Schedule:Constant")
        if schedules[node] in objects.get(kind, ())
    ]
    return found[0] if len(found) == 1 else None


def _prepare(objects: Objects, halls: list[Hall], server_curve: str) -> None:
    """Design days see the same load and least flow as before, so equipment keeps its size."""
    unwanted: tuple[str, ...] = ("Output",)
    if "EnergyManagementSystem:Actuator" not in objects:  # its programs only report, and may divide by a stopped fan
        unwanted += ("EnergyManagementSystem",)
    for kind in [kind for kind in objects if kind.startswith(unwanted)]:
        del objects[kind]
    objects["Timestep"] = {"Coolward": {"number_of_timesteps_per_hour": round(3600 / STEP_S)}}
    for building in objects["Building"].values():
        building["minimum_number_of_warmup_days"] = building["maximum_number_of_warmup_days"] = _WARM_UP_DAYS
    schedules = objects.setdefault("Schedule:Constant", {})
    schedules[LOAD_SCHEDULE] = {"hourly_value": 1.0}
    for hall in halls:
        schedules[hall.flow_schedule] = {"hourly_value": hall.least_flow}
        objects[_TERMINAL][hall.terminal] |= {
            "zone_minimum_air_flow_input_method": "Scheduled",
            "minimum_air_flow_fraction_schedule_name": hall.flow_schedule,
        }
        servers = objects[_SERVERS][hall.servers]
        servers["cpu_loading_schedule_name"] = LOAD_SCHEDULE
        for field, (constant, gain) in zip(_CURVES, _COEFFICIENTS[server_curve], strict=False):
            objects["Curve:Biquadratic"][servers[field]] |= {"coefficient1_constant": constant, "coefficient4_y": gain}
