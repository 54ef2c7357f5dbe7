"""The memory limit: who is killed at it, and what the model is told."""

import math
from collections.abc import Container

from bashward.config import format_size
from bashward.guards.limits.cgroup import Cgroup
from bashward.guards.limits.hierarchy import read_text
from bashward.guards.limits.procfs import Procfs
from bashward.guards.limits.watcher import CallTracker
from bashward.host.procfs import Stat

_SHELL_BYTES = 8 << 20
"""More than a shell holds, unless it is the hog itself."""
_KILLS_THAT_STOP = 3
"""A command that goes on after one kill may be coping with it. One that goes on losing processes is not."""
_FILL_BYTES_A_SECOND = 2 << 30
_SHM_WITHOUT_LIMIT = 4 << 30
_SHM_FULL = ("o space left on device", "Bus error")


def shm_size(limit: int) -> int:
    """Killing a process frees none of /dev/shm, so a full /dev/shm must leave memory to run `rm` in."""
    return limit // 2 or _SHM_WITHOUT_LIMIT


class MemoryLimit:
    """With a cgroup the kernel kills the largest process. Without one we do, a moment later."""

    def __init__(
        self,
        limit: int,
        cgroup: Cgroup | None,
        procfs: Procfs,
        shell_pids: Container[int],
        calls: CallTracker,
    ) -> None:
        self._limit = limit
        self._cgroup = cgroup
        self._procfs = procfs
        self._spared = shell_pids
        self._calls = calls
        self._kernel_kills = 0
        self._kills = (0, 0)
        """A `CallTracker.sequence`, and how many processes were killed during it."""
        self._ranked: set[int] = set()
        self._dying: set[tuple[int, int]] = set()
        # The kernel adds this many thousandths of the limit to a process's size when it picks one. One
        # step puts the shell before the first process, and two put any child before the shell. No more
        # than that, or a small old server would go before a large new hog.
        step = min(math.ceil(1000 * _SHELL_BYTES / limit), 250)
        inherited = int(read_text("/proc/self/oom_score_adj"))
        self.shell_rank = min(max(inherited, 0) + step, 1000)
        self._child_rank = min(self.shell_rank + step, 1000)

    @property
    def needs_tasks(self) -> bool:
        return self._cgroup is None

    @property
    def kernel_killed_lately(self) -> bool:
        if self._cgroup is None:
            return False
        return (
            self._cgroup.memory_kills() > self._kernel_kills or self._kills[0] >= self._calls.sequence - 1 > 0
        )

    def read_counter(self) -> None:
        """From either thread."""
        if self._cgroup:
            count = self._cgroup.memory_kills()
            with self._calls.lock:
                if count > self._kernel_kills:
                    self._killed(count - self._kernel_kills)
                    self._kernel_kills = count

    def after_call(self, failed: bool, tail: str) -> None:
        if failed and any(sign in tail for sign in _SHM_FULL):
            size = shm_size(self._limit)
            if self._procfs.shared_memory() >= size:
                notice = (
                    f"/dev/shm is full: it holds {format_size(size)}, half the memory limit of "
                    f"{format_size(self._limit)}"
                )
                self._calls.tell("memory", notice, bytes=self._limit, path="/dev/shm")

    def poll(self, pids: list[int], tasks: list[Stat]) -> float:
        """Returns how long the next poll can wait."""
        if self._cgroup:
            # Children inherit the shell's rank, and bash has no hook between fork and exec.
            children = {pid for pid in pids if pid not in self._spared}
            for pid in children - self._ranked:
                self._procfs.rank_for_oom(pid, self._child_rank)
            # A new shell can be listed, and ranked as a child, before the host knows its id.
            for pid in self._ranked.intersection(pids) - children:
                self._procfs.rank_for_oom(pid, self.shell_rank)
            self._ranked = children
            self.read_counter()
            return math.inf
        self._dying &= {(task.pid, task.born) for task in tasks}
        tasks = [task for task in tasks if (task.pid, task.born) not in self._dying]
        in_files = self._procfs.shared_memory()
        used = in_files + sum(task.resident for task in tasks)
        if used > self._limit:
            used = self._enforce(tasks, in_files)
        return (self._limit - used) / _FILL_BYTES_A_SECOND

    def _enforce(self, tasks: list[Stat], in_files: int) -> int:
        shares = {task: self._procfs.memory(task) for task in tasks}

        def rank(task: Stat) -> int:
            return sum(shares[task]) + (0 if task.pid in self._spared else _SHELL_BYTES)

        while True:
            # Mapped shared memory is mostly the files of /dev/shm over again.
            used = sum(own for own, _ in shares.values())
            used += max(in_files, sum(shared for _, shared in shares.values()))
            if used <= self._limit or not shares:
                return used
            victim = max(shares, key=rank)
            del shares[victim]
            with self._calls.lock:
                self._killed(1, process=victim.name)
            self._dying.add((victim.pid, victim.born))
            self._procfs.kill(victim.pid)

    def _killed(self, count: int, **facts: str) -> None:
        sequence = self._calls.sequence
        total = count + (self._kills[1] if self._kills[0] == sequence else 0)
        self._kills = (sequence, total)
        size = format_size(self._limit)
        notice = f"memory limit of {size} reached: the largest process was killed"
        stop = sequence if total >= _KILLS_THAT_STOP else -1
        self._calls.tell("memory", notice, stop_call=stop, bytes=self._limit, **facts)
