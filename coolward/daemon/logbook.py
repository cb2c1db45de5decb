"""The journal as the daemon keeps it: a new run for each mode and site file, opened and closed off the event loop."""

import asyncio
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import structlog

from coolward.daemon.calendar import housekeeping
from coolward.daemon.setup import Setup
from coolward.history.journal import Journal
from coolward.policies.policy import digest
from coolward.site.site import Mode

log = structlog.get_logger()


class Volume:
    """One run. Opening and closing it wait for the disk."""

    def __init__(self, path: Path, setup: Setup, mode: Mode) -> None:
        """Raises `BadInput`."""
        with ExitStack() as stack:
            self.journal = stack.enter_context(closing(Journal(path, setup.site, mode, digest(setup.policy))))
            stack.enter_context(housekeeping(self.journal, setup.site))
            self.close = stack.pop_all().close
        if self.journal.set_aside:
            log.error("the journal was corrupt, and a new one has been started", kept_as=self.journal.set_aside)


class Logbook:
    def __init__(self, path: Path, setup: Setup, mode: Mode) -> None:
        self._path, self._volume = path, Volume(path, setup, mode)
        self._closing: set[asyncio.Future[None]] = set()
        self._error: str | None = None

    @property
    def journal(self) -> Journal:
        return self._volume.journal

    async def open(self, setup: Setup, mode: Mode) -> Volume:
        return await asyncio.to_thread(Volume, self._path, setup, mode)

    def turn_to(self, volume: Volume) -> None:
        self.put_away(self._volume)
        self._volume = volume

    def put_away(self, volume: Volume) -> None:
        self._closing.add(closed := asyncio.get_running_loop().run_in_executor(None, volume.close))
        closed.add_done_callback(self._closing.discard)

    def note(self, kind: str, detail: dict[str, Any]) -> None:
        """In the journal and in the log."""
        self.journal.note(time.time(), kind, detail)
        (log.warning if kind in ("alarm", "reload refused") else log.info)(kind, **detail)

    def log_trouble(self) -> None:
        if (error := self.journal.error) != self._error:
            self._error = error
            log.warning("the journal fails" if error else "the journal works again", error=error)

    async def aclose(self) -> None:
        self.put_away(self._volume)
        await asyncio.gather(*self._closing)
