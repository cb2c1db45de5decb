"""A plant behind an MQTT 3.1.1 server that only publishes: at QoS 0, retaining nothing, to any user name."""

import asyncio
import json
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import pairwise
from typing import Any, cast

from paho.mqtt.client import topic_matches_sub

from coolward.plant.plant import Plant
from coolward.plant.servers import unservable
from coolward.site.protocols.mqtt import MqttConnection, Topic, mqtt_endpoint

_CONNECT, _CONNACK, _PUBLISH, _PINGREQ, _PINGRESP = 0x10, 0x20, 0x30, 0xC0, 0xD0
_SUBSCRIBE, _SUBACK, _UNSUBSCRIBE, _UNSUBACK = 0x82, 0x90, 0xA2, 0xB0
_VERSION = b"\0\4MQTT\4"
_MOST_BYTES = 10_000_000
"""Of one request, and of what a subscriber has left unread."""
_TICK_S = 0.01


@asynccontextmanager
async def serve(plant: Plant, served: list[int]) -> AsyncIterator[None]:
    ports: dict[tuple[str, int], list[int]] = defaultdict(list)
    for at in served:
        connection = cast(MqttConnection, plant.site.devices[at].connection)
        if connection.tls:
            raise unservable(plant, at, "needs a certificate, which a simulated plant lacks. Use mqtt:// in a copy.")
        ports[mqtt_endpoint(connection.url)].append(at)
    async with AsyncExitStack() as servers:
        for (host, port), devices in ports.items():
            broker = _Broker(plant, devices)
            try:
                server = await asyncio.start_server(broker.accept, host, port)
            except OSError:
                raise unservable(plant, devices[0]) from None
            servers.push_async_callback(broker.aclose, server)
            broker.start()
        yield


class _Subscriber:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self.filters: dict[str, list[str]] = {}
        """The topics that each matches."""
        self.topics: set[str] = set()

    def send(self, packets: dict[str, bytes]) -> None:
        if not self.writer.is_closing() and self.writer.transport.get_write_buffer_size() < _MOST_BYTES:
            self.writer.write(b"".join(packet for topic, packet in packets.items() if topic in self.topics))


class _Broker:
    def __init__(self, plant: Plant, devices: list[int]) -> None:
        self._plant, self._devices = plant, devices
        self._points: dict[str, dict[int, Topic]] = {}
        self._owners: dict[str, int] = {}
        """A topic that several devices read is published by the first."""
        for at, point in enumerate(plant.site.points):
            if point.device in devices and isinstance(topic := point.location, Topic) and not point.write_only:
                self._points.setdefault(topic.address, {})[at] = topic
                self._owners.setdefault(topic.address, point.device)
        for address, points in self._points.items():
            paths = [topic.field or "" for topic in points.values()]
            paths += {topic.time_field for topic in points.values() if topic.time_field}
            if len(paths) > 1 and (not all(paths) or _clash(paths)):
                why = f"has points that clash on the topic {address!r}. Give each a `field` of its own."
                raise unservable(plant, self._owners[address], why)
        self._subscribers: set[_Subscriber] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        for device in self._devices:
            self._own(self._keep_publishing(device))

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._own(self._attend(reader, writer))

    async def aclose(self, server: asyncio.Server) -> None:
        server.close()
        server.abort_clients()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await server.wait_closed()

    def _own(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _keep_publishing(self, device: int) -> None:
        """By the plant's clock, or by the real one where that is faster."""
        topics = [topic for topic, owner in self._owners.items() if owner == device]
        period_s = self._plant.site.devices[device].poll_period_s
        while True:
            due_s, real_due_s = self._plant.time_s + period_s, time.monotonic() + period_s
            while self._plant.time_s < due_s and time.monotonic() < real_due_s:  # noqa: ASYNC110 (a plant has no event)
                await asyncio.sleep(_TICK_S)
            self._publish(device, topics, [*self._subscribers])

    def _publish(self, device: int, topics: Iterable[str], subscribers: list[_Subscriber]) -> None:
        if subscribers and math.isfinite(delay_s := self._plant.request(device).reply_s):
            packets = {topic: _packet(_PUBLISH, _string(topic) + self._payload(topic).encode()) for topic in topics}
            self._own(_deliver(packets, subscribers, delay_s))

    def _payload(self, address: str) -> str:
        document: dict[str, Any] = {}
        stamp_s = round(time.time(), 6)
        for at, topic in self._points[address].items():
            raw = self._plant.read(at) if self._plant.readable(at) else math.nan
            if not topic.field:
                return f"{raw};{stamp_s}"
            _put(document, topic.field, raw if math.isfinite(raw) else None)
            if topic.time_field:
                _put(document, topic.time_field, stamp_s)
        return json.dumps(document)

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Any other packet ends the connection, and so does a malformed one."""
        subscriber = _Subscriber(writer)
        try:
            kind, body = await _next_packet(reader)
            if kind != _CONNECT:
                return
            writer.write(_packet(_CONNACK, bytes([0, not body.startswith(_VERSION)])))
            self._subscribers.add(subscriber)
            going = body.startswith(_VERSION)
            while going:
                kind, body = await _next_packet(reader)
                if kind == _PINGREQ:
                    writer.write(_packet(_PINGRESP, b""))
                elif going := kind in (_SUBSCRIBE, _UNSUBSCRIBE):
                    self._change(subscriber, kind == _SUBSCRIBE, body)
        except EOFError, OSError, ValueError:
            pass
        finally:
            self._subscribers.discard(subscriber)
            writer.close()

    def _change(self, subscriber: _Subscriber, adding: bool, body: bytes) -> None:
        """New topics are published at once, so that `check` need not wait a period."""
        filters, at = [], 2
        while at < len(body):
            end = at + 2 + int.from_bytes(body[at : at + 2])
            filters.append(body[at + 2 : end].decode())
            at = end + adding  # past the QoS
        if at != len(body) or not filters:
            raise ValueError
        new: dict[int, set[str]] = defaultdict(set)
        for wanted in filters:
            subscriber.filters.pop(wanted, None)
            if adding:
                subscriber.filters[wanted] = matched = self._matches(wanted)
                subscriber.topics.update(matched)
                for topic in matched:
                    new[self._owners[topic]].add(topic)
        if not adding:
            subscriber.topics = set().union(*subscriber.filters.values())
        subscriber.writer.write(_packet(_SUBACK if adding else _UNSUBACK, body[:2] + bytes(len(filters) * adding)))
        for device, topics in new.items():
            self._publish(device, topics, [subscriber])

    def _matches(self, wanted: str) -> list[str]:
        if "+" in wanted or "#" in wanted:
            return [topic for topic in self._points if topic_matches_sub(wanted, topic)]
        return [wanted] if wanted in self._points else []


async def _deliver(packets: dict[str, bytes], subscribers: list[_Subscriber], delay_s: float) -> None:
    await asyncio.sleep(delay_s)
    for subscriber in subscribers:
        subscriber.send(packets)


def _clash(paths: list[str]) -> bool:
    """Whether one is another, or lies within it."""
    ordered = sorted(f"{path}." for path in paths)
    return any(later.startswith(earlier) for earlier, later in pairwise(ordered))


def _put(document: dict[str, Any], path: str, value: float | None) -> None:
    *outer, last = path.split(".")
    for key in outer:
        document = document.setdefault(key, {})
    document[last] = value


def _string(text: str) -> bytes:
    return len(encoded := text.encode()).to_bytes(2) + encoded


def _packet(kind: int, body: bytes) -> bytes:
    head, left = [kind], len(body)
    while left > 0x7F:
        head.append(left & 0x7F | 0x80)
        left >>= 7
    return bytes([*head, left]) + body


async def _next_packet(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    (kind,), length = await reader.readexactly(1), 0
    for shift in 0, 7, 14, 21:
        (digit,) = await reader.readexactly(1)
        length |= (digit & 0x7F) << shift
        if digit < 0x80 and length <= _MOST_BYTES:
            return kind, await reader.readexactly(length)
        if length > _MOST_BYTES:
            break
    raise ValueError
