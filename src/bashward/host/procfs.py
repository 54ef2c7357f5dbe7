"""Reading a /proc: one parser of `stat`, and one table of a local sandbox's processes."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bashward.host import linux

_LOCKS = b"Max file locks"


@dataclass(frozen=True, slots=True)
class ProcessInfo:
    pid: int
    parent: int
    age: float
    """Seconds since it started."""
    tag: int | None
    """Its soft limit on file locks, or None if that is unlimited or unknown.

    The kernel ignores this limit, and every child inherits it whatever it does to its session and
    environment. So the shell uses it to mark each call's processes.
    """
    name: str = ""
    is_stopped: bool = False
    """By a signal. This and `name` only serve to explain a timeout."""


@dataclass(frozen=True, slots=True)
class Stat:
    pid: int
    name: str
    parent: int
    session: int
    threads: int
    born: int
    """In clock ticks since the boot. It tells a process from a later one with the same id."""
    resident: int
    """Bytes, with those that it shares with others."""
    is_zombie: bool
    is_stopped: bool = False


def read(path: str, folder: int | None = None) -> bytes:
    """A file of /proc, or nothing if its process has ended."""
    try:
        descriptor = os.open(path, os.O_RDONLY, dir_fd=folder)
        try:
            return b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))
        finally:
            os.close(descriptor)
    except (FileNotFoundError, ProcessLookupError):
        return b""


def read_stat(pid: int, proc: int | None = None) -> Stat | None:
    """None if there is no such process. `proc` is an open /proc; by default, the host's."""
    # The name, in brackets, may hold anything.
    head, _, rest = read(f"/proc/{pid}/stat" if proc is None else f"{pid}/stat", proc).rpartition(b") ")
    if not (fields := rest.split()):
        return None
    return Stat(
        pid=pid,
        name=head.partition(b"(")[2].decode(errors="replace"),
        parent=int(fields[1]),
        session=int(fields[3]),
        threads=int(fields[17]),
        born=int(fields[19]),
        resident=int(fields[21]) * os.sysconf("SC_PAGE_SIZE"),
        # A process whose first thread has ended has that state too, while the others run on.
        is_zombie=fields[0] in b"ZX" and int(fields[17]) <= 1,
        is_stopped=fields[0] == b"T",
    )


class ProcessTable:
    """The processes of a sandbox on this machine, but for its first, by the ids that they have inside it.

    No other process can be signalled through it.
    """

    def __init__(self, first_pid: int, *, namespace: bool) -> None:
        """`first_pid` is the host's id for the sandbox's first process. Raises OSError.

        With a process `namespace`, this reads the sandbox's own /proc. Otherwise it reads the host's, cut
        down to what descends from the first process.
        """
        self.first_pid = first_pid
        self.has_namespace = namespace
        self.proc = os.open(
            f"/proc/{first_pid}/root/proc" if namespace else "/proc", os.O_RDONLY | os.O_DIRECTORY
        )
        try:
            if namespace and os.path.samestat(
                os.stat("1/ns/pid", dir_fd=self.proc), os.stat("/proc/self/ns/pid")
            ):
                raise OSError("the sandbox shares the host's processes")
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self.proc)

    def pids(self) -> list[int]:
        if not self.has_namespace:
            return descendants(self.first_pid)
        return [int(name) for name in os.listdir(self.proc) if name.isdigit() and name != "1"]

    def stats(self, pids: Iterable[int]) -> list[Stat]:
        """Of those that are still there, zombies too."""
        return [stat for pid in pids if (stat := read_stat(pid, self.proc))]

    def describe(self) -> list[ProcessInfo]:
        found = []
        stats = self.stats(self.pids())
        # One reading of the clock, so that ages can be compared.
        ticks, now = os.sysconf("SC_CLK_TCK"), time.clock_gettime(time.CLOCK_BOOTTIME)
        for stat in stats:
            limits = read(f"{stat.pid}/limits", self.proc)
            if stat.is_zombie or not (limits or read_stat(stat.pid, self.proc)):
                continue
            soft = b"".join(limits.partition(_LOCKS)[2].split(None, 1)[:1])
            age = max(now - stat.born / ticks, 0)
            tag = int(soft) if soft.isdigit() else None
            found.append(ProcessInfo(stat.pid, stat.parent, age, tag, stat.name, stat.is_stopped))
        return found

    def signal(self, pid: int, number: int) -> None:
        # It may have ended, or have been started by sudo.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            if not self.has_namespace:
                # This is the host's own id, and one that was listed a while ago may be a stranger's by now.
                if descends_from(pid, self.first_pid):
                    os.kill(pid, number)
            elif pid > 1:
                process = os.open(str(pid), os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.proc)
                try:
                    linux.pidfd_send_signal(process, number)
                finally:
                    os.close(process)


def children(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # an option of the kernel's build
        return matching(lambda stat: stat.parent == pid)
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [int(word) for thread in threads for word in read(f"/proc/{pid}/task/{thread}/children").split()]


def descendants(pid: int) -> list[int]:
    found: dict[int, None] = {}
    # A process whose parent ends during the walk moves up to `pid`, so look there a second time.
    for _ in range(2):
        waiting = children(pid)
        while waiting:
            if (child := waiting.pop()) not in found:
                found[child] = None
                waiting += children(child)
    return list(found)


def descends_from(pid: int, ancestor: int) -> bool:
    for _ in range(3):  # the chain breaks if a link in it ends while it is being followed
        current = pid
        while current > 1 and (stat := read_stat(current)):
            if (current := stat.parent) == ancestor:
                return True
        if current <= 1 or current == pid:
            break
    return False


def innermost_pid(pid: int) -> int | None:
    """The id that a process has in its own PID namespace."""
    ids = read(f"/proc/{pid}/status").partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
    return int(ids[-1]) if ids else None


def matching(test: Callable[[Stat], bool]) -> list[int]:
    """Among all of the host's processes."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(PermissionError):  # another user's, where /proc is mounted with hidepid
            if (stat := read_stat(int(name))) and test(stat):
                found.append(stat.pid)
    return found
