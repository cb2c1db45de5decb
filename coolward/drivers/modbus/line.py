"""Bytes to and from a TCP socket or a serial port."""

import asyncio
import errno
import os
import termios
import time
from abc import ABC, abstractmethod
from contextlib import suppress

import serial  # type: ignore[import-untyped]

from coolward.drivers.link import Unanswered, hang_up
from coolward.site.protocols.modbus import ModbusConnection

_MOST_KEPT = 1024  # bytes: a few frames, so that a line that babbles costs no memory


class Line(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.heard = b""
        """What has come, until someone takes it."""
        self._news = asyncio.Event()

    @property
    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    async def ready(self) -> None:
        """Opens it if it must, and returns once a frame may be sent."""

    @abstractmethod
    def send(self, frame: bytes) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def reset(self) -> None:
        """After a request that went wrong."""
        self.close()

    async def aclose(self) -> None:
        self.close()

    async def more(self) -> None:
        """Waits for `heard` to grow."""
        if not self.is_open:
            raise Unanswered(f"lost the connection to {self.name}")
        self._news.clear()
        await self._news.wait()

    def hear(self, data: bytes) -> None:
        self.heard = (self.heard + data)[-_MOST_KEPT:]
        self._news.set()


class _Ear(asyncio.Protocol):
    def __init__(self, line: Line) -> None:
        self._line = line

    def data_received(self, data: bytes) -> None:
        self._line.hear(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._line.hear(b"")


class TcpLine(Line):
    def __init__(self, host: str, port: int) -> None:
        super().__init__(f"{host}:{port}")
        self._address = host, port
        self._transport: asyncio.Transport | None = None

    @property
    def is_open(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    async def ready(self) -> None:
        if not self.is_open:
            try:
                loop = asyncio.get_running_loop()
                self._transport, _ = await loop.create_connection(lambda: _Ear(self), *self._address)
            except OSError, UnicodeError:  # the latter for a host name that DNS cannot spell
                raise Unanswered(f"cannot connect to {self.name}") from None

    def send(self, frame: bytes) -> None:
        assert self._transport
        self._transport.write(frame)

    def close(self) -> None:
        if self._transport:
            hang_up(self._transport)

    async def aclose(self) -> None:
        self.close()
        await asyncio.sleep(0)  # the loop closes the socket


class SerialLine(Line):
    """Locked from first use to `close`, since two masters would garble each other and take each other's replies."""

    def __init__(self, path: str, connection: ModbusConnection) -> None:
        super().__init__(path)
        self.connection = connection
        self.settings = f"{connection.baud} 8{connection.parity[0].upper()}{connection.stop_bits}"
        self._gap_s = max(3.5 * 11 / connection.baud, 0.00175)  # between frames: Modbus over Serial Line, 2.5.1.1
        self._heard_s = 0.0
        self._port: serial.Serial | None = None

    @property
    def is_open(self) -> bool:
        return self._port is not None

    async def ready(self) -> None:
        if not self._port:
            self._port = self._open()
            self._heard_s = time.monotonic()
            asyncio.get_running_loop().add_reader(self._port.fileno(), self._receive, self._port.fileno())
        while (wait_s := self._heard_s + self._gap_s - time.monotonic()) > 0:  # noqa: ASYNC110 (silence is no event)
            await asyncio.sleep(wait_s)

    def send(self, frame: bytes) -> None:
        try:
            if self._port:
                os.write(self._port.fileno(), frame)
        except OSError:
            self.close()

    def reset(self) -> None:
        """It stays open, to keep the lock."""

    def close(self) -> None:
        if port := self._port:
            self._port = None
            asyncio.get_running_loop().remove_reader(port.fileno())
            with suppress(termios.error):
                port.reset_output_buffer()  # nothing that is stuck there may go out later
            port.close()
            self._news.set()

    def _open(self) -> serial.Serial:
        keys = self.connection
        pseudo = os.path.realpath(self.name).startswith("/dev/pts/")  # which has no parity, and refuses to be given one
        parity = "N" if pseudo else keys.parity[0].upper()
        try:  # pyserial takes the lock before it changes any setting
            return serial.Serial(self.name, keys.baud, parity=parity, stopbits=keys.stop_bits, exclusive=True)
        except (OSError, ValueError, termios.error) as error:
            code = getattr(error, "errno", None)
            if code in (errno.EAGAIN, errno.EBUSY):
                raise Unanswered(f"{self.name} is in use by another process, such as a running daemon") from None
            why = os.strerror(code) if code else f"it is not a serial port that takes {self.settings}"
            raise Unanswered(f"cannot open {self.name}: {why}") from None

    def _receive(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, _MOST_KEPT)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._heard_s = time.monotonic()
            self.hear(data)
        else:  # the adapter was unplugged
            self.close()
