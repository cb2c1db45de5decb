import asyncio
import json
import math
import socket
import time
from contextlib import aclosing

import numpy as np
import pytest
from paho.mqtt import subscribe

from coolward.drivers.link import Links
from coolward.drivers.readings import Readings
from coolward.plant.servers.mqtt import serve
from coolward.site.errors import BadInput
from tests.plant.sites import at, edited, plant_of, raw

MOVED = {
    2: 'address = "hall/rack", field = "inlet.low", time_field = "time"',
    3: 'address = "hall/rack", field = "inlet.high"',
    4: 'address = "roof/air"',
}
POINTS = "rack_inlet_1", "rack_inlet_2", "outdoor_air"


def hall(folder, scheme="mqtt", keys="", moved=MOVED):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    device = f'[devices.bus]\nurl = "{scheme}://127.0.0.1:{port}"\n{keys}\n[points]'
    points = [(f'"crac1", address = "input:{n}", type = "int16"', f'"bus", {new}') for n, new in moved.items()]
    return plant_of(edited(folder, "demo", ("[points]", device), *points)), port


def test_an_independent_client_reads_each_point_in_its_form(tmp_path):
    plant, port = hall(tmp_path)

    async def scenario():
        async with serve(plant, [1]):
            return await asyncio.to_thread(subscribe.simple, ["hall/#", "+/air"], 1, 2, hostname="127.0.0.1", port=port)

    heard = {message.topic: message.payload for message in asyncio.run(scenario())}
    low, high, outdoor = (raw(plant, name) for name in POINTS)
    now = pytest.approx(time.time(), abs=10)
    assert json.loads(heard["hall/rack"]) == {"inlet": {"low": low, "high": high}, "time": now}
    assert [*map(float, heard["roof/air"].split(b";"))] == [outdoor, now]


def test_it_publishes_once_a_period_unless_that_is_lost_or_slow(tmp_path):
    plant, _ = hall(tmp_path, keys='poll_period = "60s"')
    outdoor = at(plant, "outdoor_air")

    async def scenario():
        async with serve(plant, [1]), aclosing(Links()) as links:
            link = links.open(plant.site.devices[1].connection, 2, [plant.site.points[outdoor].location])

            async def after(value, advance_s, wait_s=0.2):
                plant.force_raw(outdoor, value)
                plant.advance(advance_s)
                await asyncio.sleep(wait_s)
                return await link.poll()

            assert (await after(1, 1, 0)).raw[0] == 1
            assert (await after(2, 30)).raw[0] == 1
            assert (await after(3, 30)).raw[0] == 3
            plant.reachable[1] = False
            assert (await after(4, 60)).raw[0] == 3
            plant.reachable[1], plant.network.delay_s[1] = True, 0.6
            assert (await after(5, 60)).raw[0] == 3
            late = await after(6, 1, 0.7)
            assert late.raw[0] == 5
            assert late.age_s[0] >= 0.6
            plant.network.delay_s.clear()
            assert math.isnan((await after(math.nan, 60)).raw[0])

    asyncio.run(scenario())


def test_a_sensor_that_publishes_each_minute_is_good_until_stale_after(tmp_path):
    plant, _ = hall(tmp_path, keys='stale_after = "150s"')
    readings, outdoor = Readings(plant.site), at(plant, "outdoor_air")
    readings.update(np.array([outdoor]), np.array([250.0]), 0.0)
    assert readings.freeze(149).values[outdoor] == 25
    assert math.isnan(readings.freeze(151).values[outdoor])


@pytest.mark.parametrize(
    ("keys", "why"),
    [({"scheme": "mqtts"}, "certificate"), ({"moved": MOVED | {4: 'address = "hall/rack", field = "inlet"'}}, "clash")],
)
def test_what_cannot_be_served_is_refused(tmp_path, keys, why):
    with pytest.raises(BadInput, match=why):
        asyncio.run(serve(hall(tmp_path, **keys)[0], [1]).__aenter__())
