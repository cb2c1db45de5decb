"""Addresses and types as point lists spell them, to a site file's spelling."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from coolward.site.drafting.text import words
from coolward.site.errors import Mistake
from coolward.site.protocols.bacnet import OBJECT_TYPES

type FirstRegister = Literal[0, 1, 40001, 400001]


def _by_spelling(spellings: dict[str, str]) -> dict[str, str]:
    return {written: meant for meant, text in spellings.items() for written in (meant.replace("-", ""), *text.split())}


_OBJECT_TYPES = _by_spelling({
    kind: f"{code} {kind[0]}{kind.split('-')[-1][0]} {''.join(word[0] for word in kind.split('-'))}"  # 19, MV, MSV
    for kind, code in OBJECT_TYPES.items()
})  # fmt: skip
_OTHER_OBJECTS = {
    "6": "calendar",
    "8": "device",
    "10": "file",
    "15": "notification class",
    "17": "schedule",
    "20": "trend",
}
_AREAS = _by_spelling({
    "holding": "hr 4x fc3 fc03 holdingregister holdingregisters",
    "input": "ir 3x fc4 fc04 inputregister inputregisters",
    "coil": "coils 0x fc1 fc01",
    "discrete": "di 1x fc2 fc02 discreteinput discreteinputs",
})  # fmt: skip
_MODICON = {0: "coil", 1: "discrete", 3: "input", 4: "holding"}
# A bare "int" or "long" is missing on purpose: makers disagree about its width and its sign.
_TYPES = _by_spelling({
    "bool": "boolean bit", "int16": "s16 i16 sint16 signed16 short", "uint16": "u16 unsigned16 ushort word int16u",
    "int32": "s32 i32 sint32 signed32 dint", "uint32": "u32 unsigned32 udint dword int32u",
    "int64": "s64 i64", "uint64": "u64 int64u", "float32": "float f32 real single", "float64": "double f64 lreal",
})  # fmt: skip
_WIDTHS = {"32": 2, "64": 4}
_STRUCT_TYPES = {
    "h": "int16", "H": "uint16", "i": "int32", "l": "int32", "I": "uint32", "L": "uint32",
    "q": "int64", "Q": "uint64", "f": "float32", "d": "float64",
}  # fmt: skip


class OptionNeeded(Exception):
    """The list leaves something open that only its owner knows. The message names the option."""


def squeezed(text: str) -> str:
    return "".join(words(text))


def raw_type(text: str) -> str:
    return _TYPES.get(squeezed(text), text)


def is_bacnet(address: str) -> bool:
    match = re.fullmatch(r"([a-z]+)\d+", squeezed(address))
    return bool(match and match[1] in _OBJECT_TYPES)


def bacnet_address(kind: str, instance: str) -> str:
    """Raises `Mistake`."""
    if (short := squeezed(kind)) not in _OBJECT_TYPES:
        raise Mistake(f"is an object of type {_OTHER_OBJECTS.get(short, kind)!r}, not analog, binary or multi-state.")
    return f"{_OBJECT_TYPES[short]}:{instance}"


def volttron_register(layout: str, number: str, *, writable: bool, mixed_endian: bool) -> dict[str, Any]:
    """As VOLTTRON's driver reads it: the address is the wire's, and what is read-only is an input. Raises `Mistake`."""
    if layout.lower() == "bool":
        return {"address": f"{'coil' if writable else 'discrete'}:{number}", "type": "bool"}
    if not layout.startswith((">", "!")) or layout[1:] not in _STRUCT_TYPES:
        raise Mistake(f"has the format {layout!r}, which is not one big-endian number of 16 bits or more, or BOOL.")
    keys = {"address": f"{'holding' if writable else 'input'}:{number}", "type": _STRUCT_TYPES[layout[1:]]}
    return keys | ({"word_order": "little"} if mixed_endian else {})


@dataclass(frozen=True)
class Numbering:
    """What the user says of a Modbus map."""

    first: FirstRegister | None = None
    area: str | None = None

    def address(self, text: str, area: str, kind: str) -> str:
        """From a number or a range, and the cells for its area and type. Raises `Mistake` and `OptionNeeded`."""
        if not (ends := re.fullmatch(r"([0-9]{1,6}) ?[-\N{EN DASH}~] ?([0-9]{1,6})", text)):
            return self._first(text, area)
        address, width = self._first(ends[1], area), _WIDTHS.get(kind[-2:], 1)
        if kind in _TYPES.values() and int(ends[2]) - int(ends[1]) + 1 != width:
            raise Mistake(f"{text!r} does not fit {kind}, which takes {width} register{'s' * (width > 1)}.")
        return address

    def _first(self, text: str, area: str) -> str:
        if re.fullmatch(r"[0-9]+[a-f][0-9a-f]*h?|[0-9]+h", text, re.I):
            raise OptionNeeded(f"{text!r} is hexadecimal, and other rows may be too. Write each like 0x001A.")
        if bit := re.fullmatch(r"([0-9]+)(\.[0-9]+)", text):
            raise Mistake(f"{text!r} may be a bit, and lists count bits differently. Write it like holding:N{bit[2]}.")
        if not re.fullmatch(r"[0-9]{1,6}|0x[0-9a-f]{1,4}", text, re.I):
            if self.first is None or ":" in text:
                return text.lower()
            example = self.first + 10
            raise Mistake(f"{text!r} is not an address. With --first-register {self.first}, write it like {example}.")
        if self.first is None:
            raise OptionNeeded(
                f"{text!r} does not say how registers are counted. Give --first-register with the number that the "
                "list gives the first holding register: 0, 1, 40001 or 400001."
            )
        if area and squeezed(area) not in _AREAS:
            raise Mistake(f"{area!r} is not an area. Write holding, input, coil or discrete.")
        number, named = int(text, 16 if "x" in text.lower() else 10), _AREAS.get(squeezed(area))
        if self.first > 1:
            digit, number = divmod(number, (self.first - 1) // 4)
            if digit not in _MODICON or not number or named not in (None, _MODICON[digit]):
                raise Mistake(f"{f'{area} {text}'.strip()!r} does not fit --first-register {self.first}.")
            return f"{_MODICON[digit]}:{number - 1}"
        if not (named := named or self.area):
            raise OptionNeeded(f"{text!r} does not say its area. Give --area holding or input, or add a column area.")
        if number < self.first:
            raise OptionNeeded(f"{text!r} comes before --first-register {self.first}. Check the option.")
        return f"{named}:{number - self.first}"
