import asyncio
import dataclasses
import math
import re
import shutil
import socket
from contextlib import asynccontextmanager, closing

import pytest
from pymodbus.client import AsyncModbusTcpClient
from pymodbus.exceptions import ModbusIOException

from coolward.drivers.link import LinkError
from coolward.plant.servers import serve
from coolward.site.errors import BadInput
from coolward.site.protocols.modbus import ModbusConnection, modbus_endpoint
from tests.drivers.test_modbus import in_loop, opened
from tests.plant.sites import SITES, at, edited, in_force, plant_of, shipped


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def moved(site, where, scheme="tcp"):
    """With every device at one host and port, each under a unit id of its own."""
    devices = [
        device.model_copy(update={"connection": ModbusConnection(url=f"modbus+{scheme}://{where}/{unit}")})
        for unit, device in enumerate(site.devices, 1)
    ]
    return dataclasses.replace(site, devices=tuple(devices))


@asynccontextmanager
async def served(site):
    port = free_port()
    plant = plant_of(moved(site, f"127.0.0.1:{port}"))
    async with serve(plant):
        with closing(AsyncModbusTcpClient("127.0.0.1", port=port, timeout=0.5, retries=0)) as client:
            assert await client.connect()
            yield plant, client


@pytest.mark.parametrize("name", SITES)
def test_every_point_is_served_as_the_plant_holds_it(name):
    async def scenario():
        async with served(shipped(name)) as (plant, client):
            plant.advance(60)
            for point, raw in zip(plant.site.points, plant.raw, strict=True):
                read = (
                    client.read_holding_registers if point.location.area == "holding" else client.read_input_registers
                )
                unit = modbus_endpoint(plant.site.devices[point.device].connection.url)[2]
                reply = await read(point.location.start, count=point.location.width, device_id=unit)
                assert reply.exception_code == 2 if point.write_only else point.location.decode(reply.registers) == raw

    asyncio.run(scenario())


def test_an_unmapped_register_fails_its_block():
    async def scenario():
        async with served(shipped("demo")) as (_, client):
            assert len((await client.read_input_registers(0, count=5)).registers) == 5
            assert (await client.read_input_registers(0, count=12)).exception_code == 2
            assert (await client.write_register(3, 1)).exception_code == 2

    asyncio.run(scenario())


def test_a_write_reaches_the_plant_unless_it_is_refused():
    async def scenario():
        async with served(shipped("demo")) as (plant, client):
            assert (await client.write_register(0, 190)).registers == [190]
            assert (await client.write_register(1, 250)).exception_code == 3
            assert (await client.read_holding_registers(0, count=2)).registers == [190, 100]
            assert not (await client.write_registers(0, [200, 80])).isError()
            assert plant.bms.setpoints == [20, 80]

    asyncio.run(scenario())


def test_a_write_must_cover_a_whole_point(tmp_path):
    site = edited(tmp_path, "demo", ('"holding:1", type = "uint16"', '"holding:6", type = "float32"'))

    async def scenario():
        async with served(site) as (plant, client):
            words = site.points[at(plant, "fan_setpoint")].location.encode(72.5)
            assert (await client.write_register(6, words[0])).exception_code == 2
            assert not (await client.write_registers(6, words)).isError()
            assert in_force(plant, "fan") == 72.5

    asyncio.run(scenario())


def test_an_unreachable_device_is_silent():
    async def scenario():
        async with served(shipped("demo")) as (plant, client):
            plant.reachable[0] = False
            with pytest.raises(ModbusIOException):
                await client.read_input_registers(0)

    asyncio.run(scenario())


def test_a_slow_link_delays_a_reply_and_a_write_that_times_out_has_landed():
    async def scenario():
        async with served(shipped("demo")) as (plant, client):
            plant.inject("slow-link", devices="crac1", delay="0.3s")
            began_s = (now_s := asyncio.get_running_loop().time)()
            assert (await client.write_register(0, 190)).registers == [190]  # delayed twice, it would time out
            assert now_s() - began_s >= 0.3
            plant.inject("slow-link", devices="crac1", delay="1h")
            with pytest.raises(ModbusIOException):
                await client.write_register(0, 200)
            assert in_force(plant, "supply") == 20

    asyncio.run(scenario())


def test_the_driver_meets_missing_readings_and_a_dead_link_as_it_does_in_process():
    async def scenario():
        async with served(shipped("demo")) as (plant, _):
            points = [point.location for point in plant.site.points]
            async with opened(plant.site.devices[0].connection.url, 0.5, points) as link:
                plant.inject("dropout", points="rack_inlet_1")
                plant.inject("no-value", points=["rack_inlet_2", "it_power"])
                polled = (await link.poll()).raw
                assert polled == pytest.approx(plant.raw, nan_ok=True)
                assert math.isnan(polled[at(plant, "rack_inlet_1")])
                dead = plant.inject("dead-link", devices="crac1")
                with pytest.raises(LinkError):
                    await link.write(points[0], 200, read_back=False)
                plant.end(dead)
                assert await link.read(points[0]) == 160

    asyncio.run(scenario())


async def serve_briefly(site):
    async with serve(plant_of(site)):
        pass


def test_only_loopback_is_served(monkeypatch):
    monkeypatch.setattr("coolward.plant.servers.modbus._listener", lambda *_, **__: pytest.fail("made a server"))
    with pytest.raises(BadInput, match=r"devices\.crac1\.url: crac\.invalid is not"):
        asyncio.run(serve_briefly(moved(shipped("demo"), "crac.invalid:502")))


def test_a_taken_port_is_bad_input_and_a_closed_server_frees_its_own(caplog, capfd):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site = moved(shipped("demo"), f"127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(BadInput, match=r"devices\.crac1\.url: cannot be listened"):
            asyncio.run(serve_briefly(site))
    for _ in range(2):
        asyncio.run(serve_briefly(site))
    assert not caplog.records
    assert capfd.readouterr() == ("", "")


FLAGS = {"a": "coil:0", "b": "coil:1", "c": "discrete:9", "d": "input:90.0", "e": "input:90.9"}


def plant_on(scheme, folder):
    """The demo, with some bits."""
    flags = "".join(f'{name} = {{ device = "crac1", address = "{address}" }}\n' for name, address in FLAGS.items())
    site = edited(folder, "demo", ("[points]\n", f"[points]\n{flags}"), ('"holding:2", type = "uint16"', '"coil:5"'))
    return plant_of(moved(site, folder / "bus" if scheme == "rtu" else f"127.0.0.1:{free_port()}", scheme))


@pytest.mark.parametrize("scheme", ["rtu", "rtu+tcp"])
@in_loop
async def test_the_driver_reads_and_writes_the_plant_over_rtu_and_outlasts_a_slow_link(scheme, tmp_path):
    plant = plant_on(scheme, tmp_path)
    points = [point.location for point in plant.site.points]
    async with serve(plant), opened(plant.site.devices[0].connection.url, 0.3, points) as link:
        await link.write(points[at(plant, "supply_setpoint")], 190, read_back=True)
        assert in_force(plant, "supply") == 19
        slow = plant.inject("slow-link", devices="crac1", delay="0.4s")
        with pytest.raises(LinkError, match="no answer"):
            await link.poll()
        plant.end(slow)
        assert (await link.poll()).raw == pytest.approx(plant.raw)
    assert not (tmp_path / "bus").is_symlink()


@pytest.mark.skipif(not shutil.which("mbpoll"), reason="needs mbpoll")
@pytest.mark.parametrize("scheme", ["tcp", "rtu"])
@in_loop
async def test_mbpoll_reads_and_writes_the_plant(scheme, tmp_path):
    plant = plant_on(scheme, tmp_path)
    place, port, _ = modbus_endpoint(plant.site.devices[0].connection.url)

    async def mbpoll(options, *written):
        line = ["-p", str(port)] if port else ["-P", "none"]
        command = "mbpoll", "-m", scheme, *line, "-0", "-1", *options.split(), place, *written
        output, _ = await (await asyncio.create_subprocess_exec(*command, stdout=-1)).communicate()
        return [int(value) for value in re.findall(rb"^\[\d+\]:\s+(\d+)", output, re.MULTILINE)]

    async with serve(plant):
        await mbpoll("-t 4 -r 0", "200", "80")
        assert plant.bms.setpoints == [20, 80]
        assert await mbpoll("-t 4 -r 0 -c 2") == [200, 80]
        inputs = {point.location.address: raw for point, raw in zip(plant.site.points, plant.raw, strict=True)}
        assert await mbpoll("-t 3 -r 0 -c 3") == [inputs[f"input:{n}"] for n in range(3)]
        plant.raw[[at(plant, name) for name in FLAGS]] = 1
        assert await mbpoll("-t 0 -r 0 -c 2") == [1, 1]
        assert await mbpoll("-t 1 -r 9") == [1]
        assert await mbpoll("-t 3 -r 90") == [0x0201]
        for bit in 1, 0:
            await mbpoll("-t 0 -r 5", str(bit))
            assert await mbpoll("-t 0 -r 5") == [bit]


@pytest.mark.parametrize("kind", ["file", "dangling link", "device"])
def test_a_serial_path_that_exists_or_is_under_dev_is_not_touched(kind, tmp_path, monkeypatch):
    path = tmp_path / "bus"
    if kind == "file":
        path.write_text("mine")
    elif kind == "dangling link":
        path.symlink_to(tmp_path / "unplugged")
    else:
        path.symlink_to("/dev")
        path /= "ttyNone"
        monkeypatch.setattr("os.openpty", lambda: pytest.fail("made a terminal"))
    before = (tmp_path / "bus").lstat()
    with pytest.raises(BadInput, match="under /dev" if kind == "device" else "File exists"):
        asyncio.run(serve_briefly(moved(shipped("demo"), path, "rtu")))
    assert (tmp_path / "bus").lstat()[:7] == before[:7]
