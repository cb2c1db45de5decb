"""The best settings of `pid` and `trim-respond` for each site, as a Markdown table.

Best is the least total power with no avoidable minute over a limit and under 1% of the time in protect. Settings are
tried one at a time, each from the best so far, on one hall. The winner is then scored on another.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache

from cases import ALL_SITES, study

CHOICES = {
    "pid": {"ease_first": ["both", "flow", "temperature"], "headroom": ["3K", "1.5K"], "gain": ["3%", "1%"]},
    "trim-respond": {"ease_first": ["both", "flow", "temperature"], "headroom": ["2K", "3K"], "trim": ["1%", "0.3%"]},
}
TUNING_SEED, SCORING_SEED = 100, 0


def tune(site, kind, days):
    @cache
    def total_kw(policy, seed):
        figures = (made := study(site, days, seed=seed)).score(made.run(policy))
        safe = not figures["avoidable_minutes_over_limit"] and figures["minutes_in_protect"] < 0.01 * days * 1440
        return figures["total_kw"] if safe or policy == "as-found" else float("inf")

    def policy(settings):
        return f"{kind}:{','.join(f'{key}={value}' for key, value in settings.items())}"

    best = usual = {key: values[0] for key, values in CHOICES[kind].items()}
    for key, values in CHOICES[kind].items():
        best = min((best | {key: value} for value in values), key=lambda tried: total_kw(policy(tried), TUNING_SEED))
    powers = (f"{total_kw(name, SCORING_SEED):.2f}" for name in ("as-found", policy(usual), policy(best)))
    return f"| {site} | `{policy(best)}` | {' | '.join(powers)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", nargs="+", default=ALL_SITES)
    parser.add_argument("--days", type=float, default=1)
    given = parser.parse_args()
    print("| Site | Best settings | As found, kW | Untuned | Tuned |\n|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for row in [pool.submit(tune, site, kind, given.days) for site in given.sites for kind in CHOICES]:
            print(row.result(), flush=True)


if __name__ == "__main__":
    main()
