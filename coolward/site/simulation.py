"""The `[simulation]` table: facts that only a simulated plant uses. What it leaves out is drawn from the seed."""

from pydantic import Field

from coolward.site.table import Table


class Simulation(Table):
    racks: int | None = Field(None, ge=1, le=10_000)
    """In each zone."""
