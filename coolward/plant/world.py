"""What a simulated plant is and faces. It imports its work late, because the command line's help reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from coolward.site.errors import BadInput

if TYPE_CHECKING:
    from coolward.plant.plant import Plant
    from coolward.site.site import Site


@dataclass(frozen=True, kw_only=True)
class World:
    load: Path | None = None
    """A CSV trace of IT load, scaled to the hall. By default, a mild daily cycle."""
    weather: Path | None = None
    """An EPW file. By default, a made-up temperate year."""
    start: str = "07-08"
    """The day of the weather's year to start on, as MM-DD."""
    seed: int = 0
    """Draws whatever the site file does not state, and the noise."""
    faults: Path | None = None
    """A TOML schedule of faults."""

    @property
    def start_day(self) -> int:
        try:
            return (date.fromisoformat(f"2001-{self.start}") - date(2001, 1, 1)).days
        except ValueError:
            raise BadInput(
                f"--start: {self.start!r} is not a day of the year. Write it as MM-DD, like 07-08."
            ) from None

    def plants(self, site: Site) -> Callable[[], Plant]:
        """Reads the files once; each call then gives the same plant anew."""
        from coolward.plant import traces
        from coolward.plant.plant import built_in_plant

        if self.seed < 0:
            raise BadInput(f"--seed: must be zero or more, not {self.seed}.")
        day = self.start_day
        load = traces.read_load(self.load) if self.load else traces.office_load(self.seed)
        weather = traces.read_weather(self.weather, day) if self.weather else traces.temperate_weather(day)
        if self.faults is None:
            return lambda: built_in_plant(site, load, weather, self.seed)
        from coolward.plant.faults import read_faults

        schedule = read_faults(self.faults, site)

        def faulty() -> Plant:
            plant = built_in_plant(site, load, weather, self.seed)
            plant.schedule(schedule)
            return plant

        return faulty
