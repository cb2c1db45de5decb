"""`simulate`: a policy, a plant and a span of days to a score."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from coolward.controller import Safeguards
from coolward.daemon.state import StateFolder
from coolward.history.journal import Journal
from coolward.plant.plant import Plant
from coolward.policies import baselines
from coolward.policies.policy import Policy, digest, open_policy
from coolward.site.errors import BadInput, suggest
from coolward.site.policy import POLICY_KINDS, OnnxSpec
from coolward.site.site import Mode, Site
from coolward.studies.score import Recorder, Trace, score
from coolward.studies.simulation import Simulation

AS_FOUND = "as-found"
"""The plant's own control: the controller runs in shadow."""
FULL_COOLING = "full-cooling"

_BASELINES: dict[str, Callable[[Site], Policy]] = {
    "site": lambda site: open_policy(site, site.policy),
    AS_FOUND: baselines.full_cooling,
    FULL_COOLING: baselines.full_cooling,
    "hostile": baselines.hostile,
}


def choose_policy(site: Site, name: str) -> Policy:
    if name in _BASELINES:
        return _BASELINES[name](site)
    if name in POLICY_KINDS and (kind := POLICY_KINDS[name]) is not OnnxSpec:
        return open_policy(site, site.policy if isinstance(site.policy, kind) else kind.model_validate({}))
    known = [*_BASELINES, *POLICY_KINDS.keys() - {"onnx"}]
    raise BadInput(f"--policy: there is no policy {name!r}. {suggest(name, known)}")


@dataclass(frozen=True)
class Study:
    make_plant: Callable[[], Plant]
    """Gives the same plant, load and weather each time."""
    days: float
    start_day: int = 0
    progress: Callable[[str, float], None] = lambda _policy, _share: None

    def run(self, policy: str, safeguards: Safeguards = Safeguards(), state: Path | None = None) -> Trace:
        return asyncio.run(self._run(policy, safeguards, state))

    def score(self, trace: Trace) -> dict[str, float]:
        hot = bool((trace.heat_excess_k > 0).any())
        return score(trace, self.run(FULL_COOLING, Safeguards(rectifier=False, guard=False)) if hot else None)

    async def _run(self, name: str, safeguards: Safeguards, state: Path | None) -> Trace:
        with ExitStack() as stack:
            plant = stack.enter_context(closing(self.make_plant()))
            site, live, journal = plant.site, name != AS_FOUND, None
            policy = choose_policy(site, name)
            if state:
                stack.enter_context((folder := StateFolder(state)).locked())
                mode = Mode.LIVE if live else Mode.SHADOW
                journal = stack.enter_context(closing(Journal(folder.journal, site, mode, digest(policy))))
            start = datetime(2001, 1, 1, tzinfo=UTC) + timedelta(self.start_day)  # plainly not today
            simulation = Simulation(
                plant, policy, live=live, safeguards=safeguards, journal=journal, start_utc_s=start.timestamp()
            )
            recorder, polls = Recorder(plant), max(1, round(self.days * 86_400 / site.poll_period_s))
            for poll in range(polls):
                if live or journal:
                    decision = await simulation.poll()
                else:  # a shadow that nobody records is no more than the plant
                    plant.advance(site.poll_period_s)
                recorder.add(decision if live else None)
                if poll % 500 == 0:
                    self.progress(name, poll / polls)
                    await asyncio.sleep(0)  # lets Ctrl-C in, and finished work out
            return recorder.trace()
