"""Reading the process table from a /proc."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass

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


def describe(proc: int, pids: Iterable[int]) -> list[ProcessInfo]:
    """Those of `pids` that are alive. `proc` is an open /proc."""
    found = []
    # One reading of the clock, so that ages can be compared.
    ticks, now = os.sysconf("SC_CLK_TCK"), time.clock_gettime(time.CLOCK_BOOTTIME)
    for pid in pids:
        if not (fields := _stat(f"{pid}/stat", proc)):
            continue
        # A process whose first thread has ended shows as a zombie while the others run.
        if fields[0] in b"ZX" and int(fields[17]) <= 1:
            continue
        if not (limits := read(f"{pid}/limits", proc)) and not _stat(f"{pid}/stat", proc):
            continue
        tag = limits.partition(_LOCKS)[2].split(None, 1)[:1]
        age = now - int(fields[19]) / ticks
        found.append(
            ProcessInfo(pid, int(fields[1]), max(age, 0), int(tag[0]) if tag and tag[0].isdigit() else None)
        )
    return found


def children(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # an option of the kernel's build
        return _matching(1, pid)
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
        while current > 1 and (fields := _stat(f"/proc/{current}/stat")):
            if (current := int(fields[1])) == ancestor:
                return True
        if current <= 1 or current == pid:
            break
    return False


def session_members(leader: int) -> list[int]:
    return _matching(3, leader)


def innermost_pid(pid: int) -> int | None:
    """The id that a process has in its own PID namespace."""
    ids = read(f"/proc/{pid}/status").partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
    return int(ids[-1]) if ids else None


def _stat(path: str, folder: int | None = None) -> list[bytes]:
    """The fields after the name, which may itself hold spaces and brackets."""
    return read(path, folder).rpartition(b") ")[2].split()


def _matching(field: int, value: int) -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            if _stat(f"/proc/{name}/stat")[field : field + 1] == [b"%d" % value]:
                found.append(int(name))
        except PermissionError:  # another user's, where /proc is mounted with hidepid
            continue
    return found
