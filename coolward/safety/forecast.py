"""The one test that rectifier, guard and gate share: by how much would an action pass each limit? (R1, R7)"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coolward.models import ramp
from coolward.models.nameplate import Case, NameplateModel, Node, Situation, Thermal
from coolward.models.ramp import Ramps
from coolward.safety import margin, situation
from coolward.safety.margin import Fit
from coolward.safety.sensing import Sensed, sense
from coolward.site.decision import Inputs
from coolward.site.equipment import RATE_WINDOW_S, Limit, Role, UnitKind
from coolward.site.site import Site
from coolward.site.snapshot import Floats

_UNTESTED_K = -1e6
_FOR_EVER_S = 1e6
_HUMIDITY_PER_K = -0.06  # relative humidity falls by this share of itself for each kelvin of warming

# The node that a role's highest reading follows, and its lowest. The coldest inlet breathes pure supply air, and a
# coil that is wet sets the dew point.
_NODES = {
    Role.INLET: (Node.INLET, Node.SUPPLY),
    Role.RETURN: (Node.WARM, Node.WARM),
    Role.ROOM: (Node.WARM, Node.WARM),
    Role.COOLANT_SUPPLY: (Node.WATER, Node.WATER),
    Role.COOLANT_RETURN: (Node.WATER_RETURN, Node.WATER_RETURN),
    Role.HUMIDITY: (Node.SUPPLY, Node.INLET),
    Role.DEW_POINT: (Node.SUPPLY, Node.SUPPLY),
}


@dataclass(frozen=True, slots=True)
class Bound:
    """One side of a limit."""

    limit: int
    zone: int
    label: str
    value: float
    upper: bool
    heat: bool
    scale: float
    """Turns a reading into kelvin, signed so that higher is nearer the bound."""
    node: int
    slope: float
    """Does the same for the node."""
    cases: tuple[Case, ...]
    cycles: bool = False
    rate: bool = False
    """The bound is on the distance from the node's own recent past, in kelvin."""


class Memory(NamedTuple):
    time_s: float
    thermal: Thermal | None
    ramps: tuple[Ramps, ...]
    sensed: tuple[Sensed | None, ...]
    fits: tuple[Fit | None, ...]
    fewest_doubts: float = math.inf


@dataclass(frozen=True, slots=True)
class Forecast:
    """One poll's view. Arrays run over `Forecaster.columns`: each bound in each of its cases."""

    by: Forecaster
    situation: Situation
    offset_k: Floats
    excess_k: Floats
    """Under the setpoints in force."""
    sensed: tuple[Sensed, ...]
    predicted: tuple[float, ...]
    margins: tuple[float, ...]
    surprised: tuple[Bound, ...]

    def excess_of(self, actions: Floats) -> Floats:
        """[action, column]: the prediction plus its margin, less the bound. Above zero is not allowed."""
        return self.by.pick(self.by.model.predict(self.situation, actions)) + self.offset_k


class Forecaster:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.model = NameplateModel(site)
        self._units = situation.Units(site, self.model.holds_return.tolist())
        self._points = [np.array(limit.points, np.intp) for _, limit in site.limits]
        self._bounds = [bound for at, (zone, limit) in enumerate(site.limits) for bound in self._sides(at, zone, limit)]
        self._unattended = site.heartbeat is not None and not site.has_watchdog
        self.columns = [(bound, case) for bound in self._bounds for case in bound.cases]
        self._cases = np.array([case for _, case in self.columns])
        self._nodes = np.array([bound.node for bound, _ in self.columns])
        self._slopes = np.array([bound.slope for bound, _ in self.columns])
        self.zones = np.array([bound.zone for bound, _ in self.columns])
        self.heat = np.array([bound.heat for bound, _ in self.columns])
        self.guarded = self.heat & (self._cases != Case.EARLY)
        """No action can change the next moments, so EARLY only keeps a move from making them worse."""

    def start(self) -> Memory:
        site = self._site
        return Memory(
            -math.inf, None, (Ramps(),) * len(site.zones), (None,) * len(site.limits), (None,) * len(self._bounds)
        )

    def pick(self, nodes_c: Floats) -> Floats:
        return nodes_c[:, self._cases, self._nodes] * self._slopes

    def look(self, memory: Memory, inputs: Inputs, in_force: Floats, guesses: int) -> tuple[Memory, Forecast]:
        """`in_force` has no NaN, but that many `guesses`."""
        site, units, time_s, snapshot = self._site, self._units, inputs.time_s, inputs.snapshot
        step_s = min(time_s - memory.time_s, _FOR_EVER_S)
        running, credited = units.states(snapshot)
        ramps, loads_kw = [], []
        for zone, before in zip(site.zones, memory.ramps, strict=True):
            load_kw = situation.load_kw(zone, snapshot)
            guesses += math.isnan(load_kw)
            ramps.append(ramp.observe(before, time_s, step_s, load_kw, snapshot.age_s.item(zone.it_power)))
            loads_kw.append(situation.loads_kw(zone, ramps[-1], load_kw, unattended=self._unattended))
        sure, doubts = not guesses and running == credited, guesses + credited.count(False)
        if doubts < memory.fewest_doubts:  # all that was learned so far rested on more guesswork than this
            memory, step_s = self.start()._replace(sensed=memory.sensed, fewest_doubts=doubts), _FOR_EVER_S
        thermal = self.model.start() if memory.thermal is None else units.grounded(memory.thermal, snapshot)
        now = Situation(
            thermal, step_s, np.array(loads_kw).T, running, credited, units.water_c(memory.thermal, snapshot)
        )
        nodes_c = self.model.predict(now, in_force[None])
        thermal = self.model.observed(nodes_c[0, Case.OBSERVED])
        if memory.thermal is None:  # the futures have to start from the state just found
            now = now._replace(thermal=thermal)
            nodes_c = self.model.predict(now, in_force[None])

        sensed = tuple(
            sense(last, snapshot, points, limit.min_good_pct)
            for last, points, (_, limit) in zip(memory.sensed, self._points, site.limits, strict=True)
        )
        cases_c: list[list[float]] = nodes_c[0].tolist()
        fits, offsets_k, surprised = [], [], []
        predicted, margins = [math.nan] * len(sensed), [math.nan] * len(sensed)
        for bound, fit in zip(self._bounds, memory.fits, strict=True):
            seen, modelled_k = sensed[bound.limit], bound.slope * cases_c[Case.OBSERVED][bound.node]
            if bound.rate:
                past_k = modelled_k if fit is None else margin.toward(fit.bias_k, modelled_k, step_s, RATE_WINDOW_S)
                fit, offset_k = Fit(past_k, past_k, past_k, past_k, past_k), -past_k - bound.value
            elif seen.blind:
                offset_k = _UNTESTED_K
            else:
                measured_k = bound.scale * (seen.high if bound.upper else seen.low)
                fit = margin.refit(fit, measured_k, modelled_k, seen.age_s, step_s, sure=sure)
                margin_k = fit.margin_k(seen.age_s, cycles=bound.cycles)
                offset_k = fit.bias_k + margin_k - bound.scale * bound.value
                peak_k = max(bound.slope * cases_c[case][bound.node] for case in bound.cases if case != Case.EARLY)
                predicted[bound.limit], margins[bound.limit] = (
                    (peak_k + fit.bias_k) / bound.scale,
                    margin_k / abs(bound.scale),
                )
                if bound.heat and fit.surprise_k > margin.MODEL_ERROR_K:
                    surprised.append(bound)
            fits.append(fit)
            offsets_k += [offset_k] * len(bound.cases)

        offsets = np.array(offsets_k)
        excess_k = self.pick(nodes_c)[0] + offsets
        forecast = Forecast(self, now, offsets, excess_k, sensed, tuple(predicted), tuple(margins), tuple(surprised))
        return Memory(time_s, thermal, tuple(ramps), sensed, tuple(fits), memory.fewest_doubts), forecast

    def _sides(self, at: int, zone: int, limit: Limit) -> list[Bound]:
        """The upper bound comes last, so that it is the one whose prediction is reported."""
        site, sides = self._site, []
        name = f"{site.zones[zone].name} {limit.role.replace('_', ' ')}"
        high_node, low_node = (
            self.model.index(node, zone if limit.loop is None else limit.loop) for node in _NODES[limit.role]
        )
        cycles = not limit.role.of_coolant and any(u.kind is UnitKind.DX and u.zone == zone for u in site.units)
        if rate_k_h := limit.max_rate_k_h:
            # From one side of the recent past to the other, while that past moves too: three times this.
            reach_k, label = rate_k_h * RATE_WINDOW_S / 3600 / 3, f"{name} rate of {rate_k_h:g} K/h"
            for node, sign in dict.fromkeys((node, sign) for node in (high_node, low_node) for sign in (1, -1)):
                sides.append(Bound(at, zone, label, reach_k, True, False, 1, node, sign, (Case.PRESENT,), rate=True))
        for value, upper, node in (limit.min, False, low_node), (limit.max, True, high_node):
            if value is None:
                continue
            heat, sign = upper and limit.heat_max_c is not None, 1 if upper else -1
            per_k = _HUMIDITY_PER_K * max(value, 1) if limit.role is Role.HUMIDITY else 1.0
            cases: tuple[Case, ...] = (Case.RISEN, Case.FALLEN)
            if heat:
                cases = (Case.HIGH, Case.FALLEN, Case.EARLY, *([Case.RESERVE] if site.zones[zone].reserve else []))
            label = f"{name} {'max' if upper else 'min'} of {value:.4g} {limit.role.dimension.symbol}"
            scale, slope = sign / abs(per_k), sign * math.copysign(1, per_k)
            sides.append(Bound(at, zone, label, value, upper, heat, scale, node, slope, cases, cycles))
        return sides
