"""A device's points from a CSV file, one to a row."""

from pathlib import Path
from typing import Any


def read_point_list(path: Path) -> list[tuple[str, str, dict[str, Any]]]:
    """Place (such as "line 3"), name and table of each point. Raises `BadInput`."""
    raise NotImplementedError
