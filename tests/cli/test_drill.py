"""`coolward drill` over Modbus."""

import json
import signal
import subprocess

import pytest

from coolward.daemon.state import StateFolder
from tests.daemon.processes import DEADLINE_S, coolward, copy_site, plant, started

SPEED = 50
PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = copy_site(tmp_path_factory.mktemp("site"), "demo", ('timeout = "60s"', 'timeout = "100s"'))
    with plant(site, "--speed", SPEED):
        yield site


def drilling(site, state, *options):
    return started("drill", site, "--state", state, "--speed", SPEED, *options, **PIPES)


def test_a_drill_passes_and_keeps_its_record(served, tmp_path):
    with drilling(served, tmp_path, "--json", "--report", tmp_path / "drill.html") as drill:
        printed, said = drill.communicate("maybe\n" + "yes\n" * 5, DEADLINE_S)
    assert drill.returncode == 0, said
    record = json.loads(printed)
    assert (record["passed"], record["at_terminal"], len(record["checks"])) == (True, False, 7)
    assert [json.loads(kept.read_text()) for kept in (tmp_path / "records").iterdir()] == [record]
    assert "supply: watchdog" in (tmp_path / "drill.html").read_text()


@pytest.mark.parametrize("how", ["end of input", "Ctrl-C", "kill"])
def test_a_drill_that_is_cut_short_is_handed_back(served, tmp_path, how):
    with drilling(served, tmp_path) as drill:
        print("yes\nyes", file=drill.stdin, flush=True)
        assert any("supply: feedback" in line for line in drill.stderr)
        assert (tmp_path / "handback.json").exists()
        if how != "end of input":
            drill.send_signal(signal.SIGKILL if how == "kill" else signal.SIGINT)
            drill.wait(DEADLINE_S)
        printed, _ = drill.communicate(timeout=DEADLINE_S)
    if how == "kill":
        assert "supply: restored" in coolward("release", "--state", tmp_path).stdout
    else:
        assert drill.returncode == 1
        assert "supply 16 °C, fan 100 %" in printed
    assert not (tmp_path / "handback.json").exists()


def test_it_refuses_to_run_beside_a_daemon(served, tmp_path):
    with StateFolder(tmp_path).locked():
        refused = coolward("drill", served, "--state", tmp_path)
    assert refused.returncode == 2
    assert "another coolward" in refused.stderr
