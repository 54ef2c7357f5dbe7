"""The disk limit on folders of the host. Nothing can put a quota on them, so they are watched.

The call during which the folders pass the limit is ended, whichever process wrote. If they then grow further,
every job is killed.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Container
from typing import Protocol

from bashward.config import format_size
from bashward.guards.limits.disk_meter import DiskMeter
from bashward.guards.limits.watcher import LATEST_SECONDS, Watched, shared_watcher
from bashward.sandbox.protocol import SandboxSpec

_SLACK_BYTES = 1 << 20
"""What may still be written once the limit is passed, so that cleaning up can write an index or a log."""
_FILL_BYTES_A_SECOND = 2 << 30
_SOONEST_SECONDS = 0.01
_DYING_SECONDS = 2
_KILLED_FOR_SIZE = "File size limit exceeded"
_TOO_LARGE = ("File too large", "file too large")


class Jobs(Protocol):
    """The sandbox's processes other than the shell. Asked from the watcher's thread."""

    def may_run(self) -> bool: ...

    def kill(self) -> None: ...

    def deleted_bytes(self, devices: Container[int]) -> int:
        """The size of deleted files that processes still hold open, which no walk can find."""


class DiskLimit(Watched):
    """A Monitor."""

    _limit_name = "disk"
    _subject = "the disk limit"

    def __init__(self, spec: SandboxSpec, meter: DiskMeter, jobs: Jobs) -> None:
        super().__init__(spec.report)
        self._limit = spec.config.limits.disk
        self._meter = meter
        self._jobs = jobs
        self._ceiling = self._limit
        """The allowed growth: the limit, or once that is passed, a little over the last measurement."""
        self._call_within = -1
        """The last call in which growth was known to be within the ceiling. Only that call can be blamed."""
        self._dying_until: float | None = None
        """Ended processes may still write until this time, or until a walk between calls."""
        self._walk_began = 0.0
        self._call_at_walk = self._call_measured = -1
        """`CallTracker.sequence` when the latest walk began, and when the latest finished one did."""
        shared_watcher().ask(self, 0)

    def wake(self) -> None:
        """Something is about to run. An idle sandbox is not watched."""
        shared_watcher().ask(self, time.monotonic() + _SOONEST_SECONDS)

    async def before_call(self) -> None:
        now, room = time.monotonic(), self._ceiling - self._meter.bound()
        self.calls.begin(now)
        if room >= 0 and self._dying_until is None:
            self._call_within = self.calls.sequence
        shared_watcher().ask(self, now + _pause(room))

    async def after_call(self, failed: bool, tail: str) -> None:
        calls = self.calls
        calls.end(time.monotonic())
        if _KILLED_FOR_SIZE in tail or (failed and any(sign in tail for sign in _TOO_LARGE)):
            notice = f"the disk limit of {format_size(self._limit)} is also the most that one file may hold"
            calls.tell("disk", notice, bytes=self._limit, file=True)
        if self._in_doubt(self._meter.bound()) and self._meter.answers_quickly:
            # So that the call which passed the limit is the one that hears of it.
            shared_watcher().ask(self, 0)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LATEST_SECONDS):
                    while self._call_measured < calls.sequence and self._in_doubt(self._meter.bound()):
                        await asyncio.sleep(0.002)
                    await self._between_polls()
        calls.deliver()

    async def close(self) -> None:
        await super().close()
        self._meter.stop()

    def _in_doubt(self, bound: int) -> bool:
        return bound > self._ceiling or self._dying_until is not None

    def _poll(self, now: float) -> float:
        meter = self._meter
        # Asked first, so that the walk sees all that the last process wrote.
        busy = self.calls.running or self._jobs.may_run()
        if not meter.walking:
            self._call_at_walk, self._walk_began = self.calls.sequence, time.monotonic()
        if (named := meter.measure(urgent=self._in_doubt(meter.update()))) is not None:
            growth = named + self._jobs.deleted_bytes(meter.devices)
            meter.rebase_bound(growth)
            self._enforce(growth)
            self._call_measured = self._call_at_walk
        bound = meter.update()
        if self._in_doubt(bound):
            return now + _SOONEST_SECONDS
        if meter.walking or not meter.has_baseline:
            return now + 5 * _SOONEST_SECONDS
        return now + _pause(self._ceiling - bound) if busy else math.inf

    def _enforce(self, growth: int) -> None:
        calls, sequence = self.calls, self.calls.sequence
        passed, again = growth > self._ceiling, self._ceiling > self._limit
        if growth <= self._limit:
            self._ceiling = self._limit
        elif passed or growth + _SLACK_BYTES < self._ceiling:
            self._ceiling = growth + _SLACK_BYTES
        running = sequence % 2 == 1
        stop = running and self._call_within == sequence
        self._call_within = max(self._call_within, self._call_at_walk)
        if self._dying_until is not None:
            if self._call_at_walk % 2 == 0 or self._walk_began > self._dying_until:
                self._dying_until = None
            return
        if not passed:
            return
        # A call that began over the ceiling may be the clean-up, so nothing is ended under it yet.
        kill = again and (stop or not running)
        notice = (
            f"disk limit of {format_size(self._limit)} passed: the workspace, /tmp and home have grown by "
            f"{format_size(growth)}"
        )
        notice += ", so every job was killed" if kill else "; if they grow further, every job is killed"
        if stop or kill:
            self._dying_until = time.monotonic() + _DYING_SECONDS
        facts = {"bytes": self._limit, "growth": growth, **({"jobs_killed": True} if kill else {})}
        calls.tell("disk", notice, stop_call=sequence if stop else -1, **facts)
        if kill:
            self._jobs.kill()


def _pause(room: int) -> float:
    """No longer than a fast disk needs to fill `room`."""
    return min(max(room / _FILL_BYTES_A_SECOND, _SOONEST_SECONDS), LATEST_SECONDS)
