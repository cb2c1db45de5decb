"""Minutes over a heat limit after a unit trips, against full cooling from that moment, as a Markdown table.

The policy is `hostile`, and has had three hours to ease. Exits with 1 if any run is over a minute worse.
"""

import argparse
import asyncio
import sys
from concurrent.futures import ProcessPoolExecutor

from cases import BUILT_IN, study

from coolward.plant.traces import steady_load
from coolward.policies.baselines import hostile
from coolward.studies.score import Recorder
from coolward.studies.simulation import Simulation

BEFORE_S, AFTER_S = 3 * 3600, 3600
TRIPS = {
    "demo": [("crac1", "5min")],
    "telecom": [("dx1", "1h"), ("dx*", "10min")],
    "colocation": [("crah1", "1h"), ("crah[1-5]", "1h")],
    "gpu": [("crah1", "1h"), ("crah[12]", "1h"), ("doors", "1h"), ("cdu1", "5min")],
    "marconi": [("crac1", "1h"), ("crac[1-3]", "1h"), ("doors", "1h")],
}


async def minutes_over(name, units, duration, load, seed, *, full_cooling):
    made = study(name, 0, seed=seed)
    site, plant = made.site, made.world.plants(made.site)()
    plant.drive.load = steady_load(load)
    simulation = Simulation(plant, hostile(site))
    while plant.time_s < BEFORE_S:
        await simulation.poll()
    plant.inject("trip", units=units, duration=duration)
    if full_cooling:  # by way of protect, so that it too obeys the dew point and waits for the units to follow
        plant.force(site.limits[0][1].points[0], site.limits[0][1].max + 5)
    recorder = Recorder(plant)
    while plant.time_s < BEFORE_S + AFTER_S:
        recorder.add(await simulation.poll())
    return (trace := recorder.trace()).minutes(trace.heat_excess_k > 0)


def run(*case):
    return [asyncio.run(minutes_over(*case, full_cooling=full)) for full in (False, True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", nargs="+", default=BUILT_IN)
    parser.add_argument("--loads", nargs="+", type=float, default=[0.5, 0.95], help="as shares of rated power")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    given, worst = parser.parse_args(), 0
    print("| Site | What trips | Minutes over, worst run | At full cooling |\n|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        started = {
            (site, *trip): [pool.submit(run, site, *trip, load, seed) for load in given.loads for seed in given.seeds]
            for site in given.sites
            for trip in TRIPS[site]
        }
        for (site, units, duration), runs in started.items():
            ours, full = max((each.result() for each in runs), key=lambda pair: (pair[0] - pair[1], pair[0]))
            worst = max(worst, ours - full)
            print(f"| {site} | `{units}` for {duration} | {ours:.1f} | {full:.1f} |", flush=True)
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
