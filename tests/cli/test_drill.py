"""`coolward drill` over Modbus."""

import json
import signal
import subprocess

import pytest

from coolward.cli import app
from coolward.daemon.state import StateFolder
from coolward.site.errors import BadInput
from tests.daemon.processes import DEADLINE_S, coolward, copy_site, plant, started

SPEED = 200
# In real time, that leaves 0.1 s for a poll and 2 s for the watchdog, which a busy machine can keep.
SLOW = ('poll_period = "5s"', 'poll_period = "20s"'), ('timeout = "60s"', 'timeout = "400s"')
PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = copy_site(tmp_path_factory.mktemp("site"), "demo", *SLOW)
    with plant(site, "--speed", SPEED):
        yield site


def drilling(site, state, *options, **pipes):
    return started("drill", site, "--state", state, "--speed", SPEED, *options, **PIPES | pipes)


def test_a_drill_passes_and_keeps_its_record(served, tmp_path):
    with drilling(served, tmp_path, "--json", "--report", tmp_path / "drill.html") as drill:
        printed, said = drill.communicate("maybe\n" + "yes\n" * 5, DEADLINE_S)
    assert drill.returncode == 0, said
    assert "Watching for crac1 to answer: 0 s of up to 1200 s" in said
    record = json.loads(printed)
    assert (record["passed"], record["at_terminal"], len(record["checks"])) == (True, False, 7)
    assert [json.loads(kept.read_text()) for kept in (tmp_path / "records").iterdir()] == [record]
    assert "supply: watchdog" in (tmp_path / "drill.html").read_text()


@pytest.mark.parametrize("how", ["end of input", "Ctrl-C", "kill"])
def test_a_drill_that_is_cut_short_is_handed_back(served, tmp_path, how):
    with drilling(served, tmp_path, stderr=subprocess.STDOUT) as drill:
        print("yes\nyes", file=drill.stdin, flush=True)
        while "supply: feedback" not in (line := drill.stdout.readline()):
            assert line, "it ended before its first step"
            print(line, end="")
        assert (tmp_path / "handback.json").exists()
        if how != "end of input":
            drill.send_signal(signal.SIGKILL if how == "kill" else signal.SIGINT)
            drill.wait(DEADLINE_S)
        printed, _ = drill.communicate(timeout=DEADLINE_S)
    assert "supply: feedback" not in printed, "each result is printed once"
    if how == "kill":
        assert "supply: restored" in coolward("release", "--state", tmp_path).stdout
    else:
        assert drill.returncode == 1
        assert "supply 16 °C, fan 100 %" in printed
    assert not (tmp_path / "handback.json").exists()


def test_it_refuses_to_run_beside_a_daemon(served, tmp_path, monkeypatch):
    monkeypatch.setattr("coolward.daemon.logs.log_nothing", lambda: None)  # other tests read the log
    with StateFolder(tmp_path).locked(), pytest.raises(BadInput, match="another coolward"):
        app(["drill", str(served), "--state", str(tmp_path)])
