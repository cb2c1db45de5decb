"""What the names in a site file stand for. Tables are checked against this, and keep indices instead of names."""

from collections.abc import Iterable, Mapping
from fnmatch import filter as matching
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from coolward.site import expressions
from coolward.site import quantities as q
from coolward.site.errors import Mistake, suggest
from coolward.site.formula import Derived, Reading, points_of
from coolward.site.points import Point, check_name
from coolward.site.table import located, one_or_many

MOST_DEPTH = 20
MOST_PATTERNS = 1_000
MOST_MENTIONS = 200_000


def find(kind: str, pattern: Any, names: Iterable[str]) -> list[str]:
    """The names that `pattern` stands for: itself, or those that its `*`, `?` and `[...]` match."""
    if not isinstance(pattern, str):
        raise Mistake(f"must be the name of a {kind}, in quotes, not {pattern!r}.")
    if found := [pattern] if pattern in names else matching(names, pattern):
        return found
    raise Mistake(f"there is no {kind} {pattern!r}. {suggest(pattern, names)}")


class Names:
    def __init__(
        self, file: Path, points: Iterable[Point], derived: Mapping[str, Any], tables: Mapping[str, Iterable[str]]
    ) -> None:
        self.file = file
        self.points: list[Point | Derived] = list(points)
        """Read points, then derived ones, each after those that it needs."""
        self._tables = {kind: {name: at for at, name in enumerate(names)} for kind, names in tables.items()}
        self._index = {point.name: at for at, point in enumerate(self.points)}
        self._texts = derived
        self._known = dict.fromkeys([*self._index, *derived])
        self._deriving: list[str] = []
        self._depths: dict[int, int] = {}
        self._patterns = self._mentions = 0
        for name in derived:
            with located(file, f"derived.{name}"):
                if isinstance(self.points[self._point(check_name(name))], Point):
                    raise Mistake("is also the name of a point that is read. Rename one.")

    def indices(self, kind: str, pattern: Any) -> list[int]:
        """Of the zones, units, loops or controls that `pattern` stands for."""
        return [self._tables[kind][name] for name in self._find(kind, pattern, self._tables[kind])]

    def readings(self, pattern: Any) -> list[Reading]:
        found = [self._point(name) for name in self._find("point", pattern, self._known)]
        return [Reading(self.points[at].dimension, at) for at in found]

    def readable(self, written: Any, dimension: q.Dimension | None) -> tuple[int, ...]:
        found = one_or_many(self._sources, written)
        return tuple(self._of_dimension(reading.point, dimension) for reading in found)

    def writable(self, written: Any, dimension: q.Dimension | None) -> tuple[int, ...]:
        found = one_or_many(self.readings, written)
        for point in (self.points[reading.point] for reading in found):
            if not isinstance(point, Point) or not point.location.writable:
                raise Mistake(f"{point.name!r} cannot be written. Name a holding register, coil, output or value.")
        return tuple(self._of_dimension(reading.point, dimension) for reading in found)

    def expression(self, text: Any, dimension: q.Dimension) -> int:
        """The point that holds the value of `text`, which is added if it is more than a name."""
        if not isinstance(text, str):
            raise Mistake(f"must be a point or an expression, in quotes, not {text!r}.")
        formula = expressions.parse(text, self._sources)
        at = formula.point if isinstance(formula, Reading) else self._add(Derived(text, formula))
        return self._of_dimension(at, dimension)

    def _find(self, kind: str, pattern: Any, names: Iterable[str]) -> list[str]:
        """Patterns in templates multiply, so the work is counted."""
        found = find(kind, pattern, names)
        self._patterns += found != [pattern]
        self._mentions += len(found)
        if self._patterns > MOST_PATTERNS or self._mentions > MOST_MENTIONS:
            limit = f"{MOST_PATTERNS:,} patterns or {MOST_MENTIONS:,} uses of names"
            raise Mistake(f"takes the site past the limit of {limit}. Work a shared value out once, in [derived].")
        return found

    def _sources(self, pattern: Any) -> list[Reading]:
        found = self.readings(pattern)
        for point in (self.points[reading.point] for reading in found):
            if isinstance(point, Point) and point.write_only:
                raise Mistake(f"{point.name!r} is write_only. Name a point that can be read.")
        return found

    def _of_dimension(self, at: int, wanted: q.Dimension | None) -> int:
        point = self.points[at]
        if wanted not in (None, point.dimension):
            raise Mistake(f"{point.name!r} is {point.dimension}, but {wanted} belongs here. Check the point's `unit`.")
        return at

    def _point(self, name: str) -> int:
        if name in self._index:
            return self._index[name]
        if name in self._deriving:
            cycle = " -> ".join([*self._deriving[self._deriving.index(name) :], name])
            raise Mistake(f"depends on itself: {cycle}. Break the cycle.")
        self._deriving.append(name)
        _refuse_too_deep(len(self._deriving))
        with located(self.file, f"derived.{name}"):
            formula = expressions.parse(str(self._texts[name]), self._sources)
        self._deriving.pop()
        return self._add(Derived(name, formula))

    def _add(self, derived: Derived) -> int:
        if derived.name not in self._index:
            depth = 1 + max((self._depths.get(at, 0) for at in points_of(derived.formula)), default=0)
            _refuse_too_deep(depth)
            self._depths[len(self.points)] = depth
            self._index[derived.name] = len(self.points)
            self.points.append(derived)
        return self._index[derived.name]


def _refuse_too_deep(depth: int) -> None:
    if depth > MOST_DEPTH:
        raise Mistake(f"is in a chain of derived points longer than the limit of {MOST_DEPTH}. Join some of them.")


def names_of(info: ValidationInfo) -> Names:
    assert isinstance(info.context, Names)
    return info.context


def only[T](found: Iterable[T]) -> T:
    first, *others = found
    if others:
        raise Mistake(f"matches {len(others) + 1} names, and one belongs here. Name it in full.")
    return first


def _one(kind: str) -> BeforeValidator:
    return BeforeValidator(lambda name, info: only(names_of(info).indices(kind, name)))


def _many(kind: str) -> BeforeValidator:
    return BeforeValidator(lambda names, info: one_or_many(lambda name: names_of(info).indices(kind, name), names))


def _expression(dimension: q.Dimension) -> BeforeValidator:
    return BeforeValidator(lambda text, info: names_of(info).expression(text, dimension))


ZoneIndex = Annotated[int, _one("zone")]
LoopIndex = Annotated[int, _one("loop")]
UnitIndices = Annotated[tuple[int, ...], _many("unit")]
ControlIndices = Annotated[tuple[int, ...], _many("control")]

TemperaturePoint = Annotated[int, _expression(q.TEMPERATURE)]
PowerPoint = Annotated[int, _expression(q.POWER)]
PercentPoint = Annotated[int, _expression(q.PERCENT)]
Condition = Annotated[int, _expression(q.PLAIN)]
WritablePoint = Annotated[int, BeforeValidator(lambda name, info: only(names_of(info).writable(name, None)))]
WritablePoints = Annotated[tuple[int, ...], BeforeValidator(lambda names, info: names_of(info).writable(names, None))]
