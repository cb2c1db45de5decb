"""An operator's commands to a real daemon, judged on the wire and in the journal."""

import asyncio
import getpass
import json
import os
import signal
import threading
import tomllib
from itertools import pairwise

import pytest

from coolward.controller import Latches
from coolward.daemon import control, standing
from coolward.daemon.clock import check_speed
from coolward.daemon.state import StateFolder
from coolward.history.journal import read_events
from coolward.site.errors import BadInput
from coolward.site.site import Mode
from tests.daemon.processes import coolward, until
from tests.daemon.rig import FOUND, FULL_COOLING
from tests.plant.sites import edited
from tests.site.site_files import save


def ask(rig, command="status", **arguments):
    return asyncio.run(control.send(StateFolder(rig.state), command, 20, **arguments))


def start(rig, mode):
    rig.start(mode)
    until(lambda: any(line["event"] == "decision" for line in rig.log()))
    return ask(rig)


def kill(rig):
    rig.daemon.kill()
    rig.daemon.wait()
    assert coolward("release", "--state", rig.state).returncode == 0  # as systemd does


def edit(rig, change):
    change(tables := tomllib.loads(rig.site.read_text()))
    save(rig.site.parent, tables)


def events(rig, kind):
    return [event.detail for event in read_events(rig.state / "journal.sqlite") if event.kind == kind]


def test_m2_nothing_moves_until_a_person_approves_and_who_did_is_recorded(rig):
    start(rig, "advise")
    until(lambda: ask(rig)["waiting"] and rig.written("watchdog"))
    assert rig.setpoints() == FOUND
    with pytest.raises(BadInput, match="not waiting"):
        ask(rig, "approve", proposal="none")
    waiting = until(lambda: (w := ask(rig)["waiting"]) and w["expires_in_s"] > 1.5 and w)
    assert ask(rig, "approve", proposal=waiting["id"])["commanded"] == waiting["moves"]
    until(lambda: rig.setpoints() != FOUND)
    assert "advise mode" in coolward("status", "--state", rig.state).stdout
    (approval,) = [event for event in events(rig, "operator action") if event.get("proposal") == waiting["id"]]
    assert (approval["user"], approval["pid"]) == (getpass.getuser(), os.getpid())


def test_m1_going_to_shadow_hands_back_first_and_h3_waits_for_a_hot_zone(rig):
    rig.tap.forged["rack_inlet_1"] = 35
    start(rig, "shadow")
    assert ask(rig, "mode", mode="live")["mode"] == "live"
    until(lambda: rig.setpoints() == FULL_COOLING)
    assert (ask(rig, "mode", mode="shadow")["mode"], rig.setpoints()) == ("live", FULL_COOLING)
    forced = coolward("mode", "shadow", "--force", "--json", "--state", rig.state)
    assert (json.loads(forced.stdout)["mode"], forced.returncode, rig.setpoints()) == ("shadow", 0, FOUND)
    rig.tap.requests.clear()
    rig.pass_polls(3)
    assert rig.stop() == 0
    assert not any(request.writes for request in rig.tap.requests)


def test_m3_s7_a_killed_daemon_keeps_the_mode_an_override_and_an_operators_release(rig):
    edit(rig, lambda tables: tables.update(mode="live"))
    rig.start_and_ease()
    ask(rig, "mode", mode="advise")
    rig.pass_polls(4)
    rig.tap.write("fan_setpoint", 97)
    until(lambda: ask(rig)["overridden"] == ["fan"])
    ask(rig, "mode", mode="advise")  # which answers once all is stored
    kill(rig)
    start(rig, None)
    status = until(lambda: (status := ask(rig))["state"] == "policy" and status)
    assert (status["mode"], status["overridden"]) == ("advise", ["fan"])
    assert ask(rig, "release")["stored"]
    kill(rig)
    start(rig, "live")
    rig.pass_polls(3)
    assert ask(rig)["reason"] == "released by an operator"
    assert ask(rig, "mode", mode="live")["state"] == "policy"
    assert rig.tap.read("fan_setpoint") == 97


def test_m3_the_file_caps_the_mode_and_shadows_latches_stay_in_shadow(rig):
    rig.state.mkdir()
    latched = Latches(trips=(("LIMIT_CROSSED", "hall", ""),))
    (rig.state / "standing.json").write_text(standing.Standing(choice=Mode.LIVE, shadow=latched).model_dump_json())
    assert start(rig, None)["mode"] == "shadow"
    until(lambda: ask(rig)["state"] == "protect")
    ask(rig, "mode", mode="live")
    assert until(lambda: (state := ask(rig)["state"]) != "released" and state) == "policy"


def test_m3_a_stalled_disk_does_not_hold_up_the_loop_or_the_exit(tmp_path, monkeypatch):
    disk, replace_file = threading.Event(), standing.replace_file
    monkeypatch.setattr(standing, "replace_file", lambda *arguments: disk.wait(5) and replace_file(*arguments))

    async def choose():
        file = standing.StandingFile(tmp_path / "standing.json")
        file.choose(Mode.LIVE)
        file.choose(Mode.ADVISE)
        assert not await file.stored(0)
        writers = [thread for thread in threading.enumerate() if thread.name.startswith("standing")]
        assert [thread.daemon for thread in writers] == [True]  # so the process can end without it
        disk.set()
        await file.aclose()

    asyncio.run(choose())
    assert standing.StandingFile(tmp_path / "standing.json").now.choice is Mode.ADVISE


@pytest.mark.parametrize("protocol", ["modbus", "bacnet"])
def test_a_reload_makes_no_bump_and_hands_back_only_what_it_drops(rig):
    rig.start_and_ease()
    good = rig.site.read_text()
    rig.site.write_text("name = ")
    with pytest.raises(BadInput, match=rig.site.name):
        ask(rig, "reload")
    rig.site.write_text(good)
    rig.daemon.send_signal(signal.SIGHUP)
    until(lambda: events(rig, "reloaded"))

    def drop_supply(tables):
        del tables["controls"]["supply"]
        tables["policy"] = {"kind": "trim-respond"}

    edit(rig, drop_supply)
    assert [*ask(rig, "reload")["setpoints"]] == ["fan"]
    until(lambda: rig.tap.read("supply_setpoint") == 16 and ask(rig)["open"] == ["fan"])
    assert not {90, None} & {*rig.written("fan_setpoint")}
    assert all(later == earlier + 1 or later == earlier for earlier, later in pairwise(rig.written("watchdog")))
    assert "released" not in [line["state"] for line in rig.log() if line["event"] == "decision"][1:]
    assert not events(rig, "alarm")
    assert rig.stop() == 0
    assert rig.handed_back()


@pytest.mark.parametrize(("protocol", "summary_address"), [("bacnet", "analog-value:90")])
def test_the_alarm_summary_reaches_the_bms_while_released_and_is_not_left_behind(rig):
    rig.tap.cut.add("racks")
    start(rig, "shadow")
    until(lambda: ask(rig)["alarms"])
    assert not rig.written("summary")
    ask(rig, "mode", mode="live")
    until(lambda: rig.tap.read("summary") == 2)
    status = ask(rig, "ack")
    assert status["state"] == "released"
    assert [(a["text"], bool(a["acknowledged_by"])) for a in status["alarms"]] == [("racks does not answer", True)]
    kill(rig)
    assert rig.handed_back()


def test_speed_is_refused_for_a_device_that_is_not_on_loopback(tmp_path):
    site = edited(tmp_path, "demo", ("127.0.0.1", "192.0.2.1"))  # only parsed
    check_speed(site, 1)
    with pytest.raises(BadInput, match="loopback"):
        check_speed(site, 2)
