"""Each protocol's keys in a site file. None of these imports a protocol library."""

from typing import Any

from coolward.site.errors import Mistake
from coolward.site.protocols.bacnet import BacnetConnection
from coolward.site.protocols.modbus import ModbusConnection
from coolward.site.protocols.mqtt import MqttConnection
from coolward.site.protocols.opcua import OpcUaConnection
from coolward.site.wire import Connection

PROTOCOLS: dict[str, type[Connection]] = {
    "modbus": ModbusConnection,
    "bacnet": BacnetConnection,
    "opcua": OpcUaConnection,
    "mqtt": MqttConnection,
}
"""By the name of its module here, in `drivers` and in `plant.servers`."""

_NAMES = {scheme: name for name, kind in PROTOCOLS.items() for scheme in kind.schemes}


def protocol_of(url: Any) -> str:
    """Raises `Mistake`."""
    if name := _NAMES.get(str(url).partition("://")[0].lower()):
        return name
    raise Mistake(f"must start with one of {'://, '.join(_NAMES)}://, as in modbus+tcp://HOST:PORT/UNIT.", "url")
