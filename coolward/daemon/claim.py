"""One writer to a point on this machine, whatever its user, state folder or site file.

A claim is a name in Linux's abstract socket namespace. It needs no folder that every user and sandbox can write, and
it goes with the process, however that ends.
"""

import errno
import fcntl
import hashlib
import os
import resource
import socket
from contextlib import ExitStack, closing, suppress

from coolward.daemon.state import InUse
from coolward.site.errors import BadInput
from coolward.site.site import Mode, Site

_BEYOND_SELECT = 1024
"""Serial ports are watched with select(2), so the descriptors below this are left for them."""


class Claims:
    """They last until `close`: a point that a reload drops may still have to be handed back."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._sockets = ExitStack()

    def take(self, site: Site, mode: Mode) -> None:
        """Raises `InUse` if another daemon writes any point that this would, and then nothing has changed."""
        if mode is Mode.SHADOW:
            return
        points = _written(site)
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):  # a sandbox forbids it, and has set the limit itself
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        lowest = _BEYOND_SELECT if most > 2 * _BEYOND_SELECT + len(points) else 0
        with ExitStack() as taken:
            for name in sorted(points.keys() - self._names):  # in one order, so that of two rivals, one wins
                try:
                    with socket.socket(socket.AF_UNIX) as claim:
                        claim.bind(f"\0coolward/{name}")
                        taken.callback(os.close, fcntl.fcntl(claim, fcntl.F_DUPFD_CLOEXEC, lowest))
                except OSError as error:
                    place = f"{site.file}: point {points[name]}"
                    if error.errno == errno.EADDRINUSE:
                        why = "another coolward on this machine writes it. Stop that one, or run this one in shadow."
                        raise InUse(f"{place}: {why}") from None
                    why = f"cannot be claimed: {error.strerror}. Check the limit on open files."
                    raise BadInput(f"{place}: {why}") from None
            self._sockets.push(taken.pop_all())
        self._names.update(points)

    def close(self) -> None:
        self._sockets.close()
        self._names.clear()


def is_claimed(site: Site) -> bool:
    """Whether any coolward on this machine claims a point that the site writes."""
    try:
        with closing(Claims()) as claims:
            claims.take(site, Mode.LIVE)
    except InUse:
        return True
    return False


def _written(site: Site) -> dict[str, str]:
    """The name of each point, by that of its claim."""
    written = {at for control in site.controls for at in control.points}
    written |= {step.point for control in site.controls for step in control.acquire + control.commit + control.release}
    written |= {at for at in (site.facility.alarm_summary, *(loop.requests for loop in site.loops)) if at is not None}
    written.update(site.heartbeat.points if site.heartbeat else ())
    return {
        hashlib.sha256(repr((site.devices[point.device].connection.identity, cell)).encode()).hexdigest(): point.name
        for point in (site.points[at] for at in written)
        for cell in point.location.cells
    }
