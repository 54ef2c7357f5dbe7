"""The limit on processes and threads: noticing that a command met it."""

import contextlib
import math
from dataclasses import dataclass

from bashward.guards.limits.base import Limit
from bashward.guards.limits.cgroup import ROOM
from bashward.host.procfs import Stat

_PATIENCE_SECONDS = 0.8
"""A command may cope with one refused fork. Bash would retry each second, for a quarter of a minute."""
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


@dataclass(eq=False)
class ProcessLimit(Limit):
    """A cgroup counts the forks that it refuses. An rlimit does not, so then we count processes."""

    has_rlimit: bool = False
    """Without a cgroup or an rlimit, the newest processes are killed."""

    def __post_init__(self) -> None:
        self._last_read = 0.0
        self._first_reached = (-1, 0.0)
        """The `CallTracker.sequence` in which the limit was last reached, and the time when it first was."""
        self._count = 0
        self._peak = (-1, 0)
        self._let_past: list[int] = []
        """The shells whose limit was raised for a moment, so that they could be interrupted."""

    def read_counter(self, now: float, *, may_stop: bool) -> None:
        if self.cgroup:
            count = self.cgroup.refused_forks()
            with self.calls.lock:
                if self._take_new_events(count):
                    # One attempt can be two refusals (vfork, then fork), with a poll between them.
                    self._report_reached(now, may_stop and self._last_read > self._first_reached[1])
                self._last_read = now

    def before_call(self) -> None:
        if self._let_past:
            with self.calls.lock:
                self._make_room(False)
                self._let_past = []

    def poll(self, pids: list[int], tasks: list[Stat], now: float) -> float:
        """Returns how long the next poll can wait."""
        if self.cgroup:
            self.read_counter(now, may_stop=True)
            if self._first_reached[0] == self.calls.sequence:
                self._rescue_shell(pids, now)
            return math.inf
        before, self._count = self._count, sum(task.threads for task in tasks)
        if self._count >= self.limit and self.has_rlimit:
            self._rescue_shell(pids, now)
        sequence = self.calls.sequence
        if self._count > before and (sequence, self._count) > self._peak:
            self._peak = (sequence, self._count)
        with self.calls.lock:
            # Processes left by earlier calls may fill the sandbox without hindering a builtin.
            if self._count >= self.limit and (before < self.limit or self._first_reached[0] == sequence):
                self._report_reached(now, may_stop=True)
        if not self.has_rlimit:
            self._kill_newest(tasks)
        # The peak of a command that gives up at the limit lasts only milliseconds.
        climbing = self._count > before + 1 or (self._count > before and self._count > self.limit / 2)
        if climbing:
            return 0
        return max(self.limit / _FORKS_A_SECOND, _SOONEST_SECONDS) if self.calls.running else math.inf

    def after_call(self, failed: bool, tail: str, now: float) -> None:
        self.before_call()
        self.read_counter(now, may_stop=False)
        sequence = self.calls.sequence
        if self.cgroup or self._first_reached[0] == sequence:
            return
        if failed and any(sign in tail for sign in _FORK_FAILURES):
            self._report_reached(now, may_stop=False)
        elif self._peak[0] == sequence and self._peak[1] >= _NEAR * self.limit:
            notice = f"at least {self._peak[1]} processes and threads ran; none can start beyond {self.limit}"
            self.calls.tell("processes", notice, count=self.limit, seen=self._peak[1])

    def _rescue_shell(self, pids: list[int], now: float) -> None:
        """Bash exits if it is interrupted while it cannot fork. So let the fork succeed, then stop it."""
        sequence = self.calls.sequence
        stuck = [pid for pid in pids if pid in self.processes.shells and self.processes.waits_to_fork(pid)]
        with self.calls.lock:
            if stuck and not self._let_past and self.calls.running and self.calls.sequence == sequence:
                self._let_past = stuck
                self._make_room(True)
                self._report_reached(now, may_stop=True, patience=0)

    def _make_room(self, wanted: bool) -> None:
        if self.cgroup:
            with contextlib.suppress(OSError):
                self.cgroup.make_room(wanted)
        else:
            for pid in self._let_past:
                self.processes.limit_forks(pid, self.limit + 1 + ROOM * wanted)

    def _report_reached(self, now: float, may_stop: bool, patience: float = _PATIENCE_SECONDS) -> None:
        sequence = self.calls.sequence
        if self._first_reached[0] != sequence:
            self._first_reached = (sequence, now)
        stop = sequence if may_stop and now - self._first_reached[1] >= patience else -1
        notice = f"process limit of {self.limit} reached, threads included: no more could start"
        self.calls.tell("processes", notice, stop_call=stop, count=self.limit)

    def _kill_newest(self, tasks: list[Stat]) -> None:
        excess = self._count - self.limit
        for task in sorted(tasks, key=lambda task: (task.born, task.pid), reverse=True):
            if excess > 0 and task.pid not in self.processes.shells:
                self.processes.kill_one(task.pid)
                excess -= task.threads
