"""The topics of one broker, as a device that can only be read."""

import asyncio
import math
import os
import ssl
from collections import defaultdict
from collections.abc import Callable, Sequence
from time import monotonic, time

import numpy as np
from paho.mqtt.client import MQTTMessage

from coolward.drivers.link import Link, LinkError, Links, Polled
from coolward.drivers.mqtt.latest import Latest
from coolward.drivers.mqtt.session import Session, tls_context
from coolward.site.errors import BadInput
from coolward.site.protocols.mqtt import MqttConnection, Topic

_LOOK_EVERY_S = 0.01


class MqttLink(Link):
    def __init__(self, connection: MqttConnection, timeout_s: float, polled: Sequence[Topic]) -> None:
        self._connection, self._timeout_s = connection, timeout_s
        self._password = connection.password.read() if connection.password else None
        if len((self._password or "").encode(errors="replace")) > 65_535:
            raise BadInput(f"The password for {connection.url} is longer than MQTT allows. Check where it is kept.")
        self._tls = tls_context(connection) if connection.tls else None
        self._session: Session | None = None
        self._connecting = asyncio.Lock()
        self._topics: dict[str, dict[Topic, Latest]] = defaultdict(dict)
        self._polled = [self._latest(location) for location in polled]
        self._new = True

    async def poll(self) -> Polled:
        began_s = monotonic()
        await self._connect()
        if self._new:
            await self._wait(began_s, lambda: all(latest.taken_s > -math.inf for latest in self._polled))
            self._new = False
        taken_s = np.array([latest.taken_s for latest in self._polled])
        return Polled(np.array([latest.raw for latest in self._polled]), np.maximum(began_s - taken_s, 0.0))

    async def read(self, location: Topic) -> float:
        """With no age to give, it takes only a value from within a timeout of the call."""
        began_s, latest = monotonic(), self._latest(location)
        await self._connect()
        await self._wait(began_s, lambda: latest.taken_s >= began_s - self._timeout_s)
        if latest.problem or latest.taken_s < began_s - self._timeout_s:
            raise LinkError(latest.problem or f"its last value is {began_s - latest.taken_s:.0f} s old")
        return latest.raw

    async def write(self, location: Topic, raw: float, *, read_back: bool) -> None:
        raise LinkError("MQTT points can only be read")

    async def explain(self, location: Topic) -> str | None:
        began_s, unknown = monotonic(), location not in self._topics.get(location.address, ())
        latest = self._latest(location)
        await self._connect()
        if unknown or self._new:
            await self._wait(began_s, lambda: latest.taken_s > -math.inf)
        return latest.problem

    async def aclose(self) -> None:
        if self._session:
            await self._session.aclose()

    def _latest(self, location: Topic) -> Latest:
        if self._session and location.address not in self._topics:
            self._session.follow([location.address])
        return self._topics[location.address].setdefault(location, Latest(location))

    async def _connect(self) -> None:
        try:
            async with asyncio.timeout(self._timeout_s), self._connecting:
                if not (self._session and self._session.alive):
                    await self._connect_again()
        except TimeoutError:
            raise LinkError(f"the broker gave no answer within {self._timeout_s:g} s") from None
        except ssl.SSLCertVerificationError as error:
            raise LinkError(f"the broker's certificate is not trusted: {error.verify_message}") from None
        except ssl.SSLError as error:
            raise LinkError(f"TLS failed, so check the port: {error.reason}") from None
        except (OSError, ValueError) as error:
            code = getattr(error, "errno", None) or 0
            raise LinkError(f"cannot connect to the broker: {os.strerror(code) if code > 0 else error}") from None

    async def _connect_again(self) -> None:
        await self.aclose()
        self._session = None
        session = Session(self._connection, self._password, self._hear, self._refuse)
        try:
            await session.open(self._tls)
        except BaseException:
            await session.aclose()
            raise
        session.follow([*self._topics])
        self._session = session

    async def _wait(self, began_s: float, done: Callable[[], bool]) -> None:
        while not done() and (left_s := began_s + self._timeout_s - monotonic()) > 0:
            if not (self._session and self._session.alive):
                raise LinkError("the broker hung up")
            await asyncio.sleep(min(left_s, _LOOK_EVERY_S))

    def _hear(self, message: MQTTMessage) -> None:
        now_s, wall_s = monotonic(), time()
        for latest in self._topics.get(message.topic, {}).values():
            latest.take(bytes(message.payload), retained=message.retain, now_s=now_s, wall_s=wall_s)

    def _refuse(self, topic: str) -> None:
        for latest in self._topics[topic].values():
            latest.spoil("the broker refuses us this topic: check its access list", monotonic())


def open_link(connection: MqttConnection, timeout_s: float, polled: Sequence[Topic], links: Links) -> Link:
    return MqttLink(connection, timeout_s, polled)
