"""The demo hall over any protocol, served from a thread of the test's own process, with a tap that makes faults."""

import asyncio
import math
import socket
import threading
import tomllib
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from coolward.cli.plant import keep_time
from coolward.daemon.clock import Clock
from coolward.plant.network import Fate
from coolward.plant.servers import serve
from coolward.plant.world import World
from tests.site.site_files import SHIPPED

WRITABLE = ["modbus", "rtu", "rtu-over-tcp", "bacnet", "opcua"]


def demo_over(folder, **protocols):
    """Its tables. The devices are crac1, racks (the inlets), meters and bms (the watchdog), each with its protocol."""
    tables = tomllib.loads(SHIPPED["demo"])
    homes = {"rack_inlet_1": "racks", "rack_inlet_2": "racks", "it_power": "meters", "watchdog": "bms"}
    with ExitStack() as held:
        ports = {
            protocol: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for protocol in {*protocols.values()}
        }
    tables["devices"] = {
        name: _device(protocol, number, ports[protocol], folder)
        for number, (name, protocol) in enumerate(protocols.items(), 1)
    }
    for number, (name, point) in enumerate(tables["points"].items()):
        point["device"] = homes[name] if homes.get(name) in protocols else "crac1"
        written = point["address"].startswith("holding")
        address = {
            "bacnet": f"analog-{'value' if written else 'input'}:{number}",
            "opcua": f"nsu=urn:hall;s={name}",
            "mqtt": f"hall/{name}",
        }.get(protocols[point["device"]])
        if address:
            tables["points"][name] = {key: point[key] for key in ("device", "unit") if key in point}
            tables["points"][name]["address"] = address
    return tables


def _device(protocol, number, port, folder):
    return {
        "modbus": {"url": f"modbus+tcp://127.0.0.1:{port}/{number}"},
        "rtu": {"url": f"modbus+rtu://{folder}/line/{number}", "parity": "none"},
        "rtu-over-tcp": {"url": f"modbus+rtu+tcp://127.0.0.1:{port}/{number}"},
        "bacnet": {"url": f"bacnet://127.0.0.{number}:{port}/{number}"},
        "opcua": {"url": f"opc.tcp://127.0.0.1:{port}", "security": "none"},
        "mqtt": {"url": f"mqtt://127.0.0.1:{port}"},
    }[protocol]


class Request(NamedTuple):
    writes: bool
    point: str
    value: float | None
    """None relinquishes."""


class Tap:
    """Between a plant and its servers. Devices and points go by their names."""

    def __init__(self, site):
        self.site, self.plant = site, World().plants(site)()
        self.requests = []
        self.cut = set()
        """Devices that get no request."""
        self.refused = set()
        """Points that cannot be written."""
        self.forged = {}
        """Points that read as these values."""
        self._request, self._read, self._write = self.plant.request, self.plant.read, self.plant.write
        self.plant.request, self.plant.read, self.plant.write = self._tap_request, self._tap_read, self._tap_write

    @contextmanager
    def serving(self):
        async def run():
            async with serve(self.plant):
                ready.set()
                await keep_time(self.plant, Clock(1), stop)

        ready, stop = threading.Event(), threading.Event()
        (thread := threading.Thread(target=lambda: asyncio.run(run()))).start()
        try:
            while not ready.wait(0.05):
                assert thread.is_alive()
            yield self
        finally:
            stop.set()
            thread.join()

    def read(self, name):
        return self._value(at := self.site.point_names.index(name), self._read(at))

    def write(self, name, value):
        """As a person would. None lets go of their priority, where there is one."""
        at = self.site.point_names.index(name)
        self._write(at, value and self.site.points[at].raw(value), 8)

    def priorities(self):
        """Those that are filled, on any point."""
        return {priority for slots in [*self.plant.bms.priorities.values()] for priority in slots}

    def _value(self, at, raw):
        return None if raw is None else round(raw * self.site.points[at].gain + self.site.points[at].offset, 4)

    def _tap_request(self, device):
        return Fate(False, math.inf) if self.site.devices[device].name in self.cut else self._request(device)

    def _tap_read(self, at):
        point = self.site.points[at]
        raw = self._read(at) if (forged := self.forged.get(point.name)) is None else point.raw(forged)
        self.requests.append(Request(False, point.name, self._value(at, raw)))
        return raw

    def _tap_write(self, at, raw, priority=16):
        self.requests.append(Request(True, name := self.site.points[at].name, self._value(at, raw)))
        return name not in self.refused and self._write(at, raw, priority)
