"""A plant behind real Modbus TCP servers, at the site's own point map."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pymodbus.constants import ExcCodes
from pymodbus.exceptions import NoSuchIdException
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from coolward.plant.plant import Plant
from coolward.plant.servers import unservable
from coolward.site.protocols.modbus import Register, modbus_endpoint

_READ_INPUTS = 4
_WRITE_ONE = 6


@asynccontextmanager
async def serve(plant: Plant, served: list[int]) -> AsyncIterator[None]:
    site = plant.site
    ports: dict[tuple[str, int], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at in served:
        host, port, unit = modbus_endpoint(site.devices[at].connection.url)
        ports[host, port][unit].append(at)
    async with AsyncExitStack() as servers:
        for (host, port), units in ports.items():
            devices = [_Device(plant, sharing).simulated(unit) for unit, sharing in units.items()]
            server = ModbusTcpServer(devices, address=(host, port), ignore_missing_devices=True)
            servers.push_async_callback(server.shutdown)
            if not await server.listen():
                raise unservable(plant, next(iter(units.values()))[0])
        yield


class _Device:
    """One unit id. Several of the site's devices may share it."""

    def __init__(self, plant: Plant, devices: list[int]) -> None:
        self._plant = plant
        self._owners: dict[str, dict[int, int]] = {"holding": {}, "input": {}}
        """The point that each register belongs to."""
        self._registers = {
            at: point.location
            for at, point in enumerate(plant.site.points)
            if point.device in devices and isinstance(point.location, Register)
        }
        for at, point in self._registers.items():
            self._owners[point.area] |= dict.fromkeys(range(point.start, point.start + point.width), at)

    def simulated(self, unit: int) -> SimDevice:
        holding, inputs = (
            [SimData(address, datatype=DataType.REGISTERS) for address in owners] for owners in self._owners.values()
        )
        return SimDevice(unit, ([], [], holding, inputs), action=self._answer)

    async def _answer(
        self,
        function: int,
        first: int,
        address: int,
        count: int,
        registers: list[int],
        written: list[int] | list[bool] | None,
    ) -> ExcCodes | None:
        """pymodbus has already refused any request that touches an unmapped register."""
        if function == _WRITE_ONE and written is None:  # its echo is fetched like a read, and repeats what was sent
            return None
        owners = self._owners["input" if function == _READ_INPUTS else "holding"]
        points = {at: self._registers[at] for at in map(owners.__getitem__, range(address, address + count))}
        arrives, reply_s = self._plant.request(self._plant.site.points[owners[address]].device)
        refusal = None
        if arrives:
            refusal = self._read(points, first, registers) if written is None else self._write(points, address, written)
        if math.isinf(reply_s):
            raise NoSuchIdException("lost")  # the server then stays silent
        if reply_s:
            await asyncio.sleep(reply_s)
        return refusal

    def _read(self, points: dict[int, Register], first: int, registers: list[int]) -> ExcCodes | None:
        for at, point in points.items():
            if not self._plant.readable(at):
                return ExcCodes.ILLEGAL_ADDRESS
            registers[point.start - first : point.start - first + point.width] = point.encode(self._plant.read(at))
        return None

    def _write(self, points: dict[int, Register], address: int, words: list[int] | list[bool]) -> ExcCodes | None:
        if any(point.start < address or point.start + point.width > address + len(words) for point in points.values()):
            return ExcCodes.ILLEGAL_ADDRESS
        for at, point in points.items():
            if not self._plant.write(at, point.decode([*words[point.start - address :][: point.width]])):
                return ExcCodes.ILLEGAL_VALUE
        return None
