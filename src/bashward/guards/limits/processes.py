"""The limit on processes and threads: noticing that a command met it."""

import contextlib
import math
from collections.abc import Container

from bashward.guards.limits.cgroup import ROOM, Cgroup
from bashward.guards.limits.procfs import Procfs
from bashward.guards.limits.watcher import CallTracker
from bashward.host.procfs import Stat

_PATIENCE_SECONDS = 0.8
"""A command that is refused once may cope. bash tries again each second, for a quarter of a minute."""
_NEAR = 0.75
_FORKS_A_SECOND = 5000
_SOONEST_SECONDS = 0.008
_FORK_FAILURES = (
    "fork: retry: Resource temporarily unavailable",
    "fork: Resource temporarily unavailable",
    "Cannot fork",
    "can't start new thread",
    "pthread_create failed",
)


class ProcessLimit:
    """A cgroup counts the forks that it refuses. An rlimit does not, so then we count processes."""

    def __init__(
        self,
        limit: int,
        cgroup: Cgroup | None,
        procfs: Procfs,
        shell_pids: Container[int],
        calls: CallTracker,
        *,
        kernel_refuses: bool,
    ) -> None:
        self._limit = limit
        self._cgroup = cgroup
        self._procfs = procfs
        self._spared = shell_pids
        self._calls = calls
        self._kernel_refuses = kernel_refuses
        self._refusals = 0
        self._last_read = 0.0
        self._first_met = (-1, 0.0)
        """The `CallTracker.sequence` in which the limit was last reached, and the time when it first was."""
        self._count = 0
        self._peak = (-1, 0)
        self._let_past: list[int] = []
        """The shells whose limit was raised for a moment, so that they could be interrupted."""

    @property
    def needs_tasks(self) -> bool:
        return self._cgroup is None

    def read_counter(self, now: float, *, may_stop: bool) -> None:
        """From either thread."""
        if self._cgroup:
            count = self._cgroup.refused_forks()
            with self._calls.lock:
                if count > self._refusals:
                    self._refusals = count
                    # One attempt can be two refusals (vfork, then fork), with a poll between them.
                    self._met(now, may_stop and self._last_read > self._first_met[1])
                self._last_read = now

    def before_call(self) -> None:
        if self._let_past:
            with self._calls.lock:
                self._make_room(False)
                self._let_past = []

    def poll(self, pids: list[int], tasks: list[Stat], now: float) -> float:
        """Returns how long the next poll can wait."""
        if self._cgroup:
            self.read_counter(now, may_stop=True)
            if self._first_met[0] == self._calls.sequence:
                self._rescue_shell(pids, now)
            return math.inf
        before, self._count = self._count, sum(task.threads for task in tasks)
        if self._count >= self._limit and self._kernel_refuses:
            self._rescue_shell(pids, now)
        sequence = self._calls.sequence
        if self._count > before and (sequence, self._count) > self._peak:
            self._peak = (sequence, self._count)
        with self._calls.lock:
            # Processes left by earlier calls may fill the sandbox while a builtin runs quite happily.
            if self._count >= self._limit and (before < self._limit or self._first_met[0] == sequence):
                self._met(now, may_stop=True)
        if not self._kernel_refuses:
            self._kill_newest(tasks)
        # The peak of a command that gives up at the limit lasts only milliseconds.
        climbing = self._count > before + 1 or (self._count > before and self._count > self._limit / 2)
        if climbing:
            return 0
        return max(self._limit / _FORKS_A_SECOND, _SOONEST_SECONDS) if self._calls.running else math.inf

    def after_call(self, failed: bool, tail: str, now: float) -> None:
        self.before_call()
        self.read_counter(now, may_stop=False)
        sequence = self._calls.sequence
        if self._cgroup or self._first_met[0] == sequence:
            return
        if failed and any(sign in tail for sign in _FORK_FAILURES):
            self._met(now, may_stop=False)
        elif self._peak[0] == sequence and self._peak[1] >= _NEAR * self._limit:
            notice = (
                f"at least {self._peak[1]} processes and threads ran; none can start beyond {self._limit}"
            )
            self._calls.tell("processes", notice, count=self._limit, seen=self._peak[1])

    def _rescue_shell(self, pids: list[int], now: float) -> None:
        """Bash exits if it is interrupted while it cannot fork. So let the fork succeed, then stop it."""
        sequence = self._calls.sequence
        stuck = [pid for pid in pids if pid in self._spared and self._procfs.waits_to_fork(pid)]
        with self._calls.lock:
            if stuck and not self._let_past and self._calls.running and self._calls.sequence == sequence:
                self._let_past = stuck
                self._make_room(True)
                self._met(now, may_stop=True, patience=0)

    def _make_room(self, wanted: bool) -> None:
        if self._cgroup:
            with contextlib.suppress(OSError):
                self._cgroup.make_room(wanted)
        else:
            for pid in self._let_past:
                self._procfs.limit_forks(pid, self._limit + 1 + ROOM * wanted)

    def _met(self, now: float, may_stop: bool, patience: float = _PATIENCE_SECONDS) -> None:
        sequence = self._calls.sequence
        if self._first_met[0] != sequence:
            self._first_met = (sequence, now)
        stop = sequence if may_stop and now - self._first_met[1] >= patience else -1
        notice = f"process limit of {self._limit} reached, threads included: no more could start"
        self._calls.tell("processes", notice, stop_call=stop, count=self._limit)

    def _kill_newest(self, tasks: list[Stat]) -> None:
        excess = self._count - self._limit
        for task in sorted(tasks, key=lambda task: (task.born, task.pid), reverse=True):
            if excess > 0 and task.pid not in self._spared:
                self._procfs.kill(task.pid)
                excess -= task.threads
