"""Requests for colder water to a plant that others run, counted as ASHRAE Guideline 36 does."""

from coolward.site.controls import Regulates
from coolward.site.decision import Setpoints
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot

_OPEN_PCT = 95.0


class Requests:
    def __init__(self, site: Site) -> None:
        self._consumers: list[list[tuple[int | None, int | None, int | None]]] = []
        """For each loop that takes requests: the supply temperature, control and valve of each thing that it cools."""
        steering = {
            (control.loop, unit): at
            for at, control in enumerate(site.controls)
            if control.regulates in (Regulates.SUPPLY_TEMPERATURE, Regulates.WATER_TEMPERATURE)
            for unit in control.units or [None]
        }
        for at, loop in enumerate(site.loops):
            units = [
                (u.supply_temperature, steering.get((None, n)), None) for n, u in enumerate(site.units) if u.loop == at
            ]
            loops = [
                (fed.supply_temperature, steering.get((n, None)), fed.valve_position)
                for n, fed in enumerate(site.loops)
                if fed.source == at
            ]
            self._consumers.append([] if loop.requests is None else [*units, *loops])

    def count(self, snapshot: Snapshot, in_force: Setpoints) -> tuple[int, ...]:
        def asks(supply: int | None, control: int | None, valve: int | None) -> int:
            short_k = 0.0 if supply is None or control is None else snapshot.values.item(supply) - in_force[control]
            if short_k > 2:
                return 3 if short_k > 3 else 2
            return int(valve is not None and snapshot.values.item(valve) > _OPEN_PCT)

        return tuple(sum(asks(*consumer) for consumer in consumers) for consumers in self._consumers)
