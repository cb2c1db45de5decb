"""Mean power of both EnergyPlus models under their own controllers, through the plant's interface.

python benchmarks/energyplus.py [dx] [cw]
"""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from coolward.plant.world import World
from coolward.site.load import load_site

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared/data"
MODELS = {"dx": "one-hall-dx", "cw": "two-hall-cw"}
WEEKS = ("01-08", "04-08", "07-08", "10-08")
DIRECT_KW = {
    "dx": {"stock": 62.4, "mild": 56.4, "flat": 55.2},
    "cw": {"stock": 111.0, "mild": 105.1, "flat": 103.5},
}
"""The totals of the same weeks, from EnergyPlus run by itself, at longer steps."""


def week_kw(name, curve, start):
    """IT and cooling."""
    model = DATA / f"energyplus/{MODELS[name]}.epJSON"
    world = World(plant=f"energyplus:{model}", server_curve=curve, weather=DATA / "weather/chicago.epw", start=start)
    powers_kw = []
    with closing(world.plants(load_site(ROOT / f"configs/energyplus-{name}.toml"))()) as plant:
        for _ in range(7 * 24 * 60):
            plant.advance(60)
            powers_kw.append((plant.it_kw, plant.cooling_kw))
    return np.mean(powers_kw, axis=0)


def main():
    if not (DATA / "energyplus").is_dir():
        print(f"Skipped: the models are not in {DATA}.")
        return 0
    print("| Model | Curve | EnergyPlus alone | Through coolward (IT / cooling) | Difference |\n|---|---|---|---|---|")
    worst = 0.0
    for name in sys.argv[1:] or MODELS:
        for curve, direct_kw in DIRECT_KW[name].items():
            it_kw, cooling_kw = np.mean([week_kw(name, curve, start) for start in WEEKS], axis=0)
            off = (it_kw + cooling_kw) / direct_kw - 1
            worst = max(worst, abs(off))
            ours = f"{it_kw + cooling_kw:.1f} ({it_kw:.1f} / {cooling_kw:.1f})"
            print(f"| {name.upper()} | {curve} | {direct_kw} | {ours} | {off:+.1%} |", flush=True)
    return int(worst > 0.01)


if __name__ == "__main__":
    sys.exit(main())
