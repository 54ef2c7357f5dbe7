"""The client's two streams, each on a thread of its own, so that a slow client never holds up the loop."""

import asyncio
import contextlib
import json
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from typing import BinaryIO

from bashward.integrations._lines import BadLine, decoded, lines_of
from bashward.integrations._serve.protocol import Json

MAX_UNREAD_BYTES = 16 << 20


async def read_requests(source: BinaryIO, take: Callable[[object, int], Awaitable[None]]) -> None:
    """Await `take(message, size)` for each line, until the input ends. An unreadable line is a BadLine."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    async def take_unless_ended(message: object, size: int) -> None:
        if ended.is_set():
            raise asyncio.CancelledError
        await take(message, size)

    def read() -> None:
        # The loop may have ended first, after a signal.
        with contextlib.suppress(RuntimeError, CancelledError):
            try:
                for line in lines_of(source):
                    try:
                        message, size = decoded(line), len(line or b"")
                    except BadLine as fault:
                        # A copy, since the original's traceback holds the line.
                        message, size = BadLine(str(fault)), 0
                    asyncio.run_coroutine_threadsafe(take_unless_ended(message, size), loop).result()
            finally:
                loop.call_soon_threadsafe(ended.set)

    threading.Thread(target=read, name="bashward-input", daemon=True).start()
    try:
        await ended.wait()
    finally:
        ended.set()


class Outbox:
    """Writes lines to `descriptor` in the order given. `on_failure` is called if that fails."""

    def __init__(self, descriptor: int, on_failure: Callable[[OSError], object]) -> None:
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._unread = 0
        self._written = asyncio.Event()
        arguments = descriptor, on_failure, asyncio.get_running_loop()
        threading.Thread(target=self._write, args=arguments, name="bashward-output", daemon=True).start()

    @property
    def is_full(self) -> bool:
        return self._unread > MAX_UNREAD_BYTES

    def send(self, line: Json) -> None:
        data = f"{json.dumps(line)}\n".encode()
        self._unread += len(data)
        self._lines.put(data)

    async def drain(self, left: int = MAX_UNREAD_BYTES) -> None:
        """Wait until no more than `left` bytes are still to be written."""
        while self._unread > left:
            self._written.clear()
            await self._written.wait()

    def _write(
        self, descriptor: int, on_failure: Callable[[OSError], object], loop: asyncio.AbstractEventLoop
    ) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            try:
                while rest := memoryview(data := self._lines.get()):
                    while rest:
                        rest = rest[os.write(descriptor, rest) :]
                    loop.call_soon_threadsafe(self._count_written, len(data))
            except OSError as error:
                loop.call_soon_threadsafe(on_failure, error)

    def _count_written(self, size: int) -> None:
        self._unread -= size
        self._written.set()
