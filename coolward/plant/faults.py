"""The faults that a plant can be put through, and the file that schedules them. docs/faults.md explains each."""

import math
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from coolward.plant.bms import SANE
from coolward.site import quantities as q
from coolward.site.errors import Mistake, suggest
from coolward.site.names import ControlIndices, Names, UnitIndices, names_of
from coolward.site.points import Point
from coolward.site.site import Site
from coolward.site.table import Percent, Period, Seconds, Table, located, one_or_many, read_toml

MOST_FAULTS = 1_000


class _SiteNames(Names):
    """Of a site that is already loaded. Derived points are left out, because no device holds them."""

    def __init__(self, site: Site) -> None:
        kinds = ("point", "device", "unit", "loop", "control")
        super().__init__(site.file, (), {}, {kind: [one.name for one in getattr(site, f"{kind}s")] for kind in kinds})
        self.site = site


def _site_of(info: ValidationInfo) -> Site:
    assert isinstance(info.context, _SiteNames)
    return info.context.site


def _named(kind: str) -> BeforeValidator:
    return BeforeValidator(lambda names, info: one_or_many(lambda name: names_of(info).indices(kind, name), names))


def _in_dimension_of_targets(text: Any, info: ValidationInfo, *, difference: bool = False) -> float:
    site, (number, unit) = _site_of(info), q.split(text)
    targets = [(site.points[at].name, site.points[at].dimension) for at in info.data.get("points", ())]
    targets += [(site.controls[at].name, site.controls[at].regulates.dimension) for at in info.data.get("controls", ())]
    for name, dimension in targets:
        wanted = dimension.difference if difference else dimension
        if wanted != (unit.dimension.difference if difference else unit.dimension):
            example = f"{number:g} {wanted.symbol}".strip()
            raise Mistake(f'{text!r} is {unit.dimension}, but {name!r} takes {wanted}. Write it like "{example}".')
    if abs(value := number * unit.gain + (0.0 if difference else unit.offset)) > 1e12:
        raise Mistake(f"{text!r} is out of all proportion. Check the number and its unit.")
    return value


def _setpoint(text: Any, info: ValidationInfo) -> float:
    """Unlike a faulty reading, it must be plausible."""
    value = _in_dimension_of_targets(text, info)
    least, most = SANE.get(dimension := q.split(text)[1].dimension, (value, value))
    if not least <= value <= most:
        raise Mistake(f"{text!r} is outside {least:g} to {most:g} {dimension.symbol}. Check the number and its unit.")
    return value


_Reading = Annotated[float, BeforeValidator(lambda text, info: _in_dimension_of_targets(text, info))]
_Error = Annotated[float, BeforeValidator(lambda text, info: _in_dimension_of_targets(text, info, difference=True))]
_Setpoint = Annotated[float, BeforeValidator(_setpoint)]


class Fault(Table):
    kind: str
    start_s: Seconds = 0.0
    duration_s: Period = math.inf


class SensorFault(Fault):
    points: Annotated[tuple[int, ...], _named("point")]

    @field_validator("points")
    @classmethod
    def _can_be_read(cls, points: tuple[int, ...], info: ValidationInfo) -> tuple[int, ...]:
        if readable := tuple(at for at in points if not _site_of(info).points[at].write_only):
            return readable
        raise Mistake("names only points that are write_only. Name one that can be read.")


class Stuck(SensorFault):
    value: _Reading | None = None


class Drift(SensorFault):
    by: _Error
    over_s: Seconds = 0.0


class Spike(SensorFault):
    by: _Error
    every_s: Period | None = None
    """On average. Without it, there is one spike."""
    lasting_s: Period | None = None


def no_value_code(point: Point) -> float | None:
    """The raw value by which `point` says that it has none."""
    least, most = point.location.span
    codes = [code for code in (*point.invalid, *reversed(point.no_value_codes)) if least <= code <= most]
    return codes[0] if codes else None if point.location.whole else math.nan


class NoValue(SensorFault):
    @model_validator(mode="after")
    def _has_a_code(self, info: ValidationInfo) -> Self:
        for point in (_site_of(info).points[at] for at in self.points):
            if no_value_code(point) is None:
                mend = 'Give it `invalid` in the site file, or use the kind "dropout".'
                raise Mistake(f'{point.name!r} has no code for "no value". {mend}', "points")
        return self


class Dropout(SensorFault):
    pass


class Trip(Fault):
    units: UnitIndices


class LostCapacity(Fault):
    units: UnitIndices
    remaining_pct: Percent


class IgnoredSetpoint(Fault):
    controls: ControlIndices
    units: UnitIndices = ()
    """By default, all under each control."""
    value: _Setpoint | None = None

    @model_validator(mode="after")
    def _units_are_under_the_controls(self, info: ValidationInfo) -> Self:
        site = _site_of(info)
        steered = {unit for at in self.controls for unit in site.controls[at].units}
        for unit in self.units:
            if unit not in steered:
                mend = "Name a control that lists it, or leave `units` out."
                raise Mistake(f"{site.units[unit].name!r} is under none of these controls. {mend}", "units")
        return self


class ChillerLoss(Fault):
    loops: Annotated[tuple[int, ...], _named("loop")]
    remaining_pct: Percent = 0.0


class LoadStep(Fault):
    to_pct: Percent


class Override(Fault):
    controls: ControlIndices
    value: _Setpoint


class DeviceFault(Fault):
    devices: Annotated[tuple[int, ...], _named("device")]


class SlowLink(DeviceFault):
    delay_s: Period


class LossyLink(DeviceFault):
    loss_pct: Percent


class DeadLink(DeviceFault):
    pass


class Reboot(DeviceFault):
    duration_s: Period = 60.0


KINDS: dict[str, type[Fault]] = {
    "stuck": Stuck,
    "drift": Drift,
    "spike": Spike,
    "no-value": NoValue,
    "dropout": Dropout,
    "trip": Trip,
    "lost-capacity": LostCapacity,
    "ignored-setpoint": IgnoredSetpoint,
    "chiller-loss": ChillerLoss,
    "load-step": LoadStep,
    "override": Override,
    "slow-link": SlowLink,
    "lossy-link": LossyLink,
    "dead-link": DeadLink,
    "reboot": Reboot,
}

type Schedule = tuple[Fault, ...]


class _Outline(Table):
    faults: tuple[dict[str, Any], ...]

    @field_validator("faults", mode="before")
    @classmethod
    def _is_a_short_list(cls, faults: Any) -> Any:
        if not isinstance(faults, list):
            raise Mistake("must be a list of tables. Head each fault with [[faults]], in double brackets.")
        if len(faults) > MOST_FAULTS:
            raise Mistake(f"has more than the limit of {MOST_FAULTS:,}. Let one fault name several targets.")
        return faults


def read_faults(path: Path, site: Site) -> Schedule:
    """Raises `BadInput` with the file, the key and the mend."""
    written, names = read_toml(path), _SiteNames(site)
    with located(path):
        tables = _Outline.model_validate(written).faults
    return tuple(_checked(path, f"faults[{n}]", table, names) for n, table in enumerate(tables, 1))


def fault(site: Site, kind: str, **keys: object) -> Fault:
    """One fault, from the keys that a file would give it. Raises `BadInput`."""
    return _checked(site.file, "fault", {"kind": kind, **keys}, _SiteNames(site))


def _checked(file: Path, key: str, table: dict[str, Any], names: _SiteNames) -> Fault:
    with located(file, key):
        if "kind" not in table:
            raise Mistake(f"is missing. Use one of: {', '.join(KINDS)}.", "kind")
        if (kind := str(table["kind"])) not in KINDS:
            raise Mistake(f"{kind!r} is not a kind of fault. {suggest(kind, KINDS)}", "kind")
        return KINDS[kind].model_validate(table, context=names)
