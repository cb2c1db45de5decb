"""The properties of one device, read in as few requests as it allows."""

from collections.abc import Sequence
from itertools import batched

from bacpypes3.apdu import AbortPDU, ComplexAckPDU, ErrorPDU, RejectPDU, SimpleAckPDU, WritePropertyRequest
from bacpypes3.basetypes import PropertyIdentifier
from bacpypes3.primitivedata import Atomic, ObjectType

from coolward.drivers.bacnet.port import LARGEST_APDU, station_of
from coolward.drivers.bacnet.reads import (
    Answer,
    Garbled,
    ReadMany,
    ReadOne,
    Refusal,
    Wanted,
    number_of,
    refusal_of,
    tags_of,
)
from coolward.drivers.link import LinkError, Links, Unanswered
from coolward.site.protocols.bacnet import BacnetConnection, bacnet_endpoint

_SMALLEST_APDU = 50
_HEADER_BYTES = 4


class Device:
    """An `urgent` request is part of a write or a hand-back."""

    def __init__(self, connection: BacnetConnection, timeout_s: float, links: Links) -> None:
        self.identifier = int(ObjectType.device), bacnet_endpoint(connection.url)[2]
        self._station = station_of(connection, links)
        self._timeout_s = timeout_s
        self._apdu_bytes = 0
        self._reads_many = True
        self._refused: set[ReadMany] = set()

    def forget(self) -> None:
        """Find out afresh who it is and what it can do."""
        self._apdu_bytes, self._reads_many = 0, True
        self._refused.clear()

    async def identify(self, *, urgent: bool = False) -> int:
        """The longest message that it takes. Raises `LinkError` if another device has its address."""
        if not self._apdu_bytes:
            wanted = Wanted(self.identifier, (PropertyIdentifier.maxApduLengthAccepted,))
            answer = await self._read_one(ReadOne(wanted), urgent)
            if isinstance(answer, Refusal) and answer.reason != "unknown-property":
                raise LinkError(
                    f"{self._station.name} does not answer as device {self.identifier[1]}: {answer.reason}. "
                    "Check the address and the instance in its url"
                )
            self._apdu_bytes = min(max(int(number_of(answer) or 0), _SMALLEST_APDU), LARGEST_APDU)
        return self._apdu_bytes

    async def plan(self, wanted: Sequence[Wanted], reply_bytes: int) -> list[ReadMany]:
        """Requests whose replies should fit the device, if each object takes `reply_bytes`."""
        count = max(1, (await self.identify() - _HEADER_BYTES) // reply_bytes)
        return [ReadMany(some) for some in batched(wanted, count, strict=False)]

    async def read(self, request: ReadMany, *, urgent: bool = False) -> list[Answer]:
        """A refused request is halved, and in the end asked one property at a time."""
        await self.identify(urgent=urgent)
        if self._reads_many and request not in self._refused:
            reply = await self._ask(request.service, request.body, ComplexAckPDU.pduType, urgent)
            if not isinstance(reply, Refusal):
                return request.answers(reply)
            self._reads_many = reply.reason != "unrecognized-service"
            self._refused.add(request)
        if self._reads_many and request.halves:
            return [answer for half in request.halves for answer in await self.read(half, urgent=urgent)]
        return [await self._read_one(single, urgent) for single in request.singles]

    async def read_one(self, wanted: Wanted, *, urgent: bool = False) -> Answer:
        await self.identify(urgent=urgent)
        return await self._read_one(ReadOne(wanted), urgent)

    async def command(self, identifier: tuple[int, int], value: Atomic, priority: int) -> Refusal | None:
        await self.identify(urgent=True)
        request = WritePropertyRequest(
            objectIdentifier=identifier,
            propertyIdentifier=PropertyIdentifier.presentValue,
            propertyValue=value,
            priority=priority,
        )
        reply = await self._ask(
            request.service_choice, bytes(request.encode().pduData), SimpleAckPDU.pduType, urgent=True
        )
        return reply if isinstance(reply, Refusal) else None

    async def _read_one(self, request: ReadOne, urgent: bool) -> Answer:
        reply = await self._ask(request.service, request.body, ComplexAckPDU.pduType, urgent)
        return reply if isinstance(reply, Refusal) else request.answer(reply)

    async def _ask(self, service: int, body: bytes, acknowledgement: int, urgent: bool) -> bytearray | Refusal:
        try:
            reply = await self._station.ask(service, body, self._timeout_s, urgent=urgent)
        except Unanswered:
            self._apdu_bytes = 0  # what comes back may be another device
            raise
        if isinstance(reply, RejectPDU | AbortPDU):
            return Refusal(str(reply.apduAbortRejectReason))
        if reply.apduService != service:
            raise Garbled
        if isinstance(reply, ErrorPDU):
            return refusal_of(tags_of(reply.pduData))
        if reply.apduType != acknowledgement:
            raise Garbled
        return Refusal("a reply in segments") if getattr(reply, "apduSeg", False) else reply.pduData
