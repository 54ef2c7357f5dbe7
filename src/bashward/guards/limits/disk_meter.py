"""How much the sandbox's folders have grown.

Measuring them takes a slow walk. But their growth is at most the free space that their file systems have
lost, which takes microseconds to read. So they are walked when that bound passes the limit, and also now and
then, because files that others delete make the bound too low.
"""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from bashward.guards.limits.walk import TooMany, Usage, Walk
from bashward.host.child import python_command

# Read now: bashward may be installed in the workspace, where a command could change the file later.
_SCRIPT = Path(__file__).with_name("walk.py").read_text(encoding="utf-8")
_MOST_ENTRIES_IN_THREAD = 1000
"""A longer walk gets a process of its own, or it would take the interpreter's lock from every call."""
_MOST_ROUTINE_WALKS = 1
_MOST_URGENT_WALKS = 4
_ROUTINE_SECONDS = 1.0
_ROUTINE_REST = 50
"""A routine walk is followed by this many times its own length without one."""


class DiskMeter:
    """`bound` may be asked from any thread; the rest from one at a time."""

    _walkers: ClassVar[set[subprocess.Popen[bytes]]] = set()

    def __init__(self, folders: Iterable[Path], kept: Path | None = None) -> None:
        self._kept = str(kept or "")
        self._argv = python_command(_SCRIPT)
        resolved = {Path(os.path.realpath(folder)) for folder in folders}
        self._roots = sorted(str(path) for path in resolved if resolved.isdisjoint(path.parents))
        self.devices: dict[int, str] = {}
        for path in resolved:
            with contextlib.suppress(OSError):
                self.devices.setdefault(path.stat().st_dev, str(path))
        self._since = time.time_ns()
        self._baseline: int | None = None
        self._first_free = self._free()
        self._reading = (0, self._first_free)
        """The most that growth can have been, and the free space at that time."""
        self._bound_at_start = 0
        self._large = False
        self._walker: subprocess.Popen[bytes] | None = None
        self._started = 0.0
        self._finished = 0.0
        self._length = 0.0

    @property
    def walking(self) -> bool:
        return self._walker is not None

    @property
    def has_baseline(self) -> bool:
        return self._baseline is not None

    @property
    def answers_quickly(self) -> bool:
        return self.has_baseline and self._length < 0.2

    def bound(self) -> int:
        """The most that growth can be now, unless others have freed space since the last `update`."""
        growth, free = self._reading
        return growth + _shrinkage(free, self._free())

    def update(self) -> int:
        growth, before = self._reading
        free = self._free()
        self._reading = (growth + _shrinkage(before, free), free)
        return self._reading[0]

    def due(self, *, urgent: bool) -> bool:
        """Whether the rest since the last walk is over."""
        rest = self._length if urgent else max(_ROUTINE_SECONDS, _ROUTINE_REST * self._length)
        return not self.has_baseline or time.monotonic() >= self._finished + rest

    def measure(self, *, urgent: bool) -> int | None:
        """Start a walk if one is due, or go on with one. Returns the growth of named files when it ends."""
        usage = self._collect() if self._walker else self._start(urgent)
        if usage is None:
            return None
        self._finished = time.monotonic()
        self._length = self._finished - self._started
        if self._baseline is None:
            # Commands do not wait for the first walk, so it leaves out what they have made by then.
            self._baseline = usage.total - usage.new
        growth = usage.total - self._baseline
        if usage.closed:
            growth = max(growth, _shrinkage(self._first_free, self._free()))
        return growth

    def rebase_bound(self, growth: int) -> None:
        """Make the bound a walk's `growth`, plus whatever was written during that walk."""
        bound, free = self._reading
        self._reading = (growth + bound - self._bound_at_start, free)

    def stop(self) -> None:
        if walker := self._walker:
            self._walker = None
            self._walkers.discard(walker)
            with walker:
                walker.kill()

    def _start(self, urgent: bool) -> Usage | None:
        if not self.due(urgent=urgent):
            return None
        self._started = time.monotonic()
        self._bound_at_start = self._reading[0]
        since = 0 if self.has_baseline else self._since
        if not self._large:
            with contextlib.suppress(TooMany):
                usage = Walk(since, _MOST_ENTRIES_IN_THREAD).measure(self._roots, self._kept)
                if not usage.closed:
                    return usage
            self._large = True
        if len(self._walkers) < (_MOST_URGENT_WALKS if urgent else _MOST_ROUTINE_WALKS):
            self._walker = subprocess.Popen(
                [*self._argv, str(since), self._kept, *self._roots],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._walkers.add(self._walker)
        return None

    def _collect(self) -> Usage | None:
        walker = self._walker
        if not walker or not walker.stdout or walker.poll() is None:
            return None
        answer = walker.stdout.read().split()
        self.stop()
        if walker.returncode:
            raise OSError(f"the disk walk ended with status {walker.returncode}")
        return Usage(*map(int, answer))

    def _free(self) -> list[int]:
        free = []
        for path in self.devices.values():
            try:
                space = os.statvfs(path)
                free.append(space.f_bfree * space.f_frsize)
            except OSError:
                free.append(0)
        return free


def _shrinkage(before: list[int], after: list[int]) -> int:
    return sum([old - new for old, new in zip(before, after, strict=True) if old > new])


os.register_at_fork(after_in_child=DiskMeter._walkers.clear)
