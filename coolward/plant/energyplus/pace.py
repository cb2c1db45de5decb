"""Keeps a model's own controller acting as it does at the model's own time step.

`SetpointManager:SingleZone:Cooling` asks for the supply air that would bring the hall to its thermostat within one
step. Shorten the step from 15 minutes to one, and the part of that which cools the hall's air grows fifteenfold: behind
a supply plenum, the setpoint then hunts between its extremes. `Pace` takes that growth out again.
"""

import math
from collections import deque

from coolward.plant.energyplus.model import STEP_S

_BACKWARD_DIFFERENCE = (1 / 3, -3 / 2, 3)
"""EnergyPlus's weights for the last three hall temperatures, oldest first."""


class Pace:
    def __init__(self, own_step_s: float, thermostat_c: float) -> None:
        self._excess_per_s = 1 / STEP_S - 1 / own_step_s
        self._thermostat_c = thermostat_c
        self._errors_k: deque[float] = deque([0.0] * 3, maxlen=3)
        self._full_flow_kg_s = math.inf
        self.trim_k = 0.0
        """To add to the controller's next setpoint."""

    def observe(self, room_c: float, air_kg: float, flow_kg_s: float, flow_share: float) -> None:
        """The trim is for full flow, which the controller runs at whatever the last minute's was."""
        if flow_kg_s > 0 and flow_share > 0:
            self._full_flow_kg_s = flow_kg_s / flow_share
        self._errors_k.append(room_c - self._thermostat_c)
        error_k = sum(weight * error for weight, error in zip(_BACKWARD_DIFFERENCE, self._errors_k, strict=True))
        self.trim_k = air_kg * error_k * self._excess_per_s / self._full_flow_kg_s
