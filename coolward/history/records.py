"""A step's inputs and decision as the journal stores them, and back. The dataclasses themselves are the schema."""

import json
from compression import zstd
from dataclasses import fields
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from coolward.site.decision import Decision, Inputs
from coolward.site.snapshot import Snapshot

# JSON has no NaN, so it is written "NaN". The tuple is there because a bare dataclass takes no config.
_CONFIG = ConfigDict(ser_json_inf_nan="strings", arbitrary_types_allowed=True)
_INPUTS = TypeAdapter(tuple[Inputs], config=_CONFIG)
_DECISION = TypeAdapter(tuple[Decision], config=_CONFIG)


def _json(adapter: TypeAdapter[Any], value: object) -> str:
    # numpy's scalars stand in for Python's, and are no cause for a warning.
    text = adapter.dump_json((value,), exclude={0: {"snapshot"}}, warnings=False, fallback=lambda scalar: scalar.item())
    return text[1:-1].decode()


def encode(inputs: Inputs, decision: Decision) -> tuple[bytes, str, str]:
    """The snapshot, the other inputs as JSON, and the decision as JSON.

    The snapshot is compressed: a line of JSON with the name, type and length of each array, then their bytes.
    """
    arrays = {field.name: getattr(inputs.snapshot, field.name) for field in fields(Snapshot)}
    layout = json.dumps([(name, array.dtype.str, len(array)) for name, array in arrays.items()])
    snapshot = zstd.compress(b"".join([layout.encode(), b"\n", *(array.tobytes() for array in arrays.values())]))
    return snapshot, _json(_INPUTS, inputs), _json(_DECISION, decision)


def decode(snapshot: bytes, inputs: str, decision: str) -> tuple[Inputs, Decision]:
    """Raises `ValueError` or `ZstdError` if they are damaged."""
    layout, _, data = zstd.decompress(snapshot).partition(b"\n")
    arrays, offset = {}, 0
    for name, dtype, length in json.loads(layout):
        arrays[name] = np.frombuffer(data, dtype, length, offset).copy()  # a copy is aligned
        offset += arrays[name].nbytes
    whole = json.loads(inputs) | {"snapshot": Snapshot(**arrays)}
    return _INPUTS.validate_python([whole])[0], _DECISION.validate_python([json.loads(decision)])[0]
