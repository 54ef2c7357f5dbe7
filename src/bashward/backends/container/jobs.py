"""A container's jobs, as the disk limit needs to know them."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Container, Coroutine
from typing import Any

from bashward.errors import SandboxError
from bashward.sandbox import ProcessInfo

_LISTING_SECONDS = 2


class ContainerJobs:
    """The watcher's thread cannot wait for the container, so it is given the last answer."""

    def __init__(
        self, processes: Callable[[], Awaitable[list[ProcessInfo]]], end_jobs: Callable[[], Awaitable[None]]
    ) -> None:
        self._processes = processes
        self._end_jobs = end_jobs
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False
        self._idle = False
        self._changed_at = time.monotonic()

    def may_start(self) -> None:
        self._idle, self._changed_at = False, time.monotonic()

    def may_run(self) -> bool:
        if not self._idle and time.monotonic() > self._changed_at + _LISTING_SECONDS:
            self._changed_at = asked_at = time.monotonic()
            self._on_loop(lambda: self._list(asked_at))
        return not self._idle

    def kill(self) -> None:
        self._on_loop(self._kill)

    def deleted_bytes(self, devices: Container[int]) -> int:
        return 0  # the host cannot see the descriptors of an engine's processes

    async def close(self) -> None:
        self._closed = True
        if self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def _list(self, asked_at: float) -> None:
        with contextlib.suppress(SandboxError):
            only_the_shell = len(await self._processes()) <= 1
            self._idle = only_the_shell and self._changed_at == asked_at

    async def _kill(self) -> None:
        with contextlib.suppress(SandboxError):
            await self._end_jobs()

    def _on_loop(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def begin() -> None:
            if not self._closed:
                task = asyncio.create_task(work())
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(begin)
