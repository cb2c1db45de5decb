"""The numbers in a subtree of a server. Nothing is written."""

from collections import deque
from contextlib import suppress
from typing import Any

from asyncua import ua
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.uaerrors._base import UaStatusCodeError

from coolward.drivers.link import LinkError, Links
from coolward.drivers.opcua.batch import CODES
from coolward.drivers.opcua.link import allows_writes, standard_type
from coolward.drivers.opcua.session import Channel, Session, as_link_error, refusal
from coolward.site.errors import Mistake
from coolward.site.listing import LeftOut, Listed
from coolward.site.protocols.opcua import VARIANT_TYPES, OpcUaConnection, address_of, parse_address
from coolward.site.quantities import conversion
from coolward.site.wire import RawType

MOST_BROWSED = 50_000

_TYPES = {number: kind for kind, number in VARIANT_TYPES.items()} | {2: RawType.INT16, 3: RawType.UINT16}
_UNITS = {
    int.from_bytes(code.encode()): unit  # Part 8 packs the letters of a UNECE code into one number
    for code, unit in {
        "CEL": "degC", "FAH": "degF", "KEL": "K", "P1": "%", "WTT": "W", "KWT": "kW", "MAW": "MW", "PAL": "Pa",
        "KPA": "kPa", "BAR": "bar", "VLT": "V", "AMP": "A", "HTZ": "Hz", "KGS": "kg/s", "MQS": "m^3/s", "MQH": "m^3/h",
    }.items()
}  # fmt: skip


async def discover(
    connection: OpcUaConnection, timeout_s: float, links: Links, under: str | None = None
) -> tuple[list[Listed], list[LeftOut]]:
    """`under` is an address, or browse names from Objects down, with slashes between."""
    channel = await Session.shared(connection, timeout_s, links).channel(timeout_s)
    with as_link_error(connection.url, timeout_s):
        walk = _Walk(channel, timeout_s)
        await walk.descend(*await walk.find(under))
        return await walk.listed(), walk.left_out


class _Walk:
    def __init__(self, channel: Channel, timeout_s: float) -> None:
        self._channel, self._timeout_s = channel, timeout_s
        self._variables: dict[ua.NodeId, str] = {}
        self._unit_nodes: dict[ua.NodeId, ua.NodeId] = {}
        self.left_out: list[LeftOut] = []

    async def find(self, under: str | None) -> tuple[ua.NodeId, str]:
        """The root, and its name if it is a variable itself."""
        node = ua.NodeId(ObjectIds.ObjectsFolder)
        if under and under.startswith(("nsu=", "ns=")):
            try:
                node = self._channel.node_id(*parse_address(under))
            except Mistake as mistake:
                raise LinkError(str(mistake)) from None
        elif under:
            for name in under.strip("/").removeprefix("Objects/").split("/"):
                children = {child.BrowseName.Name: _local(child) for child in await self._children(node)}
                if name not in children:
                    raise LinkError(f"the server has no {name!r} there. It has: {', '.join([*children][:15])}")
                node = children[name]
        (kind,) = await self._channel.read([node], AttributeIds.NodeClass, self._timeout_s)
        if kind is None:
            raise LinkError(f"the server has no node {under}")
        (name,) = await self._channel.read([node], AttributeIds.BrowseName, self._timeout_s)
        return node, name.Name if kind == ua.NodeClass.Variable else ""

    async def descend(self, root: ua.NodeId, name: str) -> None:
        waiting, seen = deque([(root, name)]), {root}
        if name:
            self._variables[root] = name
        while waiting:
            parent, path = waiting.popleft()
            try:
                children = await self._children(parent)
            except UaStatusCodeError as error:
                self.left_out.append(LeftOut(path, f"cannot be browsed: {refusal(ua.StatusCode(error.code))}"))
                continue
            for child in children:
                node, name = _local(child), f"{path}/{child.BrowseName.Name}".lstrip("/")
                if child.BrowseName.Name == "EngineeringUnits":
                    self._unit_nodes[parent] = node
                describes = child.BrowseName.NamespaceIndex == 0 and parent in self._variables
                if node.NamespaceIndex and node not in seen and not describes:
                    seen.add(node)
                    waiting.append((node, name))
                    if child.NodeClass == ua.NodeClass.Variable:
                        self._variables[node] = name
            if len(seen) > MOST_BROWSED:
                raise LinkError(f"the subtree has more than {MOST_BROWSED:,} nodes. Start from a smaller one")

    async def _children(self, node: ua.NodeId) -> list[Any]:
        request = ua.BrowseRequest()
        request.Parameters.NodesToBrowse = [
            ua.BrowseDescription(
                NodeId=node,
                BrowseDirection=ua.BrowseDirection.Forward,
                ReferenceTypeId=ua.NodeId(ObjectIds.HierarchicalReferences),
                IncludeSubtypes=True,
                NodeClassMask=ua.NodeClass.Object | ua.NodeClass.Variable,
                ResultMask=ua.BrowseResultMask.All,
            )
        ]
        (page,) = await self._channel.ask(request, ua.BrowseResponse, 1, self._timeout_s)
        page.StatusCode.check()
        children = list(page.References or ())
        while page.ContinuationPoint and page.References and len(children) <= MOST_BROWSED:
            more = ua.BrowseNextRequest(Parameters=ua.BrowseNextParameters(False, [page.ContinuationPoint]))
            (page,) = await self._channel.ask(more, ua.BrowseNextResponse, 1, self._timeout_s)
            page.StatusCode.check()
            children += page.References or ()
        return [child for child in children if not getattr(child.NodeId, "ServerIndex", 0)]

    async def listed(self) -> list[Listed]:
        channel, ids, nodes = self._channel, AttributeIds, [*self._variables]
        columns = [
            await channel.read(nodes, attribute, self._timeout_s)
            for attribute in (ids.DataType, ids.ValueRank, ids.UserAccessLevel, ids.Description)
        ]
        types = {node: standard_type(declared) for node, declared in zip(nodes, columns[0], strict=True)}
        unsure = [node for node in nodes if types[node] not in CODES]
        for node, value in zip(unsure, await channel.read_in_full(unsure, ids.Value, self._timeout_s), strict=True):
            types[node] = value.Value.VariantType.value
        units = await channel.read([*self._unit_nodes.values()], ids.Value, self._timeout_s)
        unit_of = dict(zip(self._unit_nodes, map(_unit, units), strict=True))
        listed = []
        for node, _, rank, access, description in zip(nodes, *columns, strict=True):
            name = self._variables[node]
            if rank is not None and rank >= 0:
                self.left_out.append(LeftOut(name, "is an array"))
            elif types[node] not in _TYPES:
                self.left_out.append(LeftOut(name, "holds no number"))
            else:
                address = address_of(channel.namespaces[node.NamespaceIndex], node.Identifier)
                keys = {"address": address, "type": _TYPES[types[node]].value}
                if unit := unit_of.get(node):
                    keys["unit"] = unit
                listed.append(Listed(name, keys, getattr(description, "Text", "") or "", allows_writes(access)))
        return listed


def _local(reference: ua.ReferenceDescription) -> ua.NodeId:
    return ua.NodeId(reference.NodeId.Identifier, reference.NodeId.NamespaceIndex)


def _unit(information: object) -> str:
    if isinstance(information, ua.EUInformation):
        with suppress(Mistake):
            conversion(unit := _UNITS.get(information.UnitId) or information.DisplayName.Text or "")
            return unit
    return ""
