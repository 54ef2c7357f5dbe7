"""The memory limit: which process is killed at it, and what the model is told."""

import math
from dataclasses import dataclass

from bashward.config import format_size
from bashward.guards.limits.base import Limit
from bashward.guards.limits.hierarchy import read_text
from bashward.host.procfs import Stat

_SHELL_BYTES = 8 << 20
"""More than a shell normally uses. Other processes count as larger by this, so a shell is killed last."""
_KILLS_THAT_STOP = 3
"""A command may cope with one killed process. If it keeps losing more, it is ended."""
_FILL_BYTES_A_SECOND = 2 << 30
_SHM_WITHOUT_LIMIT = 4 << 30
_SHM_FULL = ("o space left on device", "Bus error")


def shm_size(limit: int) -> int:
    """Killing a process frees none of /dev/shm, so a full /dev/shm must leave memory to run `rm` in."""
    return limit // 2 or _SHM_WITHOUT_LIMIT


@dataclass(eq=False)
class MemoryLimit(Limit):
    """The largest process is killed: by the kernel, or without a cgroup by us, a moment later."""

    def __post_init__(self) -> None:
        self._kills = (0, 0)
        """A `CallTracker.sequence`, and how many processes were killed during it."""
        self._ranked: set[int] = set()
        self._dying: set[tuple[int, int]] = set()
        # A rank is an oom_score_adj: the kernel adds that many thousandths of the limit to a process's size.
        # One step puts the shell before process 1, and two put its children before the shell. A larger step
        # would get a small old server killed before a large new process.
        step = min(math.ceil(1000 * _SHELL_BYTES / self.limit), 250)
        inherited = int(read_text("/proc/self/oom_score_adj"))
        self.shell_rank = min(max(inherited, 0) + step, 1000)
        self._child_rank = min(self.shell_rank + step, 1000)

    @property
    def kernel_killed_lately(self) -> bool:
        if self.cgroup is None:
            return False
        return self.cgroup.memory_kills() > self._counted or self._kills[0] >= self.calls.sequence - 1 > 0

    def _read_counter(self) -> None:
        if self.cgroup:
            count = self.cgroup.memory_kills()
            with self.calls.lock:
                if kills := self._take_new_events(count):
                    self._report_kills(kills)

    def after_call(self, failed: bool, tail: str) -> None:
        self._read_counter()
        if failed and any(sign in tail for sign in _SHM_FULL):
            size = shm_size(self.limit)
            if self.processes.shared_memory() >= size:
                notice = (
                    f"/dev/shm is full: it holds {format_size(size)}, half the memory limit of "
                    f"{format_size(self.limit)}"
                )
                self.calls.tell("memory", notice, bytes=self.limit, path="/dev/shm")

    def poll(self, pids: list[int], tasks: list[Stat]) -> float:
        """Returns how long the next poll can wait."""
        if self.cgroup:
            # Children inherit the shell's rank, and bash has no hook between fork and exec.
            children = {pid for pid in pids if pid not in self.processes.shells}
            for pid in children - self._ranked:
                self.processes.rank_for_oom(pid, self._child_rank)
            # A new shell can be listed, and ranked as a child, before the host knows its id.
            for pid in self._ranked.intersection(pids) - children:
                self.processes.rank_for_oom(pid, self.shell_rank)
            self._ranked = children
            self._read_counter()
            return math.inf
        self._dying &= {(task.pid, task.born) for task in tasks}
        tasks = [task for task in tasks if (task.pid, task.born) not in self._dying]
        in_files = self.processes.shared_memory()
        used = in_files + sum(task.resident for task in tasks)
        if used > self.limit:
            used = self._enforce(tasks, in_files)
        return (self.limit - used) / _FILL_BYTES_A_SECOND

    def _enforce(self, tasks: list[Stat], in_files: int) -> int:
        shares = {task: self.processes.memory(task) for task in tasks}

        def rank(task: Stat) -> int:
            return sum(shares[task]) + (0 if task.pid in self.processes.shells else _SHELL_BYTES)

        while True:
            # Mapped shared memory mostly is the files of /dev/shm, so it is not counted twice.
            used = sum(own for own, _ in shares.values())
            used += max(in_files, sum(shared for _, shared in shares.values()))
            if used <= self.limit or not shares:
                return used
            victim = max(shares, key=rank)
            del shares[victim]
            with self.calls.lock:
                self._report_kills(1, process=victim.name)
            self._dying.add((victim.pid, victim.born))
            self.processes.kill_one(victim.pid)

    def _report_kills(self, count: int, **facts: str) -> None:
        sequence = self.calls.sequence
        total = count + (self._kills[1] if self._kills[0] == sequence else 0)
        self._kills = (sequence, total)
        size = format_size(self.limit)
        notice = f"memory limit of {size} reached: the largest process was killed"
        stop = sequence if total >= _KILLS_THAT_STOP else -1
        self.calls.tell("memory", notice, stop_call=stop, bytes=self.limit, **facts)
