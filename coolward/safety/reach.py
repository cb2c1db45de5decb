"""What is left of each control's range once the dew point, warm air and compressors have had their say (S4, S5)."""

import math
from collections.abc import Sequence

from coolward.safety.grid import ROUNDING
from coolward.safety.ledger import UNIT_DEW_MARGIN_K, Account, follow_s
from coolward.safety.sensing import Sensed
from coolward.safety.situation import supply_c
from coolward.site.controls import Regulates
from coolward.site.decision import Inputs
from coolward.site.equipment import Role
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot

DEW_MARGIN_K = 2.0
DEW_SLACK_K = 0.5
"""We aim this much higher, so that the dew point has room to drift between polls."""

_SENSORS_DIFFER_K = 0.5
_EMPTY = math.inf, -math.inf


def dew_points_c(site: Site, snapshot: Snapshot) -> list[float]:
    """For each control, the highest that its water meets. NaN if any is unknown, and minus infinity if it meets none.

    Water that only cools another loop through a mixing valve does not enter the hall.
    """
    highest_c = [-math.inf] * len(site.controls)
    for at, control in enumerate(site.controls):
        if control.regulates is Regulates.WATER_TEMPERATURE and any(u.loop == control.loop for u in site.units):
            points = [site.zones[zone].dew_point for zone in site.zones_served[at]]
            dews_c = [math.nan if point is None else snapshot.values.item(point) for point in points]
            highest_c[at] = math.nan if any(map(math.isnan, dews_c)) else max(dews_c)
    return highest_c


def must_warm(account: Account, dew_c: float) -> bool:
    """The water setpoint in force is too near the dew point."""
    floor_c = account.found if math.isnan(dew_c) else dew_c + DEW_MARGIN_K
    return account.in_force < floor_c - ROUNDING


def reach(
    site: Site, at: int, account: Account, dew_c: float, inputs: Inputs, sensed: Sequence[Sensed]
) -> tuple[float, float]:
    """The lowest and the highest value. Where one hangs on a setpoint that is unknown, the range is empty."""
    control, value = site.controls[at], inputs.snapshot.values.item
    low, high = control.min, control.max
    if control.regulates is Regulates.WATER_TEMPERATURE:
        floor_c = account.found if math.isnan(dew_c) else dew_c + DEW_MARGIN_K + DEW_SLACK_K
        settled = inputs.time_s - account.written_s >= follow_s(site, control)
        if settled and account.commanded + control.tolerance < account.in_force <= dew_c + UNIT_DEW_MARGIN_K:
            floor_c = max(floor_c, account.in_force)  # the unit keeps a wider margin of its own
        return _EMPTY if math.isnan(floor_c) else (min(max(low, floor_c), high), high)
    if control.regulates is Regulates.STANDBY:
        if inputs.time_s - account.changed_s < (control.min_run_s if account.last_seen else control.min_rest_s):
            return account.last_seen, account.last_seen
        return (low if math.isnan(account.found) else account.found), high  # one that we found running runs on
    if control.regulates.of_airflow:
        inlets_c = [
            seen.high
            for (zone, limit), seen in zip(site.limits, sensed, strict=True)
            if zone in site.zones_served[at] and limit.role in (Role.INLET, Role.ROOM) and not math.isnan(seen.high)
        ]
        warm_c = max(inlets_c, default=math.inf) + _SENSORS_DIFFER_K
        for unit in (site.units[unit] for unit in control.units):
            blows = unit.running is None or value(unit.running) != 0
            if blows and supply_c(unit, inputs.snapshot) > warm_c:
                return _EMPTY if math.isnan(account.in_force) else (low, min(high, max(low, account.in_force)))
    return low, high
