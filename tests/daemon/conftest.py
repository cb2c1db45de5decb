from contextlib import ExitStack

import pytest

from coolward.site.load import load_site
from tests.daemon.processes import copy_site, plant
from tests.daemon.rig import CONTROL_PERIOD_S, FOUND, Rig
from tests.daemon.wiretap import Wiretap

_URL = 'url = "modbus+tcp://127.0.0.1:15020/{}"\nstale_after = "2s"'
_EDITS = [
    ('poll_period = "5s"', 'poll_period = "0.25s"'),
    ('control_period = "60s"', f'control_period = "{CONTROL_PERIOD_S}s"'),
    ('timeout = "60s"', 'timeout = "24h"'),  # so that whatever is restored, the daemon restored
    ('url = "modbus+tcp://127.0.0.1:15020/1"', f"{_URL.format(1)}\n[devices.racks]\n{_URL.format(2)}"),
    *((f'rack_inlet_{n}    = {{ device = "crac1"', f'rack_inlet_{n} = {{ device = "racks"') for n in (1, 2)),
]


@pytest.fixture(scope="session")
def hall(tmp_path_factory):
    """The demo's, with its inlet sensors on a device of their own."""
    with plant(site := copy_site(tmp_path_factory.mktemp("plant"), "demo", *_EDITS)):
        yield load_site(site)


@pytest.fixture
def rig(hall, tmp_path):
    tap = Wiretap(hall)
    for point, value in FOUND.items():
        tap.write(point, value)
    with ExitStack() as stack:
        yield (rig := Rig(copy_site(tmp_path, "demo", *_EDITS, port=stack.enter_context(tap.serving())), tap, stack))
    assert all({"event", "level", "timestamp"} <= line.keys() for line in rig.log())
