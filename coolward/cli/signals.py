"""How a command that serves comes to its end."""

import asyncio
import signal


def stop_on_signal(stop: asyncio.Event, after_s: float | None) -> None:
    loop = asyncio.get_running_loop()
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        loop.add_signal_handler(number, stop.set)
    if after_s is not None:
        loop.call_later(after_s, stop.set)
