"""The one thread that polls the limits of every sandbox, and what it shares with the event loop.

It sleeps while all sandboxes are idle.
"""

import asyncio
import collections
import contextlib
import functools
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

from bashward.sandbox.protocol import Incident

_REST = 2
"""After a round the thread rests this many times as long as it worked, so calls keep most of the CPU."""
LATEST_SECONDS = 0.5
"""The longest pause between two polls of a busy sandbox."""
_FAILURES_THAT_STOP = 5


class CallTracker:
    """Which call of a sandbox is running, and the incidents that wait to be reported to it."""

    def __init__(self, report: Callable[[Incident], None]) -> None:
        self.sequence = 0
        """Goes up at each call's start and at its end, so it is odd during a call."""
        self.changed = 0.0
        """When `sequence` last went up."""
        self.stopped_call = -1
        self.lock = threading.Lock()
        """Held briefly, around counters that both threads read."""
        self._report = report
        self._loop = asyncio.get_running_loop()
        self._waiting: collections.deque[tuple[int, Incident]] = collections.deque()
        self._told: set[tuple[str | None, bool]] = set()

    @property
    def running(self) -> bool:
        return self.sequence % 2 == 1

    def begin(self, now: float) -> None:
        # A call that was cancelled may never have been ended.
        self.changed = now
        self.sequence += 2 if self.running else 1

    def end(self, now: float) -> None:
        self.deliver()
        self._told.clear()
        self.changed = now
        self.sequence += self.running

    def tell(self, limit: str, notice: str, *, stop_call: int = -1, **facts: str | int) -> None:
        """From any thread. The call whose sequence is `stop_call` is stopped if it still runs."""
        stop = stop_call > 0 and stop_call % 2 == 1 and stop_call != self.stopped_call
        if stop:
            self.stopped_call = stop_call
        self._waiting.append((stop_call, Incident("limit", notice, {"limit": limit, **facts}, stop)))
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self.deliver)

    def deliver(self) -> None:
        while self._waiting:
            sequence, incident = self._waiting.popleft()
            if sequence != self.sequence:
                incident = replace(incident, stop=False)
            if (incident.notice, incident.stop) not in self._told:
                self._told.add((incident.notice, incident.stop))
                self._report(incident)


class Watched(ABC):
    """`poll` runs on the watcher's thread, and all else on the event loop."""

    _limit_name = "watch"
    _subject = "the limits"

    def __init__(self, report: Callable[[Incident], None]) -> None:
        self.calls = CallTracker(report)
        self._polling = threading.Lock()
        self._closed = False
        self._failures = 0

    @abstractmethod
    def _poll(self, now: float) -> float:
        """Returns when to poll again: a monotonic time, or infinity."""

    def poll(self, now: float) -> float:
        with self._polling:
            try:
                due, self._failures = math.inf if self._closed else self._poll(now), 0
                return due
            except Exception as error:
                # The host may have run out of descriptors. A command that cannot be watched must not go on.
                self._failures += 1
                if self._failures >= _FAILURES_THAT_STOP:
                    notice = f"{self._subject} cannot be watched: {error}"
                    self.calls.tell(self._limit_name, notice, stop_call=self.calls.sequence)
                return now + LATEST_SECONDS

    async def close(self) -> None:
        """Once this returns, no poll uses what the subclass then releases."""
        self._closed = True
        shared_watcher().forget(self)
        await self._between_polls()
        self.calls.deliver()

    async def _between_polls(self) -> None:
        while self._polling.locked():
            await asyncio.sleep(0.001)


class Watcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._due: dict[Watched, float] = {}
        self._wakes_at = 0.0
        self._thread: threading.Thread | None = None

    def ask(self, watched: Watched, when: float) -> None:
        """Have `watched` polled by `when`. Cheap, unless the thread has to be woken for it."""
        with self._lock:
            if when < self._due.get(watched, math.inf):
                self._due[watched] = when
                if self._thread is None:
                    self._thread = threading.Thread(target=self._run, name="bashward-limits", daemon=True)
                    self._thread.start()
                elif when < self._wakes_at:
                    self._changed.notify()

    def forget(self, watched: Watched) -> None:
        with self._lock:
            self._due.pop(watched, None)

    def _run(self) -> None:
        rest = 0.0
        while True:
            rest = min(_REST * self._round(self._wait(time.monotonic() + rest)), LATEST_SECONDS)

    def _round(self, ready: list[Watched]) -> float:
        started = time.thread_time()
        for watched in ready:
            self.ask(watched, watched.poll(time.monotonic()))
        return time.thread_time() - started

    def _wait(self, earliest: float) -> list[Watched]:
        with self._lock:
            while True:
                self._wakes_at = max(earliest, min(self._due.values(), default=math.inf))
                if self._wakes_at <= (now := time.monotonic()):
                    break
                self._changed.wait(None if self._wakes_at == math.inf else self._wakes_at - now)
            self._wakes_at = 0.0
            ready = [watched for watched, due in self._due.items() if due <= now]
            for watched in ready:
                del self._due[watched]
            return ready


@functools.cache
def shared_watcher() -> Watcher:
    return Watcher()


os.register_at_fork(after_in_child=shared_watcher.cache_clear)
