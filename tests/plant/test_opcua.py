import asyncio
import dataclasses
import socket
import time
from contextlib import aclosing, asynccontextmanager

import numpy as np
import pytest
from asyncua import Client, ua

from coolward.drivers.link import LinkError, Links
from coolward.drivers.opcua import discover
from coolward.plant.servers import serve
from coolward.site.certificates import make_pair
from coolward.site.errors import BadInput
from coolward.site.protocols.opcua import Node, OpcUaConnection
from tests.plant.sites import plant_of, shipped


def free_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"opc.tcp://127.0.0.1:{listener.getsockname()[1]}/hall"


def moved(name, connection):
    """A plant with every device of a shipped site on one server."""
    site = shipped(name)
    devices = [device.model_copy(update={"connection": connection}) for device in site.devices]
    nodes = [Node(address=f"nsu=urn:hall;s={point.name}", type=point.location.type) for point in site.points]
    points = [point.model_copy(update={"location": node}) for point, node in zip(site.points, nodes, strict=True)]
    return plant_of(dataclasses.replace(site, devices=tuple(devices), points=tuple(points)))


@asynccontextmanager
async def served(name, **keys):
    connection = OpcUaConnection(url=free_url(), **keys or {"security": "none"})
    plant = moved(name, connection)
    async with serve(plant), aclosing(Links()) as links:
        yield plant, connection, links


def nodes_of(plant, device=None):
    return [point.location for point in plant.site.points if device in (None, point.device)]


def test_a_secure_site_is_served_read_written_and_discovered(tmp_path):
    (tmp_path / "password").write_text("right\n")
    (tmp_path / "wrong").write_text("wrong\n")
    keys = {"server_certificate": tmp_path / "server.der", "username": "ops"}

    async def scenario():
        async with served("demo", **keys, password={"file": tmp_path / "password"}) as (plant, connection, links):
            link = links.open(connection, 5, nodes_of(plant))
            np.testing.assert_array_equal((await link.poll()).raw, plant.raw)
            point = plant.site.controls[0].points[0]
            await link.write(nodes_of(plant)[point], wanted := plant.read(point) + 1, read_back=True)
            assert plant.read(point) == wanted
            listed, _ = await discover(connection, 5, links)
            assert {entry.keys["address"] for entry in listed} == {node.address for node in nodes_of(plant)}
            wrong = OpcUaConnection(url=connection.url, **keys, password={"file": tmp_path / "wrong"})
            for refused in (wrong, OpcUaConnection(url=connection.url, security="none")):
                with pytest.raises(LinkError, match="refused"):
                    await links.open(refused, 5, nodes_of(plant)).poll()

    asyncio.run(scenario())
    assert (tmp_path / "coolward.key").stat().st_mode & 0o077 == 0


def test_devices_on_one_session_each_meet_their_own_fate():
    async def scenario():
        async with served("colocation") as (plant, connection, links):
            dead, slow, sound = (links.open(connection, 1, nodes_of(plant, device)) for device in range(3))
            await sound.poll()
            plant.reachable[0], plant.network.delay_s[1] = False, 0.5
            start_s = time.monotonic()
            lost, late = asyncio.create_task(dead.poll()), asyncio.create_task(slow.poll())
            await asyncio.sleep(0.05)
            await sound.poll()
            assert not late.done()
            await late
            assert time.monotonic() - start_s >= 0.5
            with pytest.raises(LinkError, match="no answer"):
                await lost
            plant.reachable[0] = True
            assert np.isfinite((await dead.poll()).raw).any()

    asyncio.run(scenario())


def test_it_refuses_what_real_servers_refuse():
    async def scenario():
        async with served("demo") as (plant, connection, _), Client(connection.url) as client:
            space = await client.get_namespace_index("urn:hall")
            points = plant.site.controls[0].points[0], plant.site.limits[0][1].points[0]
            setpoint, sensor = (client.get_node(ua.NodeId(plant.site.points[at].name, space)) for at in points)
            held = (await setpoint.read_data_value()).Value
            for node, value, refusal in [
                (sensor, ua.DataValue(held), "BadNotWritable"),
                (setpoint, ua.DataValue(ua.Variant(20.0, ua.VariantType.Double)), "BadTypeMismatch"),
                (setpoint, await setpoint.read_data_value(), "BadWriteNotSupported"),
            ]:
                with pytest.raises(ua.UaStatusCodeError, match=refusal):
                    await node.write_attribute(ua.AttributeIds.Value, value)
            with pytest.raises(ua.UaStatusCodeError, match="BadTooManyOperations"):
                await client.read_attributes([sensor] * 501)

    asyncio.run(scenario())


def test_a_real_servers_certificate_is_left_alone(tmp_path):
    make_pair(pinned := tmp_path / "server.der", tmp_path / "elsewhere", "real")
    before = pinned.read_bytes()

    async def scenario():
        async with served("demo", server_certificate=pinned):
            pass

    with pytest.raises(BadInput, match="another server's"):
        asyncio.run(scenario())
    assert pinned.read_bytes() == before
