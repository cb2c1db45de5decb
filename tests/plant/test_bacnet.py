"""The plant's BACnet devices, as rusty-bacnet's client finds them."""

import asyncio
import dataclasses
import math
import socket
from contextlib import aclosing, asynccontextmanager

import pytest

from coolward.drivers.bacnet import discover
from coolward.drivers.link import LinkError, Links, Masked
from coolward.plant.servers import serve
from coolward.site.errors import BadInput
from coolward.site.protocols.bacnet import BacnetConnection, BacnetObject
from tests.plant.sites import at, in_force, plant_of, shipped

ADDRESSES = {"supply_setpoint": "analog-output:1", "fan_setpoint": "analog-value:1", "watchdog": "multi-state-value:1"}


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def demo(port, **keys):
    site = shipped("demo")
    connection = BacnetConnection(url=f"bacnet://127.0.0.1:{port}/7", **keys)
    points = [
        type(point)(
            name=point.name,
            device=0,
            unit=point.unit,
            location=BacnetObject(
                address=ADDRESSES.get(point.name, f"analog-input:{index}"), priority_array=point.name != "fan_setpoint"
            ),
        )
        for index, point in enumerate(site.points)
    ]
    devices = (site.devices[0].model_copy(update={"connection": connection}),)
    return plant_of(dataclasses.replace(site, devices=devices, points=tuple(points)))


@asynccontextmanager
async def linked(**keys):
    plant = demo(free_port(), **keys)
    points = {point.name: point.location for point in plant.site.points}
    async with serve(plant), aclosing(Links()) as links:
        yield plant, links.open(plant.site.devices[0].connection, 0.5, list(points.values())), points


@pytest.fixture
def rusty():
    return pytest.importorskip("rusty_bacnet", reason="rusty-bacnet is not installed")


@asynccontextmanager
async def visited(rusty):
    port = free_port()
    plant = demo(port)
    async with serve(plant), rusty.BACnetClient("127.0.0.1", 0, "127.0.0.1", 2000) as client:
        yield plant, client, f"127.0.0.1:{port}"


def identifier(rusty, address):
    kind, instance = address.split(":")
    return rusty.ObjectIdentifier(getattr(rusty.ObjectType, kind.upper().replace("-", "_")), int(instance))


def test_an_independent_client_reads_and_commands_the_plant(rusty):
    async def scenario():
        async with visited(rusty) as (plant, client, where):
            value, array = rusty.PropertyIdentifier.PRESENT_VALUE, rusty.PropertyIdentifier.PRIORITY_ARRAY
            objects = [identifier(rusty, point.location.address) for point in plant.site.points]
            assert [(await client.read_property(where, one, value)).value for one in objects] == list(plant.raw)
            many = await client.read_property_multiple(where, [(one, [(value, None)]) for one in objects])
            assert [one["results"][0]["value"].value for one in many] == list(plant.raw)
            await client.write_property(where, objects[0], value, rusty.PropertyValue.real(19), 10)
            assert (await client.read_property(where, objects[0], array, 10)).value == in_force(plant, "supply") == 19
            await client.write_property(where, objects[0], value, rusty.PropertyValue.null(), 10)
            assert in_force(plant, "supply") == 16
            with pytest.raises(rusty.BacnetAbortError):
                await client.read_property_multiple(where, [(objects[0], [(value, None)])] * 30)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("address", "kind", "value", "priority", "code"),
    [
        ("analog-output:1", "real", [math.nan], 12, "VALUE_OUT_OF_RANGE"),
        ("analog-output:1", "real", [500], 12, "VALUE_OUT_OF_RANGE"),
        ("analog-output:1", "real", [20], 6, "WRITE_ACCESS_DENIED"),
        ("analog-output:1", "unsigned", [20], 12, "INVALID_DATA_TYPE"),
        ("analog-value:1", "null", [], 12, "INVALID_DATA_TYPE"),
        ("analog-input:3", "real", [20], 12, "WRITE_ACCESS_DENIED"),
        ("multi-state-value:1", "unsigned", [0], 12, "VALUE_OUT_OF_RANGE"),
        ("analog-output:9", "real", [20], 12, "UNKNOWN_OBJECT"),
    ],
)
def test_it_refuses_what_real_stacks_refuse(rusty, address, kind, value, priority, code):
    async def scenario():
        async with visited(rusty) as (plant, client, where):
            written = rusty.PropertyIdentifier.PRESENT_VALUE, getattr(rusty.PropertyValue, kind)(*value)
            with pytest.raises(rusty.BacnetProtocolError) as refusal:
                await client.write_property(where, identifier(rusty, address), *written, priority)
            assert refusal.value.error_code == getattr(rusty.ErrorCode, code).to_raw()
            assert not plant.bms.priorities

    asyncio.run(scenario())


@pytest.mark.parametrize("keys", [{}, {"network": 5, "mac": 9}, {"network": 5, "mac": "0a:00:00:07:ba:c0"}])
def test_the_driver_polls_commands_and_hands_back(keys):
    async def scenario():
        async with linked(**keys) as (plant, link, points):
            assert list((await link.poll()).raw) == list(plant.raw)
            await link.write(points["supply_setpoint"], 18, read_back=True)
            assert plant.bms.priorities == {0: {12: 18}}
            plant.override(0, 15)
            with pytest.raises(Masked, match="priority 8"):
                await link.write(points["supply_setpoint"], 19, read_back=True)
            assert await link.relinquish(points["supply_setpoint"])
            assert plant.bms.priorities == {0: {8: 15}}
            await link.write(points["fan_setpoint"], 70, read_back=True)
            assert not await link.relinquish(points["fan_setpoint"])
            assert in_force(plant, "fan") == 70

    asyncio.run(scenario())


def test_no_value_is_a_fault_and_a_lost_device_is_silent():
    async def scenario():
        async with linked() as (plant, link, points):
            plant.force_raw(at(plant, "return_air"), math.nan)
            assert "fault" in await link.explain(points["return_air"])
            plant.reachable[0] = False
            with pytest.raises(LinkError, match="no answer"):
                await link.poll()

    asyncio.run(scenario())


def test_discovery_finds_every_point():
    async def scenario():
        async with linked() as (plant, _, points), aclosing(Links()) as links:
            listed, left_out = await discover(plant.site.devices[0].connection, 0.5, links)
            assert {one.name: one.keys["address"] for one in listed} == {n: p.address for n, p in points.items()}
            assert [one.keys.get("unit", "") for one in listed] == [point.unit for point in plant.site.points]
            assert [one.name for one in listed if one.commandable] == ["supply_setpoint", "watchdog"]
            assert not left_out

    asyncio.run(scenario())


def test_a_port_in_use_is_reported():
    async def scenario():
        port = free_port()
        async with serve(demo(port)):
            with pytest.raises(BadInput, match="cannot be listened on"):
                async with serve(demo(port)):
                    pass

    asyncio.run(scenario())
