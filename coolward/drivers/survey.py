"""Every point read once, raw beside decoded."""

import asyncio
import math
from contextlib import aclosing
from dataclasses import dataclass

import numpy as np

from coolward.drivers.link import LinkError, Links
from coolward.drivers.readings import Readings
from coolward.site.points import Point
from coolward.site.site import Site


@dataclass(frozen=True)
class Surveyed:
    name: str
    device: str
    address: str
    raw: float
    value: float
    unit: str
    problem: str | None


async def survey(site: Site) -> list[Surveyed]:
    readings, raw = Readings(site), np.full(len(site.points), math.nan)
    silent: dict[int, str] = {}

    async def poll(at: int) -> None:
        device, points = site.devices[at], readings.polled[at]
        link = links.open(device.connection, device.timeout_s, [site.points[point].location for point in points])
        try:
            raw[points] = (await link.poll()).raw
        except LinkError as error:
            silent[at] = str(error)

    async with aclosing(Links()) as links:
        await asyncio.gather(*map(poll, range(len(site.devices))))
    readings.update(slice(None), raw, 0.0)
    values, surveyed = readings.freeze(0.0).values.tolist(), []
    for point, read, value in zip(site.points, raw.tolist(), values, strict=False):
        if not point.write_only:
            problem = silent.get(point.device, _problem(point, read)) if math.isnan(value) else None
            device = site.devices[point.device].name
            surveyed.append(
                Surveyed(point.name, device, point.location.address, read, value, point.dimension.symbol, problem)
            )
    for derived, value in zip(site.derived, values[len(site.points) :], strict=True):
        problem = "it needs a point that has no good reading" if math.isnan(value) else None
        surveyed.append(Surveyed(derived.name, "", "derived", math.nan, value, derived.dimension.symbol, problem))
    return surveyed


def _problem(point: Point, raw: float) -> str:
    if math.isnan(raw):
        return "the device refuses this address, or holds no number there"
    return 'a code for "no value"' if raw in point.no_value_codes else "not a real size: check word_order and address"
