"""A plant behind real OPC UA servers, at the site's own point map."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from typing import Any, cast

from asyncua import ua
from asyncua.common.utils import Buffer, ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.address_space import AttributeService
from asyncua.server.binary_server_asyncio import BinaryServer, OPCUAProtocol
from asyncua.server.server import Server
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.ua_binary import struct_from_binary

from coolward.plant.plant import Plant
from coolward.plant.servers import unservable
from coolward.plant.wiring import Wiring
from coolward.site import certificates
from coolward.site.protocols.opcua import VARIANT_TYPES, Node, OpcUaConnection, opcua_endpoint

logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)

MOST_NODES = 500
"""In one Read. The library states a limit and does not keep it, as real servers do."""

_VALUE = AttributeIds.Value
_CLOCK = ua.NodeId(ObjectIds.Server_ServerStatus_CurrentTime)
_READ = ua.NodeId(ObjectIds.ReadRequest_Encoding_DefaultBinary)
_WRITE = ua.NodeId(ObjectIds.WriteRequest_Encoding_DefaultBinary)


@asynccontextmanager
async def serve(plant: Plant, served: list[int]) -> AsyncIterator[None]:
    ports = defaultdict(list)
    for at in served:
        ports[opcua_endpoint(plant.site.devices[at].connection.url)[:2]].append(at)
    async with AsyncExitStack() as servers:
        for (host, port), devices in ports.items():
            server = Server(user_manager=(users := _Users()))
            await server.init()
            server.disable_clock()  # its task takes a second to stop
            server.set_endpoint(plant.site.devices[devices[0]].connection.url)
            await _secure(server, users, plant, devices)
            server.iserver.attribute_service = points = _Points(server, plant)
            await points.add(devices)
            await server._setup_server_nodes()
            await server.iserver.start()
            servers.push_async_callback(server.iserver.stop)
            listener = _Listener(server.iserver, host, port, server.limits)
            listener.set_policies(server._policies)
            try:
                await listener.start()
            except OSError:
                raise unservable(plant, devices[0]) from None
            servers.push_async_callback(listener.stop)
        yield


class _Users:
    def __init__(self) -> None:
        self.known: set[tuple[str | None, str | None]] = set()

    def get_user(
        self, iserver: object, username: str | None = None, password: str | None = None, certificate: object = None
    ) -> User | None:
        return User(role=UserRole.User) if (username, password) in self.known else None


async def _secure(server: Server, users: _Users, plant: Plant, devices: list[int]) -> None:
    """Offers just what the site file asks for, and makes the certificates that it names if they do not exist."""
    policies = set()
    for at in devices:
        connection = cast(OpcUaConnection, plant.site.devices[at].connection)
        users.known.add((connection.username, connection.password.read() if connection.password else None))
        if not (pinned := connection.server_certificate):
            policies.add(ua.SecurityPolicyType.NoSecurity)
            continue
        policies.add(ua.SecurityPolicyType[f"{connection.security_policy}_SignAndEncrypt"])
        key_file = pinned.parent / f"{pinned.name}.key"
        certificates.make_pair(pinned, key_file, "coolward-plant")
        if not key_file.exists():
            raise unservable(plant, at, f"{pinned} is another server's. Name a new file in a copy of the site file.")
        certificates.make_pair(*connection.own_files, "coolward")
        certificate, server.iserver.private_key = certificates.read_pair(pinned, key_file)
        if server.iserver.certificate not in (None, certificate):
            raise unservable(plant, at, "is shared by devices that pin different certificates. Give them the same.")
        server.iserver.certificate = certificate
        await server.set_application_uri(certificates.application_uri(certificate))
    server.set_security_policy(sorted(policies, key=lambda policy: policy.value))
    tokens = {ua.UserNameIdentityToken if username else ua.AnonymousIdentityToken for username, _ in users.known}
    server.set_identity_tokens([*tokens])


class _Points(AttributeService):
    """The values of the plant's nodes. Every other attribute is the library's."""

    def __init__(self, server: Server, plant: Plant) -> None:
        super().__init__(server.iserver.aspace)
        self._server, self.plant, self._wiring = server, plant, Wiring(plant.site)
        self.points: dict[ua.NodeId, int] = {}

    async def add(self, devices: list[int]) -> None:
        """A folder for each device."""
        server, site = self._server, self.plant.site
        limit = server.get_node(ua.NodeId(ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead))
        await limit.write_value(MOST_NODES, ua.VariantType.UInt32)
        folders = {at: await server.nodes.objects.add_folder(1, site.devices[at].name) for at in devices}
        points = {}
        for at, point in enumerate(site.points):
            if point.device not in folders:
                continue
            uri, identifier = cast(Node, point.location).id
            node = ua.NodeId(identifier, await server.register_namespace(uri))
            if node not in points:
                name = ua.QualifiedName(point.name.rpartition(".")[2], node.NamespaceIndex)
                await folders[point.device].add_variable_with_id(node, name, self._variant(at, 0.0))
                if point.unit and point.scale == 1:  # scaled counts are not in the point's unit
                    await self._add_unit(node, point.unit)
            if self._wiring.is_held(at):
                await server.get_node(node).set_writable()
                if point.write_only:
                    for level in (AttributeIds.AccessLevel, AttributeIds.UserAccessLevel):
                        await server.get_node(node).unset_attr_bit(level, ua.AccessLevel.CurrentRead)
            if node not in points or self._wiring.is_held(at):
                points[node] = at
        self.points = points

    async def _add_unit(self, node: ua.NodeId, unit: str) -> None:
        """By its name alone: -1 says that there is no UNECE code."""
        await self._server.get_node(node).add_property_with_id(
            ua.NodeId(f"{node.to_string()}/EngineeringUnits", 1),
            ua.QualifiedName("EngineeringUnits", 0),
            ua.Variant.from_python(ua.EUInformation(UnitId=-1, DisplayName=ua.LocalizedText(unit))),
            datatype=ua.NodeId(ObjectIds.EUInformation),
        )

    def _variant(self, point: int, raw: float) -> ua.Variant:
        location = self.plant.site.points[point].location
        value = bool(raw) if location.type == "bool" else round(raw) if location.whole else raw
        return ua.Variant(value, ua.VariantType(VARIANT_TYPES[location.type]))

    def point_of(self, item: ua.ReadValueId | ua.WriteValue) -> int | None:
        return self.points.get(item.NodeId) if item.AttributeId == _VALUE else None

    def read(self, params: ua.ReadParameters, *args: Any, **keys: Any) -> list[ua.DataValue]:
        values, now = super().read(params, *args, **keys), datetime.now(UTC)
        for slot, item in enumerate(params.NodesToRead):
            if (point := self.point_of(item)) is not None:
                values[slot] = self._read(point, now)
            elif item.AttributeId == _VALUE and item.NodeId == _CLOCK:
                values[slot] = ua.DataValue(ua.Variant(now, ua.VariantType.DateTime))
        return values

    def _read(self, point: int, now: datetime) -> ua.DataValue:
        if not self.plant.readable(point):
            return ua.DataValue(StatusCode=ua.StatusCode.BadNotReadable)
        if math.isnan(raw := self.plant.read(point)):
            return ua.DataValue(StatusCode=ua.StatusCode.BadSensorFailure)
        return ua.DataValue(self._variant(point, raw), SourceTimestamp=now)

    async def write(self, params: ua.WriteParameters, *args: Any, **keys: Any) -> list[ua.StatusCode]:
        statuses = []
        for item in params.NodesToWrite:
            if (point := self.point_of(item)) is None:
                statuses += await super().write(ua.WriteParameters([item]), *args, **keys)
            else:
                statuses.append(self._write(point, item.Value))
        return statuses

    def _write(self, point: int, value: ua.DataValue) -> ua.StatusCode:
        variant = value.Value
        if not self._wiring.is_held(point):
            return ua.StatusCode.BadNotWritable
        if value.SourceTimestamp or value.ServerTimestamp:
            return ua.StatusCode.BadWriteNotSupported
        if not variant or variant.is_array or variant.VariantType != self._variant(point, 0.0).VariantType:
            return ua.StatusCode.BadTypeMismatch
        taken = math.isfinite(variant.Value) and self.plant.write(point, float(variant.Value))
        return ua.StatusCode.Good if taken else ua.StatusCode.BadOutOfRange


class _Processor(UaProcessor):
    """A request for values meets the fate of the devices that hold them, and holds up no other request."""

    _reply_s = 0.0

    async def _process_message(self, typeid: ua.NodeId, requesthdr: Any, seqhdr: Any, body: Buffer) -> bool:
        items: list[Any] = []
        if typeid == _WRITE:
            items = struct_from_binary(ua.WriteParameters, body.copy()).NodesToWrite
        elif (
            typeid == _READ
            and len(items := struct_from_binary(ua.ReadParameters, body.copy()).NodesToRead) > MOST_NODES
        ):
            raise ServiceError(StatusCodes.BadTooManyOperations)
        served = cast(_Points, self.iserver.attribute_service)
        devices = {served.plant.site.points[at].device for at in map(served.point_of, items) if at is not None}
        fates = [served.plant.request(device) for device in devices]
        if not all(fate.arrives for fate in fates):
            return True
        self._reply_s = max((fate.reply_s for fate in fates), default=0.0)
        try:
            return await super()._process_message(typeid, requesthdr, seqhdr, body)
        finally:
            self._reply_s = 0.0

    def send_response(self, *args: Any, **keys: Any) -> None:
        def send() -> None:
            if not self._transport.is_closing():
                UaProcessor.send_response(self, *args, **keys)

        if not self._reply_s:
            send()
        elif math.isfinite(self._reply_s):
            asyncio.get_running_loop().call_later(self._reply_s, send)


class _Protocol(OPCUAProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self.transport:
            self.processor = _Processor(self.iserver, self.transport, self.limits)
            self.processor.set_policies(self.policies)


class _Listener(BinaryServer):
    def _make_protocol(self) -> OPCUAProtocol:
        return _Protocol(self.iserver, self._policies, self.clients, self.closing_tasks, self.limits)

    async def stop(self) -> None:
        await super().stop()
        await self._close_tasks()  # of the connections that it has just closed
