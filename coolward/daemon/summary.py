"""The alarm summary: one point that tells the BMS the highest priority among the alarms."""

import math
from contextlib import suppress

from coolward.daemon import record
from coolward.daemon.handback import LinkTo, in_force, write
from coolward.daemon.record import Entry, RecordFile, Target
from coolward.drivers.link import LinkError
from coolward.site.site import Site

ENTRY = "alarm summary"
"""In the hand-back record, so that whatever ends the daemon, no priority of ours stays on the point."""


class Summary:
    def __init__(self, site: Site, point: int, link_to: LinkTo, file: RecordFile) -> None:
        self._point, self._wire, self._link_to, self._file = site.points[point], record.wire(site, point), link_to, file
        self._period_s = site.control_period_s
        self._recorded, self._shown, self._shown_s = False, 0, -math.inf

    async def show(self, value: int, time_s: float) -> None:
        """At each change, and once a control period in case the device has rebooted."""
        wire, entries = self._wire, self._file.record.entries
        with suppress(LinkError):  # the next poll tries again
            if ENTRY not in entries:
                target = Target(wire=wire, witness=wire, ours=None)
                target.found = await in_force(self._link_to, target)
                entries[ENTRY], self._recorded = Entry(targets={wire.name: target}), False
            if not self._recorded:
                self._recorded, self._shown_s = not await self._file.save(), -math.inf
            if self._recorded and (value != self._shown or time_s - self._shown_s >= self._period_s):
                await write(self._link_to, wire, self._point.raw(value))
                self._shown, self._shown_s = value, time_s
