"""Byte streams that the proxy joins: sockets, and whatever else can act as one.

They are not asyncio's streams, which read ahead: TLS could not take over after a request.
"""

import asyncio
import contextlib
import select
import socket
import struct
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine
from enum import Enum, auto
from typing import Any, TypeVar

_T = TypeVar("_T")

CHUNK = 1 << 18
DOWNLOAD_CHUNK = 1 << 20
"""How much of a download is read at a time. With TLS, that takes a millisecond of the loop's time."""
_LINUX = sys.platform.startswith("linux")
_POLLRDHUP = 0x2000


class Use(Enum):
    """What a client's connection carries now, which tells how much is lost if it is closed."""

    BETWEEN_REQUESTS = auto()
    REQUEST = auto()
    STREAM = auto()


class Wire(ABC):
    """One task may read while another writes. A cancelled read loses nothing. Failures are OSError."""

    def __init__(self) -> None:
        self.active_at = time.monotonic()
        self.use = Use.STREAM
        self.awaits_answer = False
        """Whether the last bytes that were copied came from this wire's peer."""
        self._unread = b""

    async def read(self, most: int = CHUNK) -> bytes:
        """Empty at the end of the stream."""
        # A peer that always has data ready must not keep the loop from other shells.
        await asyncio.sleep(0)
        if not self._unread:
            self._unread = await self._read(most)
        data, self._unread = self._unread[:most], self._unread[most:]
        return data

    def unread(self, data: bytes) -> None:
        self._unread = data + self._unread

    async def peek(self) -> bytes:
        self.unread(data := await self.read())
        return data

    @abstractmethod
    async def _read(self, most: int) -> bytes: ...

    @abstractmethod
    async def write(self, data: bytes) -> None: ...

    @abstractmethod
    async def end_sending(self) -> None: ...

    @abstractmethod
    def close(self, *, reset: bool = False) -> None:
        """With `reset` the peer sees an error, so a cut body never looks whole. No task may be using it."""

    @property
    def peer_ended(self) -> bool:
        """Whether the peer is known to have stopped sending, even if its data is still unread."""
        return False


class SocketWire(Wire):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        connection.setblocking(False)
        self.socket = connection
        if connection.family != socket.AF_UNIX:
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    async def _read(self, most: int) -> bytes:
        while True:
            try:
                data = self.socket.recv(most)
            except BlockingIOError:
                await ready(self.socket)
            else:
                self.active_at = time.monotonic()
                return data

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self.socket.send(rest) :]
                self.active_at = time.monotonic()
            except BlockingIOError:
                await ready(self.socket, to_write=True)

    async def end_sending(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def close(self, *, reset: bool = False) -> None:
        if reset:
            with contextlib.suppress(OSError):
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()

    @property
    def peer_ended(self) -> bool:
        if self.socket.fileno() < 0:
            return True
        poller = select.poll()
        poller.register(self.socket, _POLLRDHUP if _LINUX else 0)
        return bool(poller.poll(0))


async def ready(connection: socket.socket, *, to_write: bool = False) -> None:
    """Not `sock_recv` or `sock_accept`, which lose what arrives just as they are cancelled."""
    loop, event, descriptor = asyncio.get_running_loop(), asyncio.Event(), connection.fileno()
    (loop.add_writer if to_write else loop.add_reader)(descriptor, event.set)
    try:
        await event.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(descriptor)


async def connect_socket(connection: socket.socket, address: str, port: int) -> SocketWire:
    """Takes `connection` over, even if it fails."""
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (address, port))
    except BaseException:
        connection.close()
        raise
    return SocketWire(connection)


async def copy(source: Wire, sink: Wire, size: int = sys.maxsize) -> int:
    """Pass on `size` bytes, or all up to the end of `source`. Returns how many there were."""
    left = size
    while left and (data := await source.read(min(left, DOWNLOAD_CHUNK))):
        source.awaits_answer, sink.awaits_answer = True, False
        await sink.write(data)
        left -= len(data)
    return size - left


async def join(one: Wire, other: Wire) -> None:
    """Carry both directions until both have ended, or either fails."""

    async def carry(source: Wire, sink: Wire) -> None:
        await copy(source, sink)
        with contextlib.suppress(OSError):  # The peer has left, which the other direction will notice.
            await sink.end_sending()

    async with beside(carry(one, other)) as forth, beside(carry(other, one)) as back:
        done, _ = await asyncio.wait([forth, back], return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()


async def speaks_first(one: Wire, other: Wire) -> bool:
    """Wait until either has bytes or has ended, and say whether `one` alone did. Consumes nothing."""
    async with beside(one.peek()) as first, beside(other.peek()) as second:
        await asyncio.wait([first, second], return_when=asyncio.FIRST_COMPLETED)
        return not second.done()


@contextlib.asynccontextmanager
async def beside(work: Coroutine[Any, Any, _T]) -> AsyncIterator["asyncio.Task[_T]"]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
