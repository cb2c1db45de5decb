import math
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from coolward.history import journal as module
from coolward.history import records
from coolward.history.journal import Journal, read_cycles
from coolward.site.decision import Action, Decision, Inputs, PolicyFailure, Proposal, State, Write, WriteResult
from coolward.site.errors import BadInput
from coolward.site.load import load_site
from coolward.site.site import Mode
from coolward.site.snapshot import Snapshot
from tests.history.steps import query

ODD_NAN = np.uint64(0xFFF8_0000_0000_1234).view(float)
SNAPSHOT = Snapshot(
    np.resize([0.1 + 0.2, -0.0, ODD_NAN], 10),
    np.resize(np.array([0, 0, 2], np.uint8), 10),
    np.resize([0, 5e-324, math.inf], 10),
)
DECISION = Decision(
    time_s=1 / 3,
    state=State.PROTECT,
    zones=(State.PROTECT,),
    hot_zones=(0,),
    reason="inlet over 27 °C",
    in_force=(math.nan, 80.0),
    proposed=None,
    rectified=(14.0, 100.0),
    writes=(Write(0, 14.0, True),),
    predicted=(math.inf, -math.inf),
    margins=(0.5, -0.0),
    binding="NaN",
    overridden=(),
    requests=(),
    alarms=("hot",),
)


@pytest.fixture(scope="module")
def site():
    return load_site(Path(__file__).parents[2] / "configs/demo.toml")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state #1" / "journal.db"


@pytest.fixture
def start(path, site):
    return lambda: closing(Journal(path, site, Mode.LIVE, "abc"))


@pytest.fixture
def stalled(monkeypatch):
    """Holds the writer at its next row: `reached` tells when it is there, and `freed` lets it go on."""
    reached, freed, encode = threading.Event(), threading.Event(), records.Encoder.encode

    def held(*step):
        reached.set()
        freed.wait(10)
        return encode(*step)

    monkeypatch.setattr(records.Encoder, "encode", held)
    yield reached, freed
    freed.set()


def append(journal, time_s, durable=False, decision=DECISION):
    return journal.append(Inputs(float(time_s), SNAPSHOT), decision, 1000.0 + time_s, durable=durable)


def times_s(path, run=None):
    return [inputs.time_s for inputs, _ in read_cycles(path, run)]


@pytest.mark.parametrize("proposal", [None, Proposal((0.1 + 0.7, math.nan)), PolicyFailure("late")])
def test_a_step_comes_back_without_loss(start, path, proposal):
    inputs = Inputs(1e9 / 7, SNAPSHOT, proposal, (WriteResult(1, 2.5, "no answer"),), (2,), (Action.ACK,))
    with start() as journal:
        journal.append(inputs, DECISION, 0.0, durable=False)
    ((again, decision),) = read_cycles(path)
    assert repr((again, decision)) == repr((inputs, DECISION))
    for name in "values", "quality", "age_s":
        assert getattr(again.snapshot, name).tobytes() == getattr(SNAPSHOT, name).tobytes()


def test_numpy_scalars_are_stored_as_plain_ones(start, path):
    with start() as journal:
        append(journal, 0, decision=replace(DECISION, writes=(Write(np.intp(0), np.float64(14), np.True_),)))
    assert repr(next(read_cycles(path))[1]) == repr(DECISION)


def test_other_programs_can_read_it_while_it_is_written(start, path, site):
    with start() as journal:
        assert append(journal, 5).result(5)
        assert query(path, "SELECT step, utc_s FROM cycles") == [(0, 1005)]
        assert times_s(path) == [5]
        assert query(path, "SELECT * FROM pragma_journal_mode, pragma_user_version") == [("wal", 1)]
    assert query(path, "SELECT mode, site_digest, policy_digest, points ->> 0, controls ->> 1 FROM runs") == [
        ("live", site.digest, "abc", site.point_names[0], "fan")
    ]


def test_each_start_is_a_run_and_the_last_is_the_default(start, path):
    for steps in range(300), [7]:
        with start() as journal:
            for time_s in steps:
                append(journal, time_s)
    assert (times_s(path), times_s(path, 1)) == ([7], list(range(300)))
    assert not query(path, "SELECT * FROM gaps")
    with pytest.raises(BadInput, match="has no run 3"):
        times_s(path, 3)


def test_g5_only_a_durable_row_waits_for_a_sync(start):
    with start() as journal:
        for durable, level in (False, 1), (True, 2), (False, 1):
            assert append(journal, 0, durable).result(5)
            assert journal._db.execute("PRAGMA synchronous").fetchone() == (level,)


def test_g5_a_slow_disk_blocks_nobody_and_leaves_a_recorded_gap(start, path, stalled, monkeypatch):
    monkeypatch.setattr(module, "MOST_WAITING_ROWS", 2)
    reached, freed = stalled
    with start() as journal:
        first = append(journal, 0)
        reached.wait(5)
        rows = [append(journal, time_s) for time_s in range(1, 6)]
        assert not first.done()
        first.cancel()
        freed.set()
        assert [row.result(5) for row in rows] == [True, True, False, False, False]
        append(journal, 6)
    assert times_s(path) == [0, 1, 2, 6]
    assert query(path, "SELECT * FROM gaps") == [(1, 3, 5, 1002, 1006, "the disk was too slow")]


@pytest.mark.parametrize("goes_on", [True, False])
def test_g5_a_full_disk_leaves_a_recorded_gap_once_there_is_room(start, path, goes_on):
    with start() as journal:
        journal._db.execute("PRAGMA max_page_count = 1")
        assert not append(
            journal, 0, True, replace(DECISION, reason=np.random.default_rng(0).bytes(20_000).hex())
        ).result(5)
        assert "full" in journal.error
        journal._db.execute("PRAGMA max_page_count = 1000")
        if goes_on:
            assert append(journal, 1).result(5)
            assert journal.error is None
    assert query(path, "SELECT first_step, last_step, reason FROM gaps") == [(0, 0, "database or disk is full")]


def test_close_gives_up_on_a_hung_disk_and_later_rows_are_refused(start, stalled, monkeypatch):
    monkeypatch.setattr(module, "CLOSE_WITHIN_S", 0.05)
    began_s = time.monotonic()
    with start() as journal:
        append(journal, 0)
        stalled[0].wait(5)
        waiting = append(journal, 1)
    assert time.monotonic() - began_s < 5
    assert (waiting.result(0), append(journal, 2).result(0)) == (False, False)


@pytest.mark.parametrize(
    ("change", "message"), [("user_version = 2", "has journal format 2"), ("application_id = 0", "another program's")]
)
def test_a_newer_or_foreign_database_is_refused_and_left_alone(start, path, change, message):
    with start():
        pass
    query(path, f"PRAGMA {change}")
    before = path.read_bytes()
    for use in start, lambda: times_s(path):
        with pytest.raises(BadInput, match=message):
            use()
    assert path.read_bytes() == before


@pytest.mark.parametrize("sound_bytes", [0, 100, 8192], ids=["header", "schema", "rows"])
def test_a_corrupt_file_is_kept_under_another_name(start, path, sound_bytes):
    with start() as journal:
        append(journal, 0)
    path.write_bytes(damaged := path.read_bytes()[:sound_bytes].ljust(path.stat().st_size, b"\xff"))
    with pytest.raises(BadInput, match="cannot be read as a journal"):
        times_s(path)
    with start() as journal:
        append(journal, 1)
    assert journal.set_aside.read_bytes() == damaged
    assert times_s(path) == [1]


def test_corruption_met_while_running_starts_a_new_file_with_a_gap(start, path):
    with start() as journal:
        assert append(journal, 0).result(5)
        query(path, "PRAGMA wal_checkpoint(TRUNCATE)")
        path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"\xff"))
        assert [append(journal, time_s).result(5) for time_s in (1, 2)] == [False, True]
    assert journal.set_aside.exists()
    assert times_s(path) == [2]
    assert query(path, "SELECT first_step, last_step FROM gaps") == [(1, 1)]


def test_a_path_that_cannot_hold_a_journal_is_refused(start, path):
    path.mkdir(parents=True)
    with pytest.raises(BadInput, match="cannot be written"):
        start()
