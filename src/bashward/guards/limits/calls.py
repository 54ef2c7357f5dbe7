"""What the event loop and the watching thread both need to know: which call runs, and what to tell it."""

import asyncio
import collections
import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace

from bashward.sandbox.protocol import Incident


class CallTracker:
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
        """From any thread. It stops the call of `stop_call` if that still runs, and never a later one."""
        stop = stop_call > 0 and stop_call % 2 == 1 and stop_call != self.stopped_call
        if stop:
            self.stopped_call = stop_call
        self._waiting.append((stop_call, Incident("limit", notice, {"limit": limit, **facts}, stop)))
        self.soon(self.deliver)

    def soon(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def deliver(self) -> None:
        while self._waiting:
            sequence, incident = self._waiting.popleft()
            if sequence != self.sequence:
                incident = replace(incident, stop=False)
            if (incident.notice, incident.stop) not in self._told:
                self._told.add((incident.notice, incident.stop))
                self._report(incident)
