"""Point lists as people have them: a table of their own, a BACnet EDE file or a VOLTTRON registry."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coolward.site.drafting import addresses
from coolward.site.drafting.addresses import Numbering, OptionNeeded, squeezed
from coolward.site.drafting.draft import Draft, Source
from coolward.site.errors import BadInput, Mistake
from coolward.site.listing import LeftOut, Listed
from coolward.site.point_list import point_keys, point_table
from coolward.site.protocols import PROTOCOLS, protocol_of
from coolward.site.protocols.bacnet_units import unit_of
from coolward.site.spreadsheet import WORKBOOKS, Sheet, read_sheet, read_workbook
from coolward.site.table import located

type _Cells = dict[str, str]

# Headings, less their spaces and marks. Where a list has two for one thing, the earlier wins.
_HEADINGS = {
    "name": "volttronpointname name objectname pointname tagname registername tag point signal parameter keyname",
    "address": "address pointaddress modbusaddress registeraddress addr register registernumber nodeid topic objectid",
    "type": "datatype type format",
    "struct": "modbusregister",
    "area": "area registertype table",
    "object_type": "objecttype bacnetobjecttype",
    "instance": "objectinstance instance index",
    "property": "property",
    "unit": "unit units unitcode engineeringunits engunits uom",
    "scale": "scale scalefactor scaling multiplier",
    "mixed_endian": "mixedendian",
    "writable": "writable writeable commandable access rw",
    "description": "description notes comment comments",
    "device": "deviceobjinstance deviceobjectinstance deviceinstance slaveid unitid device",
} | {
    key: squeezed(key)
    for kind in PROTOCOLS.values()
    for key in point_keys(kind.location)
    if key not in ("address", "type", "unit", "scale")
}
_HEADER = "a column for the name and one for the address, or for BACnet's object type and instance"
_YES = {"true", "y", "yes", "1", "w", "rw", "readwrite"}
_PLACEHOLDERS = {
    "modbus": "modbus+tcp://127.0.0.1:502/{}",
    "bacnet": "bacnet://127.0.0.1/{}",
    "opcua": "opc.tcp://127.0.0.1:4840",
}


def draft_of_list(path: Path, url: str | None, numbering: Numbering, worksheet: str | None = None) -> Draft:
    """Every row becomes a point, or is left out with a reason. Raises `BadInput`."""
    if path.suffix.lower() in WORKBOOKS:
        sheet = read_workbook(path, _is_header, _HEADER, worksheet, most_mb=10)
    else:
        sheet = read_sheet(path, _is_header, _HEADER, most_mb=10)
    columns = _columns(sheet.columns)
    for at in columns.values():
        if sheet.columns.count(sheet.columns[at]) > 1:
            raise sheet.error(sheet.header_line, f"has the column {sheet.columns[at]!r} twice. Rename or remove one.")
    rows = [(line, row, {key: "".join(row[at : at + 1]) for key, at in columns.items()}) for line, row in sheet.rows]
    protocol = _protocol(url, [cells for *_, cells in rows])
    is_ede = "keyname" in map(squeezed, sheet.columns)  # whose makers add cells with no heading
    devices: dict[str, list[Listed]] = {}
    lines: dict[str, list[int]] = {}
    left_out = []
    for line, row, cells in rows:
        name = cells["name"] or cells.get("description", "")
        try:
            if not is_ede and any(row[len(sheet.columns) :]):
                raise Mistake(f"has more cells than headings. Put quotes around a cell that holds {sheet.delimiter!r}.")
            keys = _keys(sheet, line, cells, protocol, numbering)
        except OptionNeeded as needed:
            raise sheet.error(line, str(needed)) from None
        except (Mistake, BadInput) as why:
            left_out.append(LeftOut(f"{name} (line {line})".strip(), str(why).removeprefix(str(sheet.error(line, "")))))
        else:
            writable = squeezed(cells.get("writable", "")) in _YES
            listed = Listed(name or keys["address"], keys, cells.get("description", ""), writable)
            devices.setdefault(cells.get("device", ""), []).append(listed)
            lines.setdefault(cells.get("device", ""), []).append(line)
    urls = _urls(list(devices), protocol, url)
    notes = [f"{each} is a placeholder. Put in the device's own `url`." for each in dict.fromkeys(urls) if each != url]
    if unused := [column for at, column in enumerate(sheet.columns) if column and at not in columns.values()]:
        notes.append(f"These columns were not used: {', '.join(unused)}.")
    if protocol == "opcua":
        notes.append("Run `coolward certificates` on the site file, to fetch the server's certificate and make ours.")
    if protocol == "modbus" and not {"word_order", "struct"} & columns.keys() and _has_wide_numbers(devices):
        notes.append("The list gives no word order, so the high word is taken to come first. Compare a reading.")
    sources = [
        Source(label or "device1", _device_keys(each), points, lines[label])
        for (label, points), each in zip(devices.items(), urls, strict=True)
    ]
    return Draft(sources, left_out, notes)


def _has_wide_numbers(devices: dict[str, list[Listed]]) -> bool:
    return any(point.keys.get("type", "").endswith(("32", "64")) for points in devices.values() for point in points)


def _device_keys(url: str) -> dict[str, Any]:
    """The fewest that load. Raises `Mistake` and `ValidationError`."""
    protocol = protocol_of(url)
    keys = {"url": url} | ({"server_certificate": "server.der"} if protocol == "opcua" else {})
    PROTOCOLS[protocol].model_validate(keys)
    return keys


def _columns(headings: Sequence[str]) -> dict[str, int]:
    """Where each thing that we know is."""
    found = {squeezed(heading): at for at, heading in enumerate(headings)}
    columns = {
        key: found[spelling]
        for key, spellings in _HEADINGS.items()
        for spelling in reversed(spellings.split())
        if spelling in found
    }
    if "volttronpointname" not in found and "struct" in columns:  # to anyone else, "Modbus register" is its number
        columns.setdefault("address", columns.pop("struct"))
    if "object_type" not in columns:
        columns.pop("instance", None)
    if "name" not in columns and "description" in columns:
        columns["name"] = columns.pop("description")
    return columns


def _is_header(headings: Sequence[str]) -> bool:
    columns = _columns(headings)
    return "name" in columns and ("address" in columns or "instance" in columns)


def _protocol(url: str | None, rows: list[_Cells]) -> str:
    written = [cells.get("address", "") for cells in rows]
    shown = None
    if "instance" in rows[0]:
        shown = "bacnet"
    elif "struct" in rows[0]:
        shown = "modbus"
    if url is None:
        if any(address.startswith(("nsu=", "ns=")) for address in written):
            return shown or "opcua"
        return shown or ("bacnet" if any(map(addresses.is_bacnet, written)) else "modbus")
    with located("--url"):
        _device_keys(url)
        protocol = protocol_of(url)
        if shown not in (None, protocol):
            raise Mistake(f"does not fit the list. Write it like {_PLACEHOLDERS[shown].format(1)}.")
    return protocol


def _keys(sheet: Sheet, line: int, cells: _Cells, protocol: str, numbering: Numbering) -> dict[str, Any]:
    scale = _fraction(cells.get("scale", ""))
    keys = point_table(sheet, line, cells | {"scale": ""} if scale else cells, PROTOCOLS[protocol].location)
    keys |= {"scale": scale} if scale else {}
    if not (address := cells.get("instance", cells.get("address"))):
        raise Mistake("has no address.")
    if "type" in keys:
        keys["type"] = addresses.raw_type(keys["type"])
    if protocol == "bacnet":
        if squeezed(cells.get("property", "")) not in ("", "presentvalue"):
            raise Mistake(f"is the property {cells['property']!r}, and only present values are read.")
        if "instance" in cells:
            keys["address"] = addresses.bacnet_address(cells["object_type"], address)
        elif parts := re.fullmatch(r"(.*?)[\s:,(_-]*(\d+)\)?", address):
            keys["address"] = addresses.bacnet_address(parts[1], parts[2])
        keys.pop("type", None)  # the object's type says it
        if (code := keys.get("unit", "")).isdecimal():
            keys["unit"] = code if (unit := unit_of(code)) is None else unit
    elif "struct" in cells:
        writable, mixed = (cells.get(flag, "").lower() == "true" for flag in ("writable", "mixed_endian"))
        keys |= addresses.volttron_register(cells["struct"], address, writable=writable, mixed_endian=mixed)
    elif protocol == "modbus":
        if keys.get("type", "bool") != "bool":  # so 40001.0 is no bit
            address = re.sub(r"^(\d+)\.0$", r"\1", address)
        keys["address"] = numbering.address(address, cells.get("area", ""), keys.get("type", ""))
    return {"address": keys["address"]} | keys


def _fraction(scale: str) -> float | None:
    """A scale such as 1/10. Raises `Mistake` for one such as x10, by which makers mean either of two things."""
    if times := re.fullmatch(r"[x*\N{MULTIPLICATION SIGN}] ?([1-9]\d{0,8})", scale, re.I):
        if times[1] == "1":
            return 1.0
        raise Mistake(
            f"scale: {scale!r} is ambiguous. Write 1/{times[1]} if the register holds {times[1]} times the reading, "
            f"or {times[1]} if the reading is {times[1]} times the register."
        )
    parts = re.fullmatch(r"([1-9]\d{0,8}) ?/ ?([1-9]\d{0,8})", scale)
    return int(parts[1]) / int(parts[2]) if parts else None


def _urls(labels: list[str], protocol: str, url: str | None) -> list[str]:
    """Of each device. `url` goes to the only one, or to the one whose number it ends in."""
    numbered = all(label.isdecimal() for label in labels) and protocol != "opcua"
    if url and len(labels) <= 1 and not (numbered and protocol == "bacnet"):
        return [url] * len(labels)
    given = url.rpartition("/")[2] if url else None
    if url and labels and (given not in labels or protocol not in _PLACEHOLDERS):
        mend = "End it in one's number, or leave it out" if numbered else "Leave it out, or split the list"
        raise BadInput(
            f"--url: fits none of the list's devices, which are {', '.join(map(repr, labels[:15]))}. {mend}."
        )
    numbers = labels if numbered else range(1, len(labels) + 1)
    urls = [
        url if url and label == given else _PLACEHOLDERS[protocol].format(number)
        for label, number in zip(labels, numbers, strict=True)
    ]
    for label, each in zip(labels, urls, strict=True):
        with located(f"The list's device {label!r}"):
            _device_keys(each)
    return urls
