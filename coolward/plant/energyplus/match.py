"""Which part of a model each part of a site file stands for."""

from typing import NamedTuple

from coolward.plant.energyplus.model import Hall, Model
from coolward.site.controls import Regulates
from coolward.site.errors import BadInput
from coolward.site.site import Site


class Match(NamedTuple):
    """A hall of the model, with its indices in the site."""

    hall: Hall
    zone: int
    unit: int
    supply: int
    fan: int


def match(site: Site, model: Model) -> list[Match]:
    """In the order of the site's zones. Raises `BadInput`."""

    def mismatch(problem: str) -> BadInput:
        return BadInput(f"{model.path}: does not match the site {site.name!r}: {problem}")

    names = ", ".join(hall.zone for hall in model.halls)
    if len(site.zones) != len(model.halls):
        raise mismatch(f"give the site one zone for each of {names}.")
    if len(site.loops) > (model.chiller is not None) or any(loop.valve_position is not None for loop in site.loops):
        raise mismatch("a loop needs a model with one Chiller:Electric. Keep one at most, with no valve_position.")
    for control in site.controls:
        if control.regulates not in (Regulates.SUPPLY_TEMPERATURE, Regulates.FAN_SPEED):
            raise mismatch(f"controls.{control.name}: only supply_temperature and fan_speed can be set. Remove it.")
        if not control.acquire:
            raise mismatch(f"controls.{control.name}: add `acquire`, to take over from the model's own controller.")
    matches: list[Match] = []
    for at, zone in enumerate(site.zones):
        halls = [hall for hall in model.halls if len(site.zones) == 1 or zone.name.lower() in hall.zone.lower()]
        if len(halls) != 1 or any(halls[0] is earlier.hall for earlier in matches):
            raise mismatch(f"zones.{zone.name}: name it with a word that picks its own one of {names}.")
        units = [n for n, unit in enumerate(site.units) if unit.zone == at]
        controls = {c.regulates: n for n, c in enumerate(site.controls) if list(c.units) == units}
        if len(units) != 1 or len(controls) != 2:
            raise mismatch(f"zones.{zone.name}: give it one unit, with its own supply_temperature and fan_speed.")
        matches.append(
            Match(halls[0], at, units[0], controls[Regulates.SUPPLY_TEMPERATURE], controls[Regulates.FAN_SPEED])
        )
    return matches
