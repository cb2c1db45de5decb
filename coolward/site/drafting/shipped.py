"""The site files that come with coolward, as starting points."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from coolward.site.errors import BadInput, suggest

FOLDER = Path(__file__).parents[2] / "configs"


def copy_of(template: str, out: Path) -> dict[Path, bytes]:
    """`out` and the side files that it needs, with their contents. One that is there already, unchanged, will do."""
    shipped = {file.name: file for file in sorted(FOLDER.iterdir()) if file.is_file()}
    sites = {file.stem: file for file in shipped.values() if file.suffix == ".toml"}
    if template not in sites:
        raise BadInput(f"--template: there is no template {template!r}. {suggest(template, sites)}")
    site = sites[template].read_bytes()
    beside = {
        out.parent / name: shipped[name].read_bytes()
        for name in _texts(tomllib.loads(site.decode()))
        if name in shipped
    }
    if out in beside:
        raise BadInput(f"--out: {out} is the name of one of the template's side files. End it in .toml.")
    return {out: site} | {path: held for path, held in beside.items() if not _holds(path, held)}


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.stat().st_size == len(content) and path.read_bytes() == content
    except OSError:
        return False


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
