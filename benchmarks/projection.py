"""The projection against scipy's SLSQP, on the same made-up halls, in processor time on one thread.

Each unit has a supply temperature and a fan. Each inlet breathes a mix of the units near it, plus exhaust that grows as
their air falls. SLSQP gets scaled controls and exact Jacobians; the projection gets only the model. SLSQP is also
timed with its tolerance eased to ours, and with only the model. Exits with 1 if, on a large hall, the answers differ or
the projection takes more than a tenth of the time of SLSQP with Jacobians.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads spin, which would count against SLSQP

import sys
import time

import numpy as np
from scipy.optimize import Bounds, minimize

from coolward.safety.projection import TOLERANCE_K, Problem, project

SEEDS = range(5)
TARGET = 0.1
SAME = 0.01  # of each control's range: one step of a fan


def hall(controls, limits, seed):
    """A wish for little cooling, as a problem, and the Jacobian of its limits."""
    random, units = np.random.default_rng(seed), controls // 2
    apart = np.linalg.norm(random.random((units, 1, 2)) - random.random((limits, 2)), axis=2)
    mix = np.exp(-apart * np.sqrt(units))
    mix /= mix.sum(axis=0)
    exhaust_k = random.uniform(2, 6, limits)

    def excess_of(actions):
        return actions[:, :units] @ mix + exhaust_k * 100 / (actions[:, units:] @ mix) - 27

    def jacobian(action):
        return np.vstack([mix, mix * -exhaust_k * 100 / (action[units:] @ mix) ** 2]).T

    low, high, haven = (np.repeat(ends, units) for ends in ((14.0, 40.0), (24.0, 100.0), (14.0, 100.0)))
    wish = np.concatenate([random.uniform(20, 25, units), random.uniform(35, 70, units)])
    return Problem(excess_of, wish, low, high, high - low, np.zeros(limits), np.full(limits, np.inf), haven), jacobian


def slsqp(problem, jacobian, tolerance=None):
    span, wish = problem.span, problem.wish / problem.span
    bounds = Bounds(problem.low / span, problem.high / span)
    limits = {"type": "ineq", "fun": lambda scaled: -problem.excess_of((scaled * span)[None])[0]}
    if jacobian:
        limits["jac"] = lambda scaled: -jacobian(scaled * span) * span
    found = minimize(
        lambda scaled: ((scaled - wish) @ (scaled - wish) / 2, scaled - wish),
        np.clip(wish, bounds.lb, bounds.ub),
        jac=True,
        method="SLSQP",
        bounds=bounds,
        constraints=limits,
        tol=tolerance,
    )
    if not found.success:
        sys.exit(f"SLSQP failed: {found.message}")
    return found.x * span


def timed(solve, *arguments):
    """The answer, and the best of five times."""
    times_s = []
    for _ in range(5):
        started_s = time.process_time()
        answer = solve(*arguments)
        times_s.append(time.process_time() - started_s)
    return answer, min(times_s)


def compare(controls, limits, seed):
    """Prints a row, and tells whether it meets the target."""
    problem, jacobian = hall(controls, limits, seed)
    (ours, ours_s), (theirs, theirs_s) = timed(project, problem), timed(slsqp, problem, jacobian)
    rivals_s = theirs_s, timed(slsqp, problem, jacobian, TOLERANCE_K)[1], timed(slsqp, problem, None)[1]
    apart, excess_k = abs((ours - theirs) / problem.span).max(), problem.excess_of(ours[None]).max()
    distances = np.linalg.norm((np.array([ours, theirs]) - problem.wish) / problem.span, axis=1)
    cells = [f"{controls} x {limits:,}", seed, f"{ours_s * 1e3:.2f}"]
    cells += [f"{rival_s * 1e3:.2f} ({ours_s / rival_s:.3f})" for rival_s in rivals_s]
    cells += [f"{apart:.2%}", f"{distances[0] / distances[1] - 1:+.2%}", f"{excess_k:.3f}"]
    print("", *cells, "", sep=" | ", flush=True)
    return ours_s <= TARGET * theirs_s and apart <= SAME and excess_k <= TOLERANCE_K


def main():
    heads = ["Controls x limits", "Seed", "Ours, ms", "SLSQP, ms (our share)", "Stopped early", "With no Jacobian"]
    heads += ["Answers differ by", "Our distance from the wish", "Our excess, K"]
    print("", *heads, "", sep=" | ")
    print(" | ---" * len(heads), "|")
    met = [compare(80, 2000, seed) for seed in SEEDS]
    for seed in SEEDS:
        compare(4, 20, seed)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
