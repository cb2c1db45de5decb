"""The control socket, through which an operator reaches a running daemon. Only the daemon's own user may."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from coolward.daemon.state import StateFolder
from coolward.site.decision import Action
from coolward.site.errors import BadInput

type Reply = dict[str, Any]


def _path(folder: int) -> Path:
    """By descriptor, because a socket's path is limited to about a hundred bytes."""
    return Path(f"/proc/self/fd/{folder}/control")


@asynccontextmanager
async def listen(state: StateFolder, obey: Callable[[Action], Awaitable[Reply]]) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ValueError, OSError):  # not an action, or the caller has gone
                writer.write(json.dumps(await obey(Action((await reader.readline()).decode().strip()))).encode())
        finally:
            writer.close()

    with state.opened() as folder:
        async with await asyncio.start_unix_server(answer, _path(folder), start_serving=False) as server:
            _path(folder).chmod(0o600)
            await server.start_serving()
            try:
                yield
            finally:
                server.close_clients()


async def send(state: StateFolder, action: Action, within_s: float) -> Reply:
    with state.opened() as folder:
        try:
            async with asyncio.timeout(within_s):
                reader, writer = await asyncio.open_unix_connection(_path(folder))
                try:
                    writer.write(f"{action}\n".encode())
                    reply: Reply = json.loads(await reader.read())
                    return reply
                finally:
                    writer.close()
        except PermissionError:
            raise BadInput(
                f"{state.path}: belongs to another user. Run this as the daemon's user, or as root."
            ) from None
        except OSError, ValueError:
            raise BadInput(
                f"{state.path}: no daemon answers here. Check that it runs, and with this --state."
            ) from None
