"""One table of a TOML file as a checked, frozen object, with errors that name file, key and mend."""

import re
import reprlib
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from coolward.site import quantities as q
from coolward.site.errors import BadInput, Mistake, read_text, suggest


def _key_of(field: str) -> str:
    """In the file a quantity carries its unit; in the code its name does."""
    return re.sub(r"_(kg_s|k_h|s|c|k|kw|m3|pct)$", "", field)


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=_key_of, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, written: Any) -> Any:
        if not isinstance(written, cls):
            _refuse_unknown(written, _keys(cls))
        return written

    @classmethod
    def with_part(cls, key: str, part: type[Table], written: dict[str, Any], context: Any = None) -> Self:
        """From one flat table, some of whose keys belong to the `part` that it keeps under `key`."""
        _refuse_unknown(written, [*_keys(part), *(own for own in _keys(cls) if own != key)])
        inner = part.model_validate({name: written[name] for name in _keys(part) if name in written}, context=context)
        return cls.model_validate({name: written[name] for name in _keys(cls) if name in written} | {key: inner})


@cache
def _keys(model: type[Table]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _refuse_unknown(written: Any, known: list[str]) -> None:
    if not isinstance(written, dict):
        raise Mistake("must be a table of keys and values.")
    for key in written:
        if key not in known:
            raise Mistake(f"is not a key here. {suggest(key, known)}", key)


def measured(dimension: q.Dimension, **options: float) -> BeforeValidator:
    return BeforeValidator(lambda text: q.quantity(text, dimension, **options))


Positive = Field(gt=0)
Celsius = Annotated[float, measured(q.TEMPERATURE)]
Kelvin = Annotated[float, measured(q.DIFFERENCE), Field(ge=0)]
Kilowatts = Annotated[float, measured(q.POWER), Positive]
Seconds = Annotated[float, measured(q.DURATION), Field(ge=0)]
Period = Annotated[float, measured(q.DURATION), Positive]
Percent = Annotated[float, measured(q.PERCENT)]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, most_mb=10))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: is not valid TOML: {error}.") from None


@contextmanager
def located(file: Path | str, key: str = "") -> Iterator[None]:
    """Turn what goes wrong beneath `key` of `file` into `BadInput`."""

    def line(message: str, *below: str | int) -> str:
        place = "".join(
            f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in (key, *below) if part != ""
        )
        return ": ".join(filter(None, [str(file), place.removeprefix("."), message]))

    try:
        yield
    except Mistake as mistake:
        raise BadInput(line(str(mistake), mistake.key)) from None
    except ValidationError as invalid:
        error = invalid.errors()[0]  # later ones are often its echoes
        if isinstance(cause := error.get("ctx", {}).get("error"), Mistake):
            raise BadInput(line(str(cause), *error["loc"], cause.key)) from None
        wanted = error["msg"].removeprefix("Input ").replace("tuple", "list").replace("dictionary", "table")
        problem = f"{wanted}, not {reprlib.repr(error['input'])}."
        raise BadInput(line("is missing. Add it." if error["type"] == "missing" else problem, *error["loc"])) from None


def one_or_many[T](parse: Callable[[Any], list[T]], written: Any) -> tuple[T, ...]:
    """What a key that takes a name, a pattern or a list of them stands for, each once."""
    items = written if isinstance(written, list) else [written]
    if not items:
        raise Mistake("is empty. Name at least one.")
    return tuple(dict.fromkeys(found for item in items for found in parse(item)))
