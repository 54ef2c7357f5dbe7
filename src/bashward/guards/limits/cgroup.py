"""One sandbox's group in one hierarchy: made, joined, read and removed."""

import contextlib
import errno
import functools
import itertools
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from bashward.config.limits import LimitsConfig
from bashward.guards.limits.hierarchy import HOST_LEAF, CgroupParent, bus_socket, read_text
from bashward.host import procfs

_PERIOD_MICROSECONDS = 100_000
ROOM = 4
"""How many processes may start beyond the limit when a shell must be started or saved."""
_SCOPE_SECONDS = 10
_FOREIGN_GRACE_SECONDS = 600
_NAME = re.compile(r"bashward-(?P<namespace>\d+)-(?P<pid>\d+)-(?P<born>\d+)-\d+")
_serials = itertools.count()


class Cgroup:
    """Every method raises OSError, except `remove` and the counters."""

    def __init__(self, parent_group: CgroupParent, limits: LimitsConfig) -> None:
        self.kind = parent_group.kind
        self.controllers = parent_group.controllers - (set() if limits.memory else {"memory"})
        self.parent_group = parent_group
        self._limits = limits
        # The limit is for the commands. The group also holds the sandbox's first process, and on
        # version 1 bubblewrap, which joins through `quick_entry`.
        self._most_tasks = limits.processes + (2 if parent_group.kind == "v1" else 1)
        self._name = f"{_owner()}{next(_serials)}"
        self._directory = parent_group.directory / self._name

    @property
    def quick_entry(self) -> Path | None:
        """A file that a thread joins by writing 0, which spares it the kernel's wait for every CPU."""
        return self._directory / "tasks" if self.kind == "v1" else None

    def make(self) -> None:
        if self.kind == "scope":
            return
        remove_stale(self.parent_group.directory)
        if self.kind == "v2":
            _enable_controllers(self.parent_group)
        self._directory.mkdir()
        if self.kind == "v1":
            self._limit_v1()
        else:
            self._limit_v2()

    def holds(self, pid: int) -> bool:
        return self.kind != "scope" and str(pid) in read_text(self._directory / "cgroup.procs").split()

    def admit(self, pid: int) -> None:
        """Blocks for some milliseconds."""
        if self.kind == "scope":
            self._start_scope(pid)
        else:
            self._write("cgroup.procs", pid)

    def memory_kills(self) -> int:
        return self._count("memory.oom_control" if self.kind == "v1" else "memory.events", "oom_kill")

    def refused_forks(self) -> int:
        return self._count("pids.events", "max")

    def make_room(self, wanted: bool) -> None:
        """Let a few more processes start than there are now, or go back to the limit."""
        most = self._most_tasks
        if wanted:
            most = max(most, int(read_text(self._directory / "pids.current"))) + ROOM
        self._write("pids.max", most)

    def remove(self) -> bool:
        """Whether the group is gone. It cannot be removed while its processes are still exiting."""
        if self.kind != "scope":
            try:
                self._directory.rmdir()
            except OSError as error:
                return error.errno != errno.EBUSY
        return True

    def _limit_v1(self) -> None:
        limits = self._limits
        if "memory" in self.controllers:
            self._write("memory.limit_in_bytes", limits.memory)
            if (self._directory / "memory.memsw.limit_in_bytes").exists():
                self._write("memory.memsw.limit_in_bytes", limits.memory)
            else:
                self._write("memory.swappiness", 0)
            # A group inherits a parent's choice to freeze at the limit instead of killing.
            if "oom_kill_disable 1" in read_text(self._directory / "memory.oom_control"):
                self._write("memory.oom_control", 0)
        if "pids" in self.controllers:
            self._write("pids.max", self._most_tasks)
        if "cpu" in self.controllers:
            try:
                self._write("cpu.cfs_quota_us", round(limits.cpus * _PERIOD_MICROSECONDS))
            except OSError as error:
                # Version 1 refuses a quota above an ancestor's, which then holds in its place.
                if error.errno != errno.EINVAL:
                    raise

    def _limit_v2(self) -> None:
        limits = self._limits
        if "memory" in self.controllers:
            self._write("memory.max", limits.memory)
            if (self._directory / "memory.swap.max").exists():
                self._write("memory.swap.max", 0)
        if "pids" in self.controllers:
            self._write("pids.max", self._most_tasks)
        if "cpu" in self.controllers:
            self._write("cpu.max", f"{round(limits.cpus * _PERIOD_MICROSECONDS)} {_PERIOD_MICROSECONDS}")

    def _start_scope(self, pid: int) -> None:
        """As `systemd-run --scope` does, but for a process that is already there."""
        unit = f"{self._name}.scope"
        request = _scope_request(unit, pid, self._limits, self._most_tasks)
        try:
            answer = subprocess.run(
                [shutil.which("busctl") or "busctl", *request],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_SCOPE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise OSError("systemd did not answer") from None
        if answer.returncode:
            raise OSError(f"systemd refused a scope: {answer.stderr.strip()}")
        deadline = time.monotonic() + _SCOPE_SECONDS
        while not (
            found := re.search(f"^0::/(.*/{re.escape(unit)})$", read_text(f"/proc/{pid}/cgroup"), re.M)
        ):
            if time.monotonic() > deadline:
                raise OSError("systemd did not move the sandbox into its scope")
            time.sleep(0.001)
        self._directory = self.parent_group.directory / found[1]
        # systemd accepts a limit whose controller it lacks, and sets nothing.
        for controller in self.controllers:
            if read_text(self._directory / f"{controller}.max").startswith("max"):
                raise OSError(f"systemd did not set the scope's {controller} limit")

    def _write(self, name: str, value: int | str) -> None:
        _write(self._directory / name, value)

    def _count(self, name: str, key: str) -> int:
        try:
            words = read_text(f"{self._directory}/{name}").split()
            return int(words[words.index(key) + 1])
        except (OSError, ValueError):
            return 0


def _scope_request(unit: str, pid: int, limits: LimitsConfig, most_tasks: int) -> list[str]:
    """busctl's arguments."""
    properties = [
        f"PIDs au 1 {pid}",
        # Without this, systemd stops the whole scope when one process in it runs out of memory.
        "Delegate b true",
        "CollectMode s inactive-or-failed",
        f"TasksMax t {most_tasks}",
        f"CPUQuotaPerSecUSec t {round(limits.cpus * 1_000_000)}",
        *([f"MemoryMax t {limits.memory}", "MemorySwapMax t 0"] if limits.memory else []),
    ]
    return (
        f"--address=unix:path={bus_socket()} call org.freedesktop.systemd1 /org/freedesktop/systemd1 "
        f"org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv)) {unit} fail "
        f"{len(properties)} {' '.join(properties)} 0"
    ).split()


def remove_stale(parent: Path) -> None:
    """Remove the groups of hosts that were killed. The kernel refuses to remove one that has processes."""
    own = _owner()
    for name in os.listdir(parent):
        if name.startswith(own) or not (match := _NAME.fullmatch(name)):
            continue
        with contextlib.suppress(OSError):
            if own.startswith(f"bashward-{match['namespace']}-"):
                stale = _birth(int(match["pid"])) != match["born"]
            else:
                # Its host is in another pid namespace. A live host's group is empty only while it is new.
                stale = time.time() - (parent / name).stat().st_mtime > _FOREIGN_GRACE_SECONDS
            if stale:
                (parent / name).rmdir()


@functools.cache
def _owner() -> str:
    """How the names of this process's groups begin."""
    return f"bashward-{os.stat('/proc/self/ns/pid').st_ino}-{os.getpid()}-{_birth(os.getpid())}-"


os.register_at_fork(after_in_child=_owner.cache_clear)


def _birth(pid: int) -> str | None:
    """When a live process started, which tells it from a later one with the same id."""
    stat = procfs.read_stat(pid)
    return None if stat is None or stat.is_zombie else str(stat.born)


def _enable_controllers(parent_group: CgroupParent) -> None:
    control = parent_group.directory / "cgroup.subtree_control"
    if not (missing := parent_group.controllers - set(read_text(control).split())):
        return
    if (parent_group.directory / "cgroup.type").exists():
        leaf = parent_group.directory / HOST_LEAF
        leaf.mkdir(exist_ok=True)
        _write(leaf / "cgroup.procs", os.getpid())
    _write(control, " ".join(f"+{controller}" for controller in sorted(missing)))


def _write(path: Path, value: int | str) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)
