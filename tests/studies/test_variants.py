import json
import subprocess
import sys
from typing import get_args

import pytest

from coolward.cli.simulate import Variant, simulate
from coolward.controller import Safeguards
from coolward.daemon.logs import log_nothing
from coolward.plant.world import World
from coolward.site.errors import BadInput
from coolward.studies.simulate import Study
from coolward.studies.variants import VARIANTS, variant
from tests.plant.sites import CONFIGS, edited, shipped


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The demo hall, polled seldom so that hours pass quickly, and with a limit on its air that binds."""
    slow = ('"5s"', '"60s"'), ('timeout = "60s"', 'timeout = "5min"')
    log_nothing()
    return edited(
        tmp_path_factory.mktemp("site"), "demo", *slow, ("38 degC", "32 degC"), ('file = "', f'file = "{CONFIGS}/')
    )


@pytest.fixture(scope="module")
def state(site, tmp_path_factory):
    Study(site, World(), 0.3).run("random", Safeguards(guard=False), folder := tmp_path_factory.mktemp("state"))
    return folder


def hostile(site, capsys, **options):
    simulate(site.file, policy=["hostile"], days=0.05, json=True, **options)
    return json.loads(capsys.readouterr().out)


def test_the_command_offers_every_variant():
    assert set(get_args(Variant)) == set(VARIANTS)


@pytest.mark.parametrize("name", VARIANTS)
def test_each_holds_a_hostile_policy_back_without_protect_and_leaves_the_journal_alone(name, site, state, capsys):
    journal = (state / "journal.sqlite").read_bytes()
    figures = hostile(site, capsys, rectifier=name, state=state)
    assert figures["cooling_kw"] > hostile(site, capsys, rectifier="none", guard=False)["cooling_kw"]
    assert figures["minutes_in_protect"] == 0
    assert (state / "journal.sqlite").read_bytes() == journal


def test_the_guard_is_off_unless_asked_for(site, capsys):
    assert hostile(site, capsys, rectifier="simplex")["minutes_over_limit"] > 0
    assert hostile(site, capsys, rectifier="simplex", guard=True)["minutes_over_limit"] == 0


@pytest.mark.parametrize("name", ["safari-3", "safari-4.1", "safari-4.2", "linear"])
def test_those_that_learn_say_how_to_get_a_journal(name, site, tmp_path):
    for folder in None, tmp_path:
        with pytest.raises(BadInput, match=r"learns from a journal.*Record one with"):
            variant(site, name, folder)


@pytest.mark.parametrize(
    ("policy", "days", "why"), [("random", 0.005, "0.0 h of good"), ("as-found", 0.3, "no control moved")]
)
def test_a_journal_that_teaches_nothing_is_refused(policy, days, why, site, tmp_path):
    Study(site, World(), days).run(policy, state=tmp_path)
    with pytest.raises(BadInput, match=why):
        variant(site, "safari-4.1", tmp_path)


def test_the_journal_of_another_site_is_refused(state):
    with pytest.raises(BadInput, match="other points or controls"):
        variant(shipped("gpu"), "linear", state)


@pytest.mark.parametrize(
    ("name", "why"),
    [("telecom", "room_temp"), ("colocation", "return_temp"), ("gpu", "water_temp"), ("marconi", "free_cooling")],
)
def test_a_site_that_one_volume_of_air_does_not_describe_is_refused(name, why):
    with pytest.raises(BadInput, match=f"--rectifier safari-2: .* has a control of {why}.*Use safari-4.1"):
        variant(shipped(name), "safari-2", None)


def test_the_daemon_does_not_import_them():
    code = "import sys, coolward.cli, coolward.daemon.service; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "coolward.safety.planner" in modules
    assert "coolward.safety.published" not in modules
