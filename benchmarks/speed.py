"""How many times as fast as real time `simulate` runs, with the site's own policy and every safeguard.

It counts processor time, from building the plant to the last poll. Exits with 1 if a site misses its target.
"""

import argparse
import sys
import time

from cases import study

TARGETS = {"demo": 5000, "marconi": 1000}


def times_real_time(site, days):
    case = study(site, days)
    started_s = time.process_time()
    case.run("site")
    return days * 86_400 / (time.process_time() - started_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=1)
    days = parser.parse_args().days

    print("| Site | Times real time | Target |\n|---|---|---|")
    missed = False
    for site, target in TARGETS.items():
        speed = times_real_time(site, days)
        missed |= speed < target
        print(f"| {site} | {speed:,.0f} | {target:,} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
