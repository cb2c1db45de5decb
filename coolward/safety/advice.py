"""M2: in `advise`, a move that safety does not ask for waits for a person."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

from coolward.safety.planner import Plan, Poll
from coolward.site.decision import Advice

PERIODS_TO_EXPIRE = 5

type Wanted = Callable[[int], float]


class Advised(NamedTuple):
    plan: Plan
    waiting: Advice | None = None
    approved: bool = False


def advise(
    waiting: Advice | None, poll: Poll, wanted: Wanted | None, plan: Callable[[Wanted | None], Plan], period_s: float
) -> Advised:
    """A proposal stands until it expires, so that a person has time to read it."""
    time_s, unasked = poll.inputs.time_s, plan(None)
    if unasked.writes or unasked.binding:
        return Advised(unasked)  # it was made for a hall that needed no help
    if waiting and time_s > waiting.expires_s:
        waiting = None
    if waiting and waiting.id in poll.inputs.approved:
        moves = dict(waiting.moves)
        granted = plan(lambda at: moves.get(at, poll.in_force.item(at)))
        return Advised(granted._replace(reason=f"proposal {waiting.id} is approved; {granted.reason}"), approved=True)
    if wanted and not waiting and (offered := tuple((write.control, write.value) for write in plan(wanted).writes)):
        # Not a count, which a restart would repeat.
        name = f"{zlib.crc32(repr((time_s, offered)).encode()) % 1_000_000:06}"
        waiting = Advice(name, offered, time_s + PERIODS_TO_EXPIRE * period_s)
    if waiting:
        unasked = unasked._replace(reason=f"{unasked.reason}; proposal {waiting.id} waits for approval")
    return Advised(unasked, waiting)
