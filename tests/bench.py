"""Two ways to try the controller: on readings that a test dictates, and in the loop with a plant."""

import asyncio
import math
from dataclasses import replace

import numpy as np

from coolward.controller import Controller, Safeguards
from coolward.daemon.logs import log_nothing
from coolward.drivers.readings import Readings
from coolward.policies.baselines import hostile
from coolward.site.decision import Inputs, Proposal
from coolward.studies.simulation import Simulation
from tests.plant.sites import plant_of, shipped

LOST = math.nan


class Bench:
    """Readings start as those of a settled plant, and then change only as the test says. Devices obey at once."""

    def __init__(self, site="demo", load=0.6, live=True, obeys=True, fitted=None, **readings):
        self.site = site = shipped(site) if isinstance(site, str) else site
        self._raw, self._readings = plant_of(site, load).raw.copy(), Readings(site)
        self._controller = Controller(site, live=live, fitted=fitted)
        self.state, self.obeys, self.silent = self._controller.start(), obeys and live, set()
        self.time_s = 0.0
        self.set(**readings)
        self.poll()
        self.poll()

    def set(self, changes=(), **readings):
        for name, value in (dict(changes) | readings).items():
            at = self.site.point_names.index(name)
            self._raw[at] = value if math.isnan(value) else self.site.points[at].raw(value)
        return self

    def poll(self, proposal=None, **inputs):
        site = self.site
        self.time_s += site.poll_period_s
        heard = np.flatnonzero([site.devices[point.device].name not in self.silent for point in site.points])
        self._readings.update(heard, self._raw[heard], self.time_s)
        proposal = Proposal(proposal) if isinstance(proposal, tuple) else proposal
        self.inputs = Inputs(self.time_s, self._readings.freeze(self.time_s), proposal, **inputs)
        self.state, self.last = self._controller.step(self.state, self.inputs)
        for write in self.last.writes if self.obeys else ():
            self.set({site.point_names[at]: write.value for at in site.controls[write.control].feedback})
        return self.last

    def run(self, duration_s, proposal=None):
        """Every decision, with `proposal` made once a control period."""
        polls = round(self.site.control_period_s / self.site.poll_period_s)
        return [self.poll(None if n % polls else proposal) for n in range(round(duration_s / self.site.poll_period_s))]

    def period(self, proposal):
        """What one control period writes."""
        return self.writes(*self.run(self.site.control_period_s, proposal))

    def writes(self, *decisions):
        return {self.site.controls[w.control].name: w.value for d in decisions or [self.last] for w in d.writes}

    def wishing(self, **values):
        """A proposal to stay put, but for `values`."""
        return tuple(values.get(c.name, now) for c, now in zip(self.site.controls, self.last.in_force, strict=True))

    def bound(self, name):
        """A heat limit's margin."""
        return self.last.margins[[limit.role for _, limit in self.site.limits].index(name)]


def with_control(site, name, /, **changes):
    site = shipped(site) if isinstance(site, str) else site
    fields = [c.model_construct(**dict(c) | changes) if c.name == name else c for c in site.controls]
    return replace(site, controls=tuple(fields))


class Loop:
    """The daemon's cycle on a simulated plant."""

    def __init__(self, site, policy=hostile, safeguards=Safeguards(), **plant):
        log_nothing()
        self.plant = plant_of(site, **plant)
        self.site = self.plant.site
        self._simulation = Simulation(self.plant, policy(self.site), safeguards=safeguards)

    def run(self, duration_s, watch=lambda decision: decision):
        async def polls():
            return [watch(await self._simulation.poll()) for _ in range(round(duration_s / self.site.poll_period_s))]

        return asyncio.run(polls())
