"""Exec sessions. Each WebSocket message is a byte that names a stream, then that stream's data."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bashward.backends.kubernetes.api import Api
from bashward.errors import SandboxError
from bashward.host import fork
from bashward.sandbox.exec import Receiver

if TYPE_CHECKING:
    from aiohttp import ClientWebSocketResponse

_STDIN, _STDOUT, _STDERR, _STATUS = (bytes([number]) for number in range(4))
_MESSAGE = 1 << 18
_QUIET_SECONDS = 25
"""Load balancers drop a connection that is idle, some after a minute, and a shell may be so for hours."""
_HELPER_SECONDS = 60
_HELPER_OUTPUT = 1 << 16


class WebSocketStream:
    """A `ExecStream`. `done` finishes once the connection is closed."""

    def __init__(self, socket: "ClientWebSocketResponse", receiver: Receiver) -> None:
        if connection := socket.get_extra_info("socket"):
            fork.private(connection.fileno)
        self._socket, self._receiver = socket, receiver
        self._queued = bytearray()
        self._wake = asyncio.Event()
        self._stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.succeeded = False
        self.done = asyncio.create_task(self._carry())

    def write(self, data: bytes) -> None:
        if not self._stop.done():
            self._queued += data
            self._wake.set()

    def close(self) -> None:
        if not self._stop.done():
            self._stop.set_result(None)

    async def _carry(self) -> None:
        reading, writing = asyncio.create_task(self._read()), asyncio.create_task(self._write())
        try:
            # If writing fails, reading soon ends too, and first delivers the reason.
            await asyncio.wait([reading, self._stop], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.close()
            reading.cancel()
            writing.cancel()
            self._receiver.ended()
            await asyncio.gather(reading, writing, return_exceptions=True)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._socket.close(), 1)

    async def _read(self) -> None:
        async for message in self._socket:
            if not isinstance(message.data, bytes) or self._stop.done():
                return
            stream, data = message.data[:1], message.data[1:]
            if data and stream == _STDOUT:
                self._receiver.output(data)
            elif data and stream == _STDERR:
                self._receiver.stderr(data)
            elif data and stream == _STATUS:
                status = json.loads(data)
                self.succeeded = status.get("status") == "Success"
                if not self.succeeded and status.get("reason") != "NonZeroExitCode":
                    self._receiver.stderr(str(status.get("message")).encode())
                return

    async def _write(self) -> None:
        while True:
            reminder = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._wake.set)
            try:
                await self._wake.wait()
            finally:
                reminder.cancel()
            self._wake.clear()
            if not self._queued:
                # The kubelet skips an empty message. Unlike a ping, it also resets the kubelet's own timer.
                await self._socket.send_bytes(b"")
            while self._queued:
                message = _STDIN + self._queued[:_MESSAGE]
                del self._queued[:_MESSAGE]
                await self._socket.send_bytes(message)


class _Collector:
    def __init__(self) -> None:
        self.printed = self.complaints = b""

    def output(self, data: bytes) -> None:
        self.printed = (self.printed + data)[:_HELPER_OUTPUT]

    def stderr(self, data: bytes) -> None:
        self.complaints = (self.complaints + data)[:_HELPER_OUTPUT]

    def ended(self) -> None:
        pass


async def run_once(api: Api, pod: str, container: str, argv: Sequence[str], stdin: bytes = b"") -> str:
    """What a short program printed, in a container that no command runs in. It sees no end to `stdin`."""
    collector = _Collector()
    link = WebSocketStream(await api.exec(pod, container, argv), collector)
    try:
        link.write(stdin)
        await asyncio.wait([link.done], timeout=_HELPER_SECONDS)
    finally:
        link.close()
    if not link.succeeded:
        words = " ".join(collector.complaints.decode(errors="replace").split())[:500]
        raise SandboxError(words or f"the pod {pod} did not answer")
    return collector.printed.decode(errors="replace")
