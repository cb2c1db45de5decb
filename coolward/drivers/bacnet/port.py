"""A UDP socket that sends each request to one station, and takes nothing but the reply.

bacpypes3's own application is not used: it is also a writable server, shares its port in silence, looks for routers by
broadcast, and may send a request after its caller has gone.
"""

import asyncio
import math
import socket
from collections import deque
from contextlib import suppress
from ipaddress import IPv4Address

from bacpypes3.apdu import (
    APDU,
    AbortPDU,
    ComplexAckPDU,
    ConfirmedRequestPDU,
    ErrorPDU,
    ReadPropertyMultipleRequest,
    ReadPropertyRequest,
    RejectPDU,
    SimpleAckPDU,
)
from bacpypes3.errors import DecodingError
from bacpypes3.ipv4.bvll import LPCI, ForwardedNPDU, OriginalUnicastNPDU, RegisterForeignDevice
from bacpypes3.npdu import NPCI, NPDU
from bacpypes3.pdu import PDU, RemoteStation

from coolward.drivers.link import Links, Unanswered
from coolward.site.protocols.bacnet import BacnetConnection, bacnet_endpoint, host_and_port

type Endpoint = tuple[str, int]
type Route = tuple[int, bytes] | None

LARGEST_APDU = 1476
_LARGEST_APDU_CODE = 5
REGISTRATION_S = 120
"""How long a BBMD is asked to remember us. The first request after half of it asks again."""
_REPLIES = (SimpleAckPDU, ComplexAckPDU, ErrorPDU, RejectPDU, AbortPDU)
_READS = (ReadPropertyRequest.service_choice, ReadPropertyMultipleRequest.service_choice)


async def _resolved(endpoint: Endpoint) -> Endpoint:
    with suppress(ValueError):
        return str(IPv4Address(endpoint[0])), endpoint[1]
    found = await asyncio.get_running_loop().getaddrinfo(*endpoint, family=socket.AF_INET, type=socket.SOCK_DGRAM)
    return str(found[0][4][0]), endpoint[1]


class Port:
    """Nothing is queued, so nothing is sent late; and without SO_BROADCAST the kernel refuses any broadcast."""

    def __init__(self, local: Endpoint) -> None:
        self._local = local
        self._socket: socket.socket | None = None
        self.waiting: dict[tuple[Endpoint, Route, int], asyncio.Future[APDU]] = {}
        """By station and invoke id."""
        self.registered: dict[Endpoint, bool] = {}
        """By BBMD, whether it has accepted the latest registration."""

    def send(self, frame: PDU, to: Endpoint) -> None:
        if not self._socket:
            self._socket = self._bind()
            asyncio.get_running_loop().add_reader(self._socket, self._receive, self._socket)
        self._socket.sendto(frame.pduData, to)

    async def aclose(self) -> None:
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
            self._socket = None

    def _bind(self) -> socket.socket:
        bound = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        try:
            bound.bind(self._local)
        except OSError as error:
            bound.close()
            host, port = self._local
            raise Unanswered(f"cannot use the local_address {host}:{port}: {error.strerror}") from None
        return bound

    def _receive(self, bound: socket.socket) -> None:
        with suppress(OSError, DecodingError, ValueError, RuntimeError):
            data, sender = bound.recvfrom(2048)
            self._take(PDU(data), sender)

    def _take(self, frame: PDU, sender: Endpoint) -> None:
        function = LPCI.decode(frame).bvlciFunction
        if function == LPCI.result and sender in self.registered:
            self.registered[sender] = frame.get_short() == 0
        if function == LPCI.forwardedNPDU and sender in self.registered:
            forwarded = ForwardedNPDU.decode(frame)
            frame, sender = PDU(forwarded.pduData), forwarded.bvlciAddress.addrTuple
        elif function != LPCI.originalUnicastNPDU:
            return
        network = NPCI.decode(frame)
        if network.npduNetMessage is None and isinstance(reply := APDU.decode(frame), _REPLIES):
            route = (source.addrNet, bytes(source.addrAddr)) if (source := network.npduSADR) else None
            if (waiter := self.waiting.get((sender, route, reply.apduInvokeID))) and not waiter.done():
                waiter.set_result(reply)


class Station:
    """One device's address. Requests take turns, since a device on MS/TP may have room for only one."""

    def __init__(self, port: Port, endpoint: Endpoint, route: Route, bbmd: Endpoint | None) -> None:
        self._port, self._endpoint, self._route, self._bbmd = port, endpoint, route, bbmd
        self._destination = RemoteStation(*route) if route else None
        self._peer: Endpoint | None = None
        self._registrar: Endpoint | None = None
        self._register_at_s = -math.inf
        self._lock = asyncio.Lock()
        self._invoke_id = 0
        self._abandoned: deque[int] = deque(maxlen=128)
        """Ids whose replies may yet come, and would pass for those of new requests."""
        self._failures: dict[bool, Unanswered] = {}
        self.name = "{}:{}".format(*endpoint) + (f" (network {route[0]}, mac 0x{route[1].hex()})" if route else "")

    async def ask(self, service: int, body: bytes, timeout_s: float, *, urgent: bool) -> APDU:
        """Whoever waited behind a request that went unanswered fails with it, so that timeouts never add up. The
        exception is an urgent request behind one that is not, which still gets its try.
        """
        before = self._failures.get(urgent)
        async with self._lock:
            if (failure := self._failures.get(urgent)) is not before:
                raise Unanswered(str(failure))
            try:
                async with asyncio.timeout(timeout_s):
                    return await self._exchange(service, body, timeout_s)
            except TimeoutError:
                failure = Unanswered(f"no answer from {self.name} within {timeout_s:g} s")
                if self._bbmd and not (self._registrar and self._port.registered.get(self._registrar)):
                    failure = Unanswered(f"{failure}, and the BBMD {self._bbmd[0]} has not accepted our registration")
            except (OSError, UnicodeError) as error:  # the latter for a host name that DNS cannot spell
                failure = Unanswered(f"cannot reach {self.name}: {error}")
            self._failures[False] = self._failures[urgent] = failure
            self._peer, self._register_at_s = None, -math.inf
            raise failure

    async def aclose(self) -> None:
        """Its port is closed by whoever shares it."""

    async def _exchange(self, service: int, body: bytes, timeout_s: float) -> APDU:
        """A read is sent again halfway through its timeout, and either reply will do. A write never is."""
        peer = self._peer = self._peer or await _resolved(self._endpoint)
        await self._register()
        self._invoke_id = (self._invoke_id + 1) % 256
        while self._invoke_id in self._abandoned or (peer, self._route, self._invoke_id) in self._port.waiting:
            self._invoke_id = (self._invoke_id + 1) % 256
        key = peer, self._route, self._invoke_id
        waiter = self._port.waiting[key] = asyncio.get_running_loop().create_future()
        repeated = False
        try:
            self._port.send(frame := self._frame(service, body), peer)
            if service in _READS:
                await asyncio.wait([waiter], timeout=timeout_s / 2)
                if repeated := not waiter.done():
                    self._port.send(frame, peer)
            return await waiter
        finally:
            del self._port.waiting[key]
            if repeated or waiter.cancelled() or not waiter.done():
                self._abandoned.append(self._invoke_id)

    async def _register(self) -> None:
        """Its answer is not waited for: a dead BBMD must not hold up a hand-back that could go through."""
        if self._bbmd and (now_s := asyncio.get_running_loop().time()) >= self._register_at_s:
            self._register_at_s = now_s + REGISTRATION_S / 2
            with suppress(OSError, UnicodeError):
                self._registrar = await _resolved(self._bbmd)
                self._port.registered[self._registrar] = False
                self._port.send(RegisterForeignDevice(REGISTRATION_S).encode(), self._registrar)

    def _frame(self, service: int, body: bytes) -> PDU:
        request = ConfirmedRequestPDU(service, self._invoke_id, body)
        request.apduSeg = request.apduMor = request.apduSA = False
        request.apduMaxSegs, request.apduMaxResp = 0, _LARGEST_APDU_CODE
        routed = NPDU(request.encode().pduData, expectingReply=True)
        routed.npduDADR, routed.npduHopCount = self._destination, 255
        return OriginalUnicastNPDU(routed.encode().pduData).encode()


def station_of(connection: BacnetConnection, links: Links) -> Station:
    """Unless told otherwise, each process takes a free port of its own, so `check` can run beside the daemon."""
    host, number, _ = bacnet_endpoint(connection.url)
    usual = "127.0.0.1" if host == "localhost" or host.startswith("127.") else "0.0.0.0"
    local = host_and_port(connection.local_address or usual, usual_port=0)
    port = links.shared((Port, local), lambda: Port(local))
    place = (host, number), connection.route, host_and_port(connection.bbmd) if connection.bbmd else None
    return links.shared((Station, local, place), lambda: Station(port, *place))
