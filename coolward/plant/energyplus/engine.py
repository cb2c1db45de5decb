"""The process that runs EnergyPlus: for each order on its input, one step and one report on its output.

It imports little, to start quickly. EnergyPlus cannot be stopped cleanly in mid-run, nor run twice in one process.
"""

import json
import math
import os
import shutil
import sys
import traceback
from array import array
from collections.abc import Callable
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

MODEL, WEATHER, PLAN, ERRORS = "model.epJSON", "weather.epw", "plan.json", "eplusout.err"
"""Files in the run's folder."""

_WEATHER_RUN = 3  # as opposed to a design day
_COLDEST_C, _WARMEST_C = 4.0, 25.0
"""Bounds on a trimmed setpoint. After a minute with no flow, the model's own may be 99 °C."""


class Supply(NamedTuple):
    """Where a unit's supply setpoint acts."""

    nodes: list[str]
    before_fan: list[tuple[str, str, str]]
    """Nodes that are held colder by the fan's heat, each with the fan's inlet and outlet."""


class Plan(NamedTuple):
    """An order holds a value for each actuator, then three for each supply: our setpoint, a trim to the model's own,
    and a floor. NaN leaves it to the model. A report holds each variable, each constant and each meter.
    """

    actuators: list[tuple[str, str, str]]
    supplies: list[Supply]
    variables: list[tuple[str, str]]
    constants: list[tuple[str, str]]
    meters: list[str]


class _Run:
    def __init__(self, folder: Path) -> None:
        from pyenergyplus.api import EnergyPlusAPI  # type: ignore[import-untyped]

        self._folder = folder
        self._plan = plan = Plan(*json.loads((folder / PLAN).read_bytes()))
        self._reports = os.dup(1)
        os.dup2(2, 1)  # whatever EnergyPlus prints is no report
        self._api = EnergyPlusAPI()
        self._exchange, self._state = self._api.exchange, self._api.state_manager.new_state()
        self._order_bytes = 8 * (len(plan.actuators) + 3 * len(plan.supplies))
        self._order = self._take_order()  # the first holds through the warm-up
        self._bound = False

    def run(self) -> None:
        runtime, state, plan = self._api.runtime, self._state, self._plan
        fan_nodes = [node for _, before_fan in plan.supplies for _, *ends in before_fan for node in ends]
        for name, key in [*plan.variables, *(("System Node Temperature", node) for node in fan_nodes)]:
            self._exchange.request_variable(state, name, key)
        runtime.set_console_output_status(state, False)
        runtime.callback_begin_zone_timestep_before_init_heat_balance(state, self._guarded(self._begin))
        runtime.callback_after_predictor_after_hvac_managers(state, self._guarded(self._steer))
        runtime.callback_end_zone_timestep_after_zone_reporting(state, self._guarded(self._end))
        folder = self._folder
        runtime.run_energyplus(state, ["-d", str(folder), "-w", str(folder / WEATHER), str(folder / MODEL)])

    def _guarded(self, step: Callable[[], None]) -> Callable[[Any], None]:
        def callback(state: Any) -> None:
            try:
                if not self._bound:
                    if (
                        not self._exchange.api_data_fully_ready(state)
                        or self._exchange.kind_of_sim(state) != _WEATHER_RUN
                    ):
                        return
                    self._bind()
                step()
            except BrokenPipeError:
                self._leave()
            except Exception:  # EnergyPlus would swallow it, and go on
                traceback.print_exc()
                os._exit(1)

        return callback

    def _bind(self) -> None:
        exchange, plan = self._exchange, self._plan

        def handle(find: Callable[..., int], *names: str) -> int:
            if (found := find(self._state, *names)) < 0:
                raise LookupError(f"the model has no {', '.join(names)}")
            return found

        def setpoint(node: str) -> int:
            return handle(exchange.get_actuator_handle, "System Node Setpoint", "Temperature Setpoint", node)

        def temperature(node: str) -> int:
            return handle(exchange.get_variable_handle, "System Node Temperature", node)

        self._actuators = [handle(exchange.get_actuator_handle, *names) for names in plan.actuators]
        self._variables = [handle(exchange.get_variable_handle, *names) for names in plan.variables]
        self._constants = [handle(exchange.get_internal_variable_handle, *names) for names in plan.constants]
        self._meters = [handle(exchange.get_meter_handle, name) for name in plan.meters]
        self._supplies = [
            ([setpoint(node) for node in nodes], [(setpoint(n), temperature(a), temperature(b)) for n, a, b in before])
            for nodes, before in plan.supplies
        ]
        self._bound = True

    def _begin(self) -> None:
        for actuator, value in zip(self._actuators, self._order, strict=False):
            if math.isnan(value):
                self._exchange.reset_actuator(self._state, actuator)
            else:
                self._exchange.set_actuator_value(self._state, actuator, value)

    def _steer(self) -> None:
        """Overwrite what the model's setpoint managers have just set. They set it afresh at each step."""
        exchange, state = self._exchange, self._state
        orders = batched(self._order[len(self._actuators) :], 3, strict=True)
        for (nodes, before_fan), (supply_c, trim_k, floor_c) in zip(self._supplies, orders, strict=True):
            if math.isnan(supply_c):
                if not trim_k and math.isnan(floor_c):
                    continue
                supply_c = min(max(exchange.get_actuator_value(state, nodes[0]) + trim_k, _COLDEST_C), _WARMEST_C)
            if floor_c > supply_c:
                supply_c = floor_c
            for node in nodes:
                exchange.set_actuator_value(state, node, supply_c)
            for node, inlet, outlet in before_fan:
                rise_k = exchange.get_variable_value(state, outlet) - exchange.get_variable_value(state, inlet)
                exchange.set_actuator_value(state, node, supply_c - rise_k)

    def _end(self) -> None:
        exchange, state = self._exchange, self._state
        if not exchange.warmup_flag(state):
            report = [exchange.get_variable_value(state, variable) for variable in self._variables]
            report += [exchange.get_internal_variable_value(state, constant) for constant in self._constants]
            report += [exchange.get_meter_value(state, meter) for meter in self._meters]
            os.write(self._reports, array("d", report))
            self._order = self._take_order()

    def _take_order(self) -> array[float]:
        if len(order := sys.stdin.buffer.read(self._order_bytes)) < self._order_bytes:
            self._leave()
        return array("d", order)

    def _leave(self) -> NoReturn:
        """The parent has gone."""
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    _Run(Path(sys.argv[1])).run()
