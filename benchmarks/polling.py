"""What the Modbus and OPC UA benchmarks share: the hall, the server's process and the timing."""

import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from coolward.site.load import load_site
from coolward.site.site import Site
from coolward.site.snapshot import Floats

type Way = Callable[[], Awaitable[Floats]]

ROUNDS = 7
POINTS_PER_ROUND = 5000  # small sites are read many times, to outlast the clock's grain

HALL = """
[zones.hall]
volume = "600 m^3"
it_power = "d.p0"
rated_it_power = "120 kW"
limits = [{{ role = "inlet", points = ["d.t1"], max = "27 degC" }}]
[units.crac]
kind = "crac"
zone = "hall"
rated_airflow = "12 kg/s"
supply_temperature = "d.t2"
return_temperature = "d.t3"
[controls.supply]
point = "d.t0"
regulates = "supply_temperature"
units = ["crac"]
min = "14 degC"
max = "24 degC"
max_step = "0.5 K"
"""


def site_of(device: str, count: int, port: int) -> Site:
    """`device` is the top of a site file, whose device d has the points t0, t1... and p0, p1..."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "site.toml")
        file.write_text((device + HALL).format(port=port, last=count // 2 - 1))
        return load_site(file)


def started(serve: Callable[[int, Connection], None], size: int) -> int:
    """Runs `serve` in another process, and gives the port that it sends back."""
    port_from, port_to = multiprocessing.Pipe(duplex=False)
    multiprocessing.Process(target=serve, args=(size, port_to), daemon=True).start()
    port_to.close()
    return port_from.recv()


async def poll_s(ways: Sequence[Way], count: int) -> list[float]:
    """Median CPU seconds of one poll by each way. The ways take turns, so that they share the machine's moods."""
    repeats = max(1, POINTS_PER_ROUND // count)
    taken_s: dict[Way, list[float]] = {way: [] for way in ways}
    for _, way in itertools.product(range(ROUNDS), ways):
        start_s = time.process_time()
        for _ in range(repeats):
            await way()
        taken_s[way].append((time.process_time() - start_s) / repeats)
    return [statistics.median(times_s) for times_s in taken_s.values()]
