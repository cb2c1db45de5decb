"""The `[simulation]` table: facts that only a simulated plant uses. What it leaves out is drawn from the seed."""

from coolward.site.table import Table


class Simulation(Table):
    pass
