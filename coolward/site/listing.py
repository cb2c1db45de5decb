"""A point as a point list or a device describes it, before a site file has it."""

from typing import Any, NamedTuple


class Listed(NamedTuple):
    name: str
    """As its source has it."""
    keys: dict[str, Any]
    """As a site file would write them: `address`, and whichever of `type`, `unit` and the rest are known."""
    description: str = ""
    commandable: bool = False
    """Its source says that it can be written. That is only ever a hint."""


class LeftOut(NamedTuple):
    name: str
    why: str
