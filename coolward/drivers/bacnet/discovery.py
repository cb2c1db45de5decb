"""A device's points, from its own object list."""

from collections.abc import Sequence
from itertools import batched

from bacpypes3.basetypes import PropertyIdentifier
from bacpypes3.errors import InvalidTag
from bacpypes3.primitivedata import CharacterString, ObjectType, TagList, TagNumber

from coolward.drivers.bacnet.device import Device
from coolward.drivers.bacnet.reads import Answer, Garbled, Refusal, Wanted, number_of
from coolward.drivers.link import LinkError, Links
from coolward.site.listing import LeftOut, Listed
from coolward.site.protocols.bacnet import NO_INSTANCE, OBJECT_TYPES, BacnetConnection
from coolward.site.protocols.bacnet_units import unit_of

MOST_OBJECTS = 100_000
_ELEMENT_BYTES, _DESCRIPTION_BYTES = 19, 140
_DESCRIBING = (
    PropertyIdentifier.objectName,
    PropertyIdentifier.description,
    PropertyIdentifier.units,
    PropertyIdentifier.relinquishDefault,  # there whenever a priority array is, and shorter
)
_KINDS = {code: kind for kind, code in OBJECT_TYPES.items()}


async def discover(
    connection: BacnetConnection, timeout_s: float, links: Links, under: str | None = None
) -> tuple[list[Listed], list[LeftOut]]:
    """`under` keeps only the objects whose name or address starts with it."""
    device = Device(connection, timeout_s, links)
    objects = [identifier for identifier in await _object_list(device) if identifier != device.identifier]
    answers = await _read(device, [Wanted(identifier, _DESCRIBING) for identifier in objects], _DESCRIPTION_BYTES)
    listed, left_out = [], []
    for (kind, instance), described in zip(objects, batched(answers, len(_DESCRIBING), strict=True), strict=True):
        named, description, units, default = described
        address = f"{_KINDS.get(kind) or ObjectType(kind)}:{instance}"
        name, notes, keys = _text(named) or address, _text(description), {"address": address}
        if under and not (name.startswith(under) or address.startswith(under)):
            continue
        if kind not in _KINDS or instance == NO_INSTANCE:
            left_out.append(LeftOut(name, f"{address} is not an analog, binary or multi-state object"))
            continue
        if (code := number_of(units)) is not None:
            if unit := unit_of(int(code)):
                keys["unit"] = unit
            elif unit is None:
                notes = f"{notes} (in BACnet unit {code:g}, which has no spelling here)".strip()
        listed.append(Listed(name, keys, notes, commandable=not isinstance(default, Refusal)))
    return listed, left_out


async def _object_list(device: Device) -> list[tuple[int, int]]:
    whole = Wanted(device.identifier, (PropertyIdentifier.objectList,))
    if isinstance(tags := await device.read_one(whole), Refusal):  # too long for one reply, most likely
        if (count := number_of(await device.read_one(whole._replace(element=0)))) is None:
            raise LinkError(f"the device's object list cannot be read: {tags.reason}")
        if not 0 <= count <= MOST_OBJECTS:
            raise LinkError(f"the device lists {count:g} objects, and the limit is {MOST_OBJECTS}")
        elements = [whole._replace(element=at + 1) for at in range(int(count))]
        tags = []
        for answer in await _read(device, elements, _ELEMENT_BYTES):
            if isinstance(answer, Refusal):
                raise LinkError(f"part of the device's object list cannot be read: {answer.reason}")
            tags += answer
    if any(tag.tag_number != TagNumber.objectIdentifier or len(tag.tag_data) != 4 for tag in tags):
        raise Garbled
    return list(dict.fromkeys(divmod(int.from_bytes(tag.tag_data), 1 << 22) for tag in tags))


async def _read(device: Device, wanted: Sequence[Wanted], reply_bytes: int) -> list[Answer]:
    return [answer for request in await device.plan(wanted, reply_bytes) for answer in await device.read(request)]


def _text(answer: Answer) -> str:
    try:
        return "" if isinstance(answer, Refusal) else str(CharacterString.decode(TagList(answer))).strip()
    except InvalidTag, ValueError, IndexError:
        return ""
