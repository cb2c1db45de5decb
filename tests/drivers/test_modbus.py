import asyncio
import functools
import logging
import math
import socket
import struct
from contextlib import aclosing, asynccontextmanager, closing, suppress

import numpy as np
import pytest
from pymodbus.client import ModbusTcpClient
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from coolward.drivers.link import LinkError, Links
from coolward.drivers.modbus.unit import POLLS_TO_REJOIN
from coolward.site.protocols.modbus import ModbusConnection, Register
from coolward.site.wire import RawType

SHORT_S = 0.2


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 10))

    return run


def holding(start, kind="uint16", order="big"):
    return Register(address=f"holding:{start}", type=kind, word_order=order)


def frame(transaction, pdu, unit=1):
    return struct.pack(">HHHB", transaction, 0, len(pdu) + 1, unit) + pdu


class Device:
    """A Modbus server in which register N starts at N. Each step of `script` takes the place of one honest reply."""

    def __init__(self):
        self.words = {address: address for address in range(1000)}
        self.script = []
        self.requests = []
        self.connections = []
        self.most_registers = 125
        self.heard = asyncio.Event()

    def answer(self, pdu):
        function, start, count = struct.unpack(">BHH", pdu[:5])
        addresses = range(start, start + (1 if function == 6 else count))
        if any(address not in self.words for address in addresses):
            return bytes([function | 0x80, 2])
        if len(addresses) > self.most_registers:
            return bytes([function | 0x80, 3])
        if function in (3, 4):
            return struct.pack(f">BB{count}H", function, 2 * count, *(self.words[address] for address in addresses))
        self.words.update(zip(addresses, struct.unpack(f">{len(addresses)}H", pdu[-2 * len(addresses) :]), strict=True))
        return pdu[:5]

    async def serve(self, reader, writer):
        self.connections.append(writer)
        held_back = b""
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                transaction, _, length, _ = struct.unpack(">HHHB", await reader.readexactly(7))
                pdu = await reader.readexactly(length - 1)
                self.requests.append(struct.unpack(">BHH", pdu[:5]))
                self.heard.set()
                writer.write(held_back)
                held_back = b""
                match self.script.pop(0) if self.script else self.answer(pdu):
                    case "late":  # as late as can be: just ahead of the next reply
                        held_back = frame(0, self.answer(pdu))
                    case bytes(reply):
                        writer.write(frame(transaction, reply))
                    case step if callable(step):
                        writer.write(step(transaction, self.answer(pdu)))


@asynccontextmanager
async def opened(url, timeout_s=5.0, polled=(), **keys):
    async with aclosing(Links()) as links:
        yield links.open(ModbusConnection(url=url, **keys), timeout_s, polled)


@asynccontextmanager
async def linked(polled=(), script=(), timeout_s=5.0):
    device = Device()
    device.script += script
    async with await asyncio.start_server(device.serve, "127.0.0.1", 0) as server:
        url = f"modbus+tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}/1"
        async with opened(url, timeout_s, polled) as link:
            yield device, link


@pytest.mark.parametrize("order", ["big", "little"])
@in_loop
async def test_every_type_agrees_with_pymodbus_own_server_and_codec(order):
    values = [-1234, 54321, -123456789, 3123456789, -(2**50) - 3, 2**52 + 5, 21.5, -1e-3]
    words, registers = [], []
    for kind, value in zip([*RawType][1:], values, strict=True):
        registers.append(holding(len(words), kind, order))
        words += ModbusTcpClient.convert_to_registers(value, ModbusTcpClient.DATATYPE[kind.name], order)
    data = SimData(0, values=words, datatype=DataType.REGISTERS)
    server = ModbusTcpServer(SimDevice(7, [data]), address=("127.0.0.1", 0))
    await server.serve_forever(background=True)
    url = f"modbus+tcp://127.0.0.1:{server.transport.sockets[0].getsockname()[1]}/7"
    try:
        async with opened(url, 5, registers[::-1]) as link:
            assert (await link.poll()).raw.tolist() == values[::-1]
            assert [await link.read(register) for register in registers] == values
            for at, register in enumerate(registers):
                await link.write(register, at + 70, read_back=True)
            assert (await link.poll()).raw.tolist() == list(range(77, 69, -1))
    finally:
        await server.shutdown()


@in_loop
async def test_blocks_bridge_no_gap_mix_no_areas_and_split_no_point():
    floats = [holding(start, "float32") for start in range(100, 300, 2)]
    polled = [holding(3), Register(address="input:300", type="int16"), holding(1), holding(0), *floats]
    async with linked(polled) as (device, link):
        assert not device.connections
        assert (await link.poll()).raw[:4].tolist() == [3, 300, 1, 0]
        assert device.requests == [(3, 0, 2), (3, 3, 1), (3, 100, 124), (3, 224, 76), (4, 300, 1)]


@in_loop
async def test_points_may_share_registers():
    async with linked([holding(1, "uint64"), holding(2), holding(2, "uint32", "little"), holding(5)]) as (device, link):
        assert (await link.poll()).raw.tolist() == [0x0001_0002_0003_0004, 2, 0x0003_0002, 5]
        assert device.requests == [(3, 1, 5)]


@in_loop
async def test_an_unmapped_register_costs_only_its_own_point_and_is_not_searched_for_again():
    async with linked([holding(start) for start in range(64)]) as (device, link):
        del device.words[37]
        for most_requests in 13, 7:
            device.requests.clear()
            np.testing.assert_array_equal((await link.poll()).raw, [math.nan if at == 37 else at for at in range(64)])
            assert len(device.requests) <= most_requests


@in_loop
async def test_a_device_with_a_small_buffer_is_read_in_smaller_blocks():
    async with linked([holding(start) for start in range(100)]) as (device, link):
        device.most_registers = 32
        assert (await link.poll()).raw.tolist() == list(range(100))


@in_loop
async def test_blocks_split_while_a_device_started_are_joined_again():
    async with linked([holding(0), holding(1)], [b"\x83\x02"]) as (device, link):
        for _ in range(POLLS_TO_REJOIN):
            await link.poll()
        assert device.requests[-2:] == [(3, 1, 1), (3, 0, 2)]


@in_loop
async def test_a_busy_device_costs_that_block_for_that_poll():
    async with linked([holding(0), holding(1), holding(5)], [b"\x83\x06"]) as (_, link):
        np.testing.assert_array_equal((await link.poll()).raw, [math.nan, math.nan, 5])
        assert (await link.poll()).raw.tolist() == [0, 1, 5]


@pytest.mark.parametrize("code", [10, 11])
@in_loop
async def test_a_gateway_that_cannot_reach_the_device_is_no_answer(code):
    async with linked([holding(0), holding(5)], [bytes([0x83, code])]) as (device, link):
        with pytest.raises(LinkError, match="the gateway"):
            await link.poll()
        assert len(device.requests) == 1


@in_loop
async def test_refusals_are_raised_in_words():
    async with linked() as (_, link):
        with pytest.raises(LinkError, match="read of holding:2000: illegal address"):
            await link.read(holding(2000))
        with pytest.raises(LinkError, match="write to holding:2000: illegal address"):
            await link.write(holding(2000), 1, read_back=False)


@pytest.mark.parametrize(
    "reply", [b"\x03\x02\0\1", b"\x03\x04\0\1", b"\x03\x02\0\1\0\2", b"\x03\x06" + bytes(6), b"\x03"]
)
@in_loop
async def test_a_reply_of_the_wrong_length_is_an_error_and_nothing_is_logged(reply, caplog):
    async with linked([holding(1), holding(2)], [reply]) as (_, link):
        with pytest.raises(LinkError, match="wrong length"):
            await link.poll()
        assert (await link.poll()).raw.tolist() == [1, 2]
    assert not caplog.records


@pytest.mark.parametrize(
    "stray", [frame(999, b"\x03\x02\0\0"), frame(0, b"\x03\x02\0\0", 2), frame(0, b"\x04\x02\0\0")]
)
@in_loop
async def test_a_reply_for_another_transaction_unit_or_function_is_passed_over(stray):
    async with linked(script=[lambda transaction, pdu: stray + frame(transaction, pdu)]) as (device, link):
        assert await link.read(holding(8)) == 8
        assert len(device.requests) == 1


@in_loop
async def test_a_device_that_always_sends_transaction_zero_is_understood():
    async with linked(script=[lambda _, pdu: frame(0, pdu)]) as (_, link):
        assert await link.read(holding(8)) == 8


@in_loop
async def test_a_reply_after_the_timeout_never_answers_the_next_request():
    async with linked(script=["late"], timeout_s=SHORT_S) as (_, link):
        with pytest.raises(LinkError, match="no answer"):
            await link.read(holding(1))
        assert await link.read(holding(2)) == 2


@in_loop
async def test_a_reply_after_a_cancellation_never_answers_the_next_request():
    async with linked(script=["late"]) as (device, link):
        first = asyncio.create_task(link.read(holding(1)))
        await device.heard.wait()
        first.cancel()
        assert await link.read(holding(2)) == 2
        assert first.cancelled()


@in_loop
async def test_an_unanswered_write_is_sent_once():
    async with linked(script=["mute"] * 4, timeout_s=SHORT_S) as (device, link):
        with pytest.raises(LinkError, match="no answer"):
            await link.write(holding(1), 5, read_back=True)
        assert device.requests == [(6, 1, 5)]


@in_loop
async def test_a_value_of_several_registers_is_written_in_one_request():
    async with linked() as (device, link):
        await link.write(holding(0, "int16"), -2, read_back=False)
        await link.write(holding(4, "float32", "little"), 21.5, read_back=False)
        assert device.requests == [(6, 0, 0xFFFE), (16, 4, 2)]
        assert (device.words[4], device.words[5]) == (0, 0x41AC)


@pytest.mark.parametrize(
    ("kind", "echo"), [("uint16", (6, 2, 5)), ("uint16", (6, 1, 4)), ("uint32", (16, 1, 1)), ("uint32", (16, 0, 2))]
)
@in_loop
async def test_a_wrong_write_echo_is_an_error(kind, echo):
    async with linked(script=[struct.pack(">BHH", *echo)]) as (_, link):
        with pytest.raises(LinkError, match="acknowledged something other"):
            await link.write(holding(1, kind), 5, read_back=False)


@in_loop
async def test_read_back_finds_a_write_that_was_acknowledged_and_ignored():
    async with linked(script=[struct.pack(">BHH", 6, 1, 5)]) as (_, link):
        with pytest.raises(LinkError, match="holding:1 holds 1 after a write of 5"):
            await link.write(holding(1), 5, read_back=True)


@in_loop
async def test_read_back_compares_with_what_the_register_can_hold():
    async with linked() as (_, link):
        await link.write(holding(0, "float32"), 0.1, read_back=True)
        await link.write(holding(2), 180.00000001, read_back=True)
        assert await link.read(holding(2)) == 180


@pytest.mark.parametrize(
    ("register", "raw"),
    [
        (holding(0), -1),
        (holding(0), math.nan),
        (holding(0, "float32"), 1e40),
        (Register(address="input:0", type="uint16"), 1),
        (Register(address="discrete:0"), 1),
        (Register(address="holding:0.3"), 1),
        (Register(address="coil:0"), 2),
    ],
)
@in_loop
async def test_an_impossible_write_sends_nothing(register, raw):
    async with linked() as (device, link):
        with pytest.raises(LinkError, match=register.address):
            await link.write(register, raw, read_back=False)
        assert not device.requests


@in_loop
async def test_a_write_slips_in_between_the_blocks_of_a_poll():
    async with linked([holding(start) for start in range(0, 100, 2)]) as (device, link):
        await asyncio.gather(link.poll(), link.write(holding(501), 9, read_back=True))
        assert device.requests[:4] == [(3, 0, 1), (6, 501, 9), (3, 501, 1), (3, 2, 1)]


@in_loop
async def test_timeouts_do_not_add_up_and_a_write_still_gets_its_try():
    async with linked(script=["mute"] * 10, timeout_s=SHORT_S) as (device, link):
        reads = [link.read(holding(start)) for start in range(5)]
        writes = [link.write(holding(start), 9, read_back=True) for start in range(5)]
        results = await asyncio.gather(*reads, *writes, return_exceptions=True)
        assert all(isinstance(result, LinkError) and "no answer" in str(result) for result in results)
        assert device.requests == [(3, 0, 1), (6, 0, 9)]


@in_loop
async def test_a_connection_that_the_device_closed_is_made_again():
    async with linked() as (device, link):
        await link.read(holding(1))
        device.connections[0].close()
        await asyncio.sleep(0.05)
        assert await link.read(holding(2)) == 2
        assert len(device.connections) == 2


@in_loop
async def test_a_device_that_was_down_is_read_at_once_when_it_returns_and_nothing_is_logged(caplog):
    caplog.set_level(logging.INFO)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        async with aclosing(Links()) as links:
            link = links.open(
                ModbusConnection(url=f"modbus+tcp://127.0.0.1:{port.getsockname()[1]}/1"), 5, [holding(4)]
            )
            for _ in range(10):
                with pytest.raises(LinkError, match="cannot connect"):
                    await link.poll()
            async with await asyncio.start_server(Device().serve, sock=port):
                assert (await link.poll()).raw.tolist() == [4]
                await links.aclose()
    assert not caplog.records


@in_loop
async def test_a_write_that_is_given_up_ends_in_a_reset_so_the_kernel_stops_sending_it():
    with socket.create_server(("127.0.0.1", 0)) as server:
        async with opened(f"modbus+tcp://127.0.0.1:{server.getsockname()[1]}/1", SHORT_S) as link:
            with pytest.raises(LinkError):
                await link.write(holding(0), 27, read_back=False)
        with server.accept()[0] as accepted:
            assert accepted.recv(99)
            with pytest.raises(ConnectionResetError):
                accepted.recv(99)
