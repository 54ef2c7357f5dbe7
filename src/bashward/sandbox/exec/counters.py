"""Telling when a command met a limit. The engine enforces them, and says nothing."""

import contextlib
import re
from collections.abc import Awaitable, Callable

from bashward.config import format_size
from bashward.errors import SandboxError
from bashward.sandbox.protocol import Incident, SandboxSpec

Reader = Callable[..., Awaitable[list[str]]]

# The container's own view of its cgroup, in version 2 and in version 1.
_COUNTERS = (
    "/sys/fs/cgroup/memory.events",
    "/sys/fs/cgroup/memory/memory.oom_control",
    "/sys/fs/cgroup/pids.events",
    "/sys/fs/cgroup/pids/pids.events",
)
_KILLS = re.compile(r"\boom_kill (\d+)")
_REFUSALS = re.compile(r"^max (\d+)")


class CgroupCounters:
    """A Monitor. `read` gives the text of some of the sandbox's files."""

    def __init__(self, spec: SandboxSpec, read: Reader) -> None:
        self._spec = spec
        self._read = read
        self._seen = (0, 0)
        self._has_counters = False

    async def attach(self) -> None:
        """Begin on a new container."""
        texts = await self._read(*_COUNTERS)
        self._seen, self._has_counters = _count(texts), any(texts)

    async def before_call(self) -> None:
        """There is nothing to prepare."""

    async def after_call(self, failed: bool, tail: str) -> None:
        if not self._has_counters:  # as under gVisor, where asking is slow too
            return
        limits, (old_kills, old_refusals) = self._spec.config.limits, self._seen
        with contextlib.suppress(SandboxError):
            self._seen = _count(await self._read(*_COUNTERS))
        kills, refusals = self._seen
        if kills > old_kills:
            limit = f"the memory limit of {format_size(limits.memory)}" if limits.memory else "lack of memory"
            self._tell(f"a process was killed by {limit}", "memory", limits.memory)
        if refusals > old_refusals:
            self._tell(
                f"the limit of {limits.processes} processes was reached", "processes", limits.processes
            )

    def _tell(self, notice: str, limit: str, value: int) -> None:
        self._spec.report(Incident("limit", notice, {"limit": limit, "value": value}))


def _count(texts: list[str]) -> tuple[int, int]:
    """Processes killed for memory, and forks refused."""
    kills = sum(int(count) for text in texts[:2] for count in _KILLS.findall(text))
    return kills, sum(int(count) for text in texts[2:] for count in _REFUSALS.findall(text))
