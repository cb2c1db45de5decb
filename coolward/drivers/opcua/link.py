"""One device's nodes on an OPC UA server."""

import itertools
import math
import struct
from collections.abc import Sequence
from typing import cast

import numpy as np
from asyncua import ua
from asyncua.ua.attribute_ids import AttributeIds

from coolward.drivers.link import Link, LinkError, Links, Polled
from coolward.drivers.opcua.batch import CODES, Batch, number_code
from coolward.drivers.opcua.session import Channel, Session, as_link_error, is_good, refusal
from coolward.site.protocols.opcua import Node, OpcUaConnection


class _Unusable(LinkError):
    """The server answered, and the node is at fault."""


def standard_type(data_type: object) -> int:
    """Its number if OPC UA itself defines it, and otherwise zero."""
    standard = isinstance(data_type, ua.NodeId) and not data_type.NamespaceIndex and data_type.Identifier
    return standard if isinstance(standard, int) else 0


def allows_writes(access_level: object) -> bool:
    return isinstance(access_level, int) and bool(access_level & ua.AccessLevel.CurrentWrite.mask)


class _Polling:
    """As many nodes as one request may carry, on one channel."""

    def __init__(self, channel: Channel, nodes: Sequence[Node], timeout_s: float) -> None:
        self._channel, self._nodes, self._timeout_s = channel, nodes, timeout_s
        self._batch = Batch([channel.node_id(*node.id) for node in nodes])
        self._ages = np.array([bool(node.source_time) for node in nodes])
        self._undecided = np.array([node.source_time is None for node in nodes])

    async def poll(self) -> Polled:
        reply = await self._channel.send(self._batch.request(), self._timeout_s)
        with as_link_error(self._channel.url, self._timeout_s):
            raw, age_s = self._batch.decode(reply)
        if (slots := np.flatnonzero(self._undecided & ~np.isnan(raw))).size:
            await self._find_measurements(slots.tolist())
        return Polled(raw, age_s * self._ages)

    async def _find_measurements(self, slots: list[int]) -> None:
        """Many servers stamp a value only when it changes, which a setpoint, a state or an alarm may never do."""
        assert self._batch.shape
        floating, ids = self._batch.shape.floating, [self._batch.nodes[slot] for slot in slots]
        levels = await self._channel.read(ids, AttributeIds.AccessLevel, self._timeout_s)
        for slot, level in zip(slots, levels, strict=True):
            self._ages[slot] = bool(floating[slot] or self._nodes[slot].unit) and not allows_writes(level)
        self._undecided[slots] = False


class OpcUaLink(Link):
    def __init__(self, session: Session, timeout_s: float, polled: Sequence[Node]) -> None:
        self._session, self._timeout_s, self._polled = session, timeout_s, polled
        self._planned_for: Channel | None = None
        self._plan: list[_Polling] = []

    async def poll(self) -> Polled:
        channel = await self._session.channel(self._timeout_s)
        if channel is not self._planned_for:  # a server that restarts may number its namespaces anew
            batches = itertools.batched(self._polled, channel.most_nodes, strict=False)
            self._planned_for, self._plan = channel, [_Polling(channel, nodes, self._timeout_s) for nodes in batches]
        parts = [await polling.poll() for polling in self._plan] or [Polled(np.empty(0), np.empty(0))]
        return Polled(np.concatenate([part.raw for part in parts]), np.concatenate([part.age_s for part in parts]))

    async def read(self, node: Node) -> float:
        return _number(node, await self._attribute(await self._session.channel(self._timeout_s), node))

    async def write(self, node: Node, raw: float, *, read_back: bool) -> None:
        channel = await self._session.channel(self._timeout_s)
        kind = await self._type_of(channel, node)
        sent = _as_type(node, raw, kind)
        request = ua.WriteRequest()
        value = ua.DataValue(ua.Variant(sent, kind), StatusCode=None)  # many servers refuse a status or a timestamp
        request.Parameters.NodesToWrite = [ua.WriteValue(channel.node_id(*node.id), AttributeIds.Value, Value=value)]
        (status,) = await channel.ask(request, ua.WriteResponse, 1, self._timeout_s)
        if not status.is_good():
            raise LinkError(f"the server refused the write to {node.address}: {refusal(status)}")
        if read_back and (held := _number(node, await self._attribute(channel, node))) != sent:
            raise LinkError(f"{node.address} holds {held:.9g} after a write of {sent:.9g}")

    async def explain(self, node: Node) -> str | None:
        channel = await self._session.channel(self._timeout_s)
        try:
            access = await self._attribute(channel, node, AttributeIds.UserAccessLevel)
            level = access.to_python()
            if level != ua.AccessLevel.CurrentWrite.mask:
                _number(node, value := await self._attribute(channel, node))
                if not allows_writes(level):
                    stamped = f"{value.SourceTimestamp:%Y-%m-%d %H:%M:%S} UTC" if value.SourceTimestamp else "not given"
                    return f"{node.address} is read-only for this user, and its source time is {stamped}"
            if not node.whole and CODES[(kind := await self._type_of(channel, node)).value] not in "fd":
                return f"{node.address} holds no fractions, being {kind.name}. Give the point its type"
        except _Unusable as error:
            return str(error)
        return None

    async def aclose(self) -> None:
        """The session is closed with the `Links`."""

    async def _attribute(self, channel: Channel, node: Node, attribute: int = AttributeIds.Value) -> ua.DataValue:
        if node.id[0] not in channel.namespaces:
            raise _Unusable(
                f"the server has no namespace {node.id[0]}. It has {', '.join(map(str, channel.namespaces))}"
            )
        (value,) = await channel.read_in_full([channel.node_id(*node.id)], attribute, self._timeout_s)
        if not is_good(value):
            raise _Unusable(f"the server marks {node.address} as {refusal(value.StatusCode)}")
        return cast(ua.DataValue, value)

    async def _type_of(self, channel: Channel, node: Node) -> ua.VariantType:
        declared = (await self._attribute(channel, node, AttributeIds.DataType)).to_python()
        if (number := standard_type(declared)) in CODES:
            return ua.VariantType(number)
        _number(node, value := await self._attribute(channel, node))  # of an enumeration, a subtype or any number
        return cast(ua.Variant, value.Value).VariantType


def _number(node: Node, value: ua.DataValue) -> float:
    if not number_code(value) or not math.isfinite(number := float(value.to_python())):
        raise _Unusable(f"{node.address} holds something other than one number")
    return number


def _as_type(node: Node, raw: float, kind: ua.VariantType) -> float:
    """What the node will hold. A fraction is never rounded away here, since that value is not the one approved."""
    code = CODES[kind.value]
    try:
        wanted = node.held(raw)
        held: float = struct.unpack(f"<{code}", struct.pack(f"<{code}", wanted if code in "fd" else round(wanted)))[0]
        if math.isfinite(held) and (code in "fd" or abs(held - wanted) < 1e-6):
            return held
    except ValueError, OverflowError, struct.error:
        pass
    raise LinkError(f"{raw:g} does not fit the {kind.name} at {node.address}. Check the point's type and scale")


def open_link(connection: OpcUaConnection, timeout_s: float, polled: Sequence[Node], links: Links) -> Link:
    return OpcUaLink(Session.shared(connection, timeout_s, links), timeout_s, polled)
