"""The heartbeat's points: what each is sent next, and when the BMS last heard it (H5)."""

from contextlib import suppress

from coolward.daemon import record
from coolward.daemon.handback import LinkTo, write
from coolward.daemon.takeover import give_up_earlier
from coolward.drivers.link import LinkError
from coolward.site.site import Site


class Pulse:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.wires = {at: record.wire(site, at) for at in (site.heartbeat.points if site.heartbeat else ())}
        self._counts = dict.fromkeys(self.wires, 0)
        self.heard_s: dict[int, float] = {}
        """Empty unless the site is held."""
        self.armed = False
        """Whether a pulse has arrived since the takeover."""

    def restart(self, time_s: float, *, holding: bool) -> None:
        self.heard_s, self.armed = dict.fromkeys(self.wires, time_s) if holding else {}, False

    def inherit(self, earlier: Pulse) -> None:
        """From another site file's, by address."""
        self.armed = earlier.armed
        for at, wire in self.wires.items():
            for old in (old for old, other in earlier.wires.items() if other.is_at(wire)):
                self._counts[at] = earlier._counts[old]
                if old in earlier.heard_s:
                    self.heard_s[at] = earlier.heard_s[old]

    def lapsed(self, time_s: float) -> tuple[int, ...]:
        if not self._site.heartbeat:
            return ()
        since_s = time_s - self._site.heartbeat.timeout_s + self._site.poll_period_s / 2
        return tuple([point for point, heard_s in self.heard_s.items() if heard_s < since_s])

    async def send(self, held: record.Record, link_to: LinkTo, point: int, seen: float, time_s: float) -> None:
        assert self._site.heartbeat
        if not self.armed and seen == self._site.heartbeat.raw(self._counts[point]):
            self._counts[point] += 1  # the value that it holds already would be no pulse
        raw = self._site.heartbeat.raw(self._counts[point])
        with suppress(LinkError):  # then the next pulse tries again
            await give_up_earlier(held, link_to, self.wires[point])
        try:  # a timer counts down as soon as it is written, so there is nothing to read back
            await write(link_to, self.wires[point], raw, read_back=False)
        except LinkError:
            return  # `lapsed` tells
        self.heard_s[point], self.armed = time_s, True
        self._counts[point] += 1
