"""Watching one sandbox's memory and processes: when to look, and what to check when a call ends."""

import asyncio
import math
import threading
import time
from collections.abc import Container
from dataclasses import dataclass, field

from bashward.guards.limits.memory import MemoryLimit
from bashward.guards.limits.processes import ProcessLimit
from bashward.guards.limits.procfs import Procfs
from bashward.guards.limits.watcher import CallTracker, Watcher, shared_watcher

_FIRST_LOOK_SECONDS = 0.01
_SOONEST_SECONDS = 0.002
_LATEST_SECONDS = 0.5
_BRISK_SECONDS = 0.1
"""For this long after a call the thread keeps ticking, so that the next call need not wake it."""
_BUILTIN_SECONDS = 0.0005
"""A call as short as this started no program and wrote next to nothing."""
_FAILURES_THAT_STOP = 5


@dataclass(eq=False)
class LimitMonitor:
    """`poll` runs on the watcher's thread, and the rest on the event loop. It owns `procfs`."""

    procfs: Procfs
    shell_pids: Container[int]
    calls: CallTracker
    processes: ProcessLimit
    memory: MemoryLimit | None
    _watcher: Watcher = field(default_factory=shared_watcher)
    _looking: threading.Lock = field(default_factory=threading.Lock)
    _closed: bool = False
    _failures: int = 0
    _last_look: float = 0.0
    _last_sequence: int = 0
    _next_look: float = 0.0

    def start(self) -> None:
        self._watcher.ask(self, 0)

    def before_call(self) -> None:
        now = time.monotonic()
        self.calls.begin(now)
        self.processes.before_call()
        self._watcher.ask(self, now + _FIRST_LOOK_SECONDS)

    def after_call(self, failed: bool, tail: str) -> None:
        now = time.monotonic()
        try:
            if failed or now - self.calls.changed > _BUILTIN_SECONDS:
                self.processes.after_call(failed, tail, now)
                if self.memory:
                    self.memory.read_counter()
                    self.memory.after_call(failed, tail)
        finally:
            self.calls.end(now)

    async def close(self) -> None:
        self._closed = True
        self._watcher.forget(self)
        # A descriptor that is closed during a poll could be reused, and the poll would read another folder.
        while not self._looking.acquire(blocking=False):
            await asyncio.sleep(0.001)
        self.procfs.close()
        self.calls.deliver()

    def poll(self, now: float) -> float:
        if not self._looking.acquire(blocking=False):
            return math.inf
        try:
            if self._closed:
                return math.inf
            if now >= self._due():
                self._look(now)
                self._failures = 0
            if now - self.calls.changed < _BRISK_SECONDS:
                return min(self._due(), now + _FIRST_LOOK_SECONDS)
            return self._due()
        except Exception as error:
            # Such as a host that has run out of descriptors. A command that cannot be watched does not go on.
            self._failures += 1
            if self._failures >= _FAILURES_THAT_STOP:
                self.calls.tell(
                    "watch", f"the limits cannot be watched: {error}", stop_call=self.calls.sequence
                )
            return now + _LATEST_SECONDS
        finally:
            self._looking.release()

    def _due(self) -> float:
        calls = self.calls
        if calls.sequence == self._last_sequence:
            return self._next_look
        # A series of short calls is polled now and then, not once for each call.
        soon = calls.changed + _FIRST_LOOK_SECONDS
        if not calls.running:
            soon = max(soon, self._last_look + _BRISK_SECONDS)
        return min(soon, self._next_look, self._last_look + _LATEST_SECONDS)

    def _look(self, now: float) -> None:
        calls = self.calls
        sequence, started = calls.sequence, time.thread_time()
        pids = self.procfs.pids()
        needs_tasks = self.processes.needs_tasks or (self.memory and self.memory.needs_tasks)
        tasks = self.procfs.stats(pids) if needs_tasks else []
        crowding = self.processes.poll(pids, tasks, now)
        wait = self.memory.poll(pids, tasks) if self.memory else math.inf
        cost = time.thread_time() - started
        # A call that has just begun is polled often, since we do not know yet how fast it grows.
        wait = min(wait, (now - calls.changed) / 4, _LATEST_SECONDS)
        wait = min(max(wait, _FIRST_LOOK_SECONDS, 20 * cost), max(crowding, _SOONEST_SECONDS))
        busy = calls.running or any(pid not in self.shell_pids for pid in pids)
        self._last_look, self._last_sequence = now, sequence
        self._next_look = now + wait if busy else math.inf
