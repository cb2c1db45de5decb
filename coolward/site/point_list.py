"""A device's points from a CSV file, one to a row."""

from pathlib import Path
from typing import Any

from coolward.site.errors import suggest
from coolward.site.spreadsheet import Sheet, read_sheet

_REQUIRED = ("name", "address", "type")
_KEYS = ("address", "type", "scale", "unit", "word_order", "invalid", "write_only")
_COLUMNS = ("name", *_KEYS, "description")


def read_point_list(path: Path) -> list[tuple[str, str, dict[str, Any]]]:
    """Place (such as "line 3"), name and table of each point. Raises `BadInput`."""
    # Two known columns mark the header, so that a misspelt third gets a suggestion.
    sheet = read_sheet(
        path, lambda row: len({*row} & {*_COLUMNS}) > 1, "the columns name, address and type", most_mb=10
    )
    for column in sheet.columns:
        if column and column not in _COLUMNS:
            raise sheet.error(sheet.header_line, f"{column!r} is not a column here. {suggest(column, _COLUMNS)}")
    for column in _REQUIRED:
        if column not in sheet.columns:
            raise sheet.error(sheet.header_line, f"has no column {column!r}. Add it.")
    points = []
    for line, cells in sheet.records:
        for column in _REQUIRED:
            if not cells[column]:
                raise sheet.error(line, f"{column}: is empty. Fill it in, or remove the row.")
        table = {column: _value(sheet, line, column, text) for column in _KEYS if (text := cells.get(column))}
        if "int" in table["type"] and any(code % 1 for code in table.get("invalid", ())):
            raise sheet.error(line, f"invalid: {cells['invalid']!r} is not whole. Separate codes with spaces.")
        points.append((f"line {line}", cells["name"], table))
    return points


def _value(sheet: Sheet, line: int, column: str, text: str) -> Any:
    match column:
        case "scale":
            return sheet.number(line, column, text)
        case "invalid":
            return [sheet.number(line, column, code) for code in text.split()]
        case "unit":  # mW is not MW
            return text
    return text.lower()
