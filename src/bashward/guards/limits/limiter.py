"""One sandbox's limits, from start to close, each enforced by the best means that this machine has."""

import asyncio
import contextlib
import functools
import math
import os
import random
import re
import resource
import shlex
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from bashward.config import format_size
from bashward.errors import BashwardWarning, ConfigError, SandboxError
from bashward.guards.limits.cgroup import ROOM, Cgroup
from bashward.guards.limits.disk import DiskLimit
from bashward.guards.limits.disk_meter import DiskMeter
from bashward.guards.limits.hierarchy import CgroupParent, find_cgroup_parents
from bashward.guards.limits.memory import shm_size
from bashward.guards.limits.monitor import LimitMonitor
from bashward.guards.limits.procfs import SandboxProcesses
from bashward.host.workers import Worker
from bashward.sandbox.backend import Guard
from bashward.sandbox.protocol import SandboxSpec

_REMOVAL_TRIES = 100
_KINDS = {"v1": "cgroup v1", "v2": "cgroup v2", "scope": "cgroup v2, in a systemd scope"}
_REMEDY = (
    "give bashward a cgroup: log in with a systemd user session (`loginctl enable-linger`), "
    "set Delegate=yes on its service, or run it as root"
)
_CPU_REMEDY = f"{_REMEDY}; before systemd 252, user@.service also needs Delegate=cpu memory pids"
_mover = Worker("bashward-cgroup")


class Limiter:
    """A Monitor. Call `wrap`, start the sandbox, then `attach`; and again after it has died. Linux only."""

    def __init__(self, spec: SandboxSpec, *, namespaces: bool = True) -> None:
        """Without `namespaces` for users and processes, the sandbox must keep itself to `cores`."""
        self._spec = spec
        self._namespaces = namespaces
        self._has_rlimit = namespaces and _counts_processes_by_sandbox()
        self._limits = spec.config.limits
        self._parents = find_cgroup_parents()
        self._cgroups: list[Cgroup] = []
        self._retired: list[Cgroup] = []
        self._made = False
        self._spawning = 0
        self._meter: DiskMeter | None = None
        self._monitor: LimitMonitor | None = None
        self._disk: DiskLimit | None = None
        self._check_cpus()

    @property
    def shm_size(self) -> int:
        return shm_size(self._limits.memory)

    @property
    def prelude(self) -> str:
        """Bash for each process that the sandbox's first process starts. It fails if a limit is not set."""
        steps = ["ulimit -S -c 0"]
        if self._limits.disk:
            steps.append(f"ulimit -f {_within(resource.RLIMIT_FSIZE, self._limits.disk) // 1024}")
        if not self._parent_with("pids") and self._has_rlimit:
            # The sandbox's first process does not count.
            most = self._limits.processes + 1
            steps.append(f"ulimit -u {_within(resource.RLIMIT_NPROC, most + ROOM)}")
            steps.append(f"ulimit -S -u {_within(resource.RLIMIT_NPROC, most)}")
        if self._monitor and self._monitor.memory:
            # The write fails if the monitor, as root, has already given this process a child's higher rank.
            # The monitor corrects that itself, so the failure is no reason not to start.
            rank = self._monitor.memory.shell_rank
            steps.append(f"{{ echo {rank} 2>/dev/null >/proc/self/oom_score_adj || :; }}")
        return " && ".join(steps)

    def describe(self) -> list[str]:
        limits = self._limits
        parts = [
            f"{limits.cpus:g} CPU{'' if limits.cpus == 1 else 's'}",
            f"{limits.processes} processes and threads",
        ]
        if limits.memory:
            parts.insert(0, f"{format_size(limits.memory)} of memory")
        if limits.disk:
            parts.append(f"{format_size(limits.disk)} of new files in the workspace, /tmp and home")
        return [f"Commands and background jobs together may use {', '.join(parts[:-1])} and {parts[-1]}."]

    def guards(self) -> list[Guard]:
        return [self._memory_guard(), self._cpu_guard(), self._process_guard(), self._disk_guard()]

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """Make the cgroups, and return a command that runs `argv`, if possible in them from the start."""
        self._make_cgroups()
        entries = [shlex.quote(str(entry)) for cgroup in self._cgroups if (entry := cgroup.quick_entry)]
        if not entries:
            return list(argv)
        # If a write fails, `attach` finds the sandbox outside the group, and moves it or says why not.
        joins = "".join(f"echo 0 >{entry}; " for entry in entries)
        return ["/bin/sh", "-c", f'{{ {joins}}} 2>/dev/null; exec "$@"', "bashward", *argv]

    async def attach(self, pid: int, *, spawned: Container[int], folders: Iterable[Path] = ()) -> None:
        """Put the limits on a sandbox that is set up and has run nothing yet.

        `pid` is the host's id for its first process, and `spawned` holds the ids, as seen inside, of the
        shell and helpers. `folders` count toward the disk limit, besides the workspace and `sandbox.write`.
        """
        await self._end_monitor()
        if not self._made:
            self._make_cgroups()
        self._made = False
        await self._remove_retired()
        try:
            await self._admit(pid)
            if self._namespaces and (cores := self.cores(pid)):
                os.sched_setaffinity(pid, cores)
            if self._limits.disk and self._meter is None:
                workspace = self._spec.workspace
                writable = [workspace / os.path.expanduser(path) for path in self._spec.config.sandbox.write]
                self._meter = DiskMeter([workspace, *writable, *folders], self._spec.kept)
            processes = SandboxProcesses(pid, spawned, namespace=self._namespaces)
            cgroups = {controller: cgroup for cgroup in self._cgroups for controller in cgroup.controllers}
            self._monitor = LimitMonitor(self._spec, processes, cgroups, has_rlimit=self._has_rlimit)
        except OSError as error:
            raise SandboxError(f"cannot put the limits on the sandbox: {error}") from None
        if self._meter:
            self._disk = DiskLimit(self._spec, self._meter, processes)

    @contextlib.contextmanager
    def making_room(self) -> Iterator[None]:
        """Around a request to the first process, whose fork must succeed even if jobs fill the sandbox."""
        cgroup = self._cgroup("pids")
        self._spawning += 1
        try:
            if cgroup:
                with contextlib.suppress(OSError):  # only if the sandbox is gone, as the request will show
                    cgroup.make_room(True)
            yield
        finally:
            self._spawning -= 1
            if self._disk:
                self._disk.wake()
            if not self._spawning and (cgroup := self._cgroup("pids")):
                with contextlib.suppress(OSError):
                    cgroup.make_room(False)

    async def before_call(self) -> None:
        if self._monitor:
            self._monitor.before_call()
        if self._disk:
            await self._disk.before_call()

    async def after_call(self, failed: bool, tail: str) -> None:
        if self._monitor:
            self._monitor.after_call(failed, tail)
        if self._disk:
            await self._disk.after_call(failed, tail)

    def has_jobs(self) -> bool:
        """Whether anything runs but one shell."""
        return self._monitor is not None and self._monitor.processes.may_run()

    def loss(self) -> str | None:
        """Why the sandbox died, if a limit is the likely cause."""
        if self._monitor and self._monitor.memory and self._monitor.memory.kernel_killed_lately:
            return f"the sandbox ran out of its {format_size(self._limits.memory)} of memory"
        return None

    async def close(self) -> None:
        await self._end_monitor()
        self._retired += self._cgroups
        self._cgroups, self._made = [], False
        await self._remove_retired()

    def _make_cgroups(self) -> None:
        self._retired += self._cgroups
        self._cgroups, self._made = [], True
        for parent_group in list(self._parents):
            cgroup = Cgroup(parent_group, self._limits)
            if cgroup.controllers:
                self._cgroups.append(cgroup)
                try:
                    cgroup.make()
                except OSError as error:
                    self._do_without(cgroup, error)

    async def _admit(self, pid: int) -> None:
        for cgroup in [cgroup for cgroup in self._cgroups if not cgroup.holds(pid)]:
            try:
                await _mover.run(functools.partial(cgroup.admit, pid))
            except OSError as error:
                # Raises if the sandbox has died, which is no fault of the cgroup's.
                os.stat(f"/proc/{pid}/ns/pid")
                self._do_without(cgroup, error)

    def _do_without(self, cgroup: Cgroup, error: OSError) -> None:
        self._parents.remove(cgroup.parent_group)
        self._cgroups.remove(cgroup)
        self._retired.append(cgroup)
        self._check_cpus()
        names = " and ".join(sorted(cgroup.controllers))
        message = f"no cgroup for {names}, so rlimits and watching stand in: {error.strerror or error}"
        warnings.warn(message, BashwardWarning, stacklevel=2)

    async def _end_monitor(self) -> None:
        if disk := self._disk:  # first, since it reads the /proc that the monitor owns
            self._disk = None
            await disk.close()
        if monitor := self._monitor:
            self._monitor = None
            await monitor.close()

    async def _remove_retired(self) -> None:
        for attempt in range(_REMOVAL_TRIES):
            self._retired = [cgroup for cgroup in self._retired if not cgroup.remove()]
            if not self._retired:
                return
            await asyncio.sleep(0.0005 * attempt)

    def _parent_with(self, controller: str) -> CgroupParent | None:
        return next((parent for parent in self._parents if controller in parent.controllers), None)

    def _cgroup(self, controller: str) -> Cgroup | None:
        return next((cgroup for cgroup in self._cgroups if controller in cgroup.controllers), None)

    def _check_cpus(self) -> None:
        if self._limits.cpus < 1 and not self._parent_with("cpu"):
            raise ConfigError(
                f"limits.cpus = {self._limits.cpus:g} cannot be enforced, since less than one CPU needs a "
                f"cgroup. Set it to 1 or more, or {_CPU_REMEDY}"
            )

    def cores(self, seed: int) -> list[int]:
        """Without a CPU cgroup, the cores to pin a sandbox to. `seed` spreads sandboxes over the cores."""
        cores = sorted(os.sched_getaffinity(0))
        if self._parent_with("cpu") or self._limits.cpus >= len(cores):
            return []
        first = random.Random(seed).randrange(len(cores))
        return (cores * 2)[first : first + math.floor(self._limits.cpus)]

    def _memory_guard(self) -> Guard:
        size = format_size(self._limits.memory)
        if not self._limits.memory:
            return Guard("memory", "none", "limits.memory is 0")
        if parent_group := self._parent_with("memory"):
            return Guard("memory", "hard", f"{size}, by {_KINDS[parent_group.kind]}")
        return Guard("memory", "soft", f"{size}, by watching: the largest process is killed", _REMEDY)

    def _cpu_guard(self) -> Guard:
        cpus = self._limits.cpus
        if parent_group := self._parent_with("cpu"):
            return Guard("cpu", "hard", f"{cpus:g}, by {_KINDS[parent_group.kind]}")
        if not self.cores(0):
            is_hard = cpus >= (os.cpu_count() or 1)
            return Guard("cpu", "hard" if is_hard else "soft", f"{cpus:g}: no more are here")
        how = f"{math.floor(cpus)}, by CPU affinity, which a command can undo"
        return Guard("cpu", "soft", how, _CPU_REMEDY)

    def _process_guard(self) -> Guard:
        count = self._limits.processes
        if parent_group := self._parent_with("pids"):
            return Guard("processes", "hard", f"{count}, by {_KINDS[parent_group.kind]}")
        if self._has_rlimit:
            return Guard("processes", "hard", f"{count}, by RLIMIT_NPROC")
        return Guard("processes", "soft", f"{count}, by watching: the newest are killed", _REMEDY)

    def _disk_guard(self) -> Guard:
        if not self._limits.disk:
            return Guard("disk", "none", "limits.disk is 0")
        how = f"{format_size(self._limits.disk)} of growth, by watching; hard for each file, by RLIMIT_FSIZE"
        return Guard("disk", "soft", how, "for a hard limit, put the workspace on a file system with a quota")


def _counts_processes_by_sandbox() -> bool:
    """Before Linux 5.14, RLIMIT_NPROC counts all the user's processes, the desktop's too."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)


def _within(kind: int, wanted: int) -> int:
    """No process can raise the hard limit that it inherits."""
    hard = resource.getrlimit(kind)[1]
    return wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
