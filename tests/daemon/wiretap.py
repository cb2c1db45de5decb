"""A Modbus TCP proxy that records every request and makes faults. Devices and points go by their names."""

import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

from coolward.site.protocols.modbus import modbus_endpoint

_READS = {3: "holding", 4: "input"}
_WRITE_ONE = 6
_DEVICE_FAILURE = 4


class Request(NamedTuple):
    writes: bool
    """True of anything that is not a plain read."""
    values: dict
    """By point: what was written, or what the reply showed. Empty for a read that was lost."""


class Wiretap:
    def __init__(self, site):
        """`site` has the addresses of the plant, which serves every device on one port."""
        self._site = site
        self._plant = modbus_endpoint(site.devices[0].connection.url)[:2]
        self._units = {device.name: modbus_endpoint(device.connection.url)[2] for device in site.devices}
        self.requests = []
        self.cut = set()
        """Devices that get no request."""
        self.refused = set()
        """Points that cannot be written."""
        self.forged = {}
        """Points that read as these values."""

    @contextmanager
    def serving(self):
        """Gives its port."""
        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda client, *_: self._relay(client)) as server:
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            try:
                yield server.server_address[1]
            finally:
                server.shutdown()

    def read(self, name):
        """Straight from the plant."""
        point, unit = self._find(name)
        function = {area: function for function, area in _READS.items()}[point.location.area]
        return _value(
            point, self._ask(unit, struct.pack(">BHH", function, point.location.start, point.location.width))[2:]
        )

    def write(self, name, value):
        """Straight to the plant, as a person would."""
        point, unit = self._find(name)
        request = struct.pack(">BH", _WRITE_ONE, point.location.start) + _bytes(point, value)
        assert self._ask(unit, request) == request

    def _find(self, name):
        point = self._site.points[self._site.point_names.index(name)]
        return point, self._units[self._site.devices[point.device].name]

    def _ask(self, unit, request):
        with socket.create_connection(self._plant, timeout=30) as plant:
            _send(plant, 1, unit, request)
            return _receive(plant)[2]

    def _relay(self, client):
        with suppress(OSError, struct.error), socket.create_connection(self._plant) as plant:  # until either hangs up
            while True:
                transaction, unit, request = _receive(client)
                if reply := self._answer(plant, unit, request):
                    _send(client, transaction, unit, reply)

    def _answer(self, plant, unit, request):
        function, start, count = struct.unpack_from(">BHH", request)
        lost = unit in map(self._units.get, [*self.cut])
        if function not in _READS:
            data = request[3:] if function == _WRITE_ONE else request[6:]
            values = {p.name: _value(p, data[at]) for p, at in self._within(unit, "holding", start, len(data) // 2)}
            self.requests.append(Request(True, values))
            if not lost and self.refused & values.keys():
                return bytes([function | 0x80, _DEVICE_FAILURE])
        if lost:
            if function in _READS:
                self.requests.append(Request(False, {}))
            return None
        _send(plant, 1, unit, request)
        reply = _receive(plant)[2]
        if reply[0] not in _READS:
            return reply
        data, values = bytearray(reply[2:]), {}
        for point, at in self._within(unit, _READS[function], start, count):
            if (forged := self.forged.get(point.name)) is not None:
                data[at] = _bytes(point, forged)
            values[point.name] = _value(point, data[at])
        self.requests.append(Request(False, values))
        return reply[:2] + data

    def _within(self, unit, area, start, count):
        """Each point in these registers, with its slice of their bytes."""
        for point, its_unit in (self._find(point.name) for point in self._site.points):
            if (its_unit, point.location.area) == (
                unit,
                area,
            ) and start <= point.location.start <= start + count - point.location.width:
                yield (
                    point,
                    slice(
                        2 * (point.location.start - start), 2 * (point.location.start - start + point.location.width)
                    ),
                )


def _send(connection, transaction, unit, body):
    connection.sendall(struct.pack(">HHHB", transaction, 0, len(body) + 1, unit) + body)


def _receive(connection):
    transaction, _, length, unit = struct.unpack(">HHHB", connection.recv(7, socket.MSG_WAITALL))
    return transaction, unit, connection.recv(length - 1, socket.MSG_WAITALL)


def _value(point, data):
    return round(
        point.location.decode([*struct.unpack(f">{point.location.width}H", data)]) * point.gain + point.offset, 6
    )


def _bytes(point, value):
    return struct.pack(f">{point.location.width}H", *point.location.encode(point.raw(value)))
