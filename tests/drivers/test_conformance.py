"""What every driver promises, against the plant's own server for its protocol."""

import asyncio
import math
import time
from contextlib import aclosing, suppress

import pytest

from coolward.daemon.clock import Clock
from coolward.daemon.poller import Poller
from coolward.drivers.link import LinkError, Links
from coolward.plant.servers import serve
from coolward.site.load import load_site
from coolward.site.snapshot import Quality
from tests.site.site_files import save
from tests.wired import WRITABLE, Tap, demo_over

TIMEOUT_S, POLL_S, STALE_S = 0.5, 0.1, 1.0

readers = pytest.mark.parametrize("protocol", [*WRITABLE, "mqtt"])
writers = pytest.mark.parametrize("protocol", WRITABLE)


class Bench:
    def __init__(self, site, runner):
        self.tap, self.site, self.run = Tap(site), site, lambda work: runner.run(asyncio.wait_for(work, 30))
        self.links = Links()
        self.poller = Poller(site, Clock(1), self.links)
        self.crac = self.links.to(site.devices[0].connection, TIMEOUT_S)
        self.supply = site.points[site.point_names.index("supply_setpoint")]

    def until(self, name, condition):
        """The first snapshot in which the point's value meets `condition`."""

        async def poll():
            while not condition((snapshot := await self.poller.snapshot()).values[self.at(name)]):
                self.tap.plant.advance(POLL_S)
                await asyncio.sleep(POLL_S)
            return snapshot

        return self.run(poll())

    def at(self, name):
        return self.site.point_names.index(name)

    def write(self, value):
        self.run(self.crac.write(self.supply.location, self.supply.raw(value), read_back=True))


@pytest.fixture
def bench(protocol, tmp_path):
    tables = demo_over(tmp_path, crac1="modbus" if protocol == "mqtt" else protocol, racks=protocol)
    tables["poll_period"] = f"{POLL_S}s"
    for device in tables["devices"].values():
        device |= {"timeout": f"{TIMEOUT_S}s", "stale_after": f"{STALE_S}s"}

    async def serving(bench, up, stop):
        async with serve(bench.tap.plant), aclosing(bench.links):
            up.set()
            await stop.wait()
            bench.poller.close()

    with asyncio.Runner() as runner:
        bench, up, stop = Bench(load_site(save(tmp_path, tables)), runner), asyncio.Event(), asyncio.Event()
        server = runner.get_loop().create_task(serving(bench, up, stop))
        bench.run(up.wait())
        bench.until("rack_inlet_1", math.isfinite)
        bench.until("supply_air", math.isfinite)
        yield bench
        stop.set()
        bench.run(server)


@readers
def test_a_change_arrives_in_inside_units_and_nothing_is_written(bench):
    bench.tap.forged["rack_inlet_2"] = 30  # the device holds it in °F
    snapshot = bench.until("rack_inlet_2", lambda value: value == pytest.approx(30))
    assert snapshot.age_s[bench.at("rack_inlet_2")] < STALE_S
    assert not any(request.writes for request in bench.tap.requests)


@readers
@pytest.mark.parametrize("fault", ["no-value", "dropout"])
def test_one_bad_point_is_no_reading_and_costs_no_other(bench, fault):
    armed = bench.tap.plant.inject(fault, points="rack_inlet_1")
    assert bench.until("rack_inlet_1", math.isnan).quality[bench.at("rack_inlet_2")] == Quality.GOOD
    bench.tap.plant.end(armed)
    bench.until("rack_inlet_1", math.isfinite)


@readers
def test_a_dead_device_goes_stale_in_time_spares_the_other_and_comes_back(bench):
    bench.tap.cut.add("racks")
    cut_s = time.monotonic()
    snapshot = bench.until("rack_inlet_1", math.isnan)
    assert time.monotonic() - cut_s < STALE_S + 2 * TIMEOUT_S
    assert snapshot.quality[bench.at("supply_air")] == Quality.GOOD
    bench.tap.forged["rack_inlet_1"] = 31
    bench.tap.cut.clear()
    assert bench.until("rack_inlet_1", math.isfinite).values[bench.at("rack_inlet_1")] == pytest.approx(31)


@writers
def test_a_write_is_sent_once_and_can_be_read(bench):
    bench.write(18.5)
    assert [request[1:] for request in bench.tap.requests if request.writes] == [("supply_setpoint", 18.5)]
    assert bench.run(bench.crac.read(bench.supply.location)) == bench.supply.raw(18.5)


@writers
def test_a_write_that_is_refused_or_does_not_hold_is_an_error(bench):
    with pytest.raises(LinkError):
        bench.write(60)
    bench.tap.plant.write = lambda *_: True
    with pytest.raises(LinkError):
        bench.write(18.5)


@writers
def test_a_write_to_a_dead_device_fails_in_time_and_never_lands_later(bench):
    bench.tap.cut.add("crac1")
    start_s = time.monotonic()
    with pytest.raises(LinkError):
        bench.write(18.5)
    assert time.monotonic() - start_s < 4 * TIMEOUT_S
    bench.tap.cut.clear()
    bench.tap.forged["supply_air"] = 21
    bench.until("supply_air", lambda value: value == pytest.approx(21))
    assert bench.tap.read("supply_setpoint") == 16


@writers
def test_a_late_reply_is_never_another_requests_answer(bench):
    slow = bench.tap.plant.inject("slow-link", devices="crac1", delay=f"{1.3 * TIMEOUT_S}s")
    with pytest.raises(LinkError):
        bench.run(bench.crac.read(bench.supply.location))
    bench.tap.plant.end(slow)
    fan = bench.site.points[bench.at("fan_setpoint")]

    async def answer():
        while True:
            with suppress(LinkError):
                return await bench.crac.read(fan.location)
            await asyncio.sleep(POLL_S)

    assert bench.run(answer()) == 100


@writers
def test_only_a_point_with_priorities_is_relinquished(bench, protocol):
    bench.write(18.5)
    assert bench.run(bench.crac.relinquish(bench.supply.location)) == (protocol == "bacnet")
    assert bench.tap.read("supply_setpoint") == (16 if protocol == "bacnet" else 18.5)
