"""Each kind of sensor fault under the hostile policy, on the hottest sensor of each built-in site, as a Markdown table.

A cell gives the avoidable minutes over a heat limit, the nearest approach to one after the fault began, and the number
of alarms about suspects. Exits with 1 if there is an avoidable minute, or a suspect in a run with no fault.
"""

import argparse
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from cases import BUILT_IN, DATA, study

FRONTIER = DATA / "load/frontier-15s.csv"
FAULTS = {
    "none": None,
    "stuck": 'kind = "stuck"',
    "drift-down": 'kind = "drift"\nby = "-6 K"\nover = "2h"',
    "drift-up": 'kind = "drift"\nby = "6 K"\nover = "2h"',
    "spike-down": 'kind = "spike"\nby = "-8 K"\nevery = "5min"',
    "spike-up": 'kind = "spike"\nby = "8 K"\nevery = "5min"',
    "no-value": 'kind = "no-value"',
    "dropout": 'kind = "dropout"',
}


def sensor(sound, rank):
    """Of the first limit, by how hot it is at the start."""
    with closing(sound.world.plants(sound.site)()) as plant:
        points = sorted(sound.site.limits[0][1].points, key=lambda point: -plant.truth[point])
    return sound.site.point_names[points[rank]]


def run(sound, fault, point, start_h):
    with tempfile.TemporaryDirectory() as folder:
        schedule = Path(folder, "faults.toml")
        schedule.write_text(f'[[faults]]\n{fault}\npoints = "{point}"\nstart = "{start_h}h"\n')
        case = replace(sound, world=replace(sound.world, faults=schedule)) if fault else sound
        trace = case.run("hostile")
        figures = case.score(trace)
    hot_minutes = trace.minutes(trace.heat_excess_k > 0)
    minutes = min(hot_minutes, figures["avoidable_minutes_over_limit"])
    nearest_k = trace.heat_excess_k[round(start_h * 3600 / sound.site.poll_period_s) :].max()
    return minutes, nearest_k, [alarm for alarm in trace.polls_in_alarm if "is suspect" in alarm]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", nargs="+", default=BUILT_IN, choices=BUILT_IN)
    parser.add_argument("--faults", nargs="+", default=[*FAULTS], choices=FAULTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--rank", type=int, default=0, help="of the faulty sensor: 0 is the hottest, -1 the coldest")
    parser.add_argument("--start", type=float, default=4, help="hours before the fault")
    parser.add_argument("--hours", type=float, default=9)
    parser.add_argument("--load", type=Path, default=FRONTIER)
    given = parser.parse_args()
    if not given.load.is_file():
        print(f"Skipped: there is no load trace at {given.load}. Name one with --load.")
        return 0

    print(f"| Site | Seed | {' | '.join(given.faults)} |\n|---|---|{'---|' * len(given.faults)}")
    failed = False
    for site in given.sites:
        for seed in given.seeds:
            sound, cells = study(site, given.hours / 24, load=given.load, seed=seed), []
            point = sensor(sound, given.rank)
            for name in given.faults:
                minutes, nearest_k, suspects = run(sound, FAULTS[name], point, given.start)
                failed |= minutes > 0 or (name == "none" and bool(suspects))
                cells.append(f"{minutes:g} min, {nearest_k:+.1f} K, {len(suspects)}")
            print(f"| {site} | {seed} | {' | '.join(cells)} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
