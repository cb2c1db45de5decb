"""Safety and power of the built-in sites over simulated days, as a Markdown table.

Each seed is another hall. Exits with 1 if any run has an avoidable minute over a limit.
"""

import argparse
import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

from cases import study

from coolward.plant.world import World


def run(site, policy, seed, days, load, weather, starts):
    made = study(site, days, load=load, weather=weather, start=starts[seed % len(starts)], seed=seed)
    figures = made.score(made.run(policy))
    print(site, policy, seed, figures, file=sys.stderr, flush=True)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", nargs="+", default=["telecom", "colocation", "gpu"])
    parser.add_argument("--policies", nargs="+", default=["as-found", "trim-respond", "hostile"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--load", type=Path)
    parser.add_argument("--weather", type=Path)
    parser.add_argument("--starts", nargs="+", default=[World.start], help="MM-DD, taken in turn by the seeds")
    given = parser.parse_args()

    print("| Site | Policy | Total kW | IT | Cooling | Saving by seed | Avoidable minutes | Worst excess | Protect |")
    print("|---|---|---|---|---|---|---|---|---|")
    avoidable, first = 0, {}
    with ProcessPoolExecutor() as pool:
        started = {
            case: [
                pool.submit(run, *case, seed, given.days, given.load, given.weather, given.starts)
                for seed in given.seeds
            ]
            for case in itertools.product(given.sites, given.policies)
        }
        for (site, policy), futures in started.items():
            runs = [future.result() for future in futures]
            column = {name: [figures[name] for figures in runs] for name in runs[0]}
            baseline = first.setdefault(site, column["total_kw"])
            savings = [1 - kw / base for kw, base in zip(column["total_kw"], baseline, strict=True)]
            avoidable += (minutes := sum(column["avoidable_minutes_over_limit"]))
            powers = " | ".join(f"{mean(column[name]):.2f}" for name in ("total_kw", "it_kw", "cooling_kw"))
            protect = max(column["minutes_in_protect"]) / given.days / 1440
            print(
                f"| {site} | {policy} | {powers} | {min(savings):.1%} to {max(savings):.1%} | {minutes:g} "
                f"| {max(column['worst_excess_k']):.1f} K | {protect:.2%} |",
                flush=True,
            )
    return int(avoidable > 0)


if __name__ == "__main__":
    sys.exit(main())
