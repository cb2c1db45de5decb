"""The `[journal]` table: how much history is kept."""

import re
from typing import Annotated

from pydantic import BeforeValidator, field_validator

from coolward.site.errors import Mistake
from coolward.site.table import Period, Table

_BYTES = {"MB": 1e6, "GB": 1e9, "TB": 1e12, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def _size(text: object) -> int:
    found = re.fullmatch(rf"\s*(\d{{1,9}}(?:\.\d+)?)\s*({'|'.join(_BYTES)})\s*", str(text))
    if not found:
        raise Mistake(f'{text!r} is not a size. Write it like "20 GB", in one of {", ".join(_BYTES)}.')
    if (size := round(float(found[1]) * _BYTES[found[2]])) < 10e6:
        raise Mistake(f"{text!r} would hold next to nothing. Allow at least 10 MB.")
    return size


class Retention(Table):
    full_rate_s: Period = 14 * 86_400.0
    max_size: Annotated[int, BeforeValidator(_size)] = 20_000_000_000
    """In bytes."""

    @field_validator("full_rate_s")
    @classmethod
    def _outlasts_an_incident(cls, full_rate_s: float) -> float:
        if full_rate_s < 3600:
            raise Mistake('is too short to look into an incident. Keep at least "1h".')
        return full_rate_s
