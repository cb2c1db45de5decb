"""A simulated site whose physics is an EnergyPlus model."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from coolward.plant.energyplus.match import match
from coolward.plant.energyplus.model import STEP_S, read_model
from coolward.plant.energyplus.physics import EnergyPlus
from coolward.plant.plant import Plant
from coolward.plant.traces import Load, Weather, sampled_load
from coolward.site.errors import BadInput
from coolward.site.site import Site

_DAY = ((6, 0.5), (2, 0.75), (10, 1.0), (6, 0.8))
"""Hours from midnight on, and CPU loading."""


def daily_load() -> Load:
    return sampled_load(STEP_S, [level for hours, level in _DAY for _ in range(round(hours * 3600 / STEP_S))])


def energyplus_plants(
    site: Site, path: Path, server_curve: str, load: Load, weather: Weather, seed: int
) -> Callable[[], Plant]:
    """Reads the model once; each call then starts a run of it. Raises `BadInput`."""
    if not find_spec("pyenergyplus"):
        raise BadInput("--plant: EnergyPlus is not installed. Install it with: pip install 'coolward[energyplus]'")
    if weather.file is None:
        raise BadInput("--weather: is missing, and EnergyPlus needs it. Give an EPW file.")
    epw, model = weather.file, read_model(path, server_curve)
    matches = match(site, model)

    class EnergyPlusPlant(Plant):
        def __init__(self) -> None:
            super().__init__(site, load, weather, seed, lambda d: EnergyPlus(site, d, self.bms, model, matches, epw))

    return EnergyPlusPlant
