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
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from coolward.site.errors import BadInput
from coolward.site.site import Site

_BEYOND_SELECT = 1024
"""Serial ports are watched with select(2), so the descriptors below this are left for them."""


@contextmanager
def sole_writer(site: Site) -> Iterator[None]:
    """Raises `BadInput` if another daemon writes any point that `site` does."""
    names = {
        hashlib.sha256(repr((site.devices[point.device].connection.identity, cell)).encode()).hexdigest(): point.name
        for point in (site.points[at] for at in _written(site))
        for cell in point.location.cells
    }
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):  # a sandbox forbids it, and has set the limit itself
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    lowest = _BEYOND_SELECT if most > 2 * _BEYOND_SELECT + len(names) else 0
    with ExitStack() as held:
        for name in sorted(names):  # in one order, so that of two which start together, one wins
            try:
                with socket.socket(socket.AF_UNIX) as claim:
                    claim.bind(f"\0coolward/{name}")
                    held.callback(os.close, fcntl.fcntl(claim, fcntl.F_DUPFD_CLOEXEC, lowest))
            except OSError as error:
                problem = f"cannot be claimed: {error.strerror}. Check the limit on open files."
                if error.errno == errno.EADDRINUSE:
                    problem = "another coolward on this machine writes it. Stop that one, or run this one in shadow."
                raise BadInput(f"{site.file}: point {names[name]}: {problem}") from None
        yield


def _written(site: Site) -> set[int]:
    points = {at for control in site.controls for at in control.points}
    points |= {step.point for control in site.controls for step in control.acquire + control.commit + control.release}
    points |= {loop.requests for loop in site.loops if loop.requests is not None}
    return points.union(site.heartbeat.points if site.heartbeat else ())
