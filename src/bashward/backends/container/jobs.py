"""A container's disk limit, and what that needs to know of its jobs."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Container, Coroutine
from typing import Any

from bashward.errors import SandboxError
from bashward.guards.limits.disk import DiskLimit
from bashward.guards.limits.disk_meter import DiskMeter
from bashward.sandbox import ProcessInfo, SandboxSpec

_LISTING_SECONDS = 2


class ContainerDisk:
    """A Monitor. The watcher's thread cannot wait for the container, so it is given the last answer."""

    def __init__(
        self, processes: Callable[[], Awaitable[list[ProcessInfo]]], end_jobs: Callable[[], Awaitable[None]]
    ) -> None:
        self._processes = processes
        self._end_jobs = end_jobs
        self.limit: DiskLimit | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle = False
        self._changed_at = time.monotonic()

    def watch(self, spec: SandboxSpec, meter: DiskMeter) -> None:
        self._loop = asyncio.get_running_loop()
        self.limit = DiskLimit(spec, meter, self)

    def wake(self) -> None:
        """A process has been started outside a call."""
        if self.limit:
            self._expect_jobs()
            self.limit.wake()

    async def before_call(self) -> None:
        if self.limit:
            self._expect_jobs()
            await self.limit.before_call()

    async def after_call(self, failed: bool, tail: str) -> None:
        if self.limit:
            self._expect_jobs()
            await self.limit.after_call(failed, tail)

    def _expect_jobs(self) -> None:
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
        limit, self.limit = self.limit, None
        if limit:
            await limit.close()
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
            if self.limit:
                task = asyncio.create_task(work())
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(begin)
