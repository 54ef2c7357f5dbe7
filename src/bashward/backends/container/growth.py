"""The disk limit. No engine can put a quota on a mounted folder, so the host watches them grow."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from bashward.config import format_size
from bashward.errors import SandboxError
from bashward.host.workers import file_worker
from bashward.sandbox.protocol import Incident, SandboxSpec
from bashward.workspace.usage.meter import DiskMeter

_SLACK_BYTES = 1 << 20
"""What may still be written once the limit is passed, so that cleaning up can write an index or a log."""
_LOOK_SECONDS = 0.2
_WALK_POLL_SECONDS = 0.01
_LOSS_SECONDS = 0.5
_FAILURES_THAT_STOP = 5


class GrowthWatch:
    """Passing the limit stops the running call. If growth goes on, every job is killed too."""

    def __init__(
        self, spec: SandboxSpec, folders: Sequence[Path], end_jobs: Callable[[], Awaitable[None]]
    ) -> None:
        self._spec = spec
        self._limit = self._ceiling = spec.config.limits.disk
        self._counters = DiskMeter(folders)
        self._end_jobs = end_jobs
        self._looking = asyncio.Lock()
        self._calls = 0
        self._running: int | None = None
        self._task = asyncio.create_task(self._watch())

    def before_call(self) -> None:
        self._calls += 1
        self._running = self._calls

    async def after_call(self, failed: bool, tail: str) -> None:
        self._running = None
        if "File size limit exceeded" in tail or (failed and "File too large" in tail):
            self._tell(
                f"the disk limit of {format_size(self._limit)} is also the most that one file may hold"
            )
        # So that the call which passed the limit is the one that hears of it.
        if self._counters.bound() > self._ceiling and self._counters.answers_quickly:
            with contextlib.suppress(TimeoutError, OSError):
                async with asyncio.timeout(_LOSS_SECONDS):
                    while not await self._look():
                        await asyncio.sleep(_WALK_POLL_SECONDS)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._counters.stop()

    async def _watch(self) -> None:
        failures = 0
        while True:
            try:
                await self._look()
                failures = 0
            except OSError as error:
                failures += 1
                if failures >= _FAILURES_THAT_STOP and self._running:
                    self._tell(f"the disk limit cannot be watched: {error}", stop=True)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _look(self) -> bool:
        """Whether growth is now known, or known to be within bounds."""
        async with self._looking:
            call, meter = self._running, self._counters
            suspect = meter.update() > self._ceiling
            while (growth := await file_worker.run(lambda: meter.measure(urgent=suspect))) is None:
                if not meter.walking:
                    return not suspect
                await asyncio.sleep(_WALK_POLL_SECONDS if suspect else _LOOK_SECONDS)
            meter.settle(growth)
            passed, again = growth > self._ceiling, self._ceiling > self._limit
            if growth <= self._limit:
                self._ceiling = self._limit
            elif passed or growth + _SLACK_BYTES < self._ceiling:
                self._ceiling = growth + _SLACK_BYTES
            if passed:
                # A call that began during the walk may be the clean-up.
                await self._enforce(growth, stop=call is not None and call == self._running, again=again)
            return True

    async def _enforce(self, growth: int, *, stop: bool, again: bool) -> None:
        notice = (
            f"disk limit of {format_size(self._limit)} passed: the workspace, /tmp and home have grown by "
            f"{format_size(growth)}"
        )
        if not again:
            self._tell(f"{notice}; if they grow further, every job is killed", stop=stop)
            return
        self._tell(f"{notice}, so every job was killed", stop=stop)
        with contextlib.suppress(SandboxError):
            await self._end_jobs()

    def _tell(self, notice: str, *, stop: bool = False) -> None:
        self._spec.report(Incident("limit", notice, {"limit": "disk", "bytes": self._limit}, stop))
