import os
import subprocess
from contextlib import closing, contextmanager

import pytest

from coolward.daemon.claim import Claims
from coolward.daemon.state import InUse
from coolward.site.load import load_site
from coolward.site.site import Mode
from tests.daemon.processes import coolward, started, until
from tests.site.site_files import save
from tests.wired import demo_over


@contextmanager
def sole_writer(site):
    with closing(Claims()) as claims:
        claims.take(site, Mode.LIVE)
        claims.take(site, Mode.LIVE)  # as at a reload
        yield


@pytest.fixture
def site(tmp_path):
    """Makes copies of one site, with these addresses changed."""
    tables = demo_over(tmp_path, crac1="modbus")

    def copy(**addresses):
        points = {
            name: point | {"address": addresses.get(name, point["address"])} for name, point in tables["points"].items()
        }
        return load_site(save(tmp_path, tables | {"points": points, "policy": {"kind": "pid"}}))

    return copy


def test_one_shared_point_is_refused_until_its_writer_has_gone(site):
    other = site(supply_setpoint="holding:10", watchdog="holding:12")
    with sole_writer(site()), pytest.raises(InUse, match="point fan_setpoint: another coolward"), sole_writer(other):
        pass
    with sole_writer(other):
        pass


def test_two_sites_may_write_different_points_of_one_device(site):
    before = os.listdir("/proc/self/fd")  # noqa: PTH208
    other = site(supply_setpoint="holding:10", fan_setpoint="holding:11", watchdog="holding:12")
    with sole_writer(site()), sole_writer(other):
        pass
    assert os.listdir("/proc/self/fd") == before  # noqa: PTH208


def test_a_second_daemon_is_refused_whatever_its_folder_and_file_but_a_shadow_is_not(rig):
    rig.start_and_ease()
    copy = rig.site.copy(rig.site.with_name("copy.toml"))
    second = "run", copy, "--state", (other := rig.state.with_name("other")), "--mode"
    refused = coolward(*second, "live")
    assert refused.returncode == os.EX_TEMPFAIL
    assert "another coolward on this machine writes it" in refused.stderr
    with started(*second, "shadow", stdout=subprocess.DEVNULL) as shadow:
        until((other / "control").exists)
        refused = coolward("mode", "live", "--state", other)
        assert "another coolward on this machine writes it" in refused.stderr
        assert shadow.poll() is None
