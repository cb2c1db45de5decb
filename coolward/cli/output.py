"""Printing. Names from files and devices stay text, never markup."""

from collections.abc import Iterable, Sequence


def print_json(report: object) -> None:
    from pydantic_core import to_json

    print(to_json(report, inf_nan_mode="null").decode())


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, right: Iterable[int] = ()) -> None:
    """Never wrapped or cut, so that it can be searched and pasted."""
    lines, right = [headers, *rows], set(right)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell.rjust(widths[at]) if at in right else cell.ljust(widths[at]) for at, cell in enumerate(line))
        print("  ".join(cells).rstrip())
