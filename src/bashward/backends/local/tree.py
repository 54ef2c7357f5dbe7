"""A local sandbox with no process namespace: its processes are those that descend from its launcher."""

import contextlib
import os
import signal
from collections.abc import Iterable

from bashward.backends.local.sandbox import LocalSandbox
from bashward.errors import SandboxError
from bashward.host import procfs
from bashward.sandbox.protocol import ProcessInfo


class TreeSandbox(LocalSandbox):
    _top = 0
    """The launcher, which adopts orphans. `_launch` sets it."""

    async def processes(self) -> list[ProcessInfo]:
        self._live_launcher()
        try:
            proc = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)
            try:
                return procfs.describe(proc, procfs.descendants(self._top))
            finally:
                os.close(proc)
        except OSError as error:
            raise SandboxError(f"cannot list the shell's processes: {error}") from error

    async def signal(self, pids: Iterable[int], number: int) -> None:
        self._live_launcher()
        # These are the host's own ids, and one that was listed a while ago may be a stranger's by now.
        _kill([pid for pid in pids if procfs.descends_from(pid, self._top)], number)

    def _host_pid(self, pid: int) -> int | None:
        return pid

    def _on_loss(self) -> None:
        # Its descendants may now belong to init. Those that stayed in its session can still be found.
        if self._child is not None:
            members = [pid for pid in procfs.session_members(self._child) if pid != self._child]
            _kill(members + [pid for member in members for pid in procfs.descendants(member)], signal.SIGKILL)


def _kill(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # ended, or started by sudo
            os.kill(pid, number)
