"""Client CPU to read a Modbus device, from the wire to a `Snapshot`: `python benchmarks/modbus.py [POINTS...]`.

The two baselines use pymodbus alone, and stop at raw numbers: they convert no units and judge no quality.
Half the points are int16 and half float32, in turn. The server is pymodbus's, in another process.
"""

import asyncio
import itertools
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from multiprocessing.connection import Connection
from typing import cast

import numpy as np
from polling import poll_s, site_of, started
from pymodbus.client import AsyncModbusTcpClient
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from coolward.drivers.link import Links
from coolward.drivers.modbus.blocks import MOST_REGISTERS
from coolward.drivers.readings import Readings
from coolward.site.protocols.modbus import Register
from coolward.site.snapshot import Floats

DEVICE = """
name = "benchmark"
[devices.d]
url = "modbus+tcp://127.0.0.1:{port}/1"
[devices.d.points]
"t{{n}}" = {{ each.n = "0..{last}", address = "holding:{{3*n}}", type = "int16", scale = 0.1, unit = "degC" }}
"p{{n}}" = {{ each.n = "0..{last}", address = "holding:{{3*n+1}}", type = "float32", unit = "kW" }}
"""


def serve(registers: int, port_to: Connection) -> None:
    async def run() -> None:
        words = [0x4100 + address % 251 for address in range(registers)]  # plausible as either type
        device = SimDevice(1, [SimData(0, values=words, datatype=DataType.REGISTERS)])
        server = ModbusTcpServer(device, address=("127.0.0.1", 0))
        await server.serve_forever(background=True)
        port_to.send(cast(asyncio.Server, server.transport).sockets[0].getsockname()[1])
        await server.serving

    asyncio.run(run())


def baseline(
    client: AsyncModbusTcpClient, points: Sequence[Register], per_request: int
) -> Callable[[], Awaitable[Floats]]:
    requests = []
    for batch in itertools.batched(
        sorted(enumerate(points), key=lambda pair: pair[1].start), per_request, strict=False
    ):
        start = batch[0][1].start
        parts = [
            (at, slice(p.start - start, p.start - start + p.width), client.DATATYPE[p.type.name]) for at, p in batch
        ]
        requests.append((start, parts[-1][1].stop, parts))

    async def read() -> Floats:
        raw: list[object] = [0.0] * len(points)
        for start, count, parts in requests:
            words = (await client.read_holding_registers(start, count=count)).registers
            for at, part, kind in parts:
                raw[at] = client.convert_from_registers(words[part], kind)
        return np.array(raw)

    return read


async def measure(count: int, port: int) -> list[float]:
    site = site_of(DEVICE, count, port)
    readings = Readings(site)
    async with AsyncModbusTcpClient("127.0.0.1", port=port) as client, aclosing(Links()) as links:
        registers = [cast(Register, point.location) for point in site.points]
        link = links.open(site.devices[0].connection, 5.0, registers)

        async def ours() -> Floats:
            readings.update(readings.polled[0], (await link.poll()).raw, 0.0)
            return readings.freeze(0.0).values

        baselines = [baseline(client, registers, size) for size in (MOST_REGISTERS * 2 // 3, 1)]
        for way in baselines:
            np.testing.assert_allclose(await ours(), await way() * [point.gain for point in site.points])
        return await poll_s([ours, *baselines], count)


def main(counts: Sequence[int]) -> None:
    port = started(serve, max(counts) * 3 // 2)
    print(f"{'points':>7} {'coolward':>11} {'pymodbus, batched':>21} {'one request a point':>21}")
    for count in counts:
        ours_s, *others_s = asyncio.run(measure(count, port))
        others = (f"{other_s * 1e3:9.2f} ms {other_s / ours_s:7.1f}x" for other_s in others_s)
        print(f"{count:7,} {ours_s * 1e3:8.2f} ms", *others)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [100, 1000, 10_000])
