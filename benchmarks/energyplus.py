"""Mean power of both EnergyPlus models under their own controllers, beside reference figures.

Exits with 1 if a total is more than 1% from its reference.
"""

import argparse
import sys
from contextlib import closing

import numpy as np
from cases import study

WEEKS = ("01-08", "04-08", "07-08", "10-08")
REFERENCE_KW = {
    "dx": {"stock": (62.4, 51.4, 11.0), "mild": (56.4, 45.8, 10.6), "flat": (55.2, 44.7, 10.5)},
    "cw": {"stock": (111.0, 95.2, 15.7), "mild": (105.1, 89.3, 15.7), "flat": (103.5, 87.8, 15.6)},
}
"""Total, IT and cooling over the same weeks, from a separate run of EnergyPlus by itself at 15-minute steps."""


def week_kw(name, curve, start):
    """Total, IT and cooling."""
    case, powers_kw = study(f"energyplus-{name}", 7, server_curve=curve, start=start), []
    with closing(case.world.plants(case.site)()) as plant:
        for _ in range(case.days * 24 * 60):
            plant.advance(60)
            powers_kw.append((plant.it_kw + plant.cooling_kw, plant.it_kw, plant.cooling_kw))
    return np.mean(powers_kw, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=REFERENCE_KW)
    parser.add_argument("--curves", nargs="+", choices=REFERENCE_KW["dx"])
    given = parser.parse_args()

    print("| Model | Curve | EnergyPlus alone | Through coolward | Difference |\n|---|---|---|---|---|")
    worst = 0.0
    for name in given.models or REFERENCE_KW:
        for curve in given.curves or REFERENCE_KW[name]:
            reference_kw = REFERENCE_KW[name][curve]
            ours_kw = np.mean([week_kw(name, curve, start) for start in WEEKS], axis=0)
            off = ours_kw / reference_kw - 1
            worst = max(worst, abs(off[0]))
            powers = " | ".join("{:.1f} ({:.1f} / {:.1f})".format(*kw) for kw in (reference_kw, ours_kw))
            difference = "{:+.1%} ({:+.1%} / {:+.1%})".format(*off)
            print(f"| {name.upper()} | {curve} | {powers} | {difference} |", flush=True)
    return int(worst > 0.01)


if __name__ == "__main__":
    sys.exit(main())
