"""The driver against rusty-bacnet's server, through a relay that can make that misbehave."""

import asyncio
import math
import socket
from contextlib import aclosing, asynccontextmanager

import pytest
from pydantic import ValidationError

from coolward.drivers.bacnet import discover
from coolward.drivers.link import LinkError, Links, Masked
from coolward.site.protocols.bacnet import BacnetConnection, BacnetObject
from coolward.site.protocols.bacnet_units import ROWS, unit_of
from coolward.site.quantities import conversion
from tests.plant.test_bacnet import free_port, identifier

rusty = pytest.importorskip("rusty_bacnet", reason="rusty-bacnet is not installed")
Property, Value = rusty.PropertyIdentifier, rusty.PropertyValue

READ_ONE, READ_MANY, WRITE = 12, 14, 15
INLETS = [BacnetObject(address=f"analog-input:{instance}") for instance in range(300)]
SETPOINT, PLAIN = BacnetObject(address="analog-output:1"), BacnetObject(address="analog-value:1")


class Relay(asyncio.DatagramProtocol):
    """Passes APDUs between one client and the server. `alter` takes a request and its reply, and may give None."""

    def __init__(self, server):
        self.server, self.requests, self.registrations, self.asked = server, [], [], {}
        self.alter = lambda request, reply: reply
        self.most_outstanding = 0

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, sender):
        if data[1] == 5:
            self.registrations.append(data)
        elif sender != self.server:
            self.client, self.asked[data[8]] = sender, data[6:]
            self.requests.append(data[6:])
            self.most_outstanding = max(self.most_outstanding, len(self.asked))
            self.transport.sendto(data, self.server)
        elif reply := self.alter(self.asked.pop(data[7]), data[6:]):
            self.send(reply)

    def send(self, apdu):
        self.transport.sendto(b"\x81\x0a" + (6 + len(apdu)).to_bytes(2) + b"\x01\x00" + apdu, self.client)

    def count(self, service):
        return sum(request[3] == service for request in self.requests)


class Rig:
    def __init__(self, server, relay, links):
        self.server, self.relay, self.links = server, relay, links
        self.where = "{}:{}".format(*relay.transport.get_extra_info("sockname"))

    def connection(self, instance=7, **keys):
        return BacnetConnection(url=f"bacnet://{self.where}/{instance}", **keys)

    def link(self, polled=INLETS[:3], **keys):
        return self.links.open(self.connection(**keys), 0.3, polled)

    async def slot(self, point, priority):
        return (
            await self.server.read_property(identifier(rusty, point.address), Property.PRIORITY_ARRAY, priority)
        ).value

    async def set(self, point, name, value, priority=None):
        await self.server.write_property_local(
            identifier(rusty, point.address), name, value, priority, source_object=None
        )


@asynccontextmanager
async def rigged():
    port = free_port()
    server = rusty.BACnetServer(7, "crah", "127.0.0.1", port, "127.0.0.1")
    for instance in range(len(INLETS)):
        server.add_analog_input(instance, f"inlet {instance}", present_value=instance)
    server.add_analog_output(1, "setpoint", units=64)
    server.add_analog_value(1, "plain", present_value_access="writable")
    server.add_binary_output(2, "enable")
    server.add_multistate_value(7, "mode", 3)
    server.add_notification_class(1, "alarms")
    await server.start()
    loop = asyncio.get_running_loop()
    transport, relay = await loop.create_datagram_endpoint(lambda: Relay(("127.0.0.1", port)), ("127.0.0.1", 0))
    try:
        async with aclosing(Links()) as links:
            yield Rig(server, relay, links)
    finally:
        transport.close()
        await server.stop()


def on_rig(scenario):
    async def run():
        async with rigged() as rig:
            await scenario(rig)

    return lambda: asyncio.run(run())


@on_rig
async def test_a_poll_takes_as_few_requests_as_the_device_allows(rig):
    assert list((await rig.link(INLETS).poll()).raw) == list(range(300))
    assert rig.relay.count(READ_MANY) == 5
    rig.relay.requests.clear()
    rig.relay.alter = lambda request, reply: reply.replace(b"\x3e\x22\x05\xc4", b"\x3e\x22\x01\xe0")  # 480 bytes
    await rig.link(INLETS).poll()
    assert rig.relay.count(READ_MANY) == 300 / 20


@on_rig
async def test_a_request_that_aborts_is_split_and_stays_split(rig):
    rig.relay.alter = lambda request, reply: bytes([0x71, reply[1], 4]) if len(reply) > 480 else reply
    link = rig.link(INLETS[:64])
    await link.poll()
    rig.relay.requests.clear()
    assert list((await link.poll()).raw) == list(range(64))
    assert rig.relay.count(READ_MANY) == 4


@on_rig
async def test_single_reads_stand_in_where_the_device_has_no_other(rig):
    rig.relay.alter = lambda request, reply: bytes([0x60, reply[1], 9]) if request[3] == READ_MANY else reply
    link = rig.link()
    await rig.set(INLETS[1], Property.OUT_OF_SERVICE, Value.boolean(True))
    for _ in range(2):
        assert list((await link.poll()).raw) == pytest.approx([0, math.nan, 2], nan_ok=True)
    assert rig.relay.count(READ_MANY) == 1


@on_rig
async def test_an_error_among_the_values_costs_only_its_point(rig):
    missing = BacnetObject(address="analog-input:999")
    link = rig.link([INLETS[1], missing, INLETS[2]])
    assert list((await link.poll()).raw) == pytest.approx([1, math.nan, 2], nan_ok=True)
    assert "unknown-object" in await link.explain(missing)


@on_rig
async def test_every_flag_but_in_alarm_makes_a_reading_bad(rig):
    link = rig.link([INLETS[5]])
    for bit, name in {0x80: None, 0x40: "fault", 0x20: "overridden", 0x10: "out-of-service"}.items():
        rig.relay.alter = lambda request, reply, bit=bit: reply.replace(b"\x82\x04\x00", bytes([0x82, 4, bit]))
        assert math.isnan((await link.poll()).raw[0]) == bool(name)
        assert await link.explain(INLETS[5]) == (name and f"analog-input:5 is flagged {name}")


@on_rig
async def test_each_kind_of_object_is_commanded_and_relinquished(rig):
    link = rig.link(priority=11)
    for address, raw in {"analog-output:1": 18.3, "binary-output:2": 1, "multi-state-value:7": 3}.items():
        point = BacnetObject(address=address)
        await link.write(point, raw, read_back=True)
        assert await rig.slot(point, 11) == await link.read(point) == point.held(raw)
        assert await link.relinquish(point)
        assert await rig.slot(point, 11) is None


@on_rig
async def test_a_stronger_priority_is_named_and_left_alone(rig):
    link = rig.link()
    await rig.set(SETPOINT, Property.PRESENT_VALUE, Value.real(15), 13)
    assert await link.explain(SETPOINT) is None
    assert not await link.is_masked(SETPOINT)
    await rig.set(SETPOINT, Property.PRESENT_VALUE, Value.real(18), 8)
    with pytest.raises(Masked, match="priority 8"):
        await link.write(SETPOINT, 18, read_back=True)
    assert await link.is_masked(SETPOINT)
    assert "priority 8 (manual operator)" in await link.explain(SETPOINT)
    assert await link.relinquish(SETPOINT)
    assert [await rig.slot(SETPOINT, priority) for priority in (8, 12, 13)] == [18, None, 15]


@on_rig
async def test_a_point_with_no_priority_array_is_not_relinquished(rig):
    link = rig.link()
    await link.write(PLAIN, 21, read_back=True)
    assert not await link.relinquish(PLAIN)
    assert rig.relay.count(WRITE) == 1


@on_rig
async def test_an_acknowledgement_is_not_taken_on_trust(rig):
    link = rig.link()
    rig.relay.alter = lambda request, reply: reply.replace(b"\x44\x41\x90\x00\x00", b"\x00")  # 18 to null
    with pytest.raises(LinkError, match="holds nothing"):
        await link.write(SETPOINT, 18, read_back=True)
    rig.relay.alter = lambda request, reply: reply.replace(b"\x3e" + bytes(12), b"\x3e" + bytes(11) + b"\x21\x01")
    with pytest.raises(LinkError, match="not empty"):
        await link.relinquish(SETPOINT)


@on_rig
async def test_refusals_and_unfit_values_are_link_errors(rig):
    link = rig.link()
    for point, raw in ((INLETS[0], 1), (SETPOINT, math.nan), (BacnetObject(address="binary-output:2"), 2)):
        with pytest.raises(LinkError):
            await link.write(point, raw, read_back=False)
    assert not rig.relay.requests
    with pytest.raises(LinkError, match="value-out-of-range"):
        await link.write(BacnetObject(address="multi-state-value:7"), 4, read_back=False)


@on_rig
async def test_an_unanswered_or_cancelled_write_is_never_sent_again(rig):
    link = rig.link()
    rig.relay.alter = lambda request, reply: None if request[3] == WRITE else reply
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(link.write(SETPOINT, 18, read_back=False), 0.2)
    with pytest.raises(LinkError, match="no answer"):
        await link.write(SETPOINT, 19, read_back=False)
    await link.poll()
    assert rig.relay.count(WRITE) == 2


@on_rig
async def test_a_late_reply_never_passes_for_a_new_one(rig):
    link, late = rig.link(), []
    await link.poll()
    rig.relay.alter = lambda request, reply: late.append(reply)
    with pytest.raises(LinkError):
        await link.read(INLETS[1])
    await rig.server.set_present_value_local(identifier(rusty, INLETS[1].address), Value.real(30))
    rig.relay.alter = lambda request, reply: rig.relay.send(late[0]) or reply
    assert {await link.read(INLETS[1]) for _ in range(260)} == {30}


@on_rig
async def test_a_reply_for_another_object_is_refused(rig):
    rig.relay.alter = lambda request, reply: reply.replace(b"\x0c\x00\x00\x00\x01", b"\x0c\x00\x00\x00\x02")
    with pytest.raises(LinkError, match="another request"):
        await rig.link().poll()


@on_rig
async def test_requests_take_turns_and_timeouts_do_not_add_up(rig):
    links = rig.link(), rig.link()
    assert await asyncio.gather(*(links[at % 2].read(inlet) for at, inlet in enumerate(INLETS))) == list(range(300))
    assert rig.relay.most_outstanding == 1
    rig.relay.requests.clear()
    rig.relay.alter = lambda request, reply: None
    failures = await asyncio.gather(*map(links[0].read, INLETS[:5]), return_exceptions=True)
    assert all(isinstance(failure, LinkError) for failure in failures)
    assert len(rig.relay.requests) == 2  # one read, and its repeat


@on_rig
async def test_a_lost_reply_does_not_cost_the_poll(rig):
    rig.relay.alter = lambda request, reply: None if len(rig.relay.requests) == 3 else reply
    assert list((await rig.link(INLETS).poll()).raw) == list(range(300))
    assert rig.relay.count(READ_MANY) == 6


@on_rig
async def test_another_device_at_the_address_is_not_written_to(rig):
    with pytest.raises(LinkError, match="does not answer as device 8"):
        await rig.link(instance=8).write(SETPOINT, 18, read_back=False)
    assert not rig.relay.count(WRITE)


@on_rig
async def test_the_client_serves_nothing_and_survives_rubbish(rig):
    link = rig.link()
    await link.poll()
    rig.relay.send(bytes.fromhex("0005010f 0c023fffff 194d 3e 720078 3f"))  # a write to its device's name
    for rubbish in (b"", b"\x30", b"\xf0\x00\x00", b"\x71\x01"):
        rig.relay.send(rubbish)
    await link.poll()
    assert len(rig.relay.requests) == 3


@on_rig
async def test_a_taken_port_is_reported_and_the_default_is_never_taken(rig):
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        other.bind(("127.0.0.1", 0))
        link = rig.link(local_address=f"127.0.0.1:{other.getsockname()[1]}")
        with pytest.raises(LinkError, match="cannot use the local_address"):
            await link.poll()
    await link.poll()
    async with aclosing(Links()) as second:
        assert await rig.link().read(INLETS[1]) == await second.to(rig.connection(), 0.3).read(INLETS[1]) == 1


@on_rig
async def test_a_foreign_device_registers_and_says_when_the_bbmd_is_silent(rig):
    link = rig.link(bbmd=rig.where)
    await link.poll()
    await link.poll()
    assert rig.relay.registrations == [bytes.fromhex("81050006 0078")]
    rig.relay.alter = lambda request, reply: None
    with pytest.raises(LinkError, match="has not accepted our registration"):
        await link.poll()


@on_rig
async def test_discovery_reads_a_list_too_long_for_one_reply(rig):
    listed, left_out = await discover(rig.connection(), 1.0, rig.links)
    found = {one.name: one for one in listed}
    assert len(found) == 304
    assert found["setpoint"].keys == {"address": "analog-output:1", "unit": "degF"}
    assert {one.name for one in listed if one.commandable} == {"setpoint", "enable", "mode"}
    assert "alarms" in [one.name for one in left_out]
    assert not rig.relay.count(WRITE)


@pytest.mark.parametrize(
    "keys",
    [
        *({"priority": priority} for priority in (1, 8, 17, True)),
        *({"url": f"bacnet://{rest}"} for rest in ("host", "host:0/1", "host/4194303", "me:secret@host/1")),
        {"network": 5},
        {"network": 65535, "mac": 1},
        {"network": 5, "mac": 255},
        {"local_address": "10.0.0.5/24"},
    ],
)
def test_unsafe_or_malformed_keys_are_refused(keys):
    with pytest.raises(ValidationError):
        BacnetConnection(**{"url": "bacnet://host/1"} | keys)


def test_keys_survive_the_hand_back_record():
    for table in (BacnetConnection(url="bacnet://h/1", network=5, mac=9), BacnetObject(address="binary-value:1")):
        assert {type(table).model_validate_json(table.model_dump_json(by_alias=True))} == {table}


def test_an_unknown_type_of_object_is_refused():
    with pytest.raises(ValidationError, match="Did you mean 'analog-input'"):
        BacnetObject(address="analogInput:1")


def test_units_are_the_standard_ones_in_a_site_files_spelling():
    from bacpypes3.basetypes import EngineeringUnits

    assert all(EngineeringUnits(name) == code and conversion(unit) for code, name, unit in ROWS)
    assert [unit_of(key) for key in (62, "degreesFahrenheit", "no-units", 9999, -62)] == [
        "degC",
        "degF",
        "",
        None,
        None,
    ]
