import json
import os
from contextlib import suppress

from coolward.daemon import logs
from tests.daemon.processes import DEADLINE_S, started, until
from tests.daemon.rig import FOUND


def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b" " * 4096)
    os.set_blocking(writer, True)
    return os.fdopen(reader), os.fdopen(writer, "w")


def test_a_stalled_log_stops_neither_control_nor_the_hand_back(rig):
    rig.site.with_name("log").touch()
    reader, writer = full_pipe()
    with reader, writer, started("run", rig.site, "--mode", "live", "--state", rig.state, stdout=writer) as daemon:
        until(lambda: rig.setpoints() != FOUND and rig.written("watchdog"))
        daemon.terminate()
        assert daemon.wait(DEADLINE_S) == 0
    assert rig.handed_back()


def test_lines_that_overflow_are_counted(monkeypatch):
    monkeypatch.setattr(logs, "MOST_WAITING_LINES", 5)
    reader, writer = full_pipe()
    with reader, writer:
        lines = logs.Lines(writer.fileno())
        for _ in range(20):
            lines.info("{}")
        kept = 0
        while not (line := json.loads(reader.readline())):
            kept += 1
        lines.close()
    assert (line["event"], line["count"]) == ("log lines dropped", 20 - kept)
