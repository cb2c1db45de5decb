import asyncio
import json
import shutil
import subprocess

import numpy as np
import pytest

from coolward.cli.check import check
from coolward.drivers.diagnosis import MOST_PROBES
from coolward.drivers.link import Polled
from coolward.drivers.modbus import ModbusLink
from coolward.plant.servers import serve
from coolward.site.load import load_site
from coolward.site.protocols.modbus import modbus_endpoint
from tests.daemon.processes import DEADLINE_S, coolward, copy_site, plant
from tests.plant.sites import SITES, at, heat_excess_k, plant_of, record


class Hall:
    """A shipped site's plant, and `check` on a copy of its file. Any write fails the test."""

    def __init__(self, file, capsys, **conditions):
        self.file, self.plant, self._capsys = file, plant_of(load_site(file), **conditions), capsys
        self.writes, self.plant.write = [], lambda *write: self.writes.append(write)

    def printed(self, *mistakes, **options):
        text = self.file.read_text()
        for old, new in mistakes:
            assert old in text
            text = text.replace(old, new)
        (mistaken := self.file.with_name("mistaken.toml")).write_text(text)

        async def served():
            async with serve(self.plant):
                return await asyncio.to_thread(check, mistaken, **options)

        code = asyncio.run(served())
        assert self.writes == []
        return code, self._capsys.readouterr().out

    def problems(self, *mistakes):
        code, printed = self.printed(*mistakes, json=True)
        report = json.loads(printed)
        assert code == (not report["passed"]) == any(point["fails"] for point in report["points"])
        return {point["name"]: point for point in report["points"] if point["problem"]}

    def force_raw(self, point, raw):
        self.plant.force_raw(at(self.plant, point), raw)


@pytest.fixture
def hall(tmp_path, capsys):
    return lambda name="demo", *changes, **conditions: Hall(copy_site(tmp_path, name, *changes), capsys, **conditions)


def mends(point):
    return [cause["mend"] for cause in point["causes"]]


def mbpoll(site, point):
    host, port, unit = modbus_endpoint(site.devices[point.device].connection.url)
    table = {"input": "3", "holding": "4"}[point.location.area] + (":float" if point.location.type == "float32" else "")
    order = ["-B"] if point.location.word_order == "big" else []
    command = f"mbpoll -1 -q -0 -o 10 -p {port} -a {unit} -r {point.location.start} -t {table}".split()
    shown = subprocess.check_output([*command, *order, host], text=True, timeout=DEADLINE_S)
    return float(shown.split("]:")[1].split()[0])


@pytest.mark.skipif(not shutil.which("mbpoll"), reason="mbpoll is not installed")
def test_mbpoll_reads_what_check_reads(tmp_path):
    site = load_site(copy_site(tmp_path, "demo"))
    with plant(site.file, "--speed", "1e-9"):  # so slow that its values stand still
        checked = {p["name"]: p for p in json.loads(coolward("check", site.file, "--json").stdout)["points"]}
        raw = {point.name: mbpoll(site, point) for point in site.points}
    assert {name: point["raw"] for name, point in checked.items()} == pytest.approx(raw, rel=1e-5)
    assert checked["rack_inlet_2"]["reading"] == pytest.approx(raw["rack_inlet_2"] / 10)
    assert checked["rack_inlet_2"]["value"] == pytest.approx((raw["rack_inlet_2"] / 10 - 32) / 1.8)
    assert checked["cooling_power"]["value"] == pytest.approx(raw["cooling_power"] / 1000, rel=1e-5)


@pytest.mark.parametrize("name", SITES)
@pytest.mark.parametrize(("load", "weather"), [(0.1, (-15, -20)), (0.6, (25, 10)), (1.0, (40, 14))])
def test_a_shipped_site_passes(hall, name, load, weather):
    problems = hall(name, load=load, weather=weather).problems()
    assert [name for name, point in problems.items() if point["fails"] or point["causes"]] == []


@pytest.mark.parametrize("name", SITES)
def test_a_hot_hall_is_noted_and_passes(hall, name):
    hot = hall(name, load=1.0, weather=(35, 12))
    hot.plant.inject("trip", units="*")
    while heat_excess_k(hot.plant) < 12:
        record(hot.plant, 5, lambda: 0, step_s=5)
    problems = hot.problems()
    assert {point["verdict"] for point in problems.values()} <= {"doubtful"}
    assert [name for name, point in problems.items() if point["causes"] and point["unit"] == "°C"] == []
    assert not any(point["likely"] for point in problems.values())


@pytest.mark.parametrize(
    ("point", "right", "wrong", "mend"),
    [
        ("cooling_power", 'word_order = "little"', 'word_order = "big"', 'word_order = "little"'),
        ("it_power", '"float32", unit = "kW"', '"float32", word_order = "little", unit = "kW"', 'word_order = "big"'),
        ("it_power", '"float32", unit = "kW"', '"uint32", unit = "kW"', 'type = "float32"'),
        ("it_power", '"input:10"', '"input:9"', 'address = "input:10"'),
        ("outdoor_air", '"input:4"', '"input:5"', 'address = "input:4"'),
        ("outdoor_air", '"input:4", type = "int16"', '"input:4", type = "uint16"', 'type = "int16"'),
        ("return_air", '"input:1", type = "int16", scale = 0.1', '"input:1", type = "int16"', "scale = 0.1"),
        ("supply_setpoint", 'g:0", type = "int16", scale = 0.1', 'g:0", type = "int16", scale = 0.01', "scale = 0.1"),
        ("rack_inlet_2", '"degF"', '"degC"', 'unit = "degF"'),
        ("rack_inlet_1", 'unit = "degC" }\nrack_inlet_2', 'unit = "degF" }\nrack_inlet_2', 'unit = "degC"'),
        ("cooling_power", 'unit = "W"', 'unit = "kW"', 'unit = "W"'),
        ("it_power", 'unit = "kW"', 'unit = "W"', 'unit = "kW"'),
    ],
)
def test_a_mistake_is_named_with_its_mend(hall, point, right, wrong, mend):
    problems = hall(weather=(-5, -10)).problems((right, wrong))
    assert list(problems) == [point]
    assert problems[point]["fails"]
    assert (mends(problems[point]), problems[point]["likely"]) == ([f"set `{mend}`"], True)


def test_a_map_that_counts_from_one_is_named_as_a_whole(hall):
    shifted = [(f'"input:{n}"', f'"input:{n + 1}"') for n in (12, 10, 4, 3, 2, 1, 0)]
    problems = hall().problems(*shifted, *((f'"holding:{n}"', f'"holding:{n + 1}"') for n in (2, 1, 0)))
    failed = [point for point in problems.values() if point["fails"]]
    assert {(*mends(point), point["likely"]) for point in failed} == {("take 1 from each", True)}


def test_of_several_causes_that_fit_none_is_likely(hall):
    (demo := hall()).force_raw("outdoor_air", 770)
    outdoor = demo.problems()["outdoor_air"]
    assert {'set `unit = "degF"`', "set `scale = 0.01`"} <= {*mends(outdoor)}
    assert not outdoor["likely"]


@pytest.mark.parametrize("raw", [32767, -9999, 0])
def test_a_dead_sensor_is_named(hall, raw):
    (demo := hall()).force_raw("rack_inlet_1", raw)
    (cause,) = demo.problems()["rack_inlet_1"]["causes"]
    assert "a dead sensor" in cause["mistake"]


def test_a_sensor_far_from_its_peers_fails_and_a_hot_spot_does_not(hall):
    (gpu := hall("gpu")).force_raw("inlet_01", 550)
    gpu.force_raw("inlet_02", 380)
    assert {name: point["fails"] for name, point in gpu.problems().items()} == {"inlet_01": True, "inlet_02": False}


def test_the_meter_that_spoils_a_sum_is_named(hall):
    (gpu := hall("gpu")).force_raw("busway_b", 360_000)
    problems = gpu.problems()
    assert mends(problems["busway_b"]) == ['set `unit = "W"`']
    assert problems["it_power"]["problem"] == "follows from busway_b"


def test_a_tripped_interlock_fails(hall):
    (gpu := hall("gpu")).force_raw("leak", 1)
    assert {name: (p["verdict"], p["fails"]) for name, p in gpu.problems().items()} == {
        "fire or leak": ("tripped", True)
    }


def test_a_bad_point_that_nothing_uses_is_only_noted(hall):
    spare = '[points]\nspare = { device = "crac1", address = "input:99", type = "int16" }'
    assert [(p["verdict"], p["fails"]) for p in hall().problems(("[points]", spare)).values()] == [("bad", False)]


def test_an_old_reading_fails(hall, monkeypatch):
    async def late(link, poll=ModbusLink.poll):
        return Polled((await poll(link)).raw, np.array([0.0] * 9 + [600.0]))

    monkeypatch.setattr(ModbusLink, "poll", late)
    (old,) = hall().problems().values()
    assert (old["name"], old["verdict"], old["age_s"], old["fails"]) == ("cooling_power", "stale", 600, True)


def test_a_dead_device_is_reported_once(hall):
    (demo := hall()).plant.inject("dead-link", devices="crac1")
    code, printed = demo.printed()
    assert (code, printed.count("no answer")) == (1, 1)
    assert "10 of 10 points failed" in printed


def test_one_mistake_in_many_points_is_told_once_at_the_end(hall):
    code, printed = hall("colocation").printed(('scale = 0.1\nunit = "degC"', 'unit = "degC"'))
    assert code == 1
    assert "Likely the wrong scale: set `scale = 0.1`" in printed.splitlines()[-4]
    assert "The same for 199 more" in printed.splitlines()[-3]


def test_probing_is_bounded(hall, monkeypatch):
    async def counted(link, register, read=ModbusLink.read):
        probes.append(register)
        return await read(link, register)

    probes = []
    monkeypatch.setattr(ModbusLink, "read", counted)
    code, printed = hall("colocation").printed(('"input:{n-1}"', '"input:{5*n+1000}"'))
    assert (code, printed.count("FAIL")) == (1, 1)
    assert sum(probe.start > 1000 and probe.start % 5 != 0 for probe in probes) == MOST_PROBES


def test_a_draft_is_read_and_says_what_it_lacks(hall):
    demo = hall()
    rest = "[heartbeat]" + demo.file.read_text().split("[heartbeat]")[1]
    for offline in True, False:
        code, printed = demo.printed((rest, ""), offline=offline)
        assert code == 0
        assert "is a draft" in printed
        assert "Still to add: [zones], [units], [controls]" in printed
        assert ("degF" in printed) != offline


def test_a_stronger_priority_that_masks_ours_fails(hall):
    points = (demo := hall()).file.read_text().split("[points]")[1].split("[heartbeat]")[0]
    objects = "".join(
        f'\n{p.name} = {{ device = "crac1", address = "analog-{"value" if p.location.writable else "input"}:{n}", '
        f'unit = "{p.unit}" }}'
        for n, p in enumerate(demo.plant.site.points)
    )
    demo = hall("demo", ("modbus+tcp://", "bacnet://"), (points, objects + "\n"))
    assert demo.problems() == {}
    demo.plant.override(0, 18.0)
    (masked,) = demo.problems().values()
    assert (masked["name"], masked["verdict"], masked["fails"]) == ("supply_setpoint", "masked", True)
    assert "priority 8" in masked["problem"]


def test_check_names_a_mistake_with_no_traceback(tmp_path):
    checked = coolward("check", site := copy_site(tmp_path, "demo", ('min = "14 degC"', 'min = "14 kW"')), "--offline")
    assert checked.returncode == 2
    assert checked.stderr.startswith(f"{site}: controls.supply.min")
    assert "Traceback" not in checked.stderr


@pytest.mark.parametrize(("address", "noted"), [("input:13", True), ("input:12", True), ("input:0.3", False)])
def test_an_overlap_with_a_spare_point_is_noted_offline(hall, address, noted):
    spare = f'[points]\nspare = {{ device = "crac1", address = "{address}", type = "{"uint16" if noted else "bool"}" }}'
    code, printed = hall().printed(("[points]", spare), offline=True)
    assert (code, "and cooling_power (float32 at input:12) overlap" in printed) == (0, noted)
    assert ("overlap." in printed) == noted


def test_two_sensors_on_one_address_fail(hall):
    code, printed = (demo := hall()).printed(slip := ('"input:2"', '"input:0"'), offline=True)
    assert code == 1
    assert "FAIL supply_air (int16 at input:0) and rack_inlet_1" in printed
    assert {name: (p["verdict"], p["fails"]) for name, p in demo.problems(slip).items()} == {
        "rack_inlet_1": ("shared", True)
    }


@pytest.mark.parametrize("name", SITES)
def test_no_points_of_a_shipped_site_overlap(hall, name):
    assert "overlap." not in hall(name).printed(offline=True)[1]


def test_swapped_supply_and_return_are_doubtful_unless_the_unit_is_stopped(hall):
    right = 'supply_temperature = "supply_air"\nreturn_temperature = "return_air"'
    wrong = 'supply_temperature = "return_air"\nreturn_temperature = "supply_air"'
    (doubt,) = (demo := hall()).problems((right, wrong)).values()
    assert (doubt["name"], doubt["verdict"]) == ("return_air", "doubtful")
    assert "swapped" in doubt["problem"]
    assert demo.problems((right, f'{wrong}\nrunning = "watchdog > 60000"')) == {}


@pytest.mark.parametrize(("wire", "manual"), [("input:0", "input:30001"), ("holding:0", "holding:40001")])
def test_a_manuals_register_number_is_named(hall, wire, manual):
    (point,) = hall().problems((f'"{wire}"', f'"{manual}"')).values()
    assert (mends(point), point["likely"]) == ([f'set `address = "{wire}"`'], True)
    assert point["causes"][0]["value"] == pytest.approx(16, abs=2)
