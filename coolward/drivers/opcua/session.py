"""One session with a server, which every device with the same URL and credentials shares."""

import asyncio
import itertools
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from asyncua import ua
from asyncua.client.client import Client
from asyncua.common.utils import Buffer
from asyncua.crypto import security_policies
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.ua_binary import struct_from_binary
from asyncua.ua.uaerrors._base import UaStatusCodeError
from cryptography import x509

from coolward.drivers.link import LinkError, Links, Unanswered, hang_up
from coolward.site import certificates
from coolward.site.protocols.opcua import Identifier, OpcUaConnection

logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)  # the daemon logs a failure once, and its recovery once

MOST_NODES = 1000
"""In one request, unless the server states a lower limit."""
SESSION_LIFE_S = 30
"""How long a killed daemon's session keeps its slot. The library asks for an hour."""

_NAMESPACES = ua.NodeId(ObjectIds.Server_NamespaceArray)
_READ_LIMIT = ua.NodeId(ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead)
_TRUST = "Have the server trust our certificate, and check server_certificate and security_policy"
_MENDS = {
    "BadSecurityChecksFailed": _TRUST,
    "BadCertificateUntrusted": _TRUST,
    "BadUserAccessDenied": "Check username and password, and the user's rights",
    "BadIdentityTokenRejected": "Check username and password",
    "BadTooManySessions": "Close another of its clients",
}


def refusal(status: ua.StatusCode) -> str:
    return f"{status.name}. {_MENDS[status.name]}" if status.name in _MENDS else status.name


@contextmanager
def as_link_error(url: str, timeout_s: float, mend: str = "") -> Iterator[None]:
    """The library raises whatever a malformed reply leads to, so nothing narrower than `Exception` will do."""
    try:
        yield
    except LinkError:
        raise
    except TimeoutError:
        raise Unanswered(f"no answer from {url} within {timeout_s:g} s") from None
    except UaStatusCodeError as error:
        status = ua.StatusCode(error.code)
        raise LinkError(f"{url} refused: {refusal(status)}{'' if status.name in _MENDS else mend}") from None
    except Exception as error:
        kind = Unanswered if isinstance(error, OSError) else LinkError
        raise kind(f"cannot talk to {url}: {str(error) or type(error).__name__}{mend}") from None


class Channel:
    """One TCP connection, and all that is known only for as long as it lasts."""

    def __init__(self, client: Client, timeout_s: float) -> None:
        self.client, self._timeout_s = client, timeout_s
        self.url = client.server_url.geturl()
        self.namespaces: list[str] = []
        self.most_nodes = MOST_NODES
        self.in_doubt = asyncio.Event()

    @property
    def is_open(self) -> bool:
        protocol = self.client.uaclient.protocol
        return bool(protocol and protocol.transport and not protocol.transport.is_closing())

    def node_id(self, uri: str, identifier: Identifier) -> ua.NodeId:
        """The null id, which no node has, if the server lacks the namespace."""
        return ua.NodeId(identifier, self.namespaces.index(uri)) if uri in self.namespaces else ua.NodeId()

    async def send(self, request: object, timeout_s: float) -> Buffer:
        """A failure may be one device's alone, so it only prompts a look at the server itself."""
        with as_link_error(self.url, timeout_s):
            try:
                assert self.client.uaclient.protocol
                return await self.client.uaclient.protocol.send_request(request, timeout_s, skip_pre_request_hook=True)
            except BaseException:
                self.in_doubt.set()
                raise

    async def ask(self, request: object, response: type, count: int, timeout_s: float) -> list[Any]:
        """The `count` results of a request."""
        data = await self.send(request, timeout_s)
        with as_link_error(self.url, timeout_s):
            reply: Any = struct_from_binary(response, data)
            reply.ResponseHeader.ServiceResult.check()
            if len(results := getattr(reply, "Parameters", reply).Results) != count:
                raise LinkError(f"{self.url} gave {len(results)} results for {count} nodes")
            return list(results)

    async def read(self, nodes: Sequence[ua.NodeId], attribute: int, timeout_s: float) -> list[Any]:
        """The attribute of each node, or None where it is not good."""
        values = await self.read_in_full(nodes, attribute, timeout_s)
        return [value.Value.Value if is_good(value) else None for value in values]

    async def read_in_full(self, nodes: Sequence[ua.NodeId], attribute: int, timeout_s: float) -> list[Any]:
        values = []
        for batch in itertools.batched(nodes, self.most_nodes, strict=False):
            request = ua.ReadRequest()
            request.Parameters.NodesToRead = [ua.ReadValueId(node, attribute) for node in batch]
            values += await self.ask(request, ua.ReadResponse, len(batch), timeout_s)
        return values

    async def open(self, earlier: Channel | None) -> None:
        """Not `Client.connect`, whose tasks would connect and retry behind our back."""
        client = self.client
        await asyncio.wait_for(client.connect_socket(), self._timeout_s)
        await client.send_hello()
        await client.open_secure_channel()
        if not (earlier and await self._take_over(earlier.client)):
            await client.create_session()
            await client._activate_with_credentials()
        (self.namespaces,) = await self.read([_NAMESPACES], AttributeIds.Value, self._timeout_s)
        if not isinstance(self.namespaces, list):
            raise LinkError(f"{self.url} does not list its namespaces")
        (limit,) = await self.read([_READ_LIMIT], AttributeIds.Value, self._timeout_s)
        self.most_nodes = limit if isinstance(limit, int) and 0 < limit < MOST_NODES else MOST_NODES

    async def _take_over(self, earlier: Client) -> bool:
        """The session of a broken connection lives on, and a small server has room for only a few."""
        client = self.client
        client.uaclient.session.restore_authentication_token(earlier.uaclient.session.authentication_token)
        client._server_nonce, client._policy_ids = earlier._server_nonce, earlier._policy_ids
        try:
            await client._activate_with_credentials()
        except UaStatusCodeError:
            client.uaclient.session.reset_authentication_token()
            return False
        client.session_timeout = earlier.session_timeout
        return True

    async def watch(self) -> None:
        """Keeps session and keys alive. Ends if the server falls silent or its namespaces change."""
        client, now_s = self.client, asyncio.get_running_loop().time
        keyed_s = now_s()
        while True:
            with suppress(TimeoutError):
                life_s = min(SESSION_LIFE_S, client.session_timeout / 1000, client.secure_channel_timeout / 1000)
                await asyncio.wait_for(self.in_doubt.wait(), max(life_s / 4, 0.1))
            self.in_doubt.clear()
            if await self.read([_NAMESPACES], AttributeIds.Value, self._timeout_s) != [self.namespaces]:
                return
            if now_s() - keyed_s > client.secure_channel_timeout / 1000 / 2:
                keyed_s = now_s()
                await client.open_secure_channel(renew=True)

    async def close_session(self) -> None:
        with suppress(LinkError):
            await self.send(ua.CloseSessionRequest(DeleteSubscriptions=True), self._timeout_s)

    def hang_up(self) -> None:
        if (protocol := self.client.uaclient.protocol) and protocol.transport:
            hang_up(protocol.transport)


class Session:
    def __init__(self, connection: OpcUaConnection) -> None:
        self._connection = connection
        self._password = connection.password.read() if connection.password else None
        self._keys = None
        if pinned := connection.server_certificate:
            self._keys = certificates.read_certificate(pinned), *certificates.read_pair(*connection.own_files)
        self._timeout_s = 0.0
        self._channel: Channel | None = None
        """The latest that opened."""
        self._opening: asyncio.Future[Channel | LinkError] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    def shared(cls, connection: OpcUaConnection, timeout_s: float, links: Links) -> Session:
        """It is as patient with the server as the most patient of its devices."""
        session = links.shared(
            (connection.identity, connection.model_dump_json(exclude={"url"})), lambda: cls(connection)
        )
        session._timeout_s = max(session._timeout_s, timeout_s)
        return session

    async def channel(self, timeout_s: float) -> Channel:
        """The handshake goes on if its caller gives up, so that a slow one still ends."""
        if self._channel and self._channel.is_open:
            return self._channel
        if not self._opening or self._opening.done():
            self._opening = asyncio.get_running_loop().create_future()
            self._tasks.add(task := asyncio.create_task(self._keep(self._opening)))
            task.add_done_callback(self._tasks.discard)
        with as_link_error(self._connection.url, timeout_s):
            opened = await asyncio.wait_for(asyncio.shield(self._opening), timeout_s)
        if isinstance(opened, LinkError):
            raise type(opened)(str(opened))
        return opened

    async def _keep(self, opening: asyncio.Future[Channel | LinkError]) -> None:
        url, channel = self._connection.url, None
        failure = LinkError(f"the connection to {url} was closed")
        try:
            with as_link_error(url, self._timeout_s, f". If it is up: {_TRUST}" if self._keys else ""):
                channel = Channel(self._client(), self._timeout_s)
                await channel.open(self._channel)
                self._channel = channel
                opening.set_result(channel)
                await channel.watch()
        except LinkError as error:
            failure = error
        finally:
            if not opening.done():
                opening.set_result(failure)
            if channel:
                try:
                    if channel is not self._channel and channel.client.uaclient.has_session:
                        await channel.close_session()  # or each wrong password would take a slot
                finally:
                    channel.hang_up()

    def _client(self) -> Client:
        client = Client(self._connection.url, self._timeout_s)
        client.name = client.description = "coolward"
        client.application_uri = client.product_uri = "urn:coolward"
        client.session_timeout = SESSION_LIFE_S * 1000
        if self._keys:
            policy = getattr(security_policies, f"SecurityPolicy{self._connection.security_policy}")
            client.security_policy = policy(*self._keys, ua.MessageSecurityMode.SignAndEncrypt)
            client.uaclient.set_security(client.security_policy)
            client.application_uri = certificates.application_uri(self._keys[1])
            if self._connection.username and self._password is not None:
                client.set_user(self._connection.username)
                client.set_password(self._password)
        return client

    async def aclose(self) -> None:
        try:
            if self._channel and self._channel.is_open:
                await self._channel.close_session()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await asyncio.sleep(0)  # a transport closes its socket on the loop's next turn


def is_good(value: ua.DataValue) -> bool:
    return value.StatusCode is None or value.StatusCode.is_good()


async def offered_certificate(connection: OpcUaConnection, timeout_s: float) -> x509.Certificate:
    """Whatever answers at the URL says that this is its own. A person must compare the thumbprint."""
    client, policy = Client(connection.url, timeout_s), connection.security_policy
    with as_link_error(connection.url, timeout_s):
        for endpoint in await client.connect_and_get_server_endpoints():
            if endpoint.SecurityMode == ua.MessageSecurityMode.SignAndEncrypt and (
                str(endpoint.SecurityPolicyUri).replace("_", "").endswith(f"#{policy}")
            ):
                chain = endpoint.ServerCertificate or b""
                return x509.load_der_x509_certificate(
                    chain[: 4 + int.from_bytes(chain[2:4])]
                )  # the first, by its length
    raise LinkError(f"{connection.url} does not offer SignAndEncrypt with {policy}. Enable it, or set security_policy")
