"""Client CPU for one poll over BACnet/IP: coolward against BAC0, both reading one rusty-bacnet server.

    python -m venv ../bac0 && ../bac0/bin/pip install BAC0
    python benchmarks/bacnet.py ../bac0/bin/python

BAC0 announces itself when it starts, so everything runs in a network namespace that has only loopback.
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from contextlib import aclosing

SIZES = (100, 1_000, 10_000)
POLLS = {100: 21, 1_000: 5, 10_000: 3}
TARGET = 0.1
SERVER_PORT = 47809
BAC0_BATCH = 63  # the most values that fit the 1,024 bytes that it accepts


def value_of(instance):
    return 15 + instance % 64 / 4


async def cpu_ms(poll, size):
    """Of the first poll, and the median of those after it."""
    spent = []
    for _ in range(1 + POLLS[size]):
        start = time.process_time()
        values = await poll()
        spent.append(1000 * (time.process_time() - start))
        assert list(values) == [value_of(instance) for instance in range(size)]
    return spent[0], statistics.median(spent[1:])


async def with_coolward(size):
    from coolward.drivers.link import Links
    from coolward.site.protocols.bacnet import BacnetConnection, BacnetObject

    points = [BacnetObject(address=f"analog-input:{instance}") for instance in range(size)]
    async with aclosing(Links()) as links:
        link = links.open(BacnetConnection(url=f"bacnet://127.0.0.1:{SERVER_PORT}/1"), 5.0, points)

        async def poll():
            return (await link.poll()).raw

        return await cpu_ms(poll, size)


async def with_bac0(size):
    """It reads no status flags, which halves the properties that it decodes."""
    import BAC0

    BAC0.log_level("silence")
    requests = [
        f"127.0.0.1:{SERVER_PORT} "
        + " ".join(f"analogInput:{at} presentValue" for at in range(size)[first:][:BAC0_BATCH])
        for first in range(0, size, BAC0_BATCH)
    ]
    async with BAC0.start(ip="127.0.0.1/32", port=47808, ping=False) as client:

        async def poll():
            return [value for request in requests for value in await client.readMultiple(request)]

        return await cpu_ms(poll, size)


async def measured(python, client, size):
    child = await asyncio.create_subprocess_exec(
        python, __file__, "-", "--client", client, str(size), stdout=subprocess.PIPE
    )
    return json.loads((await child.communicate())[0].splitlines()[-1])


async def compare(bac0_python):
    import rusty_bacnet

    server = rusty_bacnet.BACnetServer(1, "benchmark", "127.0.0.1", SERVER_PORT, "127.0.0.1")
    for instance in range(max(SIZES)):
        server.add_analog_input(instance, f"inlet {instance}", present_value=value_of(instance))
    await server.start()
    print("points  coolward, ms  first poll  BAC0, ms  first poll  ratio")
    ratios = []
    for size in SIZES:
        first_ms, ours_ms = await measured(sys.executable, "coolward", size)
        their_first_ms, theirs_ms = await measured(bac0_python, "bac0", size)
        ratios.append(ours_ms / theirs_ms)
        print(
            f"{size:6}  {ours_ms:12.2f}  {first_ms:10.1f}  {theirs_ms:8.1f}  {their_first_ms:10.1f}  {ratios[-1]:5.3f}",
            flush=True,
        )
    await server.stop()
    return max(ratios) <= TARGET


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bac0_python", help="a Python that has BAC0")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--client", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (options.inside or options.client):
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--inside"])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network namespace has more than loopback, so nothing was run.")
    if options.client:
        client, size = options.client
        print(json.dumps(asyncio.run({"coolward": with_coolward, "bac0": with_bac0}[client](int(size)))))
        return
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if not asyncio.run(compare(options.bac0_python)):
        sys.exit(f"The ratio is above {TARGET}.")


if __name__ == "__main__":
    main()
