"""What the limits need to know of a local sandbox's processes, and what they do to them."""

import contextlib
import os
import resource
import signal
import stat
import subprocess
from collections.abc import Container, Mapping

from bashward.host import procfs
from bashward.host.child import SYSTEM_PATH
from bashward.host.procfs import ProcessTable, Stat


class SandboxProcesses(ProcessTable):
    """Also the disk limit's `Jobs`."""

    def __init__(self, first_pid: int, shells: Container[int], *, namespace: bool) -> None:
        super().__init__(first_pid, namespace=namespace)
        self.shells = shells
        """The ids, as seen inside, of the shell and of our helpers."""

    def may_run(self) -> bool:
        return len(self.pids()) > 1

    def kill(self) -> None:
        for pid in self.pids():
            if pid not in self.shells:
                self.kill_one(pid)

    def memory(self, task: Stat) -> tuple[int, int]:
        """The process's share of anonymous and of shared memory. Slow: the kernel walks its pages."""
        sizes = self._table(f"{task.pid}/smaps_rollup")
        if b"Pss_Anon" in sizes:
            return (sizes[b"Pss_Anon"] + sizes[b"SwapPss"]) << 10, sizes[b"Pss_Shmem"] << 10
        # An undumpable process hides smaps_rollup, but not its status.
        sizes = self._table(f"{task.pid}/status")
        return (sizes.get(b"RssAnon", 0) + sizes.get(b"VmSwap", 0)) << 10, sizes.get(b"RssShmem", 0) << 10

    def shared_memory(self) -> int:
        """Bytes in /dev/shm, if the sandbox has its own."""
        if not self.has_namespace:
            return 0
        try:
            folder = os.open("1/root/dev/shm", os.O_PATH, dir_fd=self.proc)
        except OSError:
            return 0
        try:
            space = os.statvfs(folder)
        finally:
            os.close(folder)
        return (space.f_blocks - space.f_bfree) * space.f_frsize

    def deleted_bytes(self, devices: Container[int]) -> int:
        sizes = {}
        for pid in self.pids():
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                folder = os.open(f"{pid}/fd", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.proc)
                stack.callback(os.close, folder)
                for name in os.listdir(folder):
                    with contextlib.suppress(OSError):
                        status = os.stat(name, dir_fd=folder)
                        if stat.S_ISREG(status.st_mode) and not status.st_nlink and status.st_dev in devices:
                            sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
        return sum(sizes.values())

    def kill_one(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            self.signal(pid, signal.SIGKILL)

    def waits_to_fork(self, pid: int) -> bool:
        """Whether it is a bash that was refused a fork, which is the only time that bash itself sleeps."""
        return b"nanosleep" in self._read(f"{pid}/wchan") and self._read(f"{pid}/comm") == b"bash\n"

    def limit_forks(self, pid: int, most: int) -> None:
        """Set the soft RLIMIT_NPROC of a child of the first process."""
        with contextlib.suppress(OSError):
            for child in procfs.children(self.first_pid):
                if procfs.innermost_pid(child) == pid:
                    _limit_forks(child, most)

    def rank_for_oom(self, pid: int, adjustment: int) -> None:
        with contextlib.suppress(OSError):
            file = os.open(f"{pid}/oom_score_adj", os.O_WRONLY, dir_fd=self.proc)
            try:
                os.write(file, b"%d" % adjustment)
            finally:
                os.close(file)

    def _read(self, path: str) -> bytes:
        """Nothing, if the process has ended or has closed the file to us."""
        try:
            return procfs.read(path, self.proc)
        except OSError:
            return b""

    def _table(self, path: str) -> Mapping[bytes, int]:
        rows = (line.split() for line in self._read(path).splitlines())
        return {row[0].rstrip(b":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _limit_forks(host_pid: int, most: int) -> None:
    try:
        hard = resource.prlimit(host_pid, resource.RLIMIT_NPROC)[1]
        resource.prlimit(host_pid, resource.RLIMIT_NPROC, (min(most, hard), hard))
    except PermissionError:  # root in a container may lack CAP_SYS_RESOURCE, but can become the owner
        owner = os.stat(f"/proc/{host_pid}")
        argv = ["prlimit", f"--pid={host_pid}", f"--nproc={most}:"]
        subprocess.run(
            argv, env={"PATH": SYSTEM_PATH}, user=owner.st_uid, group=owner.st_gid, capture_output=True
        )
