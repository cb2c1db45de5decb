"""What the safety layer has learned, carried over to an edited site file. Things are matched by name or wiring."""

import math
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from coolward.models.fitted import FittedModel
from coolward.models.nameplate import NameplateModel
from coolward.models.ramp import Ramps
from coolward.safety.bounds import bounds_of
from coolward.safety.forecast import Memory
from coolward.safety.ledger import Account, follow_s
from coolward.safety.supervisor import Trips
from coolward.site.controls import Control
from coolward.site.site import Site
from coolward.site.table import Table


def matched[T](old: Iterable[Hashable], values: Iterable[T], new: Iterable[Hashable], fresh: T) -> tuple[T, ...]:
    """`values` go with the keys of `old`. Gives one for each key of `new`."""
    known = dict(zip(old, values, strict=True))
    return tuple(known.get(key, fresh) for key in new)


def interlock_keys(site: Site) -> list[Hashable]:
    return [(site.point_names[interlock.when], interlock.then) for interlock in site.interlocks]


def trips(before: Trips, old: Site, new: Site) -> Trips:
    """Those of a zone or an interlock that has gone go with it, but a latch passes to the whole site (M3)."""
    zones = _places([zone.name for zone in old.zones], [zone.name for zone in new.zones])
    interlocks = _places(interlock_keys(old), interlock_keys(new))
    return tuple(
        trip._replace(finding=f._replace(zone=zones.get(f.zone), interlock=interlocks.get(f.interlock)))
        for trip in sorted(before, key=lambda trip: trip.clears_s == math.inf)  # of two alike, the later stands
        if ((f := trip.finding).zone in zones and f.interlock in interlocks) or trip.clears_s == math.inf
    )


def addresses(site: Site, controls: Iterable[Control]) -> set[str]:
    """Of the points that they write, as text that depends on no name and can be stored."""
    points = [site.points[at] for control in controls for at in control.points]
    return {
        f"{site.devices[p.device].connection.identity} {p.location.model_dump_json(exclude_defaults=True)}"
        for p in points
    }


def overrides(site: Site, names: Iterable[str], at: Iterable[str]) -> list[bool]:
    """For each control, whether it has the name of one that was overridden, or any of its `addresses` (S7)."""
    return [control.name in names or not addresses(site, [control]).isdisjoint(at) for control in site.controls]


def accounts(before: tuple[Account, ...], old: Site, new: Site, time_s: float) -> Iterator[Account]:
    """Each follows its wiring. A control that is wired anew starts afresh, but stays overridden (S7)."""
    known = [(_wiring(old, control), account) for control, account in zip(old.controls, before, strict=True)]
    taken = [control for control, account in zip(old.controls, before, strict=True) if account.overridden]
    kept = overrides(new, [control.name for control in taken], addresses(old, taken))
    for control, overridden in zip(new.controls, kept, strict=True):
        wiring = _wiring(new, control)
        fresh = Account(overridden=overridden, excused_until_s=time_s + follow_s(new, control))
        yield next((account for was, account in known if was == wiring and account.overridden == overridden), fresh)


def memory(before: Memory, old: Site, old_fit: FittedModel | None, new: Site, new_fit: FittedModel | None) -> Memory:
    """The load's history stays with its zone. Margins stay for as long as the model that they correct is the same."""
    ramps = matched((z.name for z in old.zones), before.ramps, (z.name for z in new.zones), Ramps())
    sensed = None
    if before.sensed and _sensors(old) == _sensors(new):
        place = _places(old.point_names, new.point_names)
        sensed = tuple(
            s._replace(suspects=tuple((place[at] or 0, why) for at, why in s.suspects)) for s in before.sensed
        )
    refitted = not (old_fit and new_fit and np.array_equal(old_fit.weights, new_fit.weights))
    fits = matched(_bounds(old, old_fit, False), before.fits, _bounds(new, new_fit, refitted), None)
    kept = before._replace(ramps=ramps, sensed=sensed, fits=fits)
    if refitted:
        kept = kept._replace(lags=None, dropped=False)
    # Infinite doubts make the forecaster learn all but the ramps and the sensors again.
    return kept if _plant(old) == _plant(new) else kept._replace(fewest_doubts=math.inf)


def _places(old: Iterable[Hashable], new: Iterable[Hashable]) -> dict[int | None, int | None]:
    place = {key: at for at, key in enumerate(new)}
    return {None: None, **{at: place[key] for at, key in enumerate(old) if key in place}}


def _wiring(site: Site, control: Control) -> object:
    read = (*control.points, *control.feedback, *(step.point for step in control.acquire))
    points = [site.points[at] for at in site.behind(read) if at < len(site.points)]
    places = {(site.devices[p.device].connection.identity, p.location, p.gain, p.offset, p.write_only) for p in points}
    return control.regulates, len(control.feedback), len(control.acquire), places


def _sensors(site: Site) -> object:
    return [(site.zones[z].name, limit.role, [site.point_names[at] for at in limit.points]) for z, limit in site.limits]


def _bounds(site: Site, fitted: FittedModel | None, refitted: bool) -> Iterator[Hashable]:
    for bound in bounds_of(site, NameplateModel(site), fitted):
        zone, limit = site.limits[bound.limit]
        twins = sum((z, other.role) == (zone, limit.role) for z, other in site.limits[: bound.limit])
        yield zone, limit.role, twins, bound.upper, bound.rate, bound.slope, bound.fitted, bound.fitted and refitted


def _plant(site: Site) -> object:
    """All that the nameplate model is made from."""

    def figures(table: Table) -> list[object]:
        return [value for _, value in table if isinstance(value, float | str)]  # an int is the index of a point

    return (
        [figures(table) for table in (*site.zones, *site.units, *site.loops)],
        [(unit.zone, unit.loop) for unit in site.units],
        [loop.source for loop in site.loops],
        [(control.regulates, control.units, control.loop) for control in site.controls],
    )
