"""Watching one sandbox's memory and processes: when to look, and what to check when a call ends."""

import math
import time

from bashward.guards.limits.cgroup import Cgroup
from bashward.guards.limits.memory import MemoryLimit
from bashward.guards.limits.processes import ProcessLimit
from bashward.guards.limits.procfs import SandboxProcesses
from bashward.guards.limits.watcher import LATEST_SECONDS, Watched, shared_watcher
from bashward.sandbox.protocol import SandboxSpec

_FIRST_LOOK_SECONDS = 0.01
_SOONEST_SECONDS = 0.002
_BRISK_SECONDS = 0.1
"""For this long after a call the thread keeps ticking, so that the next call need not wake it."""


class LimitMonitor(Watched):
    """It closes `processes`. `cgroups` are by controller."""

    def __init__(
        self, spec: SandboxSpec, processes: SandboxProcesses, cgroups: dict[str, Cgroup], *, has_rlimit: bool
    ) -> None:
        super().__init__(spec.report)
        limits, calls, self.processes = spec.config.limits, self.calls, processes
        self._forks = ProcessLimit(
            limits.processes, cgroups.get("pids"), processes, calls, has_rlimit=has_rlimit
        )
        self.memory = (
            MemoryLimit(limits.memory, cgroups.get("memory"), processes, calls) if limits.memory else None
        )
        self._last_look = self._next_look = 0.0
        self._last_sequence = 0
        shared_watcher().ask(self, 0)

    def before_call(self) -> None:
        now = time.monotonic()
        self.calls.begin(now)
        self._forks.before_call()
        shared_watcher().ask(self, now + _FIRST_LOOK_SECONDS)

    def after_call(self, failed: bool, tail: str) -> None:
        now = time.monotonic()
        try:
            self._forks.after_call(failed, tail, now)
            if self.memory:
                self.memory.after_call(failed, tail)
        finally:
            self.calls.end(now)

    async def close(self) -> None:
        await super().close()
        self.processes.close()

    def _poll(self, now: float) -> float:
        if now >= self._due():
            self._look(now)
        is_brisk = now - self.calls.changed < _BRISK_SECONDS
        return min(self._due(), now + _FIRST_LOOK_SECONDS) if is_brisk else self._due()

    def _due(self) -> float:
        calls = self.calls
        if calls.sequence == self._last_sequence:
            return self._next_look
        # A series of short calls is polled now and then, not once for each call.
        soon = calls.changed + _FIRST_LOOK_SECONDS
        if not calls.running:
            soon = max(soon, self._last_look + _BRISK_SECONDS)
        return min(soon, self._next_look, self._last_look + LATEST_SECONDS)

    def _look(self, now: float) -> None:
        calls = self.calls
        sequence, started = calls.sequence, time.thread_time()
        pids = self.processes.pids()
        has_cgroups = all(limit.cgroup for limit in (self._forks, self.memory) if limit)
        tasks = [] if has_cgroups else self.processes.stats(pids)
        crowding = self._forks.poll(pids, tasks, now)
        wait = self.memory.poll(pids, tasks) if self.memory else math.inf
        cost = time.thread_time() - started
        # A call that has just begun is polled often, since we do not know yet how fast it grows.
        wait = min(wait, (now - calls.changed) / 4, LATEST_SECONDS)
        wait = min(max(wait, _FIRST_LOOK_SECONDS, 20 * cost), max(crowding, _SOONEST_SECONDS))
        busy = calls.running or any(pid not in self.processes.shells for pid in pids)
        self._last_look, self._last_sequence = now, sequence
        self._next_look = now + wait if busy else math.inf
