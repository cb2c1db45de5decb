"""Against node-opcua, which shares no code with asyncua."""

import asyncio
import json
import shutil
import subprocess
from contextlib import aclosing
from pathlib import Path

import numpy as np
import pytest

from coolward.cli.certificates import certificates
from coolward.drivers.link import LinkError, Links
from coolward.drivers.opcua import discover
from coolward.drivers.opcua.session import offered_certificate
from coolward.site.certificates import make_pair, save_certificate
from coolward.site.protocols.opcua import Node, OpcUaConnection
from tests.plant.test_opcua import free_url, moved, served

PEER = Path(__file__).parents[1] / "peers" / "opcua"
pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (PEER / "node_modules").exists()),
    reason="node-opcua is not installed: run npm install --no-package-lock in tests/peers/opcua",
)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    url = free_url().removesuffix("/hall")
    command = ["node", PEER / "server.js", url.rpartition(":")[2], tmp_path_factory.mktemp("peer")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "ready\n" in server.stdout
            yield url
        finally:
            server.kill()


def node(name, **keys):
    return Node(address=f"nsu=urn:peer;s={name}", **keys)


def run(scenario, url, polled=(), **keys):
    async def opened():
        async with aclosing(Links()) as links:
            return await scenario(links.open(OpcUaConnection(url=url, **keys or {"security": "none"}), 5, polled))

    return asyncio.run(opened())


def poll(url, polled, **keys):
    return run(lambda link: link.poll(), url, polled, **keys)


def secure(url, folder, **keys):
    connection = OpcUaConnection(url=url, server_certificate=folder / "server.der", **keys)
    make_pair(*connection.own_files, "coolward")
    save_certificate(connection.server_certificate, asyncio.run(offered_certificate(connection, 5)))
    return keys | {"server_certificate": connection.server_certificate}


def test_reads_are_split_at_the_servers_limit(url):
    assert poll(url, [node(f"rack{n}") for n in range(25)]).raw.tolist() == list(range(20, 45))


def test_only_good_numbers_are_passed_on(url):
    nodes = [*map(node, ["broken", "doubtful", "label", "absent"]), Node(address="nsu=urn:absent;i=1"), node("rack0")]
    np.testing.assert_array_equal(poll(url, nodes).raw, [np.nan] * 5 + [20])
    for bad, why in zip(nodes, ["SensorFailure", "Uncertain", "number", "NodeIdUnknown", "namespace"], strict=False):
        assert why in run(lambda link, bad=bad: link.explain(bad), url)


def test_an_old_measurement_is_old_but_an_old_setpoint_or_alarm_is_not(url):
    old = [node("frozen"), node("frozen_tenths", unit="degC"), node("alarm", source_time=True)]
    timeless = [node("Double", unit="degC"), node("alarm"), node("frozen_tenths"), node("frozen", source_time=False)]
    assert poll(url, old + timeless).age_s.tolist() == pytest.approx([86400] * 3 + [0] * 4, rel=0.01)


@pytest.mark.parametrize(("name", "raw"), [("Boolean", 1), ("Byte", 200), ("Int16", -215), ("Float", 21.3)])
def test_a_write_goes_out_in_the_nodes_own_type(url, name, raw):
    run(lambda link: link.write(node(name), raw, read_back=True), url)
    assert run(lambda link: link.read(node(name)), url) == pytest.approx(raw)


@pytest.mark.parametrize(
    ("name", "raw"), [("UInt32", 21.5), ("UInt32", -1), ("Boolean", 2), ("Double", np.nan), ("frozen", 5), ("label", 5)]
)
def test_a_write_that_the_node_cannot_take_fails(url, name, raw):
    with pytest.raises(LinkError, match=r"does not fit|BadNotWritable|one number"):
        run(lambda link: link.write(node(name), raw, read_back=False), url)


@pytest.mark.parametrize("policy", ["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"])
def test_sign_and_encrypt_with_a_password(url, tmp_path, monkeypatch, capfd, policy):
    keys = secure(url, tmp_path, security_policy=policy, username="ops", password={"env": "PEER_PASSWORD"})
    monkeypatch.setenv("PEER_PASSWORD", "hunter2")
    with pytest.raises(LinkError, match="Check username and password") as refused:
        poll(url, [], **keys)
    assert "hunter2" not in str(refused.value)
    monkeypatch.setenv("PEER_PASSWORD", "right")
    run(lambda link: link.write(node("UInt32"), len(policy), read_back=True), url, **keys)
    assert poll(url, [node("UInt32")], **keys).raw == [len(policy)]
    assert capfd.readouterr() == ("", "")


def test_a_server_with_another_certificate_is_not_trusted(url, tmp_path):
    make_pair(tmp_path / "server.der", tmp_path / "server.key", "other")
    make_pair(tmp_path / "coolward.der", tmp_path / "coolward.key", "coolward")
    with pytest.raises(LinkError, match="server_certificate"):
        poll(url, [node("rack0")], server_certificate=tmp_path / "server.der")


@pytest.mark.parametrize("secured", [False, True])
def test_many_devices_and_broken_connections_take_one_session(url, tmp_path, secured):
    connection = OpcUaConnection(url=url, **secure(url, tmp_path) if secured else {"security": "none"})
    sessions = Node(address="nsu=http://opcfoundation.org/UA/;i=2277")

    async def scenario():
        async with aclosing(Links()) as links:
            devices = [links.open(connection, 5, [node(f"rack{n}")]) for n in range(5)]
            for _ in range(5):
                polls = await asyncio.gather(*(device.poll() for device in devices))
                assert [polled.raw[0] for polled in polls] == [20, 21, 22, 23, 24]
                (await devices[0]._session.channel(5)).hang_up()
            assert await devices[0].read(sessions) == 1

    asyncio.run(scenario())


def test_a_subtree_is_discovered(url):
    async def found(under):
        async with aclosing(Links()) as links:
            return await discover(OpcUaConnection(url=url, security="none"), 5, links, under)

    listed, left_out = asyncio.run(found("Hall"))
    by_name = {entry.name: entry for entry in listed}
    assert len(listed) == 36
    assert by_name["Racks/rack3"].keys == {"address": "nsu=urn:peer;s=rack3", "type": "float32", "unit": "degC"}
    assert [by_name[name].commandable for name in ("Int16", "frozen")] == [True, False]
    assert left_out == [("label", "holds no number")]
    assert len(asyncio.run(found("Hall/Racks"))[0]) == 25
    assert [entry.name for entry in asyncio.run(found("nsu=urn:peer;s=alarm"))[0]] == ["alarm"]
    with pytest.raises(LinkError, match="It has: Racks"):
        asyncio.run(found("Hall/Rakcs"))


def test_one_command_gets_both_certificates_and_never_replaces_a_pin(url, tmp_path, monkeypatch, capsys):
    connection = OpcUaConnection(url=url, server_certificate=(pinned := tmp_path / "server.der"))
    monkeypatch.setattr("coolward.site.load.load_draft", lambda _: moved("demo", connection).site)
    assert certificates(tmp_path) == 0
    assert poll(url, [node("rack0")], server_certificate=pinned).raw == [20]
    pinned.write_bytes(other := (tmp_path / "coolward.der").read_bytes())
    assert certificates(tmp_path) == 1
    assert "which is not" in capsys.readouterr().out
    assert pinned.read_bytes() == other


@pytest.mark.parametrize("mode", ["None", "SignAndEncrypt"])
def test_its_client_reads_our_plant(tmp_path, mode):
    keys = {} if mode == "None" else {"server_certificate": tmp_path / "server.der"}

    async def scenario():
        async with served("demo", **keys) as (plant, connection, _):
            names = [point.name for point in plant.site.points]
            command = ["node", PEER / "client.js", connection.url, tmp_path / "pki", mode, *names]
            done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
            assert done.returncode == 0, done.stdout + done.stderr
            assert json.loads(done.stdout.splitlines()[-1]) == plant.raw.tolist()

    asyncio.run(scenario())
