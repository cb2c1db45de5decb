import json
import shutil
import subprocess

import pytest

from coolward.site.load import load_site
from coolward.site.protocols.modbus import modbus_endpoint
from tests.daemon.processes import DEADLINE_S, coolward, copy_site, plant
from tests.daemon.wiretap import Wiretap


@pytest.fixture(scope="module")
def hall(tmp_path_factory):
    """So slow that its values stand still."""
    with plant(site := copy_site(tmp_path_factory.mktemp("plant"), "demo"), "--speed", "1e-9"):
        yield load_site(site)


@pytest.fixture
def tapped(hall, tmp_path):
    with (tap := Wiretap(hall)).serving() as port:
        yield tap, copy_site(tmp_path, "demo", port=port)


def mbpoll(site, point):
    host, port, unit = modbus_endpoint(site.devices[point.device].connection.url)
    table = {"input": "3", "holding": "4"}[point.location.area] + (":float" if point.location.type == "float32" else "")
    order = ["-B"] if point.location.word_order == "big" else []
    command = f"mbpoll -1 -q -0 -o 10 -p {port} -a {unit} -r {point.location.start} -t {table}".split()
    shown = subprocess.check_output([*command, *order, host], text=True, timeout=DEADLINE_S)
    return float(shown.split("]:")[1].split()[0])


@pytest.mark.skipif(not shutil.which("mbpoll"), reason="mbpoll is not installed")
def test_mbpoll_reads_what_check_reads(hall):
    checked = {point["name"]: point for point in json.loads(coolward("check", hall.file, "--json").stdout)["points"]}
    raw = {point.name: mbpoll(hall, point) for point in hall.points}
    assert {name: point["raw"] for name, point in checked.items()} == pytest.approx(raw, rel=1e-5)
    assert checked["rack_inlet_2"]["value"] == pytest.approx((raw["rack_inlet_2"] / 10 - 32) / 1.8)
    assert checked["cooling_power"]["value"] == pytest.approx(raw["cooling_power"] / 1000, rel=1e-5)


def test_check_reads_every_point_and_never_writes(hall, tapped):
    tap, site = tapped
    checked = coolward("check", site)
    assert checked.returncode == 0
    assert all(name in checked.stdout for name in hall.point_names)
    assert {request.writes for request in tap.requests} == {False}


def test_check_fails_on_a_dead_device(tapped):
    tap, site = tapped
    tap.cut.add("crac1")
    checked = coolward("check", site, "--json")
    assert checked.returncode == 1
    assert all("no answer" in point["problem"] for point in json.loads(checked.stdout)["points"])


def test_check_names_a_mistake_with_no_traceback(tmp_path):
    checked = coolward("check", site := copy_site(tmp_path, "demo", ('min = "14 degC"', 'min = "14 kW"')), "--offline")
    assert checked.returncode == 2
    assert checked.stderr.startswith(f"{site}: controls.supply.min")
    assert "Traceback" not in checked.stderr
