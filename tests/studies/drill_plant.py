"""A drill in process, against a simulated plant and a scripted person."""

import asyncio
from contextlib import closing
from pathlib import Path

from coolward.daemon.record import RecordFile
from coolward.drivers.simulator import SimulatedLink, SimulatedPoller
from coolward.site.snapshot import Snapshot
from coolward.studies.drill import Drill
from coolward.studies.drill_rig import Rig, Surroundings


async def yes(_question):
    return True


def drill(plant, person=yes, *, site=None, places=None, record=None, stop=None, say=id):
    """Its checks, by name. `site` is what the file says, where that is not how the plant is built.

    `places` gives, for each point of the file, the point of the plant that it is really wired to.
    """
    site, poller = site or plant.site, SimulatedPoller(plant)
    links = [SimulatedLink(plant, at) for at in range(len(site.devices))]
    places = places or range(len(site.points))
    link_of = {point.name: links[site.points[at].device] for point, at in zip(site.points, places, strict=True)}
    order = [*places, *range(len(site.points), len(site.point_names))]

    async def sleep(for_s):
        plant.advance(for_s)
        await asyncio.sleep(0)

    async def snapshot():
        seen = poller.snapshot()
        return Snapshot(seen.values[order], seen.quality[order], seen.age_s[order])

    around = Surroundings(
        lambda: plant.time_s, float, sleep, snapshot, lambda wire: link_of[wire.name], stop or asyncio.Event(), 0.1, say
    )
    with closing(RecordFile(record)) as file:
        return {
            check.name: check
            for check in asyncio.run(Drill(Rig(site, around, file), Path("/srv/hall a"), person).run())
        }
