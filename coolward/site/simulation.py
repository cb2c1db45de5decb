"""The `[simulation]` table: facts that only a simulated plant uses. What it leaves out is drawn from the seed."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from coolward.site.errors import Mistake
from coolward.site.table import Kelvin, Percent, Table


class Recirculation(Table):
    """The share of hot-aisle air in what the top of a rack draws, while the units supply plenty."""

    best_rack_pct: Percent
    worst_rack_pct: Percent

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not 1 <= self.best_rack_pct <= self.worst_rack_pct <= 95:
            raise Mistake("must lie between 1 % and 95 %, with best_rack no higher than worst_rack.")
        return self


class Simulation(Table):
    racks: int | None = Field(None, ge=1, le=10_000)
    """In each zone."""
    server_rise_k: Annotated[Kelvin, Field(ge=5, le=30)] = 13.0
    """Of the air through the servers, at rated load."""
    recirculation: Recirculation | None = None
