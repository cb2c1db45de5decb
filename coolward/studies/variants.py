"""What `--rectifier` can name from the Safari paper, each built from a journal where it needs one."""

from pathlib import Path

import numpy as np

from coolward.daemon.state import StateFolder
from coolward.history.journal import read_cycles
from coolward.safety.projection import project
from coolward.safety.published.history import SLICE_S, SLICES, History
from coolward.safety.published.learned import Linear, MlpPod, Pod
from coolward.safety.published.nodal import Ramped, Steady, Transient
from coolward.safety.published.rectifiers import AsRead, Published, closed_form, give_up
from coolward.site.errors import BadInput, Mistake
from coolward.site.site import Site

LEAST_HISTORY_S = 6 * 3600.0

_MODELS: dict[str, type[Steady | Pod | Linear]] = {
    "safari-1": Steady,
    "safari-2": Transient,
    "safari-3": Ramped,
    "safari-4.1": Pod,
    "safari-4.2": MlpPod,
    "linear": Linear,
}
VARIANTS = "simplex", *_MODELS

_RECORD = "Record one with `simulate --policy random --state FOLDER`, and give the same --state here."


def variant(site: Site, name: str, state: Path | None) -> Published:
    """It learns from the last run in the journal in `state`. Raises `BadInput`."""
    if name == "simplex":
        return Published(site, AsRead(site), give_up)
    kind = _MODELS[name]
    try:
        points = kind.points(site)
    except Mistake as mistake:
        raise BadInput(f"--rectifier {name}: {mistake}") from None
    if state is None and (kind is Steady or kind is Transient):
        return Published(site, kind(site))
    if state is None or not (journal := StateFolder(state).journal).is_file():
        raise BadInput(f"--rectifier {name}: learns from a journal, and {state or '--state'} has none. {_RECORD}")

    history = read_history(site, journal)
    actions = history.transitions(points).actions if len(history.values) > SLICES else np.empty(0)
    if (hours := len(actions) * SLICE_S / 3600) < LEAST_HISTORY_S / 3600:
        lack = f"its last run has {hours:.1f} h of good readings, and {name} needs {LEAST_HISTORY_S / 3600:g}"
        raise BadInput(f"{journal}: {lack}. {_RECORD}")
    if not issubclass(kind, Steady) and (np.ptp(actions, axis=0) <= [c.tolerance for c in site.controls]).all():
        raise BadInput(f"{journal}: no control moved in its last run, so {name} cannot learn from it. {_RECORD}")
    return Published(site, kind(site, history), closed_form if kind is Pod else project)


def read_history(site: Site, journal: Path) -> History:
    """The last run, at the first poll of each slice. Raises `BadInput`."""
    rows, points = {}, len(site.point_names)
    for inputs, decision in read_cycles(journal):
        if (len(inputs.snapshot.values), len(decision.in_force)) != (points, len(site.controls)):
            raise BadInput(f"{journal}: has other points or controls than {site.file}. {_RECORD}")
        if (at := int(inputs.time_s // SLICE_S)) not in rows:
            rows[at] = np.concatenate([inputs.snapshot.values, decision.in_force])
    first, polled = min(rows, default=0), max(1, round(site.poll_period_s / SLICE_S))
    table = np.full((max(rows, default=0) - first + 1, points + len(site.controls)), np.nan)
    for at, row in rows.items():
        table[at - first :][:polled] = row
    return History(table[:, :points], table[:, points:])
