"""The alarm summary: one point that tells the BMS the highest priority among the alarms."""

import math
from contextlib import suppress

from coolward.daemon import record, takeover
from coolward.daemon.handback import LinkTo
from coolward.daemon.record import RecordFile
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
        wire, held = self._wire, self._file.record
        if not (self._recorded and ENTRY in held.entries):
            self._recorded, self._shown_s = False, -math.inf
            if await takeover.enter_signal(held, self._link_to, ENTRY, wire):
                self._recorded = not await self._file.save()
        if self._recorded and (value != self._shown or time_s - self._shown_s >= self._period_s):
            with suppress(LinkError):  # the next poll tries again
                await takeover.write_recorded(held, self._link_to, wire, self._point.raw(value))
                self._shown, self._shown_s = value, time_s
