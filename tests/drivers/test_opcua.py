import asyncio
import json
import math
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from asyncua import Server, ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import struct_from_binary, struct_to_binary
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from coolward.drivers.link import LinkError, Links
from coolward.drivers.opcua.batch import Batch
from coolward.drivers.opcua.session import as_link_error
from coolward.site.certificates import make_pair
from coolward.site.errors import BadInput
from coolward.site.protocols.opcua import Node, OpcUaConnection, address_of, parse_address
from tests.plant.test_opcua import free_url, nodes_of, served

URL = "opc.tcp://127.0.0.1:4840"
NOW = datetime(2020, 1, 1, tzinfo=UTC)  # by the server's clock, which is years from ours
T = ua.VariantType


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({}, "coolward certificates"),
        ({"security": "none", "username": "ops", "password": {"env": "P"}}, "protects nothing"),
        ({"server_certificate": "s.der", "username": "ops"}, "both username and password"),
        ({"url": "opc.tcp://ops:secret@127.0.0.1:4840", "security": "none"}, "must not hold"),
        ({"url": "opc.tcp://127.0.0.1", "security": "none"}, "HOST:PORT"),
    ],
)
def test_unsafe_or_partial_keys_are_refused(keys, complaint):
    with pytest.raises(ValidationError, match=complaint):
        OpcUaConnection(**{"url": URL} | keys)


def test_a_connection_survives_json():
    connection = OpcUaConnection(url=URL, server_certificate="s.der", username="ops", password={"env": "P"})
    assert {OpcUaConnection(**json.loads(connection.model_dump_json(by_alias=True)))} == {connection}


@pytest.mark.parametrize("address", ["ns=2;s=a", "s=a", "nsu=u;i=x", "nsu=u;i=4294967296", "nsu=u;s=", "nsu=u;g=1"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(ValidationError, match="nsu=URI"):
        Node(address=address)


@given(
    st.text("a;%3B:/", min_size=1), st.text("a;= ", min_size=1) | st.integers(0, 9) | st.uuids() | st.binary(min_size=1)
)
def test_any_node_has_an_address(uri, identifier):
    assert parse_address(address_of(uri, identifier)) == (uri, identifier)


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("server.der", b"", "not an RSA"),
        ("coolward.key", b"junk", "not a private key"),
        ("coolward.key", None, "not the key"),
    ],
)
def test_a_bad_certificate_or_key_names_its_file(tmp_path, file, content, complaint):
    for name in ("server", "coolward"):
        make_pair(tmp_path / f"{name}.der", tmp_path / f"{name}.key", name)
    (tmp_path / file).write_bytes((tmp_path / "server.key").read_bytes() if content is None else content)
    with pytest.raises(BadInput, match=f"{file}: is {complaint}"):
        Links().open(OpcUaConnection(url=URL, server_certificate=tmp_path / "server.der"), 1)


def reply_of(values):
    return struct_to_binary(ua.ReadResponse(ResponseHeader=ua.ResponseHeader(Timestamp=NOW), Results=values))


def test_age_is_by_the_servers_clock_and_a_future_stamp_is_no_fresher():
    stamps = [NOW, NOW - timedelta(seconds=90), NOW + timedelta(hours=1), None]
    reply = reply_of([ua.DataValue(ua.Variant(1.0, T.Double), SourceTimestamp=stamp) for stamp in stamps])
    assert Batch([ua.NodeId(1)] * 4).decode(Buffer(reply))[1].tolist() == pytest.approx([0, 90, 3600, 0])


def test_the_cached_request_is_the_librarys_own():
    nodes = [ua.NodeId("a", 2), ua.NodeId(70_000, 3)]
    ours = Batch(nodes).request()
    theirs = ua.ReadRequest(RequestHeader=ours.RequestHeader)
    theirs.Parameters.NodesToRead = [ua.ReadValueId(node, ua.AttributeIds.Value) for node in nodes]
    assert struct_to_binary(ours) == struct_to_binary(theirs)


stamps = st.none() | st.integers(0, 10**6).map(lambda age_s: NOW - timedelta(seconds=age_s))
data_values = st.builds(
    ua.DataValue,
    st.one_of(
        st.builds(ua.Variant, values, st.just(kind))
        for kind, values in {
            T.Boolean: st.booleans(),
            T.SByte: st.integers(-128, 127),
            T.UInt16: st.integers(0, 65535),
            T.Int64: st.integers(-(2**63), 2**63 - 1),
            T.Float: st.floats(width=32) | st.lists(st.floats(width=32), max_size=2),
            T.Double: st.floats(),
            T.String: st.text("ab", max_size=4),
        }.items()
    ),
    StatusCode=st.sampled_from([None, *map(ua.StatusCode, (0, 0x00960000, 0x40900000, 0x808C0000))]),
    SourceTimestamp=stamps,
    ServerTimestamp=stamps,
    SourcePicoseconds=st.none() | st.integers(0, 9999),
    ServerPicoseconds=st.none() | st.integers(0, 9999),
)


def numbers_in(values):
    return [
        float(value.Value.Value)
        if not (value.StatusCode and value.StatusCode.value >> 30)
        and 1 <= value.Value.VariantType.value <= 11
        and not value.Value.is_array
        else math.nan
        for value in values
    ]


@settings(max_examples=300, deadline=None)
@given(st.lists(data_values, min_size=1, max_size=5), st.data())
def test_the_fast_path_agrees_with_the_library_on_sound_and_damaged_replies(values, data):
    batch, reply = Batch([ua.NodeId(1)] * len(values)), bytearray(reply_of(values))
    raw, age_s = batch.decode(Buffer(bytes(reply)))
    np.testing.assert_array_equal(raw, numbers_in(values))
    assert age_s.tolist() == pytest.approx([(NOW - (v.SourceTimestamp or NOW)).total_seconds() for v in values])

    reply[data.draw(st.integers(28, len(reply) - 5))] = data.draw(st.integers(0, 255))
    damaged = bytes(reply[: data.draw(st.none() | st.integers(0, len(reply) - 5))])
    try:
        with as_link_error(URL, 1):
            raw, _ = batch.decode(Buffer(damaged))
    except LinkError:
        return
    # The driver does not look past the results, where the diagnostics are.
    np.testing.assert_array_equal(raw, numbers_in(library_results(damaged)))


def library_results(reply):
    buffer = Buffer(reply, 28)
    return [struct_from_binary(ua.DataValue, buffer) for _ in range(int.from_bytes(buffer.read(4), "little"))]


@asynccontextmanager
async def numbered(url, *uris):
    """Node x of each namespace holds the last digit of its URI."""
    server = Server()
    await server.init()
    server.disable_clock()
    server.set_endpoint(url)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    for uri in uris:
        space = await server.register_namespace(uri)
        await server.nodes.objects.add_variable_with_id(
            ua.NodeId("x", space), ua.QualifiedName("x", space), ua.Variant(float(uri[-1]), T.Double)
        )
    async with server:
        yield


def test_a_restart_that_reorders_namespaces_reads_the_same_node():
    url = free_url()

    async def scenario():
        async with aclosing(Links()) as links:
            link = links.open(OpcUaConnection(url=url, security="none"), 5, [Node(address="nsu=urn:1;s=x")])
            for uris in (("urn:1", "urn:2"), ("urn:2", "urn:1")):
                with pytest.raises(LinkError):
                    await link.poll()
                async with numbered(url, *uris):
                    assert (await link.poll()).raw == [1]

    asyncio.run(scenario())


def test_a_mute_server_costs_one_timeout_and_leaves_nothing_behind():
    async def scenario():
        writers = []
        async with await asyncio.start_server(lambda _, writer: writers.append(writer), "127.0.0.1") as mute:
            url = f"opc.tcp://127.0.0.1:{mute.sockets[0].getsockname()[1]}"
            async with aclosing(Links()) as links:
                link = links.open(OpcUaConnection(url=url, security="none"), 0.1)
                with pytest.raises(LinkError, match=r"within 0\.1 s"):
                    await link.write(Node(address="nsu=urn:1;s=x"), 1, read_back=True)
            assert asyncio.all_tasks() == {asyncio.current_task()}
            for writer in writers:
                writer.close()

    asyncio.run(scenario())


def test_keys_are_renewed_and_a_silent_connection_is_replaced(tmp_path):
    async def scenario():
        async with served("demo", server_certificate=tmp_path / "server.der") as (plant, connection, links):
            link = links.open(connection, 0.5, nodes_of(plant))
            channel = await link._session.channel(5)
            protocol = channel.client.uaclient.protocol
            first = protocol._connection.security_token.TokenId
            channel.client.secure_channel_timeout = 0
            channel.in_doubt.set()
            async with asyncio.timeout(5):
                while protocol._connection.security_token.TokenId == first:
                    await link.poll()
            assert await link._session.channel(5) is channel

            protocol.transport.pause_reading()
            with pytest.raises(LinkError, match="no answer"):
                await link.poll()
            await asyncio.wait(link._session._tasks, timeout=5)
            np.testing.assert_array_equal((await link.poll()).raw, plant.raw)

    asyncio.run(scenario())
