import resource
import sqlite3
from contextlib import closing

from tests.daemon.processes import until
from tests.daemon.test_desk import ask, events, start
from tests.history.steps import query


def test_events_and_gaps_outlast_changes_of_run_on_a_full_disk(rig):
    start(rig, "live")
    limits = resource.prlimit(rig.daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    for command, arguments in ("ack", {}), ("mode", {"mode": "advise"}), ("reload", {}):
        ask(rig, command, **arguments)
        rig.pass_polls(3)
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_FSIZE, limits)
    rig.pass_polls(2)
    rig.stop()
    assert [event["command"] for event in events(rig, "operator action")] == ["run", "ack", "mode", "reload"]
    gaps = query(rig.state / "journal.sqlite", "SELECT run, mode FROM gaps JOIN runs USING (run) ORDER BY run")
    assert gaps == [(1, "live"), (2, "advise"), (3, "advise")]


def test_status_is_not_journalled(rig):
    start(rig, "shadow")
    rig.stop()
    assert [event["command"] for event in events(rig, "operator action")] == ["run"]


def test_corruption_in_mid_run_is_an_event_and_an_alarm_until_acknowledged(rig):
    start(rig, "shadow")
    with closing(sqlite3.connect(rig.state / "journal.sqlite")) as db:
        db.executescript(
            "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = 'damaged' WHERE name = 'cycles';"
            "PRAGMA schema_version = 999"
        )
    aside = until(lambda: [*rig.state.glob("*.corrupt-*Z")])[0]
    rig.pass_polls(6)
    assert any(aside.name in alarm["text"] for alarm in ask(rig)["alarms"])
    assert events(rig, "journal set aside") == [{"kept_as": str(aside)}]
    assert not ask(rig, "ack")["alarms"]
