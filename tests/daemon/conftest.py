import shutil
from contextlib import ExitStack

import pytest

from coolward.site.load import load_site
from tests.daemon.rig import CONTROL_PERIOD_S, Rig
from tests.plant.sites import CONFIGS
from tests.site.site_files import save
from tests.wired import Tap, demo_over

MIXED = {"crac1": "bacnet", "racks": "mqtt", "meters": "opcua", "bms": "modbus"}


@pytest.fixture
def protocol():
    return "modbus"


@pytest.fixture
def summary_address():
    return None


@pytest.fixture
def rig(protocol, summary_address, tmp_path):
    """The demo's hall, with its inlet sensors on a device of their own."""
    tables = demo_over(tmp_path, **MIXED if protocol == "mixed" else {"crac1": protocol, "racks": protocol})
    tables |= {"poll_period": "0.25s", "control_period": f"{CONTROL_PERIOD_S}s"}
    tables["heartbeat"]["timeout"] = "24h"  # so that whatever is restored, the daemon restored
    tables["controls"]["fan"]["as_found"] = "90 %"
    if summary_address:
        tables["points"]["summary"] = {"device": "crac1", "address": summary_address}
        tables["facility"]["alarm_summary"] = "summary"
    for device in tables["devices"].values():
        device |= {"stale_after": "2s", "timeout": "0.5s"}
    shutil.copy(CONFIGS / "demo-policy.onnx", tmp_path)
    with ExitStack() as stack:
        tap = stack.enter_context(Tap(load_site(site := save(tmp_path, tables))).serving())
        yield (rig := Rig(site, tap, stack))
    assert all({"event", "level", "timestamp"} <= line.keys() for line in rig.log())
