"""A plant behind BACnet/IP devices that refuse what real ones refuse, which bacpypes3's own objects do not."""

import asyncio
import math
import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

from bacpypes3 import apdu as pdus
from bacpypes3.basetypes import EngineeringUnits, ErrorClass, ErrorCode, Segmentation, StatusFlags
from bacpypes3.errors import DecodingError, ExecutionError, RejectException
from bacpypes3.ipv4.bvll import LPCI, OriginalUnicastNPDU, Result
from bacpypes3.npdu import NPCI, NPDU
from bacpypes3.pdu import PDU, RemoteStation
from bacpypes3.primitivedata import (
    Atomic,
    Boolean,
    CharacterString,
    ClosingTag,
    Enumerated,
    Null,
    ObjectIdentifier,
    ObjectType,
    OpeningTag,
    Real,
    Tag,
    TagClass,
    TagList,
    TagNumber,
    Unsigned,
)

from coolward.plant.plant import Plant
from coolward.plant.servers import unservable
from coolward.site.protocols.bacnet import NO_INSTANCE, BacnetConnection, BacnetObject, bacnet_endpoint
from coolward.site.protocols.bacnet_units import ROWS

APDU_BYTES = 480
"""As on MS/TP, and like many such devices it cannot segment."""
_APDU_SIZES = (50, 128, 206, 480)
_MINIMUM_ON_OFF = 6
_DATATYPES = {"analog": TagNumber.real, "binary": TagNumber.enumerated, "multi-state": TagNumber.unsigned}
_UNITS = {unit: code for code, _, unit in ROWS}
_MALFORMED = (DecodingError, RejectException, AttributeError, RuntimeError, TypeError, ValueError)  # all bacpypes3's

type _Route = tuple[int, bytes] | None


@asynccontextmanager
async def serve(plant: Plant, served: list[int]) -> AsyncIterator[None]:
    ports: dict[tuple[str, int], dict[_Route, _Device]] = defaultdict(dict)
    for at in served:
        connection = cast(BacnetConnection, plant.site.devices[at].connection)
        host, port, instance = bacnet_endpoint(connection.url)
        device = ports[host, port].setdefault(connection.route, _Device(plant, at, instance))
        if device.instance != instance:
            raise unservable(plant, at, "is another device's address. Give it its own port, or a network and mac.")
        device.adopt(at)
    try:
        with ExitStack() as servers:
            for address, devices in ports.items():
                try:
                    _, server = await asyncio.get_running_loop().create_datagram_endpoint(
                        partial(_Port, devices), address, family=socket.AF_INET
                    )
                except OSError:
                    raise unservable(plant, next(iter(devices.values())).first) from None
                servers.callback(server.close)
            yield
    finally:
        await asyncio.sleep(0)  # a transport closes its socket in the next turn of the loop


class _Port(asyncio.DatagramProtocol):
    """A device, a router to some, or both. It accepts any foreign device, but has no broadcasts to forward."""

    def __init__(self, devices: dict[_Route, _Device]) -> None:
        self._devices = devices

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def close(self) -> None:
        self._transport.abort()

    def datagram_received(self, data: bytes, sender: tuple[str | Any, int]) -> None:
        frame = PDU(data)
        try:
            function = LPCI.decode(frame).bvlciFunction
            if function == LPCI.registerForeignDevice:
                self._send(Result(0).encode(), sender)
            if function != LPCI.originalUnicastNPDU or (network := NPCI.decode(frame)).npduNetMessage is not None:
                return
            request = pdus.APDU.decode(frame)
        except _MALFORMED:
            return
        route = (to.addrNet, bytes(to.addrAddr)) if isinstance(to := network.npduDADR, RemoteStation) else None
        if (device := self._devices.get(route)) and (answered := device.answer(request)):
            reply, delay_s = answered
            routed = NPDU(reply.encode().pduData)
            routed.npduSADR = to if route else None
            frame = OriginalUnicastNPDU(routed.encode().pduData).encode()
            asyncio.get_running_loop().call_later(delay_s, self._send, frame, sender)

    def _send(self, frame: PDU, to: tuple[str, int]) -> None:
        if not self._transport.is_closing():
            self._transport.sendto(frame.pduData, to)


def _tags(*values: Atomic) -> list[Tag]:
    return [value.encode()[0] for value in values]


def _context(number: int, value: Atomic | None) -> list[Tag]:
    return [] if value is None else [value.encode()[0].app_to_context(number)]


def _within(number: int, tags: Iterable[Tag]) -> list[Tag]:
    return [OpeningTag(number), *tags, ClosingTag(number)]


def _naming(first: int, reference: Any) -> list[Tag]:
    """A property, and its element if one was asked for."""
    index = reference.propertyArrayIndex
    named = _context(first, Enumerated(int(reference.propertyIdentifier)))
    return named + _context(first + 1, None if index is None else Unsigned(int(index)))


def _error(error: ExecutionError) -> list[Tag]:
    return _tags(ErrorClass(error.errorClass), ErrorCode(error.errorCode))


def _value(point: BacnetObject, raw: float) -> Atomic:
    if point.family == "analog":
        return Real(min(max(float(raw), -3.4e38), 3.4e38))
    return Enumerated(int(raw != 0)) if point.family == "binary" else Unsigned(round(min(max(raw, 0), 2**32 - 1)))


class _Device:
    """One device instance. Several of the site's devices may share it."""

    def __init__(self, plant: Plant, first: int, instance: int) -> None:
        self._plant = plant
        self.first, self.instance = first, instance
        self._identifier = ObjectIdentifier((ObjectType.device, instance))
        self._points: dict[tuple[int, int], int] = {}

    def adopt(self, device: int) -> None:
        for at, point in enumerate(self._plant.site.points):
            if point.device == device:
                self._points.setdefault(self._object(at).identifier, at)

    def answer(self, apdu: pdus.APDU) -> tuple[pdus.APDU, float] | None:
        """The reply, and how long it takes."""
        if not isinstance(apdu, pdus.ConfirmedRequestPDU):
            return None
        request = None
        with suppress(*_MALFORMED):
            request = pdus.APCISequence.decode(apdu)
        arrives, reply_s = self._plant.request(self._owner(request))
        if not arrives:
            return None
        reply = self._serve(apdu, request)
        return None if math.isinf(reply_s) else (reply, reply_s)

    def _owner(self, request: Any) -> int:
        named = next(iter(getattr(request, "listOfReadAccessSpecs", None) or ()), request)
        at = self._points.get(tuple(getattr(named, "objectIdentifier", None) or ()))
        return self.first if at is None else self._plant.site.points[at].device

    def _serve(self, apdu: pdus.APDU, request: Any) -> pdus.APDU:
        service, invoke_id = apdu.apduService, apdu.apduInvokeID
        handlers = {
            pdus.ReadPropertyRequest.service_choice: self._read_one,
            pdus.ReadPropertyMultipleRequest.service_choice: self._read_many,
            pdus.WritePropertyRequest.service_choice: self._write,
        }
        if apdu.apduSeg:
            return pdus.AbortPDU(True, invoke_id, "segmentation-not-supported")
        if service not in handlers or request is None:
            return pdus.RejectPDU(invoke_id, "invalid-tag" if service in handlers else "unrecognized-service")
        try:
            tags = handlers[service](request)
        except ExecutionError as error:
            return pdus.ErrorPDU(service, invoke_id, None, TagList(_error(error)).encode().pduData)
        if tags is None:
            return pdus.SimpleAckPDU(service, invoke_id)
        reply = pdus.ComplexAckPDU(service, invoke_id, None, TagList(tags).encode().pduData)
        reply.apduSeg = reply.apduMor = False
        if len(reply.encode().pduData) > _APDU_SIZES[min(apdu.apduMaxResp, len(_APDU_SIZES) - 1)]:
            return pdus.AbortPDU(True, invoke_id, "segmentation-not-supported")
        return reply

    def _read_one(self, request: Any) -> list[Tag]:
        value = self._read(request.objectIdentifier, request)
        return _context(0, ObjectIdentifier(tuple(request.objectIdentifier))) + _naming(1, request) + _within(3, value)

    def _read_many(self, request: Any) -> list[Tag]:
        tags = []
        for wanted in request.listOfReadAccessSpecs:
            results = []
            for reference in wanted.listOfPropertyReferences:
                results += _naming(2, reference)
                try:
                    results += _within(4, self._read(wanted.objectIdentifier, reference))
                except ExecutionError as error:
                    results += _within(5, _error(error))
            tags += _context(0, ObjectIdentifier(tuple(wanted.objectIdentifier))) + _within(1, results)
        return tags

    def _read(self, identifier: ObjectIdentifier, reference: Any) -> list[Tag]:
        name, index = str(reference.propertyIdentifier), reference.propertyArrayIndex
        value = self._of_device(name) if self._is_device(identifier) else self._of_point(self._at(identifier), name)
        if value is None:
            raise ExecutionError("property", "unknownProperty")
        if index is None:
            return _tags(*value) if type(value) is list else _tags(value)
        if type(value) is not list:  # a bit string is a list too
            raise ExecutionError("property", "propertyIsNotAnArray")
        if index > len(value):
            raise ExecutionError("property", "invalidArrayIndex")
        return _tags(value[index - 1] if index else Unsigned(len(value)))

    def _of_device(self, name: str) -> Atomic | list[Atomic] | None:
        match name:
            case "object-identifier":
                return self._identifier
            case "object-name":
                return CharacterString(self._plant.site.devices[self.first].name)
            case "object-list":
                return [self._identifier, *map(ObjectIdentifier, self._points)]
            case "max-apdu-length-accepted":
                return Unsigned(APDU_BYTES)
            case "segmentation-supported":
                return Segmentation("no-segmentation")
        return None

    def _of_point(self, at: int, name: str) -> Atomic | list[Atomic] | None:
        plant, point, held = self._plant, self._plant.site.points[at], self._object(at)
        raw = plant.read(at) if plant.readable(at) else math.nan
        shown = 0.0 if math.isnan(raw) else raw
        slots = plant.bms.priorities.get(at, {})
        match name:
            case "present-value" if point.write_only:
                raise ExecutionError("property", "readAccessDenied")
            case "present-value":
                return _value(held, shown)
            case "status-flags":  # a failed sensor shows an ordinary number, and only this tells
                return StatusFlags([0, int(math.isnan(raw) and not point.write_only), 0, 0])
            case "object-identifier":
                return ObjectIdentifier(held.identifier)
            case "object-name":
                return CharacterString(point.name)
            case "out-of-service":
                return Boolean(False)
            case "units" if held.family == "analog":
                return EngineeringUnits(_UNITS.get(point.unit if point.scale == 1 else "", _UNITS[""]))
            case "priority-array" if held.commandable:
                return [_value(held, slots[slot]) if slot in slots else Null(()) for slot in range(1, 17)]
            case "relinquish-default" if held.commandable:
                return _value(held, plant.bms.defaults[at] if slots else shown)
        return None

    def _write(self, request: Any) -> None:
        if self._is_device(request.objectIdentifier):
            raise ExecutionError("property", "writeAccessDenied")
        point = self._object(at := self._at(request.objectIdentifier))
        priority = 16 if request.priority is None else int(request.priority)
        if str(request.propertyIdentifier) != "present-value" or not point.writable:
            raise ExecutionError("property", "writeAccessDenied")
        if request.propertyArrayIndex is not None:
            raise ExecutionError("property", "propertyIsNotAnArray")
        if not 1 <= priority <= 16:
            raise ExecutionError("services", "parameterOutOfRange")
        if priority == _MINIMUM_ON_OFF and point.commandable:
            raise ExecutionError("property", "writeAccessDenied")
        raw = _written(point, request.propertyValue.tagList)
        if not self._plant.write(at, raw, priority):
            raise ExecutionError("property", "writeAccessDenied" if raw is None else "valueOutOfRange")

    def _is_device(self, identifier: ObjectIdentifier) -> bool:
        return identifier[0] == ObjectType.device and identifier[1] in (self.instance, NO_INSTANCE)

    def _at(self, identifier: ObjectIdentifier) -> int:
        if (at := self._points.get((int(identifier[0]), identifier[1]))) is None:
            raise ExecutionError("object", "unknownObject")
        return at

    def _object(self, at: int) -> BacnetObject:
        return cast(BacnetObject, self._plant.site.points[at].location)


def _written(point: BacnetObject, enclosed: Iterable[Tag]) -> float | None:
    """None relinquishes."""
    tags = [tag for tag in enclosed if tag.tag_class == TagClass.application]
    kind = tags[0].tag_number if len(tags) == 1 else None
    if kind == TagNumber.null and point.commandable:
        return None
    if kind != _DATATYPES[point.family]:
        raise ExecutionError("property", "invalidDataType")
    raw = float(cast(float, tags[0].app_to_object()))
    if not math.isfinite(raw) or (point.family == "binary" and raw > 1) or (point.family == "multi-state" and raw < 1):
        raise ExecutionError("property", "valueOutOfRange")
    return raw
