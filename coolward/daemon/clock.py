"""Control time: monotonic, and faster than life in the demo."""

import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from coolward.site.errors import BadInput
from coolward.site.site import Site
from coolward.site.wire import is_loopback


@dataclass(frozen=True)
class Clock:
    speed: float = 1.0
    _start_s: float = field(default_factory=time.monotonic)

    def now_s(self) -> float:
        return (time.monotonic() - self._start_s) * self.speed

    def real_s(self, control_s: float) -> float:
        return max(control_s, 0.0) / self.speed


def check_speed(site: Site, speed: float) -> None:
    """Real equipment keeps real time. Raises `BadInput`."""
    for device in site.devices:
        if speed != 1 and not is_loopback(urlsplit(device.connection.url).hostname or ""):
            raise BadInput(f"--speed: is for simulated plants, and {device.name} is not on loopback. Leave it out.")
