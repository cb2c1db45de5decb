"""Errors that are the user's to mend."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class BadInput(Exception):
    """Its message names the file, the place and the mend. The command line prints it and exits with 2."""


class Mistake(ValueError):
    """A wrong value in a table. `key` leads from the table to it; whoever read the table adds the file."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def suggest(word: str, known: Iterable[str]) -> str:
    """The mend for a name that does not exist."""
    names = list(known)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]!r}?"
    if not names:
        return "Define it first."
    return f"Use one of: {', '.join(names[:15])}{', ...' if len(names) > 15 else '.'}"


def read_text(path: Path, *, most_mb: int) -> str:
    """The text of a user's file, or `BadInput`."""
    try:
        if path.stat().st_size > most_mb * 1_000_000:
            raise BadInput(f"{path}: is larger than the limit of {most_mb} MB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        mend = 'In Excel, save it as "CSV UTF-8".' if path.suffix.lower() == ".csv" else "Save it as UTF-8."
        raise BadInput(f"{path}: is not UTF-8 text (byte {error.start}). {mend}") from None
    except ValueError:
        raise BadInput(f"{str(path)!r}: is not a file name. Remove its control characters.") from None
