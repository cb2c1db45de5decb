"""Modbus TCP, RTU over TCP and RTU on a serial line.

A `ModbusLink` is one unit. It takes turns on a `Bus`, whose `Framing` pairs requests with replies on a `Line`.
"""

import os
from collections.abc import Sequence

from coolward.drivers.link import Link, Links
from coolward.drivers.modbus.bus import Bus
from coolward.drivers.modbus.framing import Mbap, Rtu
from coolward.drivers.modbus.line import SerialLine, TcpLine
from coolward.drivers.modbus.unit import ModbusLink
from coolward.site.errors import BadInput
from coolward.site.protocols.modbus import SERIAL, TCP, ModbusConnection, Register, modbus_endpoint


def open_link(connection: ModbusConnection, timeout_s: float, polled: Sequence[Register], links: Links) -> Link:
    place, port, unit = modbus_endpoint(connection.url)
    if connection.scheme == SERIAL:
        wanted = SerialLine(place, connection)
        line = links.shared((SERIAL, os.path.realpath(place)), lambda: wanted)
        if line.settings != wanted.settings:
            raise BadInput(
                f"{connection.url} has {wanted.settings}, but {line.connection.url} on the same port has "
                f"{line.settings}. Give them the same baud, parity and stop_bits."
            )
        bus = links.shared(line, lambda: Bus(Rtu(line)))
    else:
        alone = connection.scheme == TCP and not connection.share_connection
        framing = Mbap if connection.scheme == TCP else Rtu
        key = connection.scheme, place, port, unit if alone else None
        bus = links.shared(key, lambda: Bus(framing(TcpLine(place, port))))
    return ModbusLink(bus, unit, timeout_s, polled)
