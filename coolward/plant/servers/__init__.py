"""A plant behind real servers, at the site's own point map and on loopback only."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from urllib.parse import urlsplit

from coolward.plant.plant import Plant
from coolward.site.errors import BadInput
from coolward.site.protocols import protocol_of
from coolward.site.wire import is_loopback


@asynccontextmanager
async def serve(plant: Plant) -> AsyncIterator[None]:
    """The caller advances time. Raises `BadInput`.

    Each protocol's module has a `serve` like this one, which also takes the indices of its devices.
    """
    protocols = defaultdict(list)
    for at, device in enumerate(plant.site.devices):
        if (host := urlsplit(device.connection.url).hostname) and not is_loopback(host):
            mend = "Use 127.0.0.1 in a copy of the site file."
            raise unservable(plant, at, f"{host} is not loopback, and a simulated plant is served nowhere else. {mend}")
        protocols[protocol_of(device.connection.url)].append(at)
    async with AsyncExitStack() as servers:
        for protocol, devices in protocols.items():
            await servers.enter_async_context(import_module(f"{__name__}.{protocol}").serve(plant, devices))
        yield


def unservable(plant: Plant, device: int, why: str = "") -> BadInput:
    why = why or "cannot be listened on. Stop whatever is using it, or choose another port."
    return BadInput(f"{plant.site.file}: devices.{plant.site.devices[device].name}.url: {why}")
