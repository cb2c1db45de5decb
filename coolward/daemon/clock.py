"""Control time: monotonic, and faster than life in the demo."""

import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Clock:
    speed: float = 1.0
    _start_s: float = field(default_factory=time.monotonic)

    def now_s(self) -> float:
        return (time.monotonic() - self._start_s) * self.speed

    def real_s(self, control_s: float) -> float:
        return max(control_s, 0.0) / self.speed
