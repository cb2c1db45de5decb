"""Copies of the shipped site files, with keys changed."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from coolward.site.errors import BadInput
from coolward.site.load import load_site

ROOT = Path(__file__).parents[2]
SHIPPED = {file.stem: file.read_text(encoding="utf-8") for file in sorted((ROOT / "configs").glob("*.toml"))}
REMOVED = object()


def toml(value):
    match value:
        case dict():
            return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(toml, value)) + "]"
        case str() | bool():
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)


def save(folder, tables):
    for point_list in (ROOT / "configs").glob("*.csv"):
        if not (folder / point_list.name).exists():
            shutil.copy(point_list, folder)
    file = folder / "site.toml"
    file.write_text("\n".join(f"{toml(key)} = {toml(value)}" for key, value in tables.items()), encoding="utf-8")
    return file


def changed(folder, name, changes):
    """The file of a shipped site. `changes` has values by dotted path, in which lists count from zero."""
    tables = tomllib.loads(SHIPPED[name])
    for path, value in changes.items():
        *parents, key = path.split(".")
        table = tables
        for parent in parents:
            table = table[int(parent)] if isinstance(table, list) else table.setdefault(parent, {})
        if value is REMOVED:
            del table[key]
        else:
            table[key] = value
    return save(folder, tables)


def loaded(folder, name, changes):
    return load_site(changed(folder, name, changes))


def refusal(folder, name, changes):
    """The message, less the name of the file, with which it must start."""
    file = changed(folder, name, changes)
    with pytest.raises(BadInput) as refused:
        load_site(file)
    named, _, message = str(refused.value).partition(": ")
    assert named == str(file)
    return message


def names(site, points):
    return [site.point_names[at] for at in points]
