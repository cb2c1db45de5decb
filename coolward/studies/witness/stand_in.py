"""A private copy of a site, with every device moved to where only the witness's own plant will listen."""

import secrets
import socket
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from coolward.site.protocols.bacnet import BacnetConnection, bacnet_endpoint
from coolward.site.protocols.modbus import SERIAL, ModbusConnection, modbus_endpoint
from coolward.site.protocols.mqtt import MqttConnection, mqtt_endpoint
from coolward.site.protocols.opcua import OpcUaConnection, opcua_endpoint
from coolward.site.site import Site
from coolward.site.wire import Connection

HOST = "127.0.0.1"


class StandIn(NamedTuple):
    site: Site
    ports: frozenset[int]
    """Of `HOST`. The plant must be listening on them before any daemon is given the site."""


def stand_in(site: Site, folder: Path) -> StandIn:
    """Devices that shared a gateway or a line still do. The copy names no file of a device outside `folder`."""
    with ExitStack() as held:
        mover = _Mover(folder, held)
        devices = tuple(one.model_copy(update={"connection": mover.moved(one.connection)}) for one in site.devices)
    copy = replace(site, file=folder / "site.toml", name=folder.name, devices=devices)
    return StandIn(copy, frozenset(mover.ports.values()))


class _Mover:
    def __init__(self, folder: Path, held: ExitStack) -> None:
        self._folder, self._held = folder, held
        self.ports: dict[Hashable, int] = {}
        self._lines: dict[str, Path] = {}

    def moved(self, old: Connection) -> Connection:
        """Built anew from a list of keys, so that a key which names a host cannot come along unnoticed."""
        keys: dict[str, Any]
        match old:
            case ModbusConnection(scheme=scheme):
                place, port, unit = modbus_endpoint(old.url)
                if scheme == SERIAL:
                    line = self._lines.setdefault(place, self._folder / f"line{len(self._lines)}")
                    keys = {"url": f"{scheme}://{line}/{unit}", "baud": old.baud, "parity": "none"}
                else:
                    url = f"{scheme}://{self._address(scheme, place, port)}/{unit}"
                    keys = {"url": url, "share_connection": old.share_connection}
            case BacnetConnection():
                host, port, instance = bacnet_endpoint(old.url)
                address = self._address("bacnet", host, port, kind=socket.SOCK_DGRAM)
                keys = {"url": f"bacnet://{address}/{instance}", "bbmd": old.bbmd and address}
                keys |= {"priority": old.priority, "network": old.network, "mac": old.mac}
            case OpcUaConnection():
                host, port, path = opcua_endpoint(old.url)
                keys = {"url": f"opc.tcp://{self._address('opcua', host, port)}{path}"}
                keys |= {"security": old.security, "security_policy": old.security_policy}
                if old.server_certificate:  # the plant makes both certificates
                    keys["server_certificate"] = self._folder / "plant.der"
                if old.username:
                    (password := self._folder / "password").write_text(secrets.token_hex(), encoding="utf-8")
                    keys |= {"username": old.username, "password": {"file": password}}
            case MqttConnection():
                keys = {"url": f"mqtt://{self._address('mqtt', *mqtt_endpoint(old.url))}"}
            case _:
                raise NotImplementedError(f"{type(old).__name__} cannot be moved to loopback")
        return type(old).model_validate(keys)

    def _address(self, *old: Hashable, kind: socket.SocketKind = socket.SOCK_STREAM) -> str:
        if old not in self.ports:
            free = self._held.enter_context(socket.socket(socket.AF_INET, kind))
            free.bind((HOST, 0))
            self.ports[old] = free.getsockname()[1]
        return f"{HOST}:{self.ports[old]}"
