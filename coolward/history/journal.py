"""Every step's inputs and decision, in SQLite. The control loop never waits for the disk unless it chooses to (G5)."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from compression.zstd import ZstdError
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from queue import Empty, Full, Queue, ShutDown
from typing import Any, NamedTuple

from coolward.history import records
from coolward.site.decision import Decision, Inputs
from coolward.site.errors import BadInput
from coolward.site.site import Mode, Site

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"CoWd")
CLOSE_WITHIN_S = 3.0
LOCK_WAIT_S = 1.0
MOST_WAITING_ROWS = 5000
MOST_WAITING_READINGS = 2_000_000  # 34 MB of snapshots

_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (
    run INTEGER PRIMARY KEY, utc_s REAL NOT NULL, version TEXT NOT NULL, mode TEXT NOT NULL,
    site_digest TEXT NOT NULL, policy_digest TEXT NOT NULL, points TEXT NOT NULL, controls TEXT NOT NULL
) STRICT;
CREATE TABLE cycles (
    run INTEGER NOT NULL REFERENCES runs, step INTEGER NOT NULL, utc_s REAL NOT NULL, time_s REAL NOT NULL,
    snapshot BLOB NOT NULL, inputs TEXT NOT NULL, decision TEXT NOT NULL, PRIMARY KEY (run, step)
) STRICT;
CREATE TABLE gaps (
    run INTEGER NOT NULL REFERENCES runs, first_step INTEGER NOT NULL, last_step INTEGER NOT NULL,
    after_utc_s REAL NOT NULL, before_utc_s REAL NOT NULL, reason TEXT NOT NULL
) STRICT;
CREATE TABLE events (utc_s REAL NOT NULL, kind TEXT NOT NULL, detail TEXT NOT NULL) STRICT;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(frozen=True, slots=True)
class _Row:
    step: int
    utc_s: float
    inputs: Inputs
    decision: Decision
    durable: bool
    stored: Future[bool]


class Journal:
    """One run. `append` and `close` are for one thread; another does the writing."""

    def __init__(self, path: Path, site: Site, mode: Mode, policy_digest: str) -> None:
        """Raises `BadInput` if the file cannot be written, is another program's, or has a newer format."""
        self._path = path
        names = json.dumps(site.point_names), json.dumps([control.name for control in site.controls])
        self._about = time.time(), version("coolward"), mode.value, site.digest, policy_digest, *names
        self.set_aside: Path | None = None
        """Where a corrupt journal was moved to."""
        self.error: str | None = None
        """Why the latest rows could not be stored; None once writing works again."""
        self._db: sqlite3.Connection | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._start()
            except sqlite3.Error as error:
                if not _is_corruption(error):
                    raise
                self._set_aside()
                self._start()
        except (sqlite3.Error, OSError) as error:
            raise BadInput(f"{path}: cannot be written: {error}. Check its folder's permissions and space.") from None
        self._steps = 0
        self._events: list[tuple[float, str, str]] = []
        self._last_step, self._last_utc_s = -1, self._about[0]
        self._queue: Queue[_Row] = Queue(min(MOST_WAITING_ROWS, MOST_WAITING_READINGS // len(site.point_names)))
        self._writer = threading.Thread(target=self._write_until_closed, name="journal", daemon=True)
        self._writer.start()

    def append(self, inputs: Inputs, decision: Decision, utc_s: float, *, durable: bool) -> Future[bool]:
        """Never blocks or raises. Gives True once the row is committed (if `durable`, synced), or else False."""
        stored: Future[bool] = Future()
        stored.set_running_or_notify_cancel()  # a caller who stops waiting cannot cancel the row
        step, self._steps = self._steps, self._steps + 1
        try:
            self._queue.put_nowait(_Row(step, utc_s, inputs, decision, durable, stored))
        except Full, ShutDown:
            stored.set_result(False)
        return stored

    def note(self, utc_s: float, kind: str, detail: dict[str, Any]) -> None:
        """Record an alarm, an operator's action or the like. Never blocks."""
        self._events.append((utc_s, kind, json.dumps(detail, default=str)))

    def _store_events(self, db: sqlite3.Connection) -> None:
        while self._events:
            db.execute("INSERT INTO events VALUES (?, ?, ?)", self._events.pop(0))

    def close(self) -> None:
        """Store what is waiting, or give up on it after a few seconds."""
        self._queue.shutdown()
        self._writer.join(CLOSE_WITHIN_S)
        for row in self._waiting():
            row.stored.set_result(False)

    def _start(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, timeout=LOCK_WAIT_S, check_same_thread=False)
        try:
            new = not _holds_journal(db, self._path)
            db.execute("PRAGMA journal_mode = WAL")
            if new:
                db.executescript(_SCHEMA)
            # The page that the next row goes to. A check of every page would take minutes on a year's journal.
            db.execute("SELECT decision FROM cycles ORDER BY rowid DESC LIMIT 1").fetchall()
            with db:
                self._run = db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", self._about).lastrowid
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def _set_aside(self) -> None:
        if self._db:
            self._db.close()
            self._db = None
        aside = self._path.with_name(f"{self._path.name}.corrupt-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
        for suffix in "-wal", "-shm", "":
            with suppress(FileNotFoundError):
                Path(f"{self._path}{suffix}").rename(f"{aside}{suffix}")
        self.set_aside = aside

    def _waiting(self) -> Iterator[_Row]:
        with suppress(Empty, ShutDown):
            for _ in range(self._queue.qsize()):
                yield self._queue.get_nowait()

    def _write_until_closed(self) -> None:
        with suppress(ShutDown):
            while True:
                batch = [self._queue.get(), *self._waiting()]
                stored = self._try_to_store(batch)
                for row in batch:
                    row.stored.set_result(stored)
        if self._db:
            with closing(self._db) as db, suppress(sqlite3.Error), db:
                self._store_events(db)
                self._note_gap(db, self._last_step, self._last_utc_s, self._steps, time.time())

    def _try_to_store(self, batch: list[_Row]) -> bool:
        try:
            self._store(self._db or self._start(), batch)
        except Exception as error:  # whatever it was, the writer must live to try the next batch
            self.error = str(error)
            if _is_corruption(error):
                with suppress(OSError, sqlite3.Error):
                    self._set_aside()
            return False
        self.error = None
        return True

    def _store(self, db: sqlite3.Connection, batch: list[_Row]) -> None:
        cycles = [
            (self._run, row.step, row.utc_s, row.inputs.time_s, *records.encode(row.inputs, row.decision))
            for row in batch
        ]
        # In WAL mode FULL syncs each commit, and NORMAL only the checkpoints.
        db.execute(f"PRAGMA synchronous = {'FULL' if any(row.durable for row in batch) else 'NORMAL'}")
        step, utc_s = self._last_step, self._last_utc_s
        with db:
            db.executemany("INSERT INTO cycles VALUES (?, ?, ?, ?, ?, ?, ?)", cycles)
            self._store_events(db)
            for row in batch:
                self._note_gap(db, step, utc_s, row.step, row.utc_s)
                step, utc_s = row.step, row.utc_s
        self._last_step, self._last_utc_s = step, utc_s

    def _note_gap(
        self, db: sqlite3.Connection, after: int, after_utc_s: float, before: int, before_utc_s: float
    ) -> None:
        """Record the steps between two that were stored, if there are any."""
        if before > after + 1:
            gap = self._run, after + 1, before - 1, after_utc_s, before_utc_s, self.error or "the disk was too slow"
            db.execute("INSERT INTO gaps VALUES (?, ?, ?, ?, ?, ?)", gap)


def _is_corruption(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _holds_journal(db: sqlite3.Connection, path: Path) -> bool:
    """False for an empty database. Raises `BadInput` for one that we may not touch."""
    owner, found, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (owner or found or tables):
        return False
    if owner != APPLICATION_ID:
        raise BadInput(f"{path}: is another program's database, not a journal. Move it, or use another state folder.")
    if found > FORMAT:
        mend = "Upgrade coolward, or use another state folder."
        raise BadInput(f"{path}: has journal format {found}, and this version knows only {FORMAT}. {mend}")
    return True


class Run(NamedTuple):
    number: int
    points: list[str]
    controls: list[str]
    """By name, in the order of the run's snapshots and setpoints."""


def read_runs(path: Path) -> list[Run]:
    """Oldest first, and at least one. Raises `BadInput`."""
    with _reading(path) as db:
        query = "SELECT run, points, controls FROM runs ORDER BY run"
        rows = db.execute(query).fetchall() if _holds_journal(db, path) else []
        if not rows:
            raise BadInput(f"{path}: holds no run yet. Name the journal of a daemon that has run.")
        return [Run(number, json.loads(points), json.loads(controls)) for number, points, controls in rows]


def read_cycles(path: Path, run: int | None = None) -> Iterator[tuple[Inputs, Decision]]:
    """The steps of a run in order, by default of the last. It may still be going on. Raises `BadInput`."""
    runs = [found.number for found in read_runs(path)]
    if run not in (None, *runs):
        raise BadInput(f"{path}: has no run {run}. Choose one from {min(runs)} to {max(runs)}.")
    with _reading(path) as db:
        query = "SELECT snapshot, inputs, decision FROM cycles WHERE run = ? ORDER BY step"
        for row in db.execute(query, (run or max(runs),)):
            yield records.decode(*row)


class Event(NamedTuple):
    utc_s: float
    kind: str
    detail: dict[str, Any]


def read_events(path: Path) -> Iterator[Event]:
    """In the order in which they were noted. Raises `BadInput`."""
    with _reading(path) as db:
        for utc_s, kind, detail in db.execute("SELECT utc_s, kind, detail FROM events ORDER BY rowid"):
            yield Event(utc_s, kind, json.loads(detail))


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            yield db
    except (sqlite3.Error, ZstdError, ValueError) as error:
        raise BadInput(f"{path}: cannot be read as a journal: {error}. Check the path, or use a backup.") from None
