"""Other people's text, as names, TOML values and comments."""

import keyword
import re
import unicodedata
from typing import Any


def words(text: str) -> list[str]:
    """Of `SupplyAirTemp2`, `supply-air temp 2` and the like, in lower case."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", text).casefold())


def identifier(text: str, kind: str, taken: dict[str, int]) -> str:
    """A name for a point or device, as near to `text` as an expression allows. `taken` counts those given so far."""
    letters = (
        letter if f"a{letter}".isidentifier() else " " for letter in unicodedata.normalize("NFKC", one_line(text))
    )
    name = "_".join("".join(letters).split())[:80]
    if not name.isidentifier() or keyword.iskeyword(name):
        name = f"{kind}_{name}".rstrip("_")
    free = name
    while free in taken:
        taken[name] += 1
        free = f"{name}_{taken[name]}"
    taken[free] = 1
    return free


def one_line(text: str) -> str:
    """With nothing that could end a comment or steer a terminal."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml(name)


def toml(value: Any) -> str:
    match value:
        case dict():
            return "{ " + ", ".join(f"{key(name)} = {toml(item)}" for name, item in value.items()) + " }"
        case list() | tuple():
            return f"[{', '.join(map(toml, value))}]"
        case bool():
            return str(value).lower()
        case int() | float():
            return repr(value).removesuffix(".0")
    escaped = str(value).replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(letter if letter.isprintable() else f"\\U{ord(letter):08X}" for letter in escaped) + '"'
