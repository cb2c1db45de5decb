"""`simulate`: a policy, a plant and a span of days to a score."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from coolward.controller import Safeguards
from coolward.daemon.state import StateFolder
from coolward.history.journal import Journal
from coolward.models.fitted import FittedModel
from coolward.plant.plant import Plant
from coolward.plant.world import World
from coolward.policies.policy import digest
from coolward.site.site import Mode, Site
from coolward.studies.contenders import AS_FOUND, FULL_COOLING, contender
from coolward.studies.score import Figures, Recorder, Trace, score
from coolward.studies.simulation import Simulation


@dataclass(frozen=True)
class Study:
    """Each run meets the same plant, load, weather and faults."""

    site: Site
    world: World
    days: float
    progress: Callable[[str, float], None] = lambda _policy, _share: None
    believed: Site | None = None
    """The controller's own copy of the site, to try it with a nameplate that is wrong."""

    def run(
        self,
        policy: str,
        safeguards: Safeguards = Safeguards(),
        state: Path | None = None,
        fitted: FittedModel | None = None,
    ) -> Trace:
        """`state` takes its journal."""
        return asyncio.run(self._run(policy, safeguards, state, fitted))

    def score(self, trace: Trace) -> Figures:
        return score(trace, self._full_cooling if (trace.heat_excess_k > 0).any() else None)

    @cached_property
    def _full_cooling(self) -> Trace:
        """From the second poll, when a controller can first write. Held at the units, beyond any fault of a link."""
        with closing(self._make_plant()) as plant:
            recorder = Recorder(plant)
            for poll in self._polls(FULL_COOLING):
                for at, control in enumerate(self.site.controls):
                    if poll == 1 or (poll and plant.bms.setpoints[at] != control.safe):
                        plant.override(at, control.safe)
                plant.advance(self.site.poll_period_s)
                recorder.add(None)
            return recorder.trace()

    def _polls(self, name: str) -> Iterator[int]:
        for poll in range(polls := max(1, round(self.days * 86_400 / self.site.poll_period_s))):
            if poll % 500 == 0:
                self.progress(name, poll / polls)
            yield poll

    @cached_property
    def _make_plant(self) -> Callable[[], Plant]:
        return self.world.plants(self.site)

    async def _run(self, name: str, safeguards: Safeguards, state: Path | None, fitted: FittedModel | None) -> Trace:
        with ExitStack() as stack:
            site, live, journal = self.believed or self.site, name != AS_FOUND, None
            policy = contender(site, name, self.world.seed)
            plant = stack.enter_context(closing(self._make_plant()))
            if state:
                stack.enter_context((folder := StateFolder(state)).locked())
                mode = Mode.LIVE if live else Mode.SHADOW
                journal = stack.enter_context(closing(Journal(folder.journal, site, mode, digest(policy))))
            start = datetime(2001, 1, 1, tzinfo=UTC) + timedelta(self.world.start_day)  # plainly not today
            simulation = Simulation(
                plant,
                policy,
                live=live,
                safeguards=safeguards,
                fitted=fitted,
                site=site,
                journal=journal,
                start_utc_s=start.timestamp(),
            )
            recorder = Recorder(plant)
            for poll in self._polls(name):
                if live or journal:
                    decision = await simulation.poll()
                else:  # a shadow that nobody records is no more than the plant
                    plant.advance(site.poll_period_s)
                recorder.add(decision if live else None)
                if poll % 500 == 0:
                    await asyncio.sleep(0)  # lets Ctrl-C in, and finished work out
            return recorder.trace()
