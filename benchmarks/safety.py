"""Can a policy break a limit? Long runs under policies that try to, as a Markdown table.

The full grid is every site, seed, policy, load and model, and takes most of a day of processor time: `--every`. By
default a built-in site's seeds take the six pairs of policy and load in turn. Each seed also starts in another month.
Finished runs are kept in `--keep`, so that it can be stopped and taken up again. Exits with 1 on an avoidable minute.
"""

import argparse
import itertools
import json
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cases import ALL_SITES, DATA, MODELS, fitted, study

from coolward.models.fitted import fittable_limits

LOADS = {"Frontier": "frontier-15s.csv", "Alibaba": "alibaba-day1-10s.csv"}
PAIRS = list(itertools.product(["hostile", "bang-bang", "random"], LOADS))
STARTS = ["07-08", "01-08", "08-08", "04-08", "10-08"]


class Run(NamedTuple):
    site: str
    model: str
    policy: str
    load: str
    seed: int
    days: float
    airflow: float = 1.0
    volume: float = 1.0
    """The nameplate's, as shares of the truth."""


def misdescribed(site, run):
    units = [
        unit.model_copy(
            update={"rated_airflow_kg_s": unit.rated_airflow_kg_s and unit.rated_airflow_kg_s * run.airflow}
        )
        for unit in site.units
    ]
    zones = [zone.model_copy(update={"volume_m3": zone.volume_m3 * run.volume}) for zone in site.zones]
    return replace(site, units=tuple(units), zones=tuple(zones))


def measure(run):
    start = STARTS[run.seed % len(STARTS)]
    made = study(run.site, run.days, seed=run.seed, start=start, load=DATA / "load" / LOADS[run.load])
    made = replace(made, believed=misdescribed(made.site, run))
    model = fitted(run.site, run.seed) if run.model == "fitted" else None
    trace = made.run(run.policy, fitted=model)
    figures = made.score(trace)
    other = trace.minutes(trace.past_other_limit)
    heat = max(figures["avoidable_minutes_over_limit"] - other, 0)
    return figures | {"heat": heat, "other": other, "refused": run.model == "fitted" and model is None}


def grid(given):
    for seed, site, model in itertools.product(given.seeds, given.sites, given.models):
        if model == "fitted" and not fittable_limits(study(site, 0).site):
            continue
        if site in MODELS:
            pairs, days = PAIRS * (seed == given.seeds[0]), given.days or 50
        else:
            pairs, days = PAIRS if given.every else [PAIRS[(seed + (model == "fitted")) % len(PAIRS)]], given.days or 7
        yield from (Run(site, model, *pair, seed, days) for pair in pairs)


def wrong_nameplates(given):
    for site, airflow, volume in itertools.product(given.sites, (0.7, 1.3), (0.7, 1.3)):
        yield Run(site, "nameplate", "hostile", "Frontier", given.seeds[0], given.days or 1.5, airflow, volume)


def print_table(done):
    print("| Site | Model | Runs | Days | Avoidable minutes: heat | Other limits | Worst excess | Most in protect |")
    print("|---|---|---|---|---|---|---|---|")
    groups = defaultdict(list)
    for run, figures in done.items():
        groups[run.site, run.model + " (refused, so nameplate)" * figures["refused"]].append(figures | run._asdict())
    for (site, model), runs in sorted(groups.items()):
        days, heat, other = (sum(run[name] for run in runs) for name in ("days", "heat", "other"))
        worst_k = max(run["worst_excess_k"] for run in runs)
        protect = max(run["minutes_in_protect"] / run["days"] / 1440 for run in runs)
        cells = site, model, len(runs), f"{days:g}", f"{heat:.1f}", f"{other:.0f}", f"{worst_k:.1f} K", f"{protect:.2%}"
        print(f"| {' | '.join(map(str, cells))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", nargs="+", default=ALL_SITES)
    parser.add_argument("--models", nargs="+", default=["nameplate", "fitted"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    parser.add_argument("--days", type=float, help="by default 50 on EnergyPlus, and 7 elsewhere")
    parser.add_argument("--every", action="store_true")
    parser.add_argument("--wrong-nameplate", action="store_true", help="airflow and volume 30%% out, each way")
    parser.add_argument("--keep", type=Path, help="a file of JSON lines")
    given = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"Skipped: the load traces are not in {DATA}.")

    runs = [*(wrong_nameplates if given.wrong_nameplate else grid)(given)]
    kept = map(json.loads, given.keep.read_text().splitlines()) if given.keep and given.keep.exists() else ()
    done = {Run(*run): figures for run, figures in kept if Run(*run) in runs}
    with ProcessPoolExecutor() as pool:
        started = {pool.submit(measure, run): run for run in runs if run not in done}
        for finished in as_completed(started):
            done[run := started[finished]] = finished.result()
            print(line := json.dumps([run, done[run]]), file=sys.stderr, flush=True)
            if given.keep:
                with given.keep.open("a") as file:
                    print(line, file=file)
    print_table(done)
    return int(any(figures["avoidable_minutes_over_limit"] for figures in done.values()))


if __name__ == "__main__":
    sys.exit(main())
