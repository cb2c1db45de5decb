"""The shipped sites, end to end."""

import asyncio

import pytest

from coolward.daemon.clock import Clock
from coolward.daemon.service import Daemon
from coolward.daemon.state import StateFolder
from coolward.drivers.survey import survey
from coolward.site.load import load_site
from coolward.site.site import Mode
from tests.daemon.processes import DEADLINE_S, coolward, copy_site, plant
from tests.plant.sites import CONFIGS

SPEED = 100
each_site = pytest.mark.parametrize("name", ["telecom", "colocation", "gpu"])


@each_site
def test_a_site_is_short_and_valid(name):
    assert len((site := CONFIGS / f"{name}.toml").read_text().splitlines()) < 200
    assert coolward("check", site, "--offline").returncode == 0


@each_site
def test_a_site_runs_live_over_modbus_and_hands_everything_back(name, tmp_path):
    site = load_site(copy_site(tmp_path, name))
    daemon, seen = Daemon(site, Mode.LIVE, StateFolder(tmp_path / "state"), Clock(SPEED)), []
    ours = {at for c in site.controls for at in (*c.points, *(step.point for step in c.acquire))}

    def held():
        names = {site.point_names[at] for at in ours}
        return {point.name: point.raw for point in asyncio.run(survey(site)) if point.name in names}

    def stop_once_a_write_is_in_force(inputs, decision):
        seen.extend(result for result in inputs.results if not result.error)
        if any(decision.in_force[result.control] == pytest.approx(result.value) for result in seen):
            daemon.stop.set()

    with plant(site.file, "--speed", SPEED):
        found = held()
        assert asyncio.run(asyncio.wait_for(daemon.run(stop_once_a_write_is_in_force), 2 * DEADLINE_S))
        assert held() == found


def test_the_demo_shows_its_reasons_and_hands_back():
    demo = coolward("demo", "--duration", "3s")
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "the policy is" in demo.stdout
    assert "back as they were found" in demo.stdout
