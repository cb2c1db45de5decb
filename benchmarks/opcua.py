"""Client CPU to read an OPC UA server, from the wire to a `Snapshot`: `python benchmarks/opcua.py [POINTS...]`.

The baseline is asyncua's `read_attributes`, in batches of the same size. It stops at raw numbers: it converts no
units and judges no status or age. Half the nodes are Int16 and half Float. The server is asyncua's, in another process,
without encryption. "New shape" is our worst case, in which a status changes in every reply.
"""

import asyncio
import itertools
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from asyncua import Client, Server, ua

from coolward.drivers.link import Links
from coolward.drivers.opcua.session import MOST_NODES
from coolward.drivers.readings import Readings
from coolward.site.load import load_site
from coolward.site.site import Site
from coolward.site.snapshot import Floats

ROUNDS = 7
POINTS_PER_ROUND = 5000  # small sites are read many times, to outlast the clock's grain

SITE = """
name = "benchmark"
[devices.d]
url = "opc.tcp://127.0.0.1:{port}"
security = "none"
timeout = "10s"
stale_after = "1h"
[devices.d.points]
"t{{n}}" = {{ each.n = "0..{last}", address = "nsu=urn:hall;s=t{{n}}", type = "int16", scale = 0.1, unit = "degC" }}
"p{{n}}" = {{ each.n = "0..{last}", address = "nsu=urn:hall;s=p{{n}}", type = "float32", unit = "kW" }}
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


def serve(count: int, port_to: Connection) -> None:
    async def run() -> None:
        server = Server()
        await server.init()
        server.set_endpoint("opc.tcp://127.0.0.1:0")
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        space = await server.register_namespace("urn:hall")
        for n in range(count // 2):
            if n % 50 == 0:  # adding a node takes time in proportion to its siblings
                folder = await server.nodes.objects.add_folder(space, f"row{n}")
            for name, value in {
                f"t{n}": ua.Variant(200 + n % 50, ua.VariantType.Int16),
                f"p{n}": ua.Variant(n / 4, ua.VariantType.Float),
            }.items():
                node = await folder.add_variable_with_id(ua.NodeId(name, space), ua.QualifiedName(name, space), value)
                await server.write_attribute_value(node.nodeid, ua.DataValue(value, SourceTimestamp=datetime.now(UTC)))
        async with server:
            port_to.send(server.bserver.port)
            await asyncio.Event().wait()

    asyncio.run(run())


def site_of(count: int, port: int) -> Site:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "site.toml")
        file.write_text(SITE.format(port=port, last=count // 2 - 1))
        return load_site(file)


async def measure(count: int, port: int) -> list[float]:
    """Median CPU seconds of one poll by each way. The ways take turns, so that they share the machine's moods."""
    site = site_of(count, port)
    readings, (device,) = Readings(site), site.devices
    async with Client(device.connection.url, 10) as client, aclosing(Links()) as links:
        link = links.open(device.connection, device.timeout_s, [point.location for point in site.points])
        space = await client.get_namespace_index("urn:hall")
        nodes = [client.get_node(ua.NodeId(point.location.id[1], space)) for point in site.points]
        batches = [list(batch) for batch in itertools.batched(nodes, MOST_NODES, strict=False)]

        async def ours() -> Floats:
            raw, age_s = await link.poll()
            readings.update(readings.polled[0], raw, -age_s)
            return readings.freeze(0.0).values

        async def new_shape() -> Floats:
            for polling in link._plan:
                polling._batch.shape = None
            return await ours()

        async def library() -> Floats:
            return np.array([value.Value.Value for batch in batches for value in await client.read_attributes(batch)])

        np.testing.assert_allclose(await ours(), await library() * [point.gain for point in site.points])
        repeats = max(1, POINTS_PER_ROUND // count)
        taken_s = {way: [] for way in (library, ours, new_shape)}
        for _, way in itertools.product(range(ROUNDS), taken_s):
            start_s = time.process_time()
            for _ in range(repeats):
                await way()
            taken_s[way].append((time.process_time() - start_s) / repeats)
    return [statistics.median(times_s) for times_s in taken_s.values()]


def main(counts: Sequence[int]) -> None:
    port_from, port_to = multiprocessing.Pipe(duplex=False)
    server = multiprocessing.Process(target=serve, args=(max(counts), port_to), daemon=True)
    server.start()
    port_to.close()
    port = port_from.recv()
    print(f"{'points':>7} {'asyncua':>11} {'coolward':>18} {'new shape':>18}")
    for count in counts:
        library_s, *ours_s = asyncio.run(measure(count, port))
        ours = (f"{own_s * 1e3:8.2f} ms {own_s / library_s:5.2f}x" for own_s in ours_s)
        print(f"{count:7,} {library_s * 1e3:8.2f} ms", *ours)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [100, 1000, 10_000])
