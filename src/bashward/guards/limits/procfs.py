"""The sandbox's own /proc, read from the host. Every process id here is one seen inside.

No other process can be named through it, so nothing here can kill a process of the host's. A sandbox that has
none gets `TreeProcfs`.
"""

import contextlib
import os
import resource
import signal
import stat
import subprocess
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from bashward.host import linux, procfs
from bashward.host.child import SYSTEM_PATH

_PAGE = os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True, slots=True)
class Task:
    pid: int
    name: str
    parent: int
    threads: int
    born: int
    resident: int
    """With what it shares with others, so an upper bound on its part of the sandbox's memory."""


class Procfs:
    def __init__(self, first_pid: int) -> None:
        """`first_pid` is the host's id for the sandbox's first process. Raises OSError."""
        self._first_pid = first_pid
        self._root = os.open(f"/proc/{first_pid}/root/proc", os.O_RDONLY | os.O_DIRECTORY)
        try:
            inside = os.stat("1/ns/pid", dir_fd=self._root)
            if os.path.samestat(inside, os.stat("/proc/self/ns/pid")):
                raise OSError("the sandbox shares the host's processes")
        except OSError:
            os.close(self._root)
            raise

    def close(self) -> None:
        os.close(self._root)

    def pids(self) -> list[int]:
        """All but the first process."""
        return [int(name) for name in os.listdir(self._root) if name.isdigit() and name != "1"]

    def tasks(self, pids: Iterable[int]) -> list[Task]:
        found = []
        for pid in pids:
            head, _, rest = self._read(f"{pid}/stat").rpartition(b") ")
            if fields := rest.split():
                name = head.partition(b"(")[2].decode(errors="replace")
                found.append(
                    Task(pid, name, int(fields[1]), int(fields[17]), int(fields[19]), int(fields[21]) * _PAGE)
                )
        return found

    def memory(self, task: Task) -> tuple[int, int]:
        """Its share of anonymous memory, then of shared memory. The kernel walks its pages for this."""
        sizes = self._table(f"{task.pid}/smaps_rollup")
        if b"Pss_Anon" in sizes:
            return (sizes[b"Pss_Anon"] + sizes[b"SwapPss"]) << 10, sizes[b"Pss_Shmem"] << 10
        # A process can close that file to us by making itself undumpable, but not this one.
        sizes = self._table(f"{task.pid}/status")
        return (sizes.get(b"RssAnon", 0) + sizes.get(b"VmSwap", 0)) << 10, sizes.get(b"RssShmem", 0) << 10

    def shared_memory(self) -> int:
        """Bytes in /dev/shm."""
        try:
            folder = os.open("1/root/dev/shm", os.O_PATH, dir_fd=self._root)
        except OSError:
            return 0
        try:
            space = os.statvfs(folder)
        finally:
            os.close(folder)
        return (space.f_blocks - space.f_bfree) * space.f_frsize

    def deleted_files(self, pids: Iterable[int], devices: Container[int]) -> int:
        """Bytes in files that are open but have no name, which no walk can find."""
        sizes = {}
        for pid in pids:
            try:
                folder = os.open(f"{pid}/fd", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._root)
            except OSError:
                continue
            try:
                for name in os.listdir(folder):
                    with contextlib.suppress(OSError):
                        status = os.stat(name, dir_fd=folder)
                        if stat.S_ISREG(status.st_mode) and not status.st_nlink and status.st_dev in devices:
                            sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
            except OSError:
                pass
            finally:
                os.close(folder)
        return sum(sizes.values())

    def kill(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            process = os.open(str(pid), os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._root)
            try:
                linux.pidfd_send_signal(process, signal.SIGKILL)
            finally:
                os.close(process)

    def waits_to_fork(self, pid: int) -> bool:
        """Whether it is a bash that was refused a fork, which is the only time that bash itself sleeps."""
        return b"nanosleep" in self._read(f"{pid}/wchan") and self._read(f"{pid}/comm") == b"bash\n"

    def limit_forks(self, pid: int, most: int) -> None:
        """Set the soft RLIMIT_NPROC of a child of the first process."""
        with contextlib.suppress(OSError):
            for child in procfs.children(self._first_pid):
                if procfs.innermost_pid(child) == pid:
                    _limit_forks(child, most)

    def rank_for_oom(self, pid: int, adjustment: int) -> None:
        with contextlib.suppress(OSError):
            file = os.open(f"{pid}/oom_score_adj", os.O_WRONLY, dir_fd=self._root)
            try:
                os.write(file, b"%d" % adjustment)
            finally:
                os.close(file)

    def _read(self, path: str) -> bytes:
        """Nothing, if the process has ended."""
        try:
            file = os.open(path, os.O_RDONLY, dir_fd=self._root)
        except OSError:
            return b""
        try:
            return os.read(file, 8192)
        except OSError:
            return b""
        finally:
            os.close(file)

    def _table(self, path: str) -> Mapping[bytes, int]:
        rows = (line.split() for line in self._read(path).splitlines())
        return {row[0].rstrip(b":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


class TreeProcfs(Procfs):
    """The host's /proc, cut down to what descends from the first process."""

    def __init__(self, first_pid: int) -> None:
        self._first_pid = first_pid
        self._root = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)

    def pids(self) -> list[int]:
        return procfs.descendants(self._first_pid)

    def shared_memory(self) -> int:
        return 0  # /dev/shm is the host's

    def kill(self, pid: int) -> None:
        if procfs.descends_from(pid, self._first_pid):
            super().kill(pid)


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


class LocalJobs:
    """A sandbox's processes other than the shell, as the disk limit needs to know them."""

    def __init__(self, procfs: Procfs, shell_pids: Container[int]) -> None:
        self._procfs = procfs
        self._shell_pids = shell_pids

    def may_run(self) -> bool:
        return len(self._procfs.pids()) > 1

    def kill(self) -> None:
        for pid in self._procfs.pids():
            if pid not in self._shell_pids:
                self._procfs.kill(pid)

    def deleted_bytes(self, devices: Container[int]) -> int:
        return self._procfs.deleted_files(self._procfs.pids(), devices)
