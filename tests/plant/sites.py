"""The shipped sites as plants, with points and controls by name."""

from functools import cache
from pathlib import Path

import numpy as np

from coolward.plant.plant import built_in_plant
from coolward.plant.traces import steady_load, steady_weather
from coolward.site.load import load_site

CONFIGS = Path(__file__).parents[2] / "configs"
SITES = ["demo", "telecom", "colocation", "gpu", "marconi"]


@cache
def shipped(name):
    return load_site(CONFIGS / f"{name}.toml")


def edited(folder, name, *replacements):
    text = (CONFIGS / f"{name}.toml").read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    (folder / "site.toml").write_text(text)
    return load_site(folder / "site.toml")


def plant_of(site, load=0.6, weather=(25, 10), seed=0):
    site = shipped(site) if isinstance(site, str) else site
    return built_in_plant(site, steady_load(load), steady_weather(*weather), seed)


def at(plant, point):
    return plant.site.point_names.index(point)


def raw(plant, point):
    return plant.raw[at(plant, point)]


def true(plant, point):
    return plant.truth[at(plant, point)]


def write(plant, point, value):
    return plant.write(at(plant, point), value)


def control_at(plant, name):
    return [control.name for control in plant.site.controls].index(name)


def in_force(plant, control):
    return plant.bms.setpoints[control_at(plant, control)]


def record(plant, duration_s, watch, step_s=15):
    """What `watch` gives after each step."""
    seen = []
    for _ in range(round(duration_s / step_s)):
        plant.advance(step_s)
        seen.append(watch())
    return np.array(seen)


def heat_excess_k(plant):
    limits = [limit for _, limit in plant.site.limits if limit.heat_max_c is not None]
    return max(plant.truth[list(limit.points)].max() - limit.heat_max_c for limit in limits)
