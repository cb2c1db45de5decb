"""Each device polled at its own pace, so that a dead one delays no other."""

import asyncio
import math
from collections.abc import Hashable

import numpy as np
import structlog

from coolward.daemon.clock import Clock
from coolward.drivers.link import Link, LinkError, Links
from coolward.drivers.readings import Readings
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot

log = structlog.get_logger()


def _places(site: Site) -> list[Hashable]:
    identities = [device.connection.identity for device in site.devices]
    return [(identities[point.device], point.location) for point in site.points]


class Poller:
    def __init__(self, site: Site, clock: Clock, links: Links, earlier: Poller | None = None) -> None:
        """At a reload it takes over the readings of `earlier`, and its links to devices that have not changed."""
        self._site, self._clock, self._readings = site, clock, Readings(site)
        self._asked = [
            (device.connection, device.timeout_s, tuple(site.points[at].location for at in points))
            for device, points in zip(site.devices, self._readings.polled, strict=True)
        ]
        opened = dict(zip(earlier._asked, earlier._links, strict=True)) if earlier else {}
        self._links: list[Link] = [opened.get(asked) or links.open(*asked) for asked in self._asked]
        self._due_s = [-math.inf] * len(site.devices)
        self._polls: dict[int, asyncio.Task[None]] = {}
        self._down: set[int] = set()
        if earlier:
            known = {place: at for at, place in enumerate(_places(earlier._site))}
            self._readings.inherit(
                earlier._readings, {at: known[p] for at, p in enumerate(_places(site)) if p in known}
            )
            self._down = {at for at, device in enumerate(site.devices) if device.name in earlier.dead}

    @property
    def dead(self) -> list[str]:
        """The devices that did not answer their last poll."""
        return [self._site.devices[at].name for at in sorted(self._down)]

    async def snapshot(self) -> Snapshot:
        """Polls the devices that are due. Those that take over half a poll period go on, and join a later snapshot."""
        now_s, half_s = self._clock.now_s(), self._site.poll_period_s / 2
        for at, poll in [*self._polls.items()]:
            if poll.done():
                self._polls.pop(at).result()
        for at, device in enumerate(self._site.devices):
            if now_s >= self._due_s[at] and at not in self._polls and self._readings.polled[at].size:
                self._due_s[at] = now_s + device.poll_period_s - half_s
                self._polls[at] = asyncio.create_task(self._poll(at, now_s))
        if awaited := [poll for at, poll in self._polls.items() if at not in self._down]:
            await asyncio.wait(awaited, timeout=self._clock.real_s(half_s))
        return self._readings.freeze(self._clock.now_s())

    async def _poll(self, at: int, time_s: float) -> None:
        name, max_age_s = self._site.devices[at].name, self._site.devices[at].max_age_s
        try:
            raw, age_s = await self._links[at].poll()
            grid_s = self._site.poll_period_s / 2  # rounded up to this, ages take little room in the journal
            age_s = np.ceil(age_s * self._clock.speed / grid_s) * grid_s
            self._readings.update(self._readings.polled[at], raw, time_s - age_s)
            if np.min(age_s) > max_age_s:  # a broker or a gateway answers for it
                raise LinkError("every value is too old")
        except Exception as error:  # a driver's own fault costs its device, and no other
            if at not in self._down:
                why = str(error) if isinstance(error, LinkError) else repr(error)
                log.warning("device does not answer", device=name, error=why)
            self._down.add(at)
        else:
            if at in self._down:
                log.info("device answers again", device=name)
            self._down.discard(at)

    def close(self) -> None:
        for poll in self._polls.values():
            poll.cancel()
