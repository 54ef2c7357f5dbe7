"""What the limits on memory and on processes have in common."""

from dataclasses import dataclass

from bashward.guards.limits.cgroup import Cgroup
from bashward.guards.limits.procfs import SandboxProcesses
from bashward.guards.limits.watcher import CallTracker


@dataclass(eq=False)
class Limit:
    """With a cgroup, the kernel enforces it and counts each time. Without one, we watch the processes."""

    limit: int
    cgroup: Cgroup | None
    processes: SandboxProcesses
    calls: CallTracker
    _counted: int = 0

    def _take_new_events(self, count: int) -> int:
        """By how much the cgroup's counter has risen since it was last read. Hold `calls.lock`."""
        before, self._counted = self._counted, max(count, self._counted)
        return self._counted - before
