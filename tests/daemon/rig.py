"""The daemon as a process of its own, against a tapped plant. Only `conftest.py` knows the protocol."""

import json
import os
from contextlib import suppress

from coolward.history.journal import read_cycles
from coolward.site.errors import BadInput
from tests.daemon.processes import DEADLINE_S, started, until

FOUND = {"supply_setpoint": 16, "fan_setpoint": 90}
FULL_COOLING = {"supply_setpoint": 14, "fan_setpoint": 100}
CONTROL_PERIOD_S = 0.75


class Rig:
    def __init__(self, site, tap, stack):
        self.site, self.tap, self._stack = site, tap, stack
        self.state, self._log = site.with_name("state"), site.with_name("log")
        self.policy = site.with_name("demo-policy.onnx")

    def start(self, mode="live", **environment):
        with self._log.open("w") as log:
            command = "run", self.site, *(("--mode", mode) if mode else ()), "--state", self.state
            self.daemon = self._stack.enter_context(
                started(*command, stdout=log, stderr=log, env=os.environ | environment)
            )

    def start_and_ease(self):
        """Returns once every setpoint has been moved toward less cooling."""
        self.start()
        until(lambda: (now := self.setpoints())["supply_setpoint"] > 16 and now["fan_setpoint"] < 90)

    def stop(self):
        self.daemon.terminate()
        return self.daemon.wait(DEADLINE_S)

    def setpoints(self):
        return {point: self.tap.read(point) for point in FOUND}

    def handed_back(self):
        return self.setpoints() == FOUND and not self.tap.priorities()

    def written(self, point):
        return [request.value for request in self.tap.requests if request.writes and request.point == point]

    def pass_polls(self, count):
        """Of the cooling unit."""

        def polls():
            return sum(request.point == "supply_air" for request in self.tap.requests)

        wanted = polls() + count
        until(lambda: polls() >= wanted)

    def log(self):
        """Of both stdout and stderr. Fails on any line that is not strictly JSON."""

        def refuse(constant):
            raise ValueError(constant)

        return [json.loads(line, parse_constant=refuse) for line in self._log.read_text().split("\n")[:-1]]

    def cycles(self):
        with suppress(BadInput):  # it has not begun its journal yet
            return [*read_cycles(self.state / "journal.sqlite")]
        return []

    def decision(self, wanted):
        """Waits for the latest decision to be as `wanted`."""
        return until(lambda: next((decision for _, decision in self.cycles()[-1:] if wanted(decision)), None))
