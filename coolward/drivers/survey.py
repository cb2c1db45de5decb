"""Every point read and judged, raw beside decoded. Nothing here writes."""

import asyncio
import math
from contextlib import aclosing, suppress
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from coolward.drivers.diagnosis import Case, Cause, Diagnosis, Examiner, is_noise
from coolward.drivers.expectations import expectations, shared_addresses, swapped_sensors, used_points, written_points
from coolward.drivers.link import LinkError, Links
from coolward.drivers.readings import Readings
from coolward.site.formula import points_of
from coolward.site.points import Point
from coolward.site.site import Site
from coolward.site.snapshot import Quality

# A device that pushes its values has none at first.
_FIRST_VALUE_WAIT_S, _REPOLL_S = 5.0, 0.25
_EXPLAINING_S = 10.0
"""For all the bad points of one device."""


class Verdict(StrEnum):
    GOOD = "good"
    DOUBTFUL = "doubtful"
    BAD = "bad"
    STALE = "stale"
    IMPLAUSIBLE = "implausible"
    TRIPPED = "tripped"
    MASKED = "masked"
    SHARED = "shared"


@dataclass(frozen=True)
class Surveyed:
    name: str
    device: str
    address: str
    raw: float
    reading: float
    """In the point's own unit, as its panel shows it."""
    reading_unit: str
    value: float
    """As coolward takes it: NaN if it is bad or stale."""
    unit: str
    age_s: float
    verdict: Verdict
    problem: str | None
    causes: tuple[Cause, ...]
    likely: bool
    used: bool
    fails: bool


async def survey(site: Site) -> list[Surveyed]:
    async with aclosing(Links()) as links:
        return await _Survey(site, links).run()


class _Survey:
    def __init__(self, site: Site, links: Links) -> None:
        self._site, self._readings = site, Readings(site)
        self._points = site.points + site.derived
        self._links = [
            links.open(device.connection, device.timeout_s, [site.points[at].location for at in points])
            for device, points in zip(site.devices, self._readings.polled, strict=True)
        ]
        self._raw = np.full(len(self._points), math.nan)
        self._silent: dict[int, str] = {}
        self._findings: dict[int, tuple[Verdict, str]] = {}
        self._diagnoses: dict[int, Diagnosis] = {}

    async def run(self) -> list[Surveyed]:
        site, devices = self._site, range(len(self._site.devices))
        await asyncio.gather(*map(self._poll, devices))
        self._snapshot = self._readings.freeze(0.0)
        self._values: list[float] = self._snapshot.values.tolist()
        self._expected = expectations(site, self._values)
        for at, point in enumerate(self._points):
            if finding := self._judge_read(at, point) if isinstance(point, Point) else self._judge_derived(at):
                self._findings[at] = finding
        self._judge_pairs()
        for interlock in site.interlocks:
            if abs(self._values[interlock.when]) > 0:
                problem = f"trips an interlock now ({interlock.then}): if all is well on site, check its sense"
                self._findings[interlock.when] = Verdict.TRIPPED, problem

        written: list[list[int]] = [[] for _ in devices]
        for at in sorted(written_points(site)):
            if not (point := site.points[at]).write_only or point.location.commandable:
                written[point.device].append(at)
        await asyncio.gather(*(self._examine(at, written[at]) for at in devices if at not in self._silent))
        used, unread = used_points(site), {at for at, point in enumerate(site.points) if point.write_only}
        shown = (at for at in range(len(self._points)) if at not in unread or at in self._findings)
        return [self._surveyed(at, at in used) for at in shown]

    async def _poll(self, device: int) -> None:
        if not (points := self._readings.polled[device]).size:
            return
        link, wait_s = self._links[device], min(_FIRST_VALUE_WAIT_S, self._site.devices[device].max_age_s)
        try:
            raw, age_s = await link.poll()
            for _ in range(round(wait_s / _REPOLL_S)):
                if np.isfinite(age_s).all():
                    break
                await asyncio.sleep(_REPOLL_S)
                raw, age_s = await link.poll()
        except LinkError as error:
            self._silent[device] = str(error)
        else:
            self._raw[points] = raw
            self._readings.update(points, raw, -age_s)

    def _judge_read(self, at: int, point: Point) -> tuple[Verdict, str] | None:
        raw = self._raw.item(at)
        if point.write_only:
            return None
        if point.device in self._silent:
            return Verdict.BAD, self._silent[point.device]
        if self._snapshot.quality[at] == Quality.STALE:
            if math.isinf(self._snapshot.age_s[at]):
                return Verdict.STALE, "no value has come: check the address, and that its source is sending"
            most_s = self._site.devices[point.device].max_age_s
            return Verdict.STALE, f"older than {most_s:g} s: check its source and its clock, or raise `stale_after`"
        if math.isnan(raw):
            return Verdict.BAD, "the device refuses this address, or holds no number there"
        if raw in point.no_value_codes:
            return Verdict.BAD, 'a code for "no value"'
        if math.isnan(self._values[at]) or is_noise(point, raw):
            return Verdict.BAD, "not a size that an instrument reports"
        return self._judge_value(at)

    def _judge_derived(self, at: int) -> tuple[Verdict, str] | None:
        """It is not blamed for a fault that one of its inputs already has."""
        inputs = sorted(points_of(self._site.derived[at - len(self._site.points)].formula))
        faulty = [one for one in inputs if one in self._findings and self._findings[one][0] != Verdict.DOUBTFUL]
        names = [self._site.point_names[one] for one in faulty or inputs]
        named = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        if math.isnan(self._values[at]):
            return Verdict.BAD, f"needs {named}" if faulty else f"cannot be worked out from {named}"
        if finding := self._judge_value(at):
            return finding[0], f"follows from {named}" if faulty else f"{finding[1]}; it comes from {named}"
        return None

    def _judge_value(self, at: int) -> tuple[Verdict, str] | None:
        role, possible, _, wanted = self._expected[at]
        value, dimension = self._values[at], self._points[at].dimension
        if not possible.holds(value):
            return Verdict.IMPLAUSIBLE, f"expected {possible.show(dimension)} for {role}"
        if not wanted.holds(value):
            return Verdict.DOUBTFUL, f"may be true, but should be {wanted.show(dimension)} for {role}"
        return None

    def _judge_pairs(self) -> None:
        """Of readings that would each pass alone."""
        names = self._site.point_names
        sound = {*range(len(names))} - {
            at for at, (verdict, _) in self._findings.items() if verdict != Verdict.DOUBTFUL
        }
        for supply, back in swapped_sensors(self._site, self._values):
            if {supply, back} <= sound:
                problem = f"is well above its return, {names[back]}: if the unit is running, the two may be swapped"
                self._findings[supply] = Verdict.DOUBTFUL, problem
        places = {name: at for at, name in enumerate(names)}
        for (earlier, later), fails in shared_addresses(self._site).items():
            if fails and {places[earlier.name], places[later.name]} <= sound:
                problem = f"overlaps {earlier.name}, another sensor: give each its own address"
                self._findings[places[later.name]] = Verdict.SHARED, problem

    async def _examine(self, device: int, written: list[int]) -> None:
        points: list[int] = self._readings.polled[device].tolist()
        verdicts = {at: self._findings[at][0] for at in points if at in self._findings}
        unread = [at for at, verdict in verdicts.items() if verdict in (Verdict.BAD, Verdict.STALE)]
        for at in written:
            await self._explain(at)
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXPLAINING_S):
                for at in sorted({*unread} - {*written}):
                    await self._explain(at)
        if verdicts:
            cases = {at: Case(self._site.points[at], self._raw.item(at), self._expected[at]) for at in points}
            bad = [at for at, verdict in verdicts.items() if verdict in (Verdict.BAD, Verdict.IMPLAUSIBLE)]
            doubtful = [at for at, verdict in verdicts.items() if verdict == Verdict.DOUBTFUL]
            self._diagnoses |= await Examiner(self._links[device], cases).diagnose(bad, doubtful)

    async def _explain(self, at: int) -> None:
        point = self._site.points[at]
        verdict, problem = self._findings.get(at, (Verdict.GOOD, ""))
        try:
            why = await self._links[point.device].explain(point.location)
        except LinkError as error:
            self._findings.setdefault(at, (Verdict.DOUBTFUL, f"cannot tell if a write would take effect: {error}"))
            return
        if why and verdict in (Verdict.GOOD, Verdict.DOUBTFUL):
            self._findings[at] = Verdict.MASKED, why
        elif why:
            self._findings[at] = verdict, why if math.isnan(self._raw[at]) else f"{problem}; {why}"

    def _surveyed(self, at: int, used: bool) -> Surveyed:
        point, raw, value = self._points[at], self._raw.item(at), self._values[at]
        verdict, problem = self._findings.get(at, (Verdict.GOOD, None))
        causes, likely = self._diagnoses.get(at, Diagnosis())
        return Surveyed(
            name=point.name,
            device=self._site.devices[point.device].name if isinstance(point, Point) else "",
            address=point.location.address if isinstance(point, Point) else "derived",
            raw=raw,
            reading=raw * point.scale if isinstance(point, Point) else value,
            reading_unit=point.unit if isinstance(point, Point) else point.dimension.symbol,
            value=value,
            unit=point.dimension.symbol,
            age_s=self._snapshot.age_s.item(at),
            verdict=verdict,
            problem=problem,
            causes=causes,
            likely=likely,
            used=used,
            fails=used and verdict not in (Verdict.GOOD, Verdict.DOUBTFUL),
        )
