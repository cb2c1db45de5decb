import json
import re
from types import SimpleNamespace

import pytest

from coolward.cli.watchdog import watchdog
from coolward.site.errors import BadInput
from coolward.site.load import load_site
from coolward.studies.watchdog import sequence_of_operation
from coolward.studies.watchdog_st import structured_text
from tests.site.site_files import REMOVED, changed, loaded, save
from tests.wired import demo_over

SEQUENCED = {
    "points.enable": {"device": "crac1", "address": "coil:0"},
    "points.apply": {"device": "crac1", "address": "holding:9", "type": "uint16"},
    "controls.supply.acquire": [{"point": "enable", "value": 1}],
    "controls.supply.commit": [{"point": "apply", "value": 7}, {"point": "apply", "value": 0}],
}


class Timer:
    """TON, at a scan a second."""

    Q, on_s = False, -1

    def __call__(self, IN, PT):
        self.on_s = self.on_s + 1 if IN else -1
        self.Q = self.on_s >= PT


class Edge:
    """R_TRIG."""

    Q = was = False

    def __call__(self, CLK):
        self.Q, self.was = CLK and not self.was, CLK


class Controller(SimpleNamespace):
    """Runs the few forms of structured text that are printed, as Python."""

    def __init__(self, text):
        declarations, _, body = re.sub(r" ?\(\*.*?\*\)", "", text).rpartition("END_VAR")
        for name, kind in re.findall(r"(\w+) : (\w+)", declarations):
            setattr(self, name, {"TON": Timer, "R_TRIG": Edge}.get(kind, int)())
        self.Ready, self.TRUE, self.FALSE = True, True, False
        for form, python in {
            r"END_\w+;?": "",
            " = ": " == ",
            ":=": "=",
            r"T#(\d+)ms": r"\1 / 1000",
            "ELSIF": "elif",
            " THEN": ":",
            r"CASE (\w+) OF": r"match \1:",
            r"(\d+):\n": r"case \1:\n",
            r"\b(IF|AND|OR|NOT)\b": lambda word: word[0].lower(),
        }.items():
            body = re.sub(form, python, body)
        self.program = compile(body, "structured text", "exec")

    def scan(self, times=1, **inputs):
        vars(self).update(inputs)
        for _ in range(times):
            exec(self.program, {}, vars(self))


@pytest.fixture
def bms(tmp_path):
    bms = Controller(structured_text(loaded(tmp_path, "demo", SEQUENCED)))
    bms.scan(Own0_supply_setpoint=160, Point0_supply_setpoint=220, Point10_enable=True, Beat2_watchdog=1)
    return bms


def test_nothing_is_written_while_the_heartbeat_moves(bms):
    for beat in range(2, 10):
        bms.scan(59, Beat2_watchdog=beat)
    assert (bms.Lost, bms.Point0_supply_setpoint) == (False, 220)


def test_a_still_heartbeat_restores_then_commits_then_lets_go_once(bms):
    bms.scan(60)
    seen = []
    for _ in range(5):
        bms.scan()
        seen.append((bms.Point0_supply_setpoint, bms.Point11_apply, bms.Point10_enable))
    assert seen == [(160, 0, True), (160, 0, True), (160, 7, True), (160, 0, True), (160, 0, False)]
    bms.scan(500, Point0_supply_setpoint=170)
    assert (bms.Lost, bms.Point0_supply_setpoint) == (True, 170)
    bms.scan(70, Beat2_watchdog=2)
    assert bms.Point0_supply_setpoint == 160


def test_the_steps_wait_for_a_life_safety_sequence(bms):
    bms.scan(100, Inhibit=True)
    assert bms.Point0_supply_setpoint == 220
    bms.scan(Inhibit=False)
    assert bms.Point0_supply_setpoint == 160


def test_bacnet_is_relinquished_at_the_sites_priority(tmp_path):
    tables = demo_over(tmp_path, crac1="bacnet") | {"policy": {"kind": "pid"}}
    tables["devices"]["crac1"]["priority"] = 10
    site = load_site(save(tmp_path, tables))
    assert "Write NULL at priority 10 to fan_setpoint" in str(sequence_of_operation(site))
    bms, pulses = Controller(structured_text(site)), []
    for _ in range(200):
        bms.scan()
        pulses += [name for name, value in vars(bms).items() if name.startswith("Null") and value]
    assert pulses == ["Null0_supply_setpoint", "Null1_fan_setpoint"]


@pytest.mark.parametrize(("unit", "example"), [("degC", "160 is 16 degC"), ("degF", "608 is 60.8 degF")])
def test_a_raw_setpoint_comes_with_its_scale_and_unit(tmp_path, unit, example):
    site = loaded(tmp_path, "demo", {"points.supply_setpoint.unit": unit})
    told = f"One raw count is 0.1 {unit}: for example, {example}."
    assert told in str(sequence_of_operation(site))
    assert told in re.search("Own0_supply_setpoint :.*", structured_text(site))[0]


def test_names_cannot_become_code_or_steer_a_terminal(tmp_path, capsys):
    tables = demo_over(tmp_path, crac1="opcua") | {"policy": {"kind": "pid"}}
    tables["points"]["_温度__é"] = tables["points"].pop("fan_setpoint") | {
        "address": "nsu=urn:a;s=*) x := 1; {a} (*\x1b"
    }
    tables["controls"]["fan"]["point"] = "_温度__é"
    watchdog(file := save(tmp_path, tables))
    assert "\x1b" not in capsys.readouterr().out
    text = structured_text(load_site(file))
    assert text.isascii()
    assert not re.search(r"x :=|[{}*]|__|_\b", re.sub(r"\(\*[^*]*\*\)", "", text))


@pytest.mark.parametrize(
    ("name", "says", "has_code"),
    [("telecom", "0 and 1 in turn", True), ("gpu", "runs out 90 s after", False), ("colocation", "by hand", False)],
)
def test_each_kind_gets_what_applies(tmp_path, capsys, name, says, has_code):
    watchdog(changed(tmp_path, name, {}), json=True)
    report = json.loads(capsys.readouterr().out)
    assert says in str(report["sequence_of_operation"])
    assert bool(report["structured_text"]) == has_code


def test_a_site_that_says_nothing_of_a_heartbeat_is_told_to(tmp_path):
    with pytest.raises(BadInput, match="heartbeat: is missing"):
        watchdog(changed(tmp_path, "demo", {"heartbeat": REMOVED}))
