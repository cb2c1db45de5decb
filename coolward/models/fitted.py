"""Each sensor's temperature, from the site's own history."""

from pathlib import Path

from coolward.models.nameplate import Situation
from coolward.site.site import Site
from coolward.site.snapshot import Floats


class FittedModel:
    limits: tuple[int, ...]
    """The heat limits that it predicts, by their place in `Site.limits`."""

    def advance(self, lags: Floats | None, situation: Situation, in_force: Floats) -> Floats:
        """Its state, `situation.step_s` on, in the OBSERVED case. From None it starts settled."""
        raise NotImplementedError

    def predict(self, lags: Floats, situation: Situation, actions: Floats) -> Floats:
        """[action, case, limit]: the hottest sensor at the end of each case. OBSERVED is now."""
        raise NotImplementedError


def read_model(path: Path, site: Site) -> FittedModel:
    """Raises `BadInput`."""
    raise NotImplementedError
