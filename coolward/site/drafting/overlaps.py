"""Points that are read from the same place, which is most often a slip of an address."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from coolward.site.points import Point
from coolward.site.protocols.modbus import Register
from coolward.site.protocols.mqtt import Topic


class Overlap(NamedTuple):
    earlier: Point
    later: Point

    def __str__(self) -> str:
        both = " and ".join(f"{point.name} ({point.location.type} at {point.location.address})" for point in self)
        return f"{both} overlap. Check their addresses and types."


def overlaps(points: Iterable[tuple[Hashable, Point]]) -> Iterator[Overlap]:
    """Each point comes with what identifies its device, and is paired with at most one before it."""
    taken: dict[Hashable, Point] = {}
    for device, point in points:
        owners = [taken.setdefault((device, cell, _part(point)), point) for cell in point.location.cells]
        if earlier := next((owner for owner in owners if owner is not point), None):
            yield Overlap(earlier, point)


def _part(point: Point) -> Hashable:
    """The bits of a register and the fields of a message are places of their own."""
    match point.location:
        case Register(bit=part) | Topic(field=part):
            return part
    return None
