"""The one thread that looks in on every sandbox of the process. It sleeps while all of them are idle."""

import functools
import math
import os
import threading
import time
from typing import Protocol

_REST = 2
"""After a round the thread rests this many times as long as it worked, so calls keep most of the CPU."""
_LONGEST_REST_SECONDS = 0.5


class Watched(Protocol):
    def poll(self, now: float) -> float:
        """Returns when to look again: a monotonic time, or infinity. Never raises."""


class Watcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._due: dict[Watched, float] = {}
        self._wakes_at = 0.0
        self._thread: threading.Thread | None = None

    def ask(self, watched: Watched, when: float) -> None:
        """Have it looked at by `when`. Cheap, unless the thread has to be woken for it."""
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
        while True:
            worked = self._round(self._wait())
            time.sleep(min(_REST * worked, _LONGEST_REST_SECONDS))

    def _round(self, ready: list[Watched]) -> float:
        started = time.thread_time()
        for watched in ready:
            self.ask(watched, watched.poll(time.monotonic()))
        return time.thread_time() - started

    def _wait(self) -> list[Watched]:
        with self._lock:
            while (soonest := min(self._due.values(), default=math.inf)) > (now := time.monotonic()):
                self._wakes_at = soonest
                self._changed.wait(None if soonest == math.inf else soonest - now)
            self._wakes_at = 0.0
            ready = [watched for watched, due in self._due.items() if due <= now]
            for watched in ready:
                del self._due[watched]
            return ready


@functools.cache
def shared_watcher() -> Watcher:
    return Watcher()


os.register_at_fork(after_in_child=shared_watcher.cache_clear)
