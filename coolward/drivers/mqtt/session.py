"""One connection to a broker, from dialling to hanging up."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable, Sequence
from itertools import batched
from time import monotonic
from typing import Any

import aiomqtt
from paho.mqtt.client import MQTTMessage

from coolward.drivers.link import LinkError
from coolward.site.errors import BadInput
from coolward.site.protocols.mqtt import MqttConnection, mqtt_endpoint

KEEPALIVE_S = 5
_TOPICS_TO_A_REQUEST = 100
_SILENT = logging.Logger("mqtt", logging.CRITICAL + 1)


def tls_context(connection: MqttConnection) -> ssl.SSLContext:
    """It verifies the broker's certificate and name. Raises `BadInput`."""
    try:
        context = ssl.create_default_context(cafile=connection.ca_file)
    except OSError, ValueError:
        raise BadInput(f"{connection.ca_file}: cannot be read as a ca_file. Give a PEM certificate.") from None
    try:
        if connection.certificate:
            context.load_cert_chain(connection.certificate, connection.private_key, password="")  # never a prompt
    except OSError, ValueError:
        mend = "Give a PEM certificate and its own private_key, with no passphrase."
        raise BadInput(f"{connection.certificate}: cannot be read as a client certificate. {mend}") from None
    return context


class Session(aiomqtt.Client):
    """Used once. aiomqtt's own way in dials on a thread that cannot be cancelled and leaves a refused socket open,
    and its queue costs a task for each message and hides how long that waited."""

    def __init__(
        self,
        connection: MqttConnection,
        password: str | None,
        heard: Callable[[MQTTMessage], None],
        refused: Callable[[str], None],
    ) -> None:
        host, port = mqtt_endpoint(connection.url)
        super().__init__(
            host, port, username=connection.username, password=password, keepalive=KEEPALIVE_S, logger=_SILENT
        )
        self._heard, self._refused = heard, refused
        self._asked: dict[int | None, Sequence[str]] = {}
        self._awake_s = monotonic()

    @property
    def alive(self) -> bool:
        """If this process was held up, whatever waits in the socket is older than it looks."""
        return not self._disconnected.done() and monotonic() - self._awake_s < KEEPALIVE_S

    async def open(self, tls: ssl.SSLContext | None) -> None:
        """Raises `LinkError` or `OSError`."""
        dialled = await _dial(self._hostname, self._port)
        if tls:
            dialled = await _secured(tls.wrap_socket(dialled, False, False, server_hostname=self._hostname))
        self._client._create_socket = lambda: dialled  # type: ignore[method-assign]
        self._client_connect()
        await asyncio.wait((self._connected, self._disconnected), return_when=asyncio.FIRST_COMPLETED)
        if not self._connected.done():
            raise LinkError("the broker hung up: it may want mqtts:// or a client certificate")
        if isinstance(refusal := self._connected.exception(), aiomqtt.MqttCodeError):
            raise LinkError(f"the broker refused us: {str(refusal.rc).lower()}")

    def follow(self, topics: Sequence[str]) -> None:
        """At QoS 0 in a clean session, so that the broker saves up nothing for us."""
        for batch in batched(topics, _TOPICS_TO_A_REQUEST, strict=False):
            self._asked[self._client.subscribe([(topic, 0) for topic in batch])[1]] = batch

    def close(self) -> None:
        if self._client.is_connected():
            self._client.disconnect()
            self._client.loop_write()
        self._client._sock_close()
        self._on_disconnect()
        for outcome in self._connected, self._disconnected:
            if outcome.done():
                outcome.exception()  # or asyncio would log it

    async def aclose(self) -> None:
        self.close()
        await asyncio.sleep(0)  # its timer may be yet to start
        if self._misc_task:
            await asyncio.wait([self._misc_task])

    async def _misc_loop(self) -> None:
        self._awake_s = monotonic()
        while self.alive and not self._client.loop_misc():
            self._awake_s = monotonic()
            await asyncio.sleep(1)
        self.close()

    def _on_message(self, client: Any, userdata: Any, message: MQTTMessage) -> None:
        if self.alive:
            self._heard(message)

    def _on_subscribe(self, client: Any, userdata: Any, mid: int, reason_codes: Any, properties: Any = None) -> None:
        for topic, code in zip(self._asked.pop(mid, ()), reason_codes, strict=False):
            if code.is_failure:
                self._refused(topic)

    def _on_disconnect(self, *_: Any, **__: Any) -> None:
        if not self._disconnected.done():
            self._disconnected.set_result(None)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        self._loop.add_writer(sock.fileno(), client.loop_write)  # now: a turn later, the socket may be closed


async def _dial(host: str, port: int) -> socket.socket:
    loop, failure = asyncio.get_running_loop(), OSError()
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, *_, address in found:
        dialled = socket.socket(family)
        try:
            dialled.setblocking(False)
            await loop.sock_connect(dialled, address)
        except BaseException as error:
            dialled.close()
            if not isinstance(error, OSError):
                raise
            failure = error
        else:
            return dialled
    raise failure


async def _secured(dialled: ssl.SSLSocket) -> ssl.SSLSocket:
    try:
        while True:
            try:
                dialled.do_handshake()
            except ssl.SSLWantReadError, ssl.SSLWantWriteError:
                await asyncio.sleep(0.005)
            else:
                return dialled
    except BaseException:
        dialled.close()
        raise
