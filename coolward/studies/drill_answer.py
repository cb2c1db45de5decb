"""Which sensors should answer a control's step, and whether they did or another's did."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coolward.site.controls import Control, Regulates
from coolward.site.equipment import Role, UnitKind
from coolward.site.site import Site
from coolward.site.snapshot import Floats

ANSWERED = 0.5
"""The share of the step by which a sensor must move."""
_HOLDING_K = 0.2  # a unit further from its setpoint may have no capacity left to answer with
_LOAD_MOVED = 0.1  # of rated power


class Answer(NamedTuple):
    passed: bool | None
    """None where the sensors cannot tell."""
    observed: str


def steered(site: Site, control: Control) -> str:
    if control.loop is not None:
        return f"loop {site.loops[control.loop].name}"
    return ", ".join(site.units[at].name for at in control.units)


class Watch:
    """The sensors of what one control regulates: on the equipment that it steers, and on all other."""

    def __init__(self, site: Site, at: int, now: Floats) -> None:
        self._site, self._control, self._zones = site, site.controls[at], site.zones_served[at]
        control, sensors = self._control, _sensors(site, self._control.regulates, now)
        mine = control.units if control.loop is None else (control.loop,)
        self.own = [point for owner, point in sensors.items() if owner in mine and point is not None]
        self._others = [point for point in sensors.values() if point is not None and point not in self.own]
        self._unseen = any(sensors.get(owner, 0) is None for owner in mine)
        # Two whole devices that have changed places each still agree with themselves.
        written = {site.points[point].device for point in control.points}
        behind = [site.points[point].device for point in site.behind(self.own) if point < len(site.points)]
        self._has_double = not {*sensors} <= {*mine} and written.issuperset(behind) and _has_like(site, control)

    def is_steady(self, recent: Sequence[Floats], step: float) -> bool:
        return not (abs(_latest(recent) - _earliest(recent))[self.own] > abs(step) * ANSWERED / 3).any()

    def begin(self, recent: Sequence[Floats], was: float, value: float) -> None:
        self._before, self._step = _latest(recent), value - was
        holding = (abs(self._before[self.own] - was) <= _HOLDING_K).all()
        self._settled = bool(holding) and self.is_steady(recent, self._step)

    def has_answered(self, recent: Sequence[Floats]) -> bool:
        """Inlets lag, so where they can tell zones apart it waits for some to follow."""
        shares = self._shares(recent)
        own, others = self._inlets(shares)
        followed = not (own and others) or any(share >= ANSWERED for share, _ in own + others)
        return followed and bool((shares[self.own] >= ANSWERED).all())

    def answer(self, recent: Sequence[Floats]) -> Answer:
        site, shares = self._site, self._shares(recent)
        if not self.own:
            return Answer(None, "no sensor shows it")
        late = [point for point in self.own if not shares[point] >= ANSWERED]
        others = [point for point in self._others if shares[point] >= ANSWERED]
        told = self._tell(late or self.own, shares)
        if late and others:
            return Answer(False, f"{told}, but {self._tell(others, shares)}: the units may be swapped")
        if zone := self._wrong_zone(shares):
            return Answer(False, f"{told}, but the inlets of {zone} followed, and not its own zone's")
        if late and not self._settled:
            return Answer(None, f"{told}, and was not steady at its setpoint before")
        if late and self._load_moved(recent):
            return Answer(None, f"{told}, while the load moved")
        if late:
            return Answer(False, f"{told}: it ignores the setpoint, or has no capacity left")
        if others:
            return Answer(None, f"{told}, but so did {', '.join(site.point_names[point] for point in others)}")
        if self._unseen:
            return Answer(None, f"{told}, but not every unit has a sensor")
        if self._has_double:
            return Answer(None, f"{told}, as it would if two like devices had each other's address")
        return Answer(True, told)

    def _shares(self, recent: Sequence[Floats]) -> Floats:
        return (_latest(recent) - self._before) / self._step

    def _tell(self, points: list[int], shares: Floats) -> str:
        moves_k, names = shares[points] * self._step, self._site.point_names
        if len(points) > 3 and np.isfinite(moves_k).all():
            return f"{names[points[0]]} and {len(points) - 1} more moved {moves_k.min():+.1f} to {moves_k.max():+.1f} K"
        return ", ".join(
            f"{names[point]} has no reading" if np.isnan(move_k) else f"{names[point]} moved {move_k:+.1f} K"
            for point, move_k in zip(points, moves_k, strict=True)
        )

    def _load_moved(self, recent: Sequence[Floats]) -> bool:
        moved_kw, zones = abs(_latest(recent) - self._before), [self._site.zones[at] for at in self._zones]
        return any(moved_kw[zone.it_power] > _LOAD_MOVED * zone.rated_it_power_kw for zone in zones)

    def _wrong_zone(self, shares: Floats) -> str | None:
        """One whose inlets followed, while those that should have did not."""
        own, others = self._inlets(shares)
        if own and others and max(others)[0] >= max(ANSWERED, 3 * max(own)[0]):
            return self._site.zones[max(others)[1]].name
        return None

    def _inlets(self, shares: Floats) -> tuple[list[tuple[float, int]], list[tuple[float, int]]]:
        """How far each inlet limit's sensors moved, with its zone: in the zones that the control serves, and others."""
        limits = self._site.limits if self.own and self._control.loop is None else ()
        moved = [(float(np.median(shares[[*it.points]])), zone) for zone, it in limits if it.role is Role.INLET]
        return [one for one in moved if one[1] in self._zones], [one for one in moved if one[1] not in self._zones]


def _sensors(site: Site, regulates: Regulates, now: Floats) -> dict[int, int | None]:
    """By loop or by running unit. Compressors that cycle swing a sensor further than a step does."""
    if regulates is Regulates.WATER_TEMPERATURE:
        return {at: loop.supply_temperature for at, loop in enumerate(site.loops)}
    if regulates not in (Regulates.SUPPLY_TEMPERATURE, Regulates.RETURN_TEMPERATURE):
        return {}
    return {
        at: unit.return_temperature if regulates.of_warm_air else unit.supply_temperature
        for at, unit in enumerate(site.units)
        if unit.kind in (UnitKind.CRAC, UnitKind.CRAH) and (unit.running is None or now[unit.running] != 0)
    }


def _has_like(site: Site, control: Control) -> bool:
    """Whether another control is written at the same address of another device."""
    point = site.points[control.points[0]]
    others = (site.points[at] for other in site.controls if other is not control for at in other.points)
    return any(other.location == point.location and other.device != point.device for other in others)


def _earliest(recent: Sequence[Floats]) -> Floats:
    return np.array(recent)[: len(recent) // 2].mean(axis=0)


def _latest(recent: Sequence[Floats]) -> Floats:
    return np.array(recent)[len(recent) // 2 :].mean(axis=0)
