"""The BMS's half of H5: what it must do when the heartbeat stops, as steps and in plain words."""

from dataclasses import dataclass
from enum import StrEnum

from coolward.site.controls import Control, Heartbeat, Step
from coolward.site.errors import BadInput
from coolward.site.site import Site


class Deed(StrEnum):
    RELINQUISH = "relinquish"
    RESTORE = "restore"
    WRITE = "write"


@dataclass(frozen=True)
class TakeBackStep:
    deed: Deed
    point: int
    raw: float | None = None


def take_back(site: Site) -> list[TakeBackStep]:
    """In order. Our priorities go first, because they could mask the BMS's own writes."""
    setpoints = [at for control in site.controls for at in control.points]
    requests = [loop.requests for loop in site.loops if loop.requests is not None]
    sequenced = [step.point for each in site.controls for step in each.acquire + each.commit + each.release]
    written = dict.fromkeys(setpoints + requests + sequenced)
    held = [at for at in written if site.points[at].location.commandable]
    steps = [TakeBackStep(Deed.RELINQUISH, at) for at in held]
    steps += [TakeBackStep(Deed.RESTORE, at) for at in setpoints if at not in held]
    steps += [TakeBackStep(Deed.WRITE, at, 0) for at in requests if at not in held]
    for sequences in [control.commit for control in site.controls], [_letting_go(control) for control in site.controls]:
        steps += [TakeBackStep(Deed.WRITE, *step) for sequence in dict.fromkeys(sequences) for step in sequence]
    return steps


def _letting_go(control: Control) -> tuple[Step, ...]:
    """Without a sequence of its own, each enable is turned the other way."""
    return control.release or tuple(Step(at, float(not raw)) for at, raw in control.acquire)


def heartbeat_of(site: Site) -> Heartbeat:
    if site.heartbeat is None:
        mend = 'Add one with the point that the BMS will watch, or kind = "none" if nothing can watch one.'
        raise BadInput(f"{site.file}: heartbeat: is missing. {mend}")
    return site.heartbeat


def plain(text: str) -> str:
    """A user's words, on one line and unable to steer a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def place(site: Site, at: int) -> str:
    point = site.points[at]
    return plain(f"{point.name} ({site.devices[point.device].connection.url}, {point.location.address})")


def scale(site: Site, at: int) -> str:
    """How to read a setpoint's raw value, in the unit that the device uses."""
    point, control = site.points[at], next(control for control in site.controls if at in control.points)
    raw = point.raw(control.safe if control.as_found is None else control.as_found)
    count, example = (plain(f"{counts * point.scale:g} {point.unit}".strip()) for counts in (1, raw))
    return f"One raw count is {count}: for example, {raw:.7g} is {example}."


def priority(site: Site, at: int) -> int | None:
    return getattr(site.devices[site.points[at].device].connection, "priority", None)


def in_words(site: Site, step: TakeBackStep) -> str:
    where = place(site, step.point)
    match step.deed:
        case Deed.RELINQUISH:
            return f"Write NULL at priority {priority(site, step.point)} to {where}."
        case Deed.RESTORE:
            return f"Put the site's own setpoint back in {where}. {scale(site, step.point)}"
        case Deed.WRITE:
            return f"Write raw value {step.raw:.15g} to {where}."


def sequence_of_operation(site: Site) -> dict[str, list[str]]:
    """Clauses, by heading. Raises `BadInput`."""
    beat = heartbeat_of(site)
    steps = take_back(site)
    worded = [in_words(site, step) for step in steps]
    if beat.kind == "none":
        return {
            "No watchdog": [
                "The site file says that nothing watches a heartbeat, so there is no logic to add.",
                "If coolward's computer or network fails, its last setpoints stay until a person changes them. It "
                "therefore writes only setpoints that would be safe for ever at rated load, and saves less.",
                'To lift that limit, give [heartbeat] kind = "counter", a point and a timeout, and print this again.',
            ],
            "To take control back by hand, in this order": worded,
        }
    timeout, points = f"{beat.timeout_s:g} s", [place(site, at) for at in beat.points]
    if beat.kind == "refresh":
        sends = f"writes raw value {beat.raw(0):.15g}"
        watching = [
            "Each device's own timer is the watchdog, so there is no logic to add to the BMS.",
            f"Enable that timer in each device, so that it runs out {timeout} after the last write.",
            "Nothing else shall write these points: another writer would keep the timer alive.",
        ]
        heading = "When its timer runs out, each device shall by itself do the equal of its own steps here"
    else:
        sends = "writes 0 and 1 in turn" if beat.kind == "toggle" else "writes the next number, from 1 to 30,000,"
        watching = [
            f"The heartbeat is lost when any of these points has not changed for {timeout}. Watch for a change, not "
            "for a write or a value. Start timing when the controller starts.",
            "Run this logic in a controller that does not depend on coolward's computer.",
            "Show the loss to the operator. It is also how a deliberate release looks.",
        ]
        heading = "Once each time the heartbeat is lost, the BMS shall, in this order"
    afterwards = [
        "The equipment's own setpoints shall be ones that hold the site at rated load.",
        "Fire and other life-safety sequences come first. While one is active, these steps shall wait.",
        "The equipment's own sequences shall then run, until coolward takes control again. That needs no reset.",
    ]
    if any(step.deed is Deed.RELINQUISH for step in steps):
        afterwards += [
            "Nothing else shall use coolward's priority. Leave every other priority alone, above all the operator's 8.",
            "An object with no priority array takes no NULL: write the BMS's own value to it. Set priority_array = "
            "false on that point in the site file, and print this again.",
        ]
    return {
        "Heartbeat": [
            f"While it has control, coolward {sends} every {site.poll_period_s:g} s to {'; '.join(points)}.",
            "Keep the heartbeat in volatile memory, which frequent writes do not wear out.",
            *watching,
        ],
        heading: worded,
        "Conditions": afterwards,
        "Acceptance": [
            f"With a setpoint moved, unplug coolward's network. {timeout} later, the steps above shall run. "
            "`coolward drill` times this."
        ],
    }
