"""A checked expression, and its value. NaN stands for "unknown", and spreads unless logic settles the answer."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from coolward.site.air import dew_point_c
from coolward.site.quantities import Dimension


@dataclass(frozen=True, slots=True)
class Reading:
    dimension: Dimension
    point: int


@dataclass(frozen=True, slots=True)
class Constant:
    dimension: Dimension
    value: float


@dataclass(frozen=True, slots=True)
class Operation:
    dimension: Dimension
    name: str
    operands: tuple[Formula, ...]
    gain: float = 1.0
    """Brings a product to its inside unit: volts times amps to kW."""


type Formula = Reading | Constant | Operation


@dataclass(frozen=True)
class Derived:
    """A point that is worked out from others."""

    name: str
    formula: Formula

    @property
    def dimension(self) -> Dimension:
        return self.formula.dimension


def _known(function: Callable[..., float]) -> Callable[..., float]:
    return lambda *values: math.nan if any(map(math.isnan, values)) else float(function(*values))


def _any(*values: float) -> float:
    if any(abs(value) > 0 for value in values):
        return 1.0
    return math.nan if any(map(math.isnan, values)) else 0.0


def _all(*values: float) -> float:
    if 0 in values:
        return 0.0
    return math.nan if any(map(math.isnan, values)) else 1.0


_OPERATIONS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda above, below: above / below if below else math.nan,
    "==": _known(math.isclose),
    "!=": _known(lambda left, right: not math.isclose(left, right)),
    "<": _known(operator.lt),
    "<=": _known(operator.le),
    ">": _known(operator.gt),
    ">=": _known(operator.ge),
    "not": _known(operator.not_),
    "any": _any,
    "all": _all,
    "abs": abs,
    "sum": lambda *values: sum(values),
    "mean": lambda *values: sum(values) / len(values),
    "min": _known(lambda *values: min(values)),
    "max": _known(lambda *values: max(values)),
    "dewpoint": dew_point_c,
}


def evaluate(formula: Formula, values: Sequence[float]) -> float:
    if isinstance(formula, Reading):
        return values[formula.point]
    if isinstance(formula, Constant):
        return formula.value
    return formula.gain * _OPERATIONS[formula.name](*[evaluate(operand, values) for operand in formula.operands])


def points_of(formula: Formula) -> set[int]:
    if isinstance(formula, Operation):
        return set().union(*map(points_of, formula.operands))
    return {formula.point} if isinstance(formula, Reading) else set()
