"""The Safari paper's rectifiers and ours on the EnergyPlus models, as a Markdown table beside the paper's figures.

Each learns from two days of `random` under our safety layer, and is then tried on later days and another load.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from cases import DATA, MODELS, study

from coolward.controller import Safeguards
from coolward.daemon.state import StateFolder
from coolward.history.journal import read_cycles
from coolward.models.nameplate import Case
from coolward.safety.forecast import Forecaster
from coolward.safety.published.history import PERIOD_S, SLICES, sensors_of
from coolward.site.equipment import Role
from coolward.studies.variants import VARIANTS, read_history, variant

OURS = "ours"
POLICIES = "hostile", "random"
# Violations, and mean absolute error, from sections 5.3.6 and 6.2.
PAPER = {
    "simplex": ("hundreds", ""),
    "safari-1": ("hundreds", "above Safari-2's"),
    "safari-2": ("5; 42 on a real load", "under 0.9 K"),
    "safari-3": ("18 on a real load", ""),
    "safari-4.1": ("a few", "0.54 K"),
    "safari-4.2": ("almost none", "0.46 K"),
    "linear": ("hundreds", "above Safari-1's"),
    OURS: ("", ""),
}


def unpaced(trial):
    """As in the paper: one decision a quarter of an hour, and no step limits."""
    controls = tuple(c.model_construct(**dict(c) | {"max_step": c.span}) for c in trial.site.controls)
    return replace(trial, believed=replace(trial.site, controls=controls, control_period_s=PERIOD_S))


def our_predictions(site, journal, actions):
    """[start, sensor], for `actions` by the poll that they start at: without the margin, and with the load held."""
    forecaster = Forecaster(site)
    columns = {b.limit: at for at, (b, case) in enumerate(forecaster.columns) if b.heat and case == Case.RISEN}
    memory, maxima_c, predictions = forecaster.start(), [sensor.max_c for sensor in sensors_of(site)], []
    for poll, (inputs, decision) in enumerate(read_cycles(journal)):
        memory, forecast = forecaster.look(memory, inputs, np.array(decision.in_force), 0)
        if poll in actions:
            held_kw = np.tile(forecast.situation.load_kw[Case.PRESENT], (len(Case), 1))
            excess_k = replace(forecast, situation=forecast.situation._replace(load_kw=held_kw)).excess_of(
                actions[poll][None]
            )
            predictions.append([excess_k[0, at] - forecast.margins[limit] for limit, at in columns.items()])
    return np.array(predictions) + maxima_c


def errors_k(trial, rectifiers, state):
    """Of the hall's air, 15 minutes after each of a day's random actions, safe or not. Polls are a minute apart."""
    site, journal = trial.site, StateFolder(state).journal
    unpaced(replace(trial, days=1)).run("random", Safeguards(rectifier=False, guard=False), state)
    values, in_force = read_history(site, journal)
    held = {
        at: in_force[at + 1]
        for at in range(SLICES, len(values) - SLICES)
        if (in_force[at + 1 : at + 1 + SLICES] == in_force[at + 1]).all()
    }
    predicted_c = {
        name: np.array([rectifier.model.predict(values[at], action[None])[0] for at, action in held.items()])
        for name, rectifier in rectifiers.items()
    } | {OURS: our_predictions(site, journal, held)}
    sensors = sensors_of(site)
    measured_c = values[[at + SLICES for at in held]][:, [sensor.point for sensor in sensors]]
    hall = [sensor.role is Role.RETURN for sensor in sensors]
    return {name: abs(predicted - measured_c)[:, hall].mean() for name, predicted in predicted_c.items()}


def measure(model, days, paced, folder):
    """For each rectifier, its cells of the table."""
    study(model, 2, load=DATA / "load/alibaba-day1-10s.csv", start="07-06").run("random", state=folder / "earlier")
    trial = study(model, days, load=DATA / "load/alibaba-day3-10s.csv", start="07-08", seed=1)
    rectifiers = {name: variant(trial.site, name, folder / "earlier") for name in VARIANTS}
    cells = {name: [f"{error_k:.2f} K"] for name, error_k in errors_k(trial, rectifiers, folder / "later").items()}
    trial = trial if paced else unpaced(trial)
    for name in PAPER:
        safeguards = Safeguards() if name == OURS else Safeguards(False, False, rectifiers[name])
        for policy in POLICIES:
            trace = trial.run(policy, safeguards)
            minutes, worst_k = trace.minutes(trace.heat_excess_k > 0), trace.heat_excess_k.max()
            cells[name].append(f"{minutes:,g} ({worst_k:+.1f} K)")
            print(model, name, policy, cells[name], dict(trace.polls_past), file=sys.stderr, flush=True)
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=2)
    parser.add_argument("--sites", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--unpaced", action="store_true", help=unpaced.__doc__)
    given = parser.parse_args()

    with TemporaryDirectory() as folder:
        measured = [measure(model, given.days, not given.unpaced, Path(folder, model)) for model in given.sites]
    heads = [f"{model.rpartition('-')[2].upper()}: {what}" for model in given.sites for what in ("error", *POLICIES)]
    print("| Rectifier | Paper: violations | Paper: error |", " | ".join(heads), "|")
    print("|---" * (3 + len(heads)) + "|")
    for name, paper in PAPER.items():
        print("|", " | ".join([name, *paper, *(cell for cells in measured for cell in cells[name])]), "|")


if __name__ == "__main__":
    main()
