"""Several units on one line, and what a site file may say of it."""

import asyncio
import os
import struct
import sys
import termios
import tty
from contextlib import aclosing, asynccontextmanager, closing, suppress
from types import SimpleNamespace

import pytest
from pymodbus.framer.base import FramerRTU

from coolward.drivers.link import LinkError, Links
from coolward.site.errors import BadInput
from coolward.site.protocols.modbus import ModbusConnection, Register
from coolward.site.table import located
from tests.drivers.test_modbus import SHORT_S, Device, frame, holding, in_loop


def rtu(unit, pdu):
    return FramerRTU(False, None).intern_encode(bytes([unit]) + pdu, 0)


class Units(Device):
    """Every unit id answers from the same registers, except those in `dead`."""

    def __init__(self):
        super().__init__()
        self.dead = set()
        self.held_back = b""

    def hear(self, unit, pdu, wrap):
        self.requests.append((unit, *struct.unpack(">BHH", pdu[:5])))
        self.heard.set()
        if unit in self.dead:
            return b""
        reply = wrap(self.answer(pdu))
        match self.script.pop(0) if self.script else None:
            case "late":  # as late as can be: just ahead of the next reply
                self.held_back += reply
                return b""
            case step if step:
                reply = step(reply)
        sent, self.held_back = self.held_back + reply, b""
        return sent

    def hear_rtu(self, request):
        assert request == rtu(request[0], request[1:-2])  # one whole request at a time
        return self.hear(request[0], request[1:-2], lambda pdu: rtu(request[0], pdu))

    def hear_tcp(self, request):
        return self.hear(request[6], request[7:], lambda pdu: frame(int.from_bytes(request[:2]), pdu, request[6]))


@asynccontextmanager
async def bus(scheme, **keys):
    """Gives the units, and a function that opens a link to one."""
    units, loop = Units(), asyncio.get_running_loop()

    async def serve(reader, writer):
        units.connections.append(writer)
        with closing(writer), suppress(ConnectionError):
            while request := await reader.read(999):
                writer.write((units.hear_tcp if scheme == "tcp" else units.hear_rtu)(request))

    def link(unit, polled=(), timeout_s=SHORT_S):
        return links.open(ModbusConnection(url=f"{units.url}/{unit}", **keys), timeout_s, polled)

    units.master, units.slave = os.openpty()
    tty.setraw(units.slave)
    loop.add_reader(units.master, lambda: os.write(units.master, units.hear_rtu(os.read(units.master, 999))))
    try:
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server, aclosing(Links()) as links:
            place = os.ttyname(units.slave) if scheme == "rtu" else f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            units.url = f"modbus+{scheme}://{place}"
            yield units, link
    finally:
        loop.remove_reader(units.master)
        os.close(units.master)
        os.close(units.slave)


either_rtu = pytest.mark.parametrize("scheme", ["rtu", "rtu+tcp"])
any_bus = pytest.mark.parametrize(
    ("scheme", "keys"), [("rtu", {}), ("rtu+tcp", {}), ("tcp", {"share_connection": True})]
)


async def fails(call, match="no answer"):
    with pytest.raises(LinkError, match=match):
        await call


@any_bus
@in_loop
async def test_units_take_turns_on_one_line_and_a_write_goes_first(scheme, keys):
    async with bus(scheme, **keys) as (units, link):
        reads = [link(unit, timeout_s=5).read(holding(unit)) for unit in (1, 2, 3)]
        assert await asyncio.gather(*reads, link(4).write(holding(9), 5, read_back=False)) == [1, 2, 3, None]
        assert [request[0] for request in units.requests] == [1, 4, 2, 3]
        assert len(units.connections) <= 1


@any_bus
@in_loop
async def test_a_dead_unit_is_left_alone_for_a_while_but_a_write_gets_a_try(scheme, keys, monkeypatch):
    async with bus(scheme, **keys) as (units, link):
        live, dead = link(1, timeout_s=5), link(2)
        units.dead.add(2)
        for _ in range(10):
            assert await live.read(holding(1)) == 1
            await fails(dead.read(holding(2)))
        for _ in range(3):
            await fails(dead.write(holding(2), 2, read_back=False))
        assert [request[1] for request in units.requests if request[0] == 2] == [3, 3, 6]
        units.dead.clear()
        later = SimpleNamespace(monotonic=lambda: asyncio.get_running_loop().time() + 9 * SHORT_S)
        monkeypatch.setattr("coolward.drivers.modbus.bus.time", later)
        assert await dead.read(holding(2)) == 2


@in_loop
async def test_a_write_to_a_live_unit_goes_before_one_to_a_silent_unit():
    async with bus("rtu") as (units, link):
        units.dead.add(2)
        await fails(link(2).read(holding(0)))
        writes = [link(unit).write(holding(0), 1, read_back=False) for unit in (2, 3)]
        await asyncio.gather(link(1).read(holding(0)), *writes, return_exceptions=True)
        assert [request[0] for request in units.requests] == [2, 1, 3, 2]


@in_loop
async def test_a_line_that_was_cut_is_read_at_once_when_it_is_mended():
    async with bus("rtu") as (units, link):
        units.dead = {1, 2}
        for unit in 1, 2, 1, 2:
            await fails(link(unit, timeout_s=0.05).read(holding(0)))
        units.dead.clear()
        assert [await link(unit).read(holding(unit)) for unit in (1, 2)] == [1, 2]


@in_loop
async def test_by_default_a_dead_unit_behind_a_tcp_gateway_delays_no_other():
    async with bus("tcp") as (units, link):
        units.dead.add(2)
        stuck = asyncio.create_task(link(2, timeout_s=60).read(holding(2)))
        await units.heard.wait()
        assert await link(1).read(holding(1)) == 1
        stuck.cancel()


@either_rtu
@pytest.mark.parametrize("late", [1, 2, 3])
@pytest.mark.parametrize("unit", [1, 2])
@in_loop
async def test_late_replies_never_answer_a_later_request(scheme, late, unit):
    async with bus(scheme) as (units, link):
        units.script += ["late"] * late
        for at in range(late):
            await fails(link(1, timeout_s=0.05).read(holding(at)))
        assert await link(unit).read(holding(20)) == 20
        assert await link(unit).read(holding(30, "uint32")) == 30 << 16 | 31


@either_rtu
@in_loop
async def test_a_late_acknowledgement_does_not_pass_for_that_of_the_next_write(scheme):
    async with bus(scheme) as (units, link):
        units.script += ["late", lambda reply: reply, lambda _: b""]
        for raw in 1, 2:
            await fails(link(1).write(holding(0, "float32"), raw, read_back=False))
        assert [request[1] for request in units.requests] == [16, 3, 16]


@either_rtu
@in_loop
async def test_a_cancelled_request_keeps_the_line_until_its_timeout_and_its_reply_is_dropped(scheme):
    async with bus(scheme) as (units, link):
        units.script.append("late")
        began_s = (now_s := asyncio.get_running_loop().time)()
        first = asyncio.create_task(link(1).read(holding(1)))
        await units.heard.wait()
        first.cancel()
        assert await link(1).read(holding(2)) == 2
        assert now_s() - began_s >= SHORT_S


@in_loop
async def test_a_write_that_is_cancelled_while_it_waits_is_never_sent():
    async with bus("rtu") as (_, link):
        read = asyncio.create_task(link(1).read(holding(1)))
        write = asyncio.create_task(link(2).write(holding(2), 9, read_back=False))
        await asyncio.sleep(0)
        write.cancel()
        assert [await read, await link(2).read(holding(2))] == [1, 2]


@either_rtu
@in_loop
async def test_noise_before_a_reply_is_passed_over_and_a_damaged_reply_is_no_data(scheme):
    async with bus(scheme) as (units, link):
        units.script += [lambda reply: reply[:3] + reply, lambda reply: reply[:4] + b"\xee" + reply[5:]]
        assert await link(1).read(holding(1)) == 1
        await fails(link(1).read(holding(2)), "check baud, parity and wiring")
        assert await link(1).read(holding(3)) == 3


SECOND_MASTER = """
import asyncio, sys
from coolward.drivers.link import Links
from coolward.site.protocols.modbus import ModbusConnection, Register
link = Links().open(ModbusConnection(url=sys.argv[1], baud=1200), 1)
print(asyncio.run(link.explain(Register(address="coil:0"))))
"""


@in_loop
async def test_a_second_process_is_told_that_the_port_is_in_use_and_leaves_it_alone():
    async with bus("rtu", baud=9600, stop_bits=2) as (units, link):
        units.dead.add(2)
        await fails(link(2).read(holding(1)))  # a timeout does not give the lock up
        second = await asyncio.create_subprocess_exec(sys.executable, "-c", SECOND_MASTER, f"{units.url}/1", stdout=-1)
        assert b"is in use by another process" in (await second.communicate())[0]
        assert len(units.requests) == 1
        _, _, flags, _, speed, *_ = termios.tcgetattr(units.slave)
        assert (speed, flags & termios.CSTOPB) == (termios.B9600, termios.CSTOPB)


@in_loop
async def test_a_port_that_is_missing_or_a_plain_file_is_said_to_be(tmp_path):
    async with aclosing(Links()) as links:
        link = links.open(ModbusConnection(url=f"modbus+rtu://{tmp_path}/port/1"), 1)
        await fails(link.read(holding(0)), "No such file")
        (tmp_path / "port").touch()
        await fails(link.read(holding(0)), "not a serial port")


@in_loop
async def test_devices_on_one_port_must_agree_on_its_settings_however_they_spell_it(tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path / "port")
    async with aclosing(Links()) as links:
        links.open(ModbusConnection(url=f"modbus+rtu://{tmp_path}/port/1"), 1)
        with pytest.raises(BadInput, match=r"alias/2 has 9600 8N1, but .*port/1 on the same port has 19200 8E1"):
            links.open(ModbusConnection(url=f"modbus+rtu://{tmp_path}/alias/2", baud=9600, parity="none"), 1)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (ModbusConnection, {"url": "modbus+rtu:///dev/ttyUSB0/0"}, "UNIT 1 to 247"),
        (ModbusConnection, {"url": "modbus+rtu://dev/ttyUSB0/1"}, "rtu:///dev/ttyUSB0/UNIT"),
        (ModbusConnection, {"url": "modbus+rtu:///dev/ttyUSB0"}, "rtu:///dev/ttyUSB0/UNIT"),
        (ModbusConnection, {"url": "modbus+rtu+tcp://gateway:4001/0"}, "UNIT 1 to 247"),
        (ModbusConnection, {"url": "modbus+tcp://me:secret@gateway/1"}, "url: is not a device address"),
        (ModbusConnection, {"url": "modbus+rtu+tcp://gateway/1", "baud": 9600}, "baud: has no effect"),
        (Register, {"address": "holding:1.16"}, "is not an address"),
        (Register, {"address": "coil:1.0"}, "is not an address"),
        (Register, {"address": "coil:1", "type": "int16"}, "type: is int16, but coil:1 is one bit"),
        (Register, {"address": "input:1", "type": "bool"}, "or name a bit"),
    ],
)
def test_a_wrong_key_is_named_with_its_mend(table, keys, message):
    with pytest.raises(BadInput, match=message), located("site.toml"):
        table.model_validate(keys)


def test_the_keys_survive_the_hand_back_record():
    for table in ModbusConnection(url="modbus+rtu:///dev/ttyS0/3", parity="odd"), Register(address="input:4.15"):
        assert {table.model_validate_json(table.model_dump_json(by_alias=True))} == {table}
