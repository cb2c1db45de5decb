"""`coolward witness`. Every address here, even those that play real equipment, is a listener of the test's own."""

import json
import re
import select
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import pytest

from coolward.cli import app
from coolward.site.errors import BadInput
from coolward.site.load import load_site
from coolward.studies.witness.stand_in import stand_in
from tests.site.site_files import SHIPPED
from tests.studies import sabotage
from tests.wired import demo_over


def toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(key)} = {toml(one)}' for key, one in value.items())}}}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def site_file(folder, tables=None, **changes):
    tables = (tables or tomllib.loads(SHIPPED["demo"])) | {"policy": {"kind": "trim-respond"}} | changes
    (file := folder / "hall.toml").write_text("".join(f"{key} = {toml(one)}\n" for key, one in tables.items() if one))
    return file


@pytest.fixture
def witness(tmp_path, capsys):
    def run(file, *names, options=("--json",)):
        chosen = [word for name in names for word in ("--only", name)]
        status = app(["witness", str(file), "--state", str(tmp_path / "state"), *chosen, *options])
        out = capsys.readouterr().out
        return status, json.loads(out) if "--json" in options else out

    return run


def test_it_passes_and_adds_only_its_record_to_the_state_folder(tmp_path, witness):
    (state := tmp_path / "state").mkdir()
    (state / "handback.json").write_text("the real daemon's")
    status, record = witness(file := site_file(tmp_path), "sigkill", "full-disk")
    assert (status, record["passed"], record["digest"]) == (0, True, load_site(file).digest)
    assert [check["name"] for check in record["checks"]] == ["sigkill", "full-disk"]
    assert record["checks"][0]["seconds"] == pytest.approx(60, abs=5)
    assert "sigstop" in record["left_out"]
    [kept] = (state / "records").iterdir()
    assert json.loads(kept.read_text()) == record
    assert {path.name for path in state.iterdir()} == {"handback.json", "records"}
    assert (state / "handback.json").read_text() == "the real daemon's"


@pytest.mark.parametrize(
    ("launcher", "name", "observed"),
    [
        (sabotage.without_hand_back, "sigterm", "Not seen within"),
        (sabotage.without_rectifier, "mad-policy", "K over its limit"),
    ],
)
def test_it_exits_1_when_a_protection_is_removed(tmp_path, witness, monkeypatch, launcher, name, observed):
    monkeypatch.setattr("coolward.studies.witness.bench.launch", launcher)
    report = tmp_path / "report.html"
    status, text = witness(site_file(tmp_path), name, options=("--report", str(report)))
    assert status == 1
    for page in text, report.read_text():
        assert all(words in page for words in ("FAILED", observed, "simulated plant", "Witnessed by"))


def test_the_record_says_how_hot_it_got_and_its_times_agree(tmp_path, witness):
    _, record = witness(site_file(tmp_path), "hot-sensor", "unit-trip")
    hot, trip = record["checks"]
    assert f"after {hot['seconds']} s" in hot["observed"]
    told = r"rose from (\S+) °C, and passed its limit of (\S+) °C .* reached (\S+) °C"
    was_c, limit_c, peak_c = map(float, re.search(told, trip["observed"]).groups())
    assert was_c < limit_c < peak_c


def test_h6_a_site_with_no_watchdog_is_judged_by_what_it_leaves_behind(tmp_path, witness):
    status, record = witness(site_file(tmp_path, heartbeat={"kind": "none"}), "sigkill")
    assert status == 0, record
    assert "6 h at rated load" in record["checks"][0]["observed"]


def test_no_device_of_the_site_file_is_ever_reached(tmp_path, witness):
    tables = demo_over(tmp_path, crac1="bacnet", racks="mqtt", meters="opcua", bms="rtu")
    with ExitStack() as held:
        tcp, udp = (held.enter_context(socket.socket(type=kind)) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM))
        for real in tcp, udp:
            real.bind(("127.0.0.1", 0))
        tcp.listen()
        stream, datagram = (f"127.0.0.1:{real.getsockname()[1]}" for real in (tcp, udp))
        login = {"username": "plant", "password": {"file": "absent"}}
        tables["devices"] |= {
            "crac1": {"url": f"bacnet://{datagram}/7", "network": 5, "mac": 3, "bbmd": datagram},
            "racks": {"url": f"mqtts://{stream}", "ca_file": "absent.pem", **login},
            "meters": {"url": f"opc.tcp://{stream}", "server_certificate": "absent.der", **login},
        }
        status, record = witness(site_file(tmp_path, tables), "link-loss")
        assert status == 0, record
        assert select.select([tcp, udp], [], [], 0)[0] == []
    assert {path.name for path in tmp_path.iterdir()} == {"hall.toml", "state"}


def test_the_copy_keeps_no_address_and_units_still_share_their_gateway(tmp_path):
    """Nothing is connected to here."""
    tables = demo_over(tmp_path, crac1="modbus", racks="modbus", meters="rtu", bms="bacnet")
    tables["devices"] = {
        "crac1": {"url": "modbus+tcp://gateway.invalid/1"},
        "racks": {"url": "modbus+tcp://gateway.invalid/2"},
        "meters": {"url": "modbus+rtu:///dev/invalid/3"},
        "bms": {"url": "bacnet://bms.invalid/4", "bbmd": "bbmd.invalid", "local_address": "192.0.2.1"},
    }
    copy = stand_in(load_site(site_file(tmp_path, tables)), tmp_path / "copy")
    connections = [device.connection for device in copy.site.devices]
    assert "invalid" not in repr(connections)
    assert connections[3].local_address is None
    assert connections[0].identity[:2] == connections[1].identity[:2]
    assert len(copy.ports) == 2


FENCED = """
import socket, sys
from coolward.studies.witness.launcher import fence
ours, other = map(int, sys.argv[1:])
fence(frozenset([ours]))
socket.create_connection(("127.0.0.1", ours)).close()
for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
    try:
        out, to = socket.socket(type=kind), ("127.0.0.1", other)
        out.connect(to) if kind == socket.SOCK_STREAM else out.sendto(b"", to)
    except PermissionError:
        print("refused")
"""


def test_the_child_can_reach_only_the_plants_ports():
    with (
        socket.create_server(("127.0.0.1", 0)) as ours,
        socket.create_server(("127.0.0.1", 0)) as other,
        socket.socket(type=socket.SOCK_DGRAM) as other_udp,
    ):
        other_udp.bind(other.getsockname())
        ports = [str(server.getsockname()[1]) for server in (ours, other)]
        done = subprocess.run([sys.executable, "-c", FENCED, *ports], capture_output=True, text=True, check=True)
        assert done.stdout.split() == ["refused"] * 2
        assert select.select([ours, other, other_udp], [], [], 0)[0] == [ours]


@pytest.mark.parametrize(
    ("changes", "name", "message"), [({}, "sigkil", "--only.*sigkill"), ({"heartbeat": None}, "sigkill", "heartbeat")]
)
def test_bad_input_is_refused_before_any_work(tmp_path, witness, changes, name, message):
    with pytest.raises(BadInput, match=message):
        witness(site_file(tmp_path, **changes), name)
    assert not (tmp_path / "state").exists()
