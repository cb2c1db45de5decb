"""Options that several commands share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from coolward.site.errors import BadInput, Mistake

if TYPE_CHECKING:
    from coolward.plant.plant import Plant
    from coolward.site.site import Site

SiteFile = Annotated[Path, Parameter(help="The site file.")]
Json = Annotated[bool, Parameter(help="Print one JSON object.")]
Duration = Annotated[str | None, Parameter(help="Stop after this long, such as 20s or 2h. By default, at Ctrl-C.")]
StateDir = Annotated[
    Path | None,
    Parameter(help="The folder of the journal and hand-back record. By default ~/.local/state/coolward/NAME."),
]


def seconds(option: str, text: str | None) -> float | None:
    from coolward.site.quantities import DURATION, quantity

    try:
        return None if text is None else positive(option, quantity(text, DURATION))
    except Mistake as mistake:
        raise BadInput(f"{option}: {mistake}") from None


def positive(option: str, value: float, most: float = math.inf) -> float:
    if not 0 < value < math.inf or value > most:
        raise BadInput(
            f"{option}: must be above zero{f' and at most {most:g}' if most < math.inf else ''}, not {value:g}."
        )
    return value


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class World:
    """What a simulated plant is and faces."""

    load: Path | None = None
    """A CSV trace of IT load, scaled to the hall. By default, a mild daily cycle."""
    weather: Path | None = None
    """An EPW file. By default, a made-up temperate year."""
    start: str = "07-08"
    """The day of the weather's year to start on, as MM-DD."""
    seed: int = 0
    """Draws whatever the site file does not state, and the noise."""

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
        return lambda: built_in_plant(site, load, weather, self.seed)
