import json
import re
import socket

import pytest

from coolward.cli import app
from coolward.site.drafting.shipped import FOLDER
from coolward.site.errors import BadInput
from coolward.site.load import load_draft, load_site
from tests.daemon.processes import coolward, copy_site, plant


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def command(*arguments):
        assert app([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    return command


@pytest.mark.parametrize("template", sorted(file.stem for file in FOLDER.glob("*.toml")))
def test_a_template_comes_with_all_that_it_needs(run, tmp_path, template):
    files = run("init", "--template", template, "--out", "site.toml")["files"]
    assert sorted(files) == sorted(file.name for file in tmp_path.iterdir())
    assert load_site(tmp_path / "site.toml").digest == load_site(FOLDER / f"{template}.toml").digest
    assert ("demo-policy.onnx" in files) == ("demo-policy.onnx" in (tmp_path / "site.toml").read_text())


@pytest.mark.parametrize("mine", ["site.toml", "gpu-cdu.csv"])
def test_nothing_is_written_if_a_file_is_in_the_way(run, tmp_path, mine):
    (tmp_path / mine).write_text("mine")
    with pytest.raises(BadInput, match=f"{mine} is there already"):
        run("init", "--template", "gpu", "--out", "site.toml")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {mine: "mine"}


def test_init_reports_each_row_and_check_takes_its_draft(run, tmp_path):
    (tmp_path / "list.csv").write_text("Point,Register,Type,Units\nReturn air,30002,S16,°C\nModel,30003,text\n")
    report = run("init", "--points", "list.csv", "--first-register", "40001", "--out", "site.toml")
    assert [(p["name"], p["address"], p["suggested_role"]) for p in report["points"]] == [
        ("device1.Return_air", "input:1", "return_temperature")
    ]
    assert [each["name"] for each in report["left_out"]] == ["Model (line 3)"]
    assert run("check", "site.toml", "--offline")["passed"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("init --out a.toml", "Give either --template"),
        ("init --template gpus --out a.toml", "Did you mean 'gpu'"),
        ("discover opc.tcp://127.0.0.1:1 --out a.toml", "--key server_certificate=FILE.*--key security=none"),
        ("init --points none.xlsx --out a.toml", "none.xlsx: cannot be read"),
        ("discover modbus+tcp://127.0.0.1/1 --out a.toml", "Use `init --points FILE`"),
        ("discover bacnet://127.0.0.1/1 --key timout=5s --out a.toml", "Did you mean 'timeout'"),
        ("discover bacnet://127.0.0.1/1 --key timeout --out a.toml", "--key: must be"),
    ],
)
def test_a_mistake_gets_a_mend_and_leaves_no_file(run, tmp_path, command, message):
    with pytest.raises(BadInput, match=message):
        run(*command.split())
    assert not [*tmp_path.iterdir()]


def free_port(kind):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize(
    ("url", "kind", "address", "keys"),
    [
        ("bacnet://127.0.0.1:{}/70", socket.SOCK_DGRAM, "analog-value:{}", {"timeout": "10s"}),
        ("opc.tcp://127.0.0.1:{}", socket.SOCK_STREAM, "nsu=urn:hall;s=P{}", {"timeout": "10s", "security": "none"}),
    ],
)
def test_discover_drafts_every_point_of_a_plant_and_check_reads_them(run, tmp_path, url, kind, address, keys):
    served, url, numbers = copy_site(tmp_path, "demo"), url.format(free_port(kind)), iter(range(99))
    device = "".join(f'{key} = "{value}"\n' for key, value in {"url": url, **keys}.items())
    text = re.sub(r'url = "modbus.*\n', device, served.read_text())
    text = re.sub(r'address = ".*?"', lambda _: f'address = "{address.format(next(numbers))}"', text)
    served.write_text(re.sub(r', (type|scale|word_order) = [\w".]+', "", text))
    with plant(served):
        report = run("discover", url, "--out", "found.toml", *(f"--key={key}={value}" for key, value in keys.items()))
        read = json.loads(coolward("check", "found.toml", "--json").stdout)["points"]
    found, real = load_draft(tmp_path / "found.toml"), load_site(served)
    units, real_units = ({p.location.address: p.unit for p in site.points} for site in (found, real))
    assert units == real_units
    assert {"inlet", "it_power", "supply_temperature setpoint"} <= {p["suggested_role"] for p in report["points"]}
    assert (found.devices[0].timeout_s, found.controls, found.heartbeat) == (10, (), None)
    assert [point["raw"] is not None for point in read] == [True] * len(real.points)


def test_a_device_that_does_not_answer_leaves_no_file(tmp_path, capsys):
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"bacnet://127.0.0.1:{silent.getsockname()[1]}/1"
        assert app(["discover", url, "--key", "timeout=20ms", "--out", str(tmp_path / "a.toml")]) == 1
    assert url in capsys.readouterr().err
    assert not [*tmp_path.iterdir()]


def test_init_makes_the_folder_unless_a_file_is_in_its_way(run, tmp_path):
    run("init", "--template", "gpu", "--out", "t/u/site.toml")
    assert load_site(tmp_path / "t/u/site.toml").name == "gpu"
    with pytest.raises(BadInput, match="cannot be written"):
        run("init", "--template", "gpu", "--out", "t/u/site.toml/a.toml")


@pytest.mark.parametrize("password", ["Sekr3tPw!", "Sekr3tPw", "73519246"])
def test_a_password_given_as_its_variable_is_not_echoed(run, password):
    keys = ["server_certificate=s.der", "username=ops", f"password.env={password}"]
    with pytest.raises(BadInput, match=r"password\.env: is not the name of an environment variable") as refused:
        run("discover", "opc.tcp://127.0.0.1:1", "--out", "a.toml", *(f"--key={key}" for key in keys))
    assert password not in str(refused.value)


def test_a_secure_server_asked_without_security_gets_a_mend(tmp_path, capsys):
    served, url = copy_site(tmp_path, "demo"), f"opc.tcp://127.0.0.1:{free_port(socket.SOCK_STREAM)}"
    text = re.sub(r'url = "modbus.*', f'url = "{url}"\nserver_certificate = "server.der"', served.read_text())
    served.write_text(text.replace('address = "', 'address = "nsu=urn:hall;s=').replace(', word_order = "little"', ""))
    with plant(served):
        assert app(["discover", url, "--key=security=none", "--key=timeout=10s", f"--out={tmp_path}/a.toml"]) == 1
    said = capsys.readouterr().err
    assert said.count(url) == 1
    assert "--key server_certificate=FILE" in said
