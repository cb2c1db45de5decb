"""The driver against mosquitto."""

import asyncio
import getpass
import math
import os
import shutil
import socket
import subprocess
import time
from contextlib import aclosing, contextmanager

import aiomqtt
import pytest

from coolward.drivers import mqtt
from coolward.drivers.link import LinkError, Links
from coolward.site.errors import BadInput
from coolward.site.protocols.mqtt import MqttConnection, Topic

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = pytest.mark.skipif(not (MOSQUITTO and shutil.which("openssl")), reason="needs mosquitto and openssl")


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mosquitto(folder, port, *settings):
    lines = [f"user {getpass.getuser()}", f"listener {port} 127.0.0.1", *(settings or ["allow_anonymous true"])]
    (folder / "broker.conf").write_text("\n".join(lines) + "\n")
    with subprocess.Popen([MOSQUITTO, "-c", "broker.conf"], cwd=folder, stderr=subprocess.PIPE) as broker:
        try:
            assert any(b" running" in line for line in broker.stderr)
            yield
        finally:
            broker.kill()


@pytest.fixture
def broker(tmp_path, port):
    with mosquitto(tmp_path, port):
        yield port


@pytest.fixture
def run(caplog):
    def run(scenario):
        async def watched():
            async with aclosing(Links()) as links:

                def link_to(port, topics="a", timeout_s=0.3, origin="mqtt://127.0.0.1", **keys):
                    connection = MqttConnection(url=f"{origin}:{port}", **keys)
                    return links.open(connection, timeout_s, [Topic(address=topic) for topic in topics])

                await scenario(link_to)
            assert len(asyncio.all_tasks()) == 1

        asyncio.run(watched())
        assert not caplog.records

    return run


async def publish(port, messages, retain=False):
    async with aiomqtt.Client("127.0.0.1", port) as client:
        for topic, payload in messages.items():
            await client.publish(topic, payload, qos=1, retain=retain)


async def until(link, raw):
    async with asyncio.timeout(5):
        while (polled := await link.poll()).raw[0] != raw:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return polled


def test_the_first_poll_gives_each_topic_its_age_or_a_reason(broker, run):
    async def scenario(link_to):
        await publish(broker, {"a": f"21;{time.time() - 600}", "b": "22", "c": b"1" * 2_000_000}, retain=True)
        link = link_to(broker, "abcd", 0.6)
        raw, age_s = await link.poll()
        assert raw.tolist() == pytest.approx([21, math.nan, math.nan, math.nan], nan_ok=True)
        assert age_s.tolist() == pytest.approx([600, math.inf, math.inf, math.inf], abs=3)
        for topic, why in {"b": "no timestamp", "c": "larger", "d": "nothing has been published"}.items():
            assert why in await link.explain(Topic(address=topic))
        with pytest.raises(LinkError, match="s old"):
            await link.read(Topic(address="a"))
        with pytest.raises(LinkError, match="only be read"):
            await link.write(Topic(address="a"), 1, read_back=False)

    run(scenario)


def test_a_dead_publishers_value_ages_though_our_clock_steps_back(broker, run, monkeypatch):
    async def scenario(link_to):
        await (link := link_to(broker)).poll()
        await publish(broker, {"a": "21"})
        await until(link, 21)
        monkeypatch.setattr(mqtt, "time", lambda: time.time() - 3600)
        monkeypatch.setattr(mqtt, "monotonic", lambda: time.monotonic() + 100)
        assert (await link.poll()).age_s[0] == pytest.approx(100, abs=2)

    run(scenario)


def test_what_waited_in_the_socket_while_we_were_held_up_is_dropped(broker, run, monkeypatch):
    async def scenario(link_to):
        await (link := link_to(broker)).poll()
        monkeypatch.setattr(mqtt.session, "monotonic", lambda: time.monotonic() + 100)
        await publish(broker, {"a": "21"})
        await asyncio.sleep(0.1)
        assert math.isnan((await link.poll()).raw[0])

    run(scenario)


def test_it_subscribes_again_when_the_broker_returns(tmp_path, port, run):
    async def scenario(link_to):
        link = link_to(port)
        for value in 21, 22:
            with mosquitto(tmp_path, port):
                await publish(port, {"a": f"{value};{time.time()}"}, retain=True)
                await until(link, value)
            with pytest.raises(LinkError, match="broker"):
                await until(link, None)

    run(scenario)


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts"])
def test_a_silent_broker_times_out(run, scheme):
    async def scenario(link_to):
        with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(LinkError, match="no answer"):
            await link_to(silent.getsockname()[1], origin=f"{scheme}://127.0.0.1").poll()

    run(scenario)


def test_tls_verifies_both_ends_and_the_password(tmp_path, port, run):
    for name in "broker", "client":
        make = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-c", "-b", "users", "me", "hunter2"], cwd=tmp_path, check=True)
    (tmp_path / "right").write_text("hunter2\n")
    (tmp_path / "wrong").write_text("hunter3\n")
    good = {
        "origin": "mqtts://127.0.0.1",
        "ca_file": tmp_path / "broker.pem",
        "certificate": tmp_path / "client.pem",
        "private_key": tmp_path / "client.key",
        "username": "me",
        "password": {"file": tmp_path / "right"},
    }

    async def scenario(link_to):
        assert await link_to(port, [], 5, **good).read(Topic(address="$SYS/broker/bytes/received")) > 0
        for change, why in [
            ({"ca_file": None}, "not trusted"),
            ({"origin": "mqtts://localhost"}, "not trusted.*mismatch"),
            ({"certificate": None, "private_key": None}, "hung up"),
            ({"password": {"file": tmp_path / "wrong"}}, "not authorized"),
        ]:
            with pytest.raises(LinkError, match=why) as error:
                await link_to(port, timeout_s=3, **good | change).poll()
            assert "hunter" not in str(error.value)
        for key in "ca_file", "private_key":
            with pytest.raises(BadInput, match="PEM"):
                link_to(port, **good | {key: tmp_path / "right"})

    tls = "certfile broker.pem", "keyfile broker.key", "cafile client.pem", "require_certificate true"
    with mosquitto(tmp_path, port, *tls, "password_file users", "sys_interval 1"):
        run(scenario)


def test_ten_thousand_topics_all_arrive(broker, run):
    """With -s it prints the driver's CPU time."""
    topics = [f"org/a/room/f/sensor/{at}/temperature" for at in range(10_000)]

    async def scenario(link_to):
        await publish(broker, {topic: f"{at};{time.time()}" for at, topic in enumerate(topics)}, retain=True)
        link = link_to(broker, topics, 20)
        for what in "subscribing and first messages", "a later poll":
            began_s = time.process_time()
            raw = (await link.poll()).raw
            print(f"{what}: {(time.process_time() - began_s) * 1e3:.1f} ms")
            assert raw.tolist() == [*range(10_000)]

    run(scenario)
