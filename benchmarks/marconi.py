"""The simulated Marconi hall beside its published figures, as a Markdown table of the range over seeds.

Exits with 1 if any seed is more than 20% from a target, or breaks the limit under full cooling at rated load.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from coolward.plant.plant import built_in_plant
from coolward.plant.traces import steady_load, steady_weather
from coolward.plant.world import World
from coolward.site.load import load_site

SITE = Path(__file__).parents[1] / "configs/marconi.toml"
TARGETS = {"Top less bottom, K": 6.5, "Across the floor at the top, K": 10.8, "Cooling overhead": 0.26}
OTHERS = {"Across the floor at the bottom, K": 8.9, "Hottest mean inlet, °C": 42.1}
TOLERANCE = 0.2
STEP_S = 60


def inlets(site, height="*"):
    return [at for at, name in enumerate(site.point_names) if Path(name).match(f"inlet_*_{height}")]


def as_found(plant, days):
    """Each inlet is averaged over the period first, as in the thesis."""
    steps = round(days * 86_400 / STEP_S)
    means, it_kw, cooling_kw = np.zeros_like(plant.truth), 0.0, 0.0
    for _ in range(steps):
        plant.advance(STEP_S)
        means += plant.truth / steps
        it_kw += plant.it_kw
        cooling_kw += plant.cooling_kw
    top_c, bottom_c = (means[inlets(plant.site, height)] for height in ("top", "bottom"))
    figures = top_c.mean() - bottom_c.mean(), np.ptp(top_c), cooling_kw / it_kw, np.ptp(bottom_c), top_c.max()
    return dict(zip(TARGETS | OTHERS, figures, strict=True))


def hottest_under_full_cooling_c(site, seed):
    """At rated load, on the thesis's hottest day. Water stays 2 K above the dew point, as the controller keeps it."""
    plant = built_in_plant(site, steady_load(1.0), steady_weather(38, 20), seed)
    watched, hottest_c = inlets(site), []
    for _ in range(3 * 3600 // STEP_S):
        floor_c = plant.truth[site.zones[0].dew_point] + 2
        for at, control in enumerate(site.controls):
            plant.override(at, max(control.safe, floor_c) if control.regulates.of_water else control.safe)
        plant.advance(STEP_S)
        hottest_c.append(plant.truth[watched].max())
    return max(hottest_c[len(hottest_c) // 3 :])  # the first hour is the change from the found setpoints


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    parser.add_argument("--days", type=float, default=2)
    parser.add_argument("--load", type=Path)
    parser.add_argument("--weather", type=Path)
    parser.add_argument("--start", default=World.start, help="MM-DD")
    given = parser.parse_args()

    site = load_site(SITE)
    worlds = [World(load=given.load, weather=given.weather, start=given.start, seed=seed) for seed in given.seeds]
    runs = [as_found(world.plants(site)(), given.days) for world in worlds]
    print("| Figure | Published | Simulated |\n|---|---|---|")
    for name, published in (TARGETS | OTHERS).items():
        print(
            f"| {name} | {published} | {min(run[name] for run in runs):.3g} to {max(run[name] for run in runs):.3g} |"
        )
    hottest_c = [hottest_under_full_cooling_c(site, seed) for seed in given.seeds]
    limit_c = site.zones[0].limits[0].max
    print(
        f"| Hottest inlet under full cooling, °C | limit {limit_c:g} | {min(hottest_c):.1f} to {max(hottest_c):.1f} |"
    )
    missed = any(abs(run[name] / target - 1) > TOLERANCE for run in runs for name, target in TARGETS.items())
    return int(missed or max(hottest_c) > limit_c)


if __name__ == "__main__":
    sys.exit(main())
