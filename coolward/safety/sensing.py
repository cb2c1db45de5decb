"""From a limit's many sensors to its highest and lowest reading (S1, S2).

A hotter reading never lowers `high + unproven_k`. To keep that so, a verdict on a sensor takes effect at the next
poll, and so does a fall in `high`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coolward.safety import situation, trust
from coolward.safety.trust import Doubt, Pattern
from coolward.site.decision import Inputs
from coolward.site.equipment import Limit, Role
from coolward.site.site import Site
from coolward.site.snapshot import Floats, Snapshot

_JUMP_K, _JUMP_K_PER_S, _HUMIDITY_POINTS_PER_K = 3.0, 1 / 60, 5.0
_HOLD_S, _SPIKE_ALARM_S = 120.0, 1800.0
_REVIEW_S, _RECOVERY_S = 60.0, 900.0
_SLACK_K = 0.5
_RANGES = {Role.HUMIDITY: (0.0, 105.0), Role.DEW_POINT: (-60.0, 60.0), Role.RISE: (-20.0, 80.0)}
_USUAL_RANGE_C = 0.5, 100.0  # a dead input often reads zero
_PAST_LIMIT = 5.0  # whatever is this near a stated limit is possible
_CROWD = 8  # sensors that are enough to show their own swell
_USUAL_RISE_K, _LOAD_LAG_S, _LEAST_SWELL = 12.0, 300.0, 0.2
_WHY: dict[int, str] = {
    Doubt.COLD: "it reads colder than its neighbours imply",
    Doubt.FROZEN: "it stands still while its neighbours move",
    Doubt.RANGE: "it reads outside what is possible",
}


class Watch(NamedTuple):
    """What is remembered of a limit's sensors."""

    time_s: float
    accepted: Floats
    """Each one's last reading that was no jump. NaN if it is lost."""
    swell: float
    pattern: Pattern
    reviewed_s: float
    overheated_s: float
    extra: Floats
    """How far above its usual place each was when last trusted: a hot spot outlives its sensor."""
    jumped_s: Floats
    """When a jump that is still held began. Infinite for none."""
    spiked_s: Floats
    calm: bool
    """No sensor is lost, doubted or held, or has spiked lately."""


class Sensed(NamedTuple):
    values: Floats
    """Each sensor's reading or, where it is lost or suspect, our estimate of it. NaN if it was never read."""
    high: float
    low: float
    measured_high: float
    """Of every reading, suspect or not."""
    age_s: float
    blind: bool
    watch: Watch
    doubted: bool = False
    """A sensor is lost or suspect, so nothing may be concluded toward less cooling."""
    unproven_k: float = 0.0
    """How far a suspect reading lies above `high`. It counts against the limit, but the margin does not learn it."""
    suspects: tuple[tuple[int, str], ...] = ()
    """Each point, and why."""


class Senses:
    def __init__(self, site: Site) -> None:
        self._groups = [_Group(site, zone, limit) for zone, limit in site.limits]

    def sense(self, last: tuple[Sensed, ...] | None, inputs: Inputs) -> tuple[Sensed, ...]:
        """For each of `Site.limits`."""
        return tuple([group.sense(last[at] if last else group.unread, inputs) for at, group in enumerate(self._groups)])


class _Group:
    """The sensors of one limit."""

    def __init__(self, site: Site, zone: int, limit: Limit) -> None:
        self._limit, self._zone, self._points = limit, site.zones[zone], np.array(limit.points, np.intp)
        self._size = size = len(limit.points)
        least, most = _RANGES.get(limit.role, _USUAL_RANGE_C)
        stated = [value for value in (limit.min, limit.max) if value is not None]
        self._range = min([least, *(v - _PAST_LIMIT for v in stated)]), max([most, *(v + _PAST_LIMIT for v in stated)])
        self._per_k = _HUMIDITY_POINTS_PER_K if limit.role is Role.HUMIDITY else 1.0
        # Loops, and the returns of separate units, may rightly go their own ways.
        self._compared = size > 1 and limit.role in (Role.INLET, Role.ROOM)
        units = [unit for unit in site.units if unit.zone == zone and unit.kind.moves_air]
        self._supplies = [unit.supply_temperature for unit in units if unit.supply_temperature is not None]
        self._returns = [unit.return_temperature for unit in units if unit.return_temperature is not None]
        unknown, never = np.full(size, math.nan), np.full(size, math.inf)
        watch = Watch(
            -math.inf, unknown, 1.0, Pattern.blank(size), -math.inf, -math.inf, np.zeros(size), never, -never, False
        )
        self.unread = Sensed(unknown, math.nan, math.nan, math.nan, math.inf, True, watch)

    def sense(self, last: Sensed, inputs: Inputs) -> Sensed:
        watch, time_s, snapshot = last.watch, inputs.time_s, inputs.snapshot
        readings, ages_s, step_s = snapshot.values[self._points], snapshot.age_s[self._points], time_s - watch.time_s
        swell = self._swell(last, snapshot, step_s) if self._compared else 1.0
        jump = self._per_k * (_JUMP_K + _JUMP_K_PER_S * step_s)
        low, high = _least(readings), _most(readings)
        if (
            watch.calm
            and self._range[0] <= low <= high <= self._range[1]
            and _most(abs(readings - watch.accepted)) <= jump
        ):
            watch = Watch(time_s, readings, swell, *watch[3:])
            top = max(high, self._floor(readings, watch))
            seen = Sensed(readings, top, low, high, _most(ages_s), False, watch, False, max(last.high - top, 0.0))
        else:
            watch = watch._replace(time_s=time_s, swell=swell, extra=_extra(watch))
            seen = self._sift(last, watch, readings, ages_s, jump)
        if self._size > 1 and time_s - watch.reviewed_s >= _REVIEW_S:
            return seen._replace(watch=self._reviewed(seen.watch, ages_s))
        return seen

    def _swell(self, last: Sensed, snapshot: Snapshot, step_s: float) -> float:
        """How far apart the sensors should be: as a crowd of them shows, or else by the zone's rise or its load."""
        watch = last.watch
        if self._size >= _CROWD and not math.isnan(swell := watch.pattern.swell_of(last.values)):
            return max(swell, _LEAST_SWELL)
        if self._supplies and self._returns:
            swell = (situation.mean(snapshot, self._returns) - situation.mean(snapshot, self._supplies)) / _USUAL_RISE_K
        else:
            swell = situation.load_kw(self._zone, snapshot) / self._zone.rated_it_power_kw
            swell += (watch.swell - swell) * _LOAD_LAG_S / (_LOAD_LAG_S + step_s)
        return watch.swell if math.isnan(swell) else max(swell, _LEAST_SWELL)

    def _floor(self, trusted: Floats, watch: Watch) -> float:
        """What the others imply of the most exposed sensor. This bounds the harm of a fault that is not yet plain."""
        if not self._compared:
            return -math.inf
        offsets = watch.pattern.shape * watch.swell
        return trust.levels(trusted, offsets).least + _most_known(offsets) - _SLACK_K

    def _sift(self, last: Sensed, watch: Watch, readings: Floats, ages_s: Floats, jump: float) -> Sensed:
        """The long way, for when some reading is not plainly good."""
        time_s, doubts, (least, most) = watch.time_s, watch.pattern.doubts, self._range
        reach = np.where(time_s - watch.jumped_s >= _HOLD_S, math.inf, jump)  # a jump that lasts is no spike
        bounded = readings.clip(np.fmax(watch.accepted - reach, least), np.fmin(watch.accepted + reach, most))
        read, impossible = readings == readings, (readings < least) | (readings > most)
        held = read & (bounded != readings)
        accepted = np.where(held, watch.accepted, readings)
        came_back = (watch.jumped_s < time_s) & (abs(readings - watch.accepted) <= jump / 2)
        spiked_s = np.where(came_back, time_s, watch.spiked_s)
        spiking = time_s - spiked_s < _SPIKE_ALARM_S

        values, high = self._filled(accepted, last, watch)
        cautious = self._filled(bounded, last, watch)[1] if held.any() else high
        measured = _most_known(readings)
        top = _most_known(np.array([cautious, measured, last.high]))
        # A sensor that merely disagrees may be right, and the others over a hot spot: that is no time to let go.
        good = read & (doubts < Doubt.FROZEN) & ~(impossible & np.isnan(accepted))
        blind = math.isnan(high) or bool(100 * good.sum() < self._limit.min_good_pct * self._size)
        high = min(high, top)

        doubted = bool((held | ~read).any() or doubts.any())
        doubts = np.where(impossible, Doubt.RANGE, np.where(doubts == Doubt.RANGE, Doubt.NONE, doubts))
        watch = watch._replace(
            accepted=np.where(impossible, math.nan, accepted),
            pattern=watch.pattern._replace(doubts=doubts),
            jumped_s=np.where(held & ~impossible, np.minimum(watch.jumped_s, time_s), math.inf),
            spiked_s=spiked_s,
            calm=not (doubted or blind or spiking.any()),
        )
        low = math.nan if math.isnan(high) else -_most_known(-values)
        age_s = _most(ages_s[read]) if read.any() else math.inf
        unproven_k = top - high if top > high else 0.0
        return Sensed(
            values, high, low, measured, age_s, blind, watch, doubted, unproven_k, self._named(doubts, spiking)
        )

    def _filled(self, readings: Floats, last: Sensed, watch: Watch) -> tuple[Floats, float]:
        """With an estimate for each sensor that is lost or doubted, and the highest that any may be."""
        pattern = watch.pattern
        trusted = pattern.trusted(readings)
        if np.isnan(trusted).all():
            return last.values, math.nan
        offsets = pattern.shape * watch.swell
        estimates = trust.levels(trusted, offsets).upper + offsets + watch.extra
        values = np.where(np.isnan(trusted), estimates, trusted)
        return values, max(_most_known(values), self._floor(trusted, watch))

    def _reviewed(self, watch: Watch, ages_s: Floats) -> Watch:
        time_s, pattern = watch.time_s, watch.pattern
        readings = np.where(watch.jumped_s <= time_s, math.nan, watch.accepted)
        # In a zone that has lost its cooling the air goes other ways, and no sensor is to blame.
        overheated_s = time_s if _most_known(readings) > (self._limit.heat_max_c or math.inf) else watch.overheated_s
        usual = time_s - overheated_s > _RECOVERY_S
        if usual and self._compared:
            pattern = trust.judge(pattern, readings, watch.swell, time_s, ages_s)
        if usual or not pattern.watched_s:
            pattern = trust.learn(pattern, readings, watch.swell, min(time_s - watch.reviewed_s, 2 * _REVIEW_S))
        calm = watch.calm and not pattern.doubts.any()
        return watch._replace(pattern=pattern, reviewed_s=time_s, overheated_s=overheated_s, calm=calm)

    def _named(self, doubts: NDArray[np.int64], spiking: NDArray[np.bool_]) -> tuple[tuple[int, str], ...]:
        if self._size == 2 and Doubt.COLD in doubts:  # nothing tells which of a pair is wrong
            return tuple((point, "the limit's two sensors disagree") for point in self._limit.points)
        return tuple(
            (self._limit.points[at], _WHY.get(doubts.item(at), "it jumps and comes back"))
            for at in np.flatnonzero(doubts | spiking).tolist()
        )


def _extra(watch: Watch) -> Floats:
    trusted, offsets = watch.pattern.trusted(watch.accepted), watch.pattern.shape * watch.swell
    above = trusted - offsets - trust.levels(trusted, offsets).lower
    return np.where(np.isnan(above), watch.extra, np.maximum(above, 0))


def _most(values: Floats) -> float:
    """NaN if any is. On short arrays this is several times quicker than `max`."""
    return values.item(values.argmax())


def _least(values: Floats) -> float:
    return values.item(values.argmin())


def _most_known(values: Floats) -> float:
    return float(np.fmax.reduce(values))
