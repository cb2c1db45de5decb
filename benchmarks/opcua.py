"""Client CPU to read an OPC UA server, from the wire to a `Snapshot`: `python benchmarks/opcua.py [POINTS...]`.

The baseline is asyncua's `read_attributes`, in batches of the same size. It stops at raw numbers: it converts no
units and judges no status or age. Half the nodes are Int16 and half Float. The server is asyncua's, in another process,
without encryption. "New shape" is our worst case, in which a status changes in every reply.
"""

import asyncio
import itertools
import sys
from collections.abc import Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from multiprocessing.connection import Connection

import numpy as np
from asyncua import Client, Server, ua
from polling import poll_s, site_of, started

from coolward.drivers.link import Links
from coolward.drivers.opcua.session import MOST_NODES
from coolward.drivers.readings import Readings
from coolward.site.snapshot import Floats

DEVICE = """
name = "benchmark"
[devices.d]
url = "opc.tcp://127.0.0.1:{port}"
security = "none"
timeout = "10s"
stale_after = "1h"
[devices.d.points]
"t{{n}}" = {{ each.n = "0..{last}", address = "nsu=urn:hall;s=t{{n}}", type = "int16", scale = 0.1, unit = "degC" }}
"p{{n}}" = {{ each.n = "0..{last}", address = "nsu=urn:hall;s=p{{n}}", type = "float32", unit = "kW" }}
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


async def measure(count: int, port: int) -> list[float]:
    site = site_of(DEVICE, count, port)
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
        return await poll_s([library, ours, new_shape], count)


def main(counts: Sequence[int]) -> None:
    port = started(serve, max(counts))
    print(f"{'points':>7} {'asyncua':>11} {'coolward':>18} {'new shape':>18}")
    for count in counts:
        library_s, *ours_s = asyncio.run(measure(count, port))
        ours = (f"{own_s * 1e3:8.2f} ms {own_s / library_s:5.2f}x" for own_s in ours_s)
        print(f"{count:7,} {library_s * 1e3:8.2f} ms", *ours)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [100, 1000, 10_000])
