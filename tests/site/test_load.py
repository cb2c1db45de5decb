import re
import tomllib

import pytest

from coolward.site.errors import BadInput
from coolward.site.load import load_site
from coolward.site.table import Table
from tests.site.site_files import REMOVED, ROOT, SHIPPED, loaded, names, refusal, save
from tests.wired import demo_over

EXAMPLES = ROOT.parent / "shared/examples"
needs_examples = pytest.mark.skipif(not EXAMPLES.is_dir(), reason="../shared/examples is not beside this checkout")

INLET, SUPPLY, TEAM = "zones.hall.limits.0", "controls.supply", "controls.team"
WORD = {"address": "holding:9", "type": "int16"}

# Changes, the key that the message names, and part of its mend.
REFUSED = {
    "demo": [
        ({"pol_period": "2s"}, "pol_period", "Did you mean 'poll_period'?"),
        ({f"{SUPPLY}.maxstep": "1 K"}, "controls.supply.maxstep", "Did you mean 'max_step'?"),
        ({"zones.hall.volume": REMOVED}, "zones.hall.volume", "Add it."),
        ({"zones.hall.limits": {"role": "inlet"}}, "zones.hall.limits", "should be a valid list"),
        ({"zones.hall": 3}, "zones.hall", "must be a table"),
        ({"name": "hall/a"}, "name", "use no slash"),
        ({"mode": "auto"}, "mode", "'shadow', 'advise' or 'live'"),
        ({"units.crac1.name": "CRAC 1"}, "units.crac1.name", "Remove it."),
        ({"points.watchdog.name": "dog"}, "points.watchdog.name", "Remove it."),
        ({"devices.crac1.name": "x"}, "devices.crac1.name", "Remove it."),
        ({"devices.crac1.points.x": WORD | {"device": "x"}}, "devices.crac1.points.x.device", "Remove it."),
        ({"devices.crac1.points": 3}, "devices.crac1.points", "name of a CSV file"),
        ({"devices.crac1.url": "127.0.0.1:502"}, "devices.crac1.url", "modbus+tcp://HOST:PORT/UNIT"),
        ({"devices.crac1.stale_after": "5s"}, "devices.crac1.stale_after", "longer than 5s"),
        ({"points.watchdog.device": REMOVED}, "points.watchdog.device", "Name the device"),
        ({"points.watchdog.device": "crac2"}, "points.watchdog.device", "Did you mean 'crac1'?"),
        ({"points.watchdog.address": 40003}, "points.watchdog.address", "40001 is usually holding:0"),
        ({"points.it_power.address": "input:65535"}, "points.it_power.address", "as on the wire"),
        ({"points.it_power.unit": "horses"}, "points.it_power.unit", "Write it like degC"),
        ({"points.it_power.scale": 0}, "points.it_power.scale", "such as 0.1"),
        ({"points.fan_setpoint.scale": 1e-320}, "points.fan_setpoint.scale", "such as 0.1"),
        ({"points.1st": WORD | {"device": "crac1"}}, "points.1st.name", "a letter first"),
        ({"devices.crac1.points.return": WORD}, "devices.crac1.points.return.name", "as in return_air"),
        ({"derived.a + b": "it_power"}, "derived.a + b", "a letter first"),
        ({"derived.it_power": "1 kW"}, "derived.it_power", "Rename one."),
        ({"zones.hall.volume": "600 m^2"}, "zones.hall.volume", 'Write it like "600 m^3"'),
        ({"zones.hall.it_power": "return_air"}, "zones.hall.it_power", "Check the point's `unit`."),
        ({"zones.hall.rated_it_power": "1,200 kW"}, "zones.hall.rated_it_power", "thousands with nothing"),
        ({f"{INLET}.max": 27}, "zones.hall.limits[1].max", 'Write it like "27 degC"'),
        ({f"{INLET}.max": "300 K"}, "zones.hall.limits[1].max", 'Write it like "27 degC"'),
        ({f"{INLET}.max": "500 degC"}, "zones.hall.limits[1].max", "Check the number and its unit."),
        ({f"{INLET}.max": "80.6 degC"}, "zones.hall.limits[1].max", "Check the number and its unit."),
        ({f"{SUPPLY}.min": "-246 degC"}, "controls.supply.min", "Check the number and its unit."),
        ({"controls.fan.max": "120 %"}, "controls.fan.max", "Check the number and its unit."),
        ({f"{INLET}.max": "27 degF"}, "zones.hall.limits[1].max", "no hall can keep"),
        ({f"{SUPPLY}.min": "14 degF"}, "controls.supply.min", "coils freeze"),
        ({"zones.hall.rated_it_power": "120 W"}, "zones.hall.rated_it_power", "Check both numbers"),
        ({"units.crac1.rated_airflow": "12 CFM"}, "zones.hall.rated_it_power", "Check both numbers"),
        ({f"{INLET}.points": ["supply_setpoint"]}, "zones.hall.limits[1].points", "Name a sensor."),
        ({f"{INLET}.min": "28 degC"}, "zones.hall.limits[1].min", "Swap them"),
        ({f"{INLET}.max": REMOVED}, "zones.hall.limits[1]", "Add `max`"),
        ({f"{INLET}.points": ["inlet_*"]}, "zones.hall.limits[1].points", "Did you mean 'rack_inlet_"),
        ({f"{INLET}.points": []}, "zones.hall.limits[1].points", "Name at least one."),
        ({f"{INLET}.role": "coolant_supply"}, "zones.hall.limits[1].loop", "Add or remove it."),
        ({"zones.hall.limits": []}, "zones.hall.limits", "Give a temperature a `max`."),
        ({"zones.hall.reserve.units_lost": 1}, "zones.hall.reserve.units_lost", "less than 1"),
        ({"units.crac1.zone": "hal"}, "units.crac1.zone", "Did you mean 'hall'?"),
        ({"units.crac1.heat_share": "10 %"}, "units.crac1.heat_share", "Add or remove it."),
        ({"units.crac1.loop": "water"}, "units.crac1.loop", "Define it first."),
        ({f"{SUPPLY}.min": "25 degC"}, "controls.supply.min", "Swap them"),
        ({f"{SUPPLY}.safe": "10 degC"}, "controls.supply.safe", "Move it inside."),
        ({f"{SUPPLY}.fallback": "30 degC"}, "controls.supply.fallback", "Move it inside."),
        ({f"{SUPPLY}.cools": "up"}, "controls.supply.cools", "Remove it."),
        ({f"{SUPPLY}.deadband": "1 K"}, "controls.supply.deadband", "smaller"),
        ({f"{SUPPLY}.resolution": "11 K"}, "controls.supply.resolution", "smaller"),
        ({f"{SUPPLY}.resolution": "0.25 K"}, "controls.supply.resolution", "a multiple of 0.1 degC"),
        ({f"{SUPPLY}.units": REMOVED}, "controls.supply.units", "must name"),
        ({f"{SUPPLY}.point": "supply_air"}, "controls.supply.point", "a holding register"),
        ({"points.supply_setpoint.scale": 0.0001}, "controls.supply.min", "Check its type and scale."),
        ({"points.supply_setpoint.write_only": True}, "controls.supply.feedback", "Add the point"),
        ({"derived.x": "supply_air", f"{SUPPLY}.feedback": "x"}, "controls.supply.feedback", "a point that is read"),
        ({"points.fan_setpoint.address": "holding:0"}, "controls.fan.point", "its own address"),
        ({"points.supply_setpoint.type": "float32"}, "controls.fan.point", "its own address"),
        ({"points.watchdog.address": "holding:1"}, "heartbeat.point", "its own address"),
        ({"heartbeat.timeout": "14s"}, "heartbeat.timeout", "at least 15s"),
        ({"heartbeat.timeout": REMOVED}, "heartbeat.timeout", "Add or remove it."),
        ({"heartbeat.kind": "none"}, "heartbeat.point", "Add or remove it."),
        ({"heartbeat.value": 1}, "heartbeat.value", "change the kind"),
        ({"heartbeat.kind": "refresh", "heartbeat.value": -1}, "heartbeat.value", "Check its type"),
        ({"control_period": "1s"}, "control_period", "at least 5s"),
        ({"policy.kind": "onx"}, "policy.kind", "Did you mean 'onnx'?"),
        ({"policy.inputs": "return_air"}, "policy.inputs", "must list"),
        ({"policy.outputs": ["fans"]}, "policy.outputs", "Did you mean 'fan'?"),
    ],
    "telecom": [
        ({"controls.damper.safe": REMOVED}, "controls.damper.safe", "say where it goes"),
        ({"points.fire.device": "*"}, "points.fire.device", "Name it in full."),
        ({"interlocks.1.when": "bus_volts"}, "interlocks[2].when", "Check the point's `unit`."),
    ],
    "colocation": [
        ({f"{TEAM}.commit.0.point": "crah1.aply"}, "controls.team.commit[1].point", "Did you mean 'crah1.apply'?"),
        ({f"{TEAM}.commit.0.value": 70000}, "controls.team.commit", "Check its type"),
        ({f"{TEAM}.acquire.0.value": 0.5}, "controls.team.acquire", "Check its type"),
        ({f"{TEAM}.commit.0.point": "crah1.setpoint"}, "controls.team", "its own address"),
        ({f"{TEAM}.point": "crah[12].setpoint"}, "controls.team.feedback", "one for each, or one for all"),
        ({"interlocks.0.when": "crah1.apply"}, "interlocks[1].when", "a point that can be read"),
        ({"zones.hall.limits.1.max_rate": "5 K/h"}, "zones.hall.limits[2].max_rate", "Remove it."),
    ],
    "gpu": [
        ({"loops.doors.owner": "external"}, "controls.door_water.loop", "`requests` point instead"),
        ({"loops.chilled_water.owner": "ours"}, "loops.chilled_water.requests", 'owner = "external"'),
        ({"loops.doors.source": "cdu1"}, "loops.doors.source", "the one with the chiller"),
        ({"units.doors.heat_share": "44 %"}, "zones.hall", "Leave the air its part."),
        ({"units.doors.loop": REMOVED}, "units.doors.loop", "Name the water loop"),
        ({"units.doors.loop": "cdu1"}, "controls.door_water.loop", "Name it in a unit's `loop`."),
        ({"units.crah{n}.kind": "crac"}, "units.crah1.loop", 'make the unit a "crah"'),
        (
            {"units.crah{n}.kind": "cdu", "units.crah{n}.heat_share": "1 %"},
            "zones.hall",
            "Give a crac, crah or dx",
        ),
        ({"controls.fans.units": "*"}, "controls.fans.units", "Steer its water instead"),
        ({"controls.door_water.loop": "cdu1"}, "controls.cdu1_water", "Keep one."),
        (
            {
                "controls.door_water.loop": REMOVED,
                "controls.door_water.units": "crah1",
                "controls.door_water.regulates": "return_temperature",
            },
            "zones.hall",
            "Keep one kind.",
        ),
    ],
}


@pytest.mark.parametrize(
    ("name", "changes", "key", "mend"),
    [pytest.param(name, *case, id=f"{name}:{case[1]}:{n}") for name in REFUSED for n, case in enumerate(REFUSED[name])],
)
def test_a_mistake_is_refused_with_file_key_and_mend(tmp_path, name, changes, key, mend):
    message = refusal(tmp_path, name, changes)
    assert message.startswith(f"{key}: ")
    assert mend in message


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot be read"),
        (b'name = "a"\nmode = shadow', "line 2"),
        (b"name = " + b"9" * 5000, "is not valid TOML"),
        (b"name = " + b"[" * 5000, "is not valid TOML"),
        ('max = "27 °C"'.encode("cp1252"), "Save it as UTF-8"),
        (b" " * 10_000_001, "limit of 10 MB"),
    ],
    ids=["absent", "unquoted", "long number", "deep", "cp1252", "large"],
)
def test_a_file_that_is_not_toml_is_refused_by_name(tmp_path, content, problem):
    file = tmp_path / "site.toml"
    if content:
        file.write_bytes(content)
    with pytest.raises(BadInput, match=f"site.toml: .*{problem}"):
        load_site(file)


def test_a_point_list_with_an_impossible_name_is_refused(tmp_path):
    with pytest.raises(BadInput, match="is not a file name"):
        loaded(tmp_path, "demo", {"devices.crac1.points": "a\0.csv"})


@needs_examples
def test_the_example_site_loads_as_it_stands():
    site = load_site(EXAMPLES / "site.toml")
    assert (site.name, site.poll_period_s, site.heartbeat.timeout_s) == ("hall-a", 2, 30)
    assert [(c.min, c.max, c.safe, c.sign) for c in site.controls] == [(14, 24, 14, -1), (40, 100, 100, 1)]
    assert names(site, site.policy.inputs) == ["return_air", "cooling_power", "it_power", "outdoor_air"]
    assert site.policy.file == EXAMPLES / "policy.onnx"


@needs_examples
def test_every_key_of_the_sketch_of_real_sites_is_accepted_in_a_whole_site(tmp_path):
    tables = tomllib.loads((EXAMPLES / "real-sites.md").read_text(encoding="utf-8").split("```")[1][len("toml") :])
    units = {
        "": "fire leak on_generator bms_permit dx1_state dx1_alarm plant_requests remote_enable apply",
        "degC": "room_air inlet_1 team_setpoint team_setpoint_actual",
        "kW": "ups_a ups_b",
        "V": "bus_volts",
        "A": "load_amps",
        "%": "room_humidity",
    }
    points = [(name, unit) for unit, listed in units.items() for name in listed.split()]
    tables["name"] = "sketch"
    tables["points"] = {
        name: {"device": "wireless", "address": f"holding:{at}", "type": "int16", "unit": unit}
        for at, (name, unit) in enumerate(points)
    }
    tables["devices"]["wireless"]["url"] = "modbus+tcp://127.0.0.1:15020/99"
    tables["zones"]["hall"] |= {"volume": "600 m^3", "it_power": "it_power", "rated_it_power": "100 kW"}
    tables["units"]["dx1"] |= {"kind": "dx", "zone": "hall"}
    tables["units"]["crah1"] = {"kind": "crah", "zone": "hall"}
    tables["controls"]["team"] |= {"min": "20 degC", "max": "30 degC", "max_step": "1 K"}
    tables["heartbeat"]["timeout"] = "1min"
    (tmp_path / "crah.csv").write_text("name,address,type\nbms_timer,holding:0,uint16\n")

    site = load_site(save(tmp_path, tables))

    assert (len(site.heartbeat.points), site.heartbeat.raw(7)) == (12, 60)
    assert (site.units[0].min_run_s, site.controls[0].hold_s, site.interlocks[1].resume_after_s) == (300, 900, 1800)
    assert site.zones[0].reserve.load_step_pct == 50


def test_customary_units_give_the_same_site_as_si(tmp_path):
    customary = {
        "zones.hall.volume": "21188.8 ft^3",
        "zones.hall.rated_it_power": "409457 BTU/h",
        f"{INLET}.max": "80.6 °F",
        "units.crac1.rated_airflow": "21188.8 CFM",
        f"{SUPPLY}.min": "57.2 degF",
        f"{SUPPLY}.max": "75.2F",
        f"{SUPPLY}.max_step": "0.9 degF",
        "heartbeat.timeout": "1 min",
    }

    def figures(site):
        (zone,), (unit,), control = site.zones, site.units, site.controls[0]
        hall = zone.volume_m3, zone.rated_it_power_kw, zone.limits[0].max, unit.rated_airflow_kg_s
        return *hall, control.min, control.max, control.safe, control.max_step, site.heartbeat.timeout_s

    assert figures(loaded(tmp_path, "demo", customary)) == pytest.approx(figures(loaded(tmp_path, "demo", {})))


def test_a_cold_but_possible_limit_is_taken_as_written(tmp_path):
    site = loaded(tmp_path, "demo", {f"{INLET}.min": "27 degF"})
    assert site.zones[0].limits[0].min == pytest.approx(-25 / 9)


def test_a_step_with_a_pattern_stands_for_one_step_a_point(tmp_path):
    steps = [{"point": "crah[1-3].remote", "value": 1}, {"point": "crah1.apply", "value": 2}]
    site = loaded(tmp_path, "colocation", {f"{TEAM}.acquire": steps})
    found = [(site.point_names[step.point], step.value) for step in site.controls[0].acquire]
    assert found == [("crah1.remote", 1), ("crah2.remote", 1), ("crah3.remote", 1), ("crah1.apply", 2)]


def test_a_write_only_setpoint_is_accepted_with_feedback(tmp_path):
    site = loaded(tmp_path, "demo", {"points.supply_setpoint.write_only": True, f"{SUPPLY}.feedback": "supply_air"})
    assert names(site, site.controls[0].feedback) == ["supply_air"]


def test_the_digest_follows_values_and_point_lists_but_not_layout(tmp_path):
    digest = load_site(ROOT / "configs/gpu.toml").digest
    assert loaded(tmp_path, "gpu", {}).digest == digest
    assert loaded(tmp_path, "gpu", {f"{INLET}.max": "26 degC"}).digest != digest
    point_list = tmp_path / "gpu-cdu.csv"
    point_list.write_text(point_list.read_text().replace("input:4", "input:5"))
    assert load_site(save(tmp_path, tomllib.loads(SHIPPED["gpu"]))).digest != digest


def test_the_reference_names_every_key():
    def models(base):
        return [found for model in base.__subclasses__() for found in (model, *models(model))]

    page = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/**/*.md"))
    documented = set(re.findall(r"\w[\w-]*", " ".join(re.findall(r"```.*?```|`.*?`", page, re.DOTALL))))
    keys = {field.alias or name for model in models(Table) for name, field in model.model_fields.items()}
    assert "max_step" in keys
    assert keys - documented == {"connection", "location"}  # whose keys stand among their table's own


def test_a_sensor_that_safety_rests_on_ages_by_its_opc_ua_source_time(tmp_path):
    site = load_site(save(tmp_path, demo_over(tmp_path, crac1="opcua")))
    aged = {point.name for point in site.points if point.location.source_time}
    assert aged == {"rack_inlet_1", "rack_inlet_2", "return_air", "it_power"}
