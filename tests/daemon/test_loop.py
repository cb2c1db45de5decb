"""The whole loop, judged on the wire. The `rig` fixture also checks that each line logged is JSON."""

import json
import os
import re
import socket
from functools import partial
from itertools import dropwhile, pairwise
from pathlib import Path

import pytest

from coolward.site.decision import State
from tests import onnx_models
from tests.daemon.processes import DEADLINE_S, coolward, until
from tests.daemon.rig import CONTROL_PERIOD_S, FOUND, FULL_COOLING
from tests.wired import WRITABLE

LEAST_COOLING = [1, -1]
over_each_protocol = pytest.mark.parametrize("protocol", [*WRITABLE, "mixed"])


@over_each_protocol
def test_m1_shadow_sends_no_write_of_any_kind(rig):
    rig.start("shadow")
    until(lambda: any(decision.writes for _, decision in rig.cycles()))
    rig.tap.forged["rack_inlet_1"] = 35
    rig.decision(lambda decision: decision.state is State.PROTECT)
    assert coolward("release", "--force", "--state", rig.state).returncode == 0
    assert rig.stop() == 0
    assert {request.writes for request in rig.tap.requests} == {False}


@over_each_protocol
def test_live_writes_keep_to_bounds_and_steps_and_are_in_the_journal(rig):
    onnx_models.constant(rig.policy, [-9, -9])  # far too cold, and far too slow
    rig.start()
    until(lambda: rig.tap.read("fan_setpoint") <= 70)
    rig.daemon.kill()
    rig.daemon.wait()
    supplies, fans = rig.written("supply_setpoint"), rig.written("fan_setpoint")
    assert min(supplies) == 14
    assert all(40 <= fan <= 100 and before - fan <= 5 for before, fan in pairwise([90, *fans]))
    assert {request.point for request in rig.tap.requests if request.writes} == {
        *FOUND,
        "watchdog",
    }
    eased = [(d.time_s, w.value) for _, d in rig.cycles() for w in d.writes if w.control == 1 and not w.adds_cooling]
    assert {fan for before, fan in pairwise([90, *fans]) if fan < before} <= {fan for _, fan in eased}
    assert all(later - earlier > CONTROL_PERIOD_S / 3 for (earlier, _), (later, _) in pairwise(eased))
    assert any(line.get("commanded", {}).get("fan") == fans[0] and line["reason"] for line in rig.log())


@pytest.mark.parametrize(("protocol", "why"), [("modbus", "no answer"), *((p, "NaN") for p in (*WRITABLE, "mixed"))])
def test_a_bad_policy_gives_pid_within_one_control_period(rig, why):
    model = onnx_models.nan_when_negative if why == "NaN" else partial(onnx_models.slow, only_when_negative=True)
    model(rig.policy, LEAST_COOLING)
    rig.start_and_ease()
    rig.tap.forged["outdoor_air"] = -5
    rig.decision(lambda decision: decision.state is State.FALLBACK and why in decision.reason)
    cycles = rig.cycles()
    failed = next(at for at, (i, _) in enumerate(cycles) if why in getattr(i.proposal, "reason", ""))
    asked = max(at for at in range(failed) if cycles[at][0].proposal) - 1  # in the period before
    _, decision = cycles[failed]
    assert failed - asked <= 2 * 3  # polls: that period, and the one that failed
    assert decision.state is State.FALLBACK
    assert "the fallback" in decision.reason
    beats = len(rig.written("watchdog"))
    until(lambda: len(rig.written("watchdog")) > beats)
    assert rig.stop() == 0


@over_each_protocol
def test_a_hot_inlet_gives_full_cooling_within_two_polls(rig):
    rig.start_and_ease()
    rig.tap.forged["rack_inlet_1"] = 35
    until(lambda: rig.setpoints() == FULL_COOLING)
    polls, written = 0, {}
    for request in dropwhile(lambda request: request != (False, "rack_inlet_1", 35), rig.tap.requests):
        polls += request.point == "supply_air"
        written |= {request.point: request.value} if request.writes else {}
        if FULL_COOLING.items() <= written.items():
            break
    assert written
    assert polls <= 2


@over_each_protocol
def test_h5_a_dead_link_stops_the_heartbeat_and_control_returns_with_it(rig):
    rig.start_and_ease()
    rig.tap.cut.add("racks")
    until(rig.handed_back)
    beats = len(rig.written("watchdog"))
    rig.pass_polls(4)
    assert len(rig.written("watchdog")) == beats > 0
    rig.tap.cut.clear()
    until(lambda: len(rig.written("watchdog")) > beats and rig.setpoints() != FOUND)
    events = [line["event"] for line in rig.log() if line.get("device") == "racks"]
    assert events == ["device does not answer", "device answers again"]


@over_each_protocol
def test_sigterm_restores_the_found_setpoints_though_a_write_is_refused_at_first(rig):
    rig.start_and_ease()
    rig.tap.refused.add("supply_setpoint")
    rig.daemon.terminate()
    until(lambda: {16, None} & {*rig.written("supply_setpoint")} and rig.tap.read("fan_setpoint") == 90)
    rig.tap.refused.clear()
    assert rig.daemon.wait(DEADLINE_S) == 0
    assert rig.handed_back()
    assert not (rig.state / "handback.json").exists()


@over_each_protocol
def test_release_after_sigkill_restores_them_with_no_site_file(rig):
    rig.start_and_ease()
    rig.daemon.kill()
    rig.daemon.wait()
    shadow = coolward("run", rig.site, "--state", rig.state, "--duration", "1s")  # H4
    assert shadow.returncode == 2
    assert "coolward release" in shadow.stderr
    rig.site.unlink()
    assert rig.setpoints() != FOUND
    assert coolward("release", "--state", rig.state).returncode == 0
    assert rig.handed_back()


@pytest.mark.parametrize(("protocol", "outcome"), [("modbus", "restored"), ("bacnet", "relinquished")])
def test_ack_takes_back_a_control_and_release_ends_all_writes(rig, outcome):
    onnx_models.constant(rig.policy, [-0.5, 1])
    rig.start()
    until(lambda: rig.setpoints() == {"supply_setpoint": 16.5, "fan_setpoint": 100})
    rig.pass_polls(4)
    rig.tap.write("fan_setpoint", 77)
    rig.decision(lambda decision: decision.overridden)
    rig.pass_polls(4)
    assert rig.tap.read("fan_setpoint") == 77
    rig.tap.write("fan_setpoint", None)
    rig.pass_polls(4)
    assert rig.tap.read("fan_setpoint") in (77, 90)  # no priority of ours lay beneath
    assert coolward("ack", "--state", rig.state).returncode == 0
    until(lambda: rig.tap.read("fan_setpoint") == 100)

    released = coolward("release", "--state", rig.state, "--json")
    assert json.loads(released.stdout)["outcomes"] == dict.fromkeys(["supply", "fan"], outcome)
    assert (released.returncode, rig.setpoints()) == (0, FOUND)
    rig.tap.requests.clear()
    rig.pass_polls(4)
    assert not any(request.writes for request in rig.tap.requests)


def test_h3_an_operators_release_waits_for_a_hot_zone_unless_forced(rig):
    rig.tap.forged["rack_inlet_1"] = 35
    rig.start()
    until(lambda: rig.setpoints() == FULL_COOLING)
    waiting = coolward("release", "--state", rig.state)
    assert (waiting.returncode, rig.setpoints()) == (1, FULL_COOLING)
    assert "--force" in waiting.stdout
    rig.decision(lambda decision: decision.state is State.PROTECT and "a release waits" in decision.alarms[-1])
    assert coolward("release", "--force", "--state", rig.state).returncode == 0
    assert rig.setpoints() == FOUND


def test_a_second_daemon_is_refused_for_now_and_its_unit_leaves_the_first_alone(rig):
    rig.start_and_ease()
    second = coolward("run", rig.site, "--mode", "live", "--state", rig.state, "--duration", "1s")
    assert second.returncode == os.EX_TEMPFAIL
    assert "another coolward" in second.stderr
    unit = (Path(__file__).parents[2] / "systemd/coolward@.service").read_text()
    after_stop = re.search(r"^ExecStopPost=\S+ (.*) \S+$", unit, re.MULTILINE)[1].split()
    assert "left alone" in coolward(*after_stop, rig.state).stdout
    assert rig.setpoints() != FOUND
    rig.daemon.kill()
    rig.daemon.wait()
    assert coolward(*after_stop, rig.state).returncode == 0
    assert rig.handed_back()


def test_h5_systemd_is_fed_even_while_the_site_is_released(rig, tmp_path):
    rig.tap.cut |= {"crac1", "racks"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(tmp_path / "n"))
        systemd.settimeout(DEADLINE_S)
        rig.start(NOTIFY_SOCKET=address)
        for _ in range(3):
            ready, watchdog, status = systemd.recv(4096).decode().split("\n")
            assert (ready, watchdog) == ("READY=1", "WATCHDOG=1")
            assert status.startswith("STATUS=live, released")
        rig.daemon.terminate()
        until(lambda: systemd.recv(4096) == b"STOPPING=1")


@pytest.mark.parametrize("protocol", ["bacnet"])
def test_s7_a_priority_that_was_there_before_us_is_an_override(rig):
    rig.tap.write("fan_setpoint", 90)
    onnx_models.constant(rig.policy, LEAST_COOLING)
    rig.start()
    rig.decision(lambda decision: decision.overridden == (1,))
    until(lambda: rig.written("fan_setpoint") == [85, None])


@pytest.mark.parametrize("protocol", ["bacnet"])
def test_h3_priorities_are_relinquished_though_a_zone_is_hot(rig):
    rig.tap.forged["rack_inlet_1"] = 35
    rig.start()
    until(lambda: rig.setpoints() == FULL_COOLING)
    assert rig.stop() == 0
    assert rig.handed_back()
