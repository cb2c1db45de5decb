"""A device's points from a CSV file, one to a row."""

from pathlib import Path
from typing import Any

from coolward.site.errors import suggest
from coolward.site.protocols import PROTOCOLS
from coolward.site.spreadsheet import Sheet, read_sheet
from coolward.site.wire import Location

_ANY_CASE = (PROTOCOLS["modbus"].location, PROTOCOLS["bacnet"].location)


def point_keys(location: type[Location]) -> list[str]:
    """Those that a row can give a point of this protocol."""
    own = [field.alias or name for name, field in location.model_fields.items()]
    return list(dict.fromkeys([*own, "scale", "unit", "invalid", "write_only"]))


def read_point_list(path: Path, location: type[Location]) -> list[tuple[str, str, dict[str, Any]]]:
    """Place (such as "line 3"), name and table of each point. Raises `BadInput`."""
    keys = point_keys(location)
    known = ["name", *keys, "description"]
    required = ["name", "address"]
    # Two known columns mark the header, so that a misspelt third gets a suggestion.
    sheet = read_sheet(path, lambda row: len({*row} & {*known}) > 1, "the columns name and address", most_mb=10)
    for column in sheet.columns:
        if column and column not in known:
            raise sheet.error(sheet.header_line, f"{column!r} is not a column here. {suggest(column, known)}")
    for column in required:
        if column not in sheet.columns:
            raise sheet.error(sheet.header_line, f"has no column {column!r}. Add it.")
    points = []
    for line, cells in sheet.records:
        for column in required:
            if not cells[column]:
                raise sheet.error(line, f"{column}: is empty. Fill it in, or remove the row.")
        points.append((f"line {line}", cells["name"], point_table(sheet, line, cells, location)))
    return points


def point_table(sheet: Sheet, line: int, cells: dict[str, str], location: type[Location]) -> dict[str, Any]:
    """The keys that a row fills in. Raises `BadInput`."""
    table: dict[str, Any] = {}
    for key in point_keys(location):
        if not (text := cells.get(key)):
            continue
        match key:
            case "scale":
                table[key] = sheet.number(line, key, text)
            case "invalid":
                table[key] = [sheet.number(line, key, code) for code in text.split()]
            case "address" if location in _ANY_CASE:
                table[key] = text.lower()
            case "type" | "word_order" | "write_only":
                table[key] = text.lower()
            case _:  # mW is not MW, and node names, topics and JSON fields keep their case too
                table[key] = text
    if "int" in table.get("type", "") and any(code % 1 for code in table.get("invalid", ())):
        raise sheet.error(line, f"invalid: {cells['invalid']!r} is not whole. Separate codes with spaces.")
    return table
