"""Processes of the host's own: starting one without a fork, and seeing it end without a thread."""

import asyncio
import contextlib
import fcntl
import os
import resource
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bashward.host import linux, procfs

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_POLL_SECONDS = 0.02
_SPARE_DESCRIPTORS = 256


def find_program(name: str, writable: Iterable[Path] = (), search: Sequence[str] | None = None) -> str | None:
    """`name` on the host's PATH, passing over folders in which a command could have planted it."""
    for folder in os.get_exec_path() if search is None else search:
        found = f"{folder}/{name}"
        if os.path.isabs(folder) and os.access(found, os.X_OK) and os.path.isfile(found):
            places = Path(found), Path(folder).resolve(), Path(found).resolve()
            if not any(place.is_relative_to(root) for root in writable if root.name for place in places):
                return found
    return None


def python_command(source: str, *arguments: str) -> list[str]:
    """Run `source` in this interpreter, bare, and not by way of a venv that may lie in the workspace."""
    interpreter = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    return [interpreter, "-I", "-S", "-c", source, *arguments]


def start_child(
    argv: Sequence[str],
    environment: Mapping[str, str],
    descriptors: Sequence[int],
    *,
    calls_setsid: bool = False,
) -> int:
    """Start `argv` with default signals. `descriptors` become its 0, 1, 2...

    It gets a new process group unless it `calls_setsid`, which a group's leader cannot do. Only some builds
    of Python can make that call for it.
    """
    group: dict[str, Any] = {} if calls_setsid else {"setpgroup": 0}
    with contextlib.ExitStack() as stack:
        actions = []
        for target, descriptor in enumerate(descriptors):
            if descriptor < len(descriptors):  # it would be overwritten before its turn
                descriptor = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, len(descriptors))
                stack.callback(os.close, descriptor)
            actions.append((os.POSIX_SPAWN_DUP2, descriptor, target))
        return os.posix_spawn(
            argv[0],
            list(argv),
            environment,
            file_actions=actions,
            setsigmask=(),
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
            **group,
        )


def make_room_for_descriptors(newest: int) -> None:
    """Raise the soft limit on open files, but only once the host is about to run out."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if newest + _SPARE_DESCRIPTORS > soft and soft < hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2 * soft + _SPARE_DESCRIPTORS), hard))


class ExitWatch:
    """Calls `on_exit` once, when a process of this machine has ended."""

    def __init__(self, pid: int, on_exit: Callable[[], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._pid = pid
        self._on_exit = on_exit
        self._pidfd: int | None = None
        self._timer: asyncio.Handle | None = None
        try:
            self._pidfd = linux.pidfd_open(pid)
        except OSError:  # it is gone already, or the kernel has no pidfds
            self._timer = self._loop.call_soon(self._poll)
        else:
            self._loop.add_reader(self._pidfd, self._fire)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._pidfd is not None:
            self._loop.remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None

    def _poll(self) -> None:
        try:
            running = (stat := procfs.read_stat(self._pid)) is not None and not stat.is_zombie
        except OSError:
            running = True
        if running:
            self._timer = self._loop.call_later(_POLL_SECONDS, self._poll)
        else:
            self._fire()

    def _fire(self) -> None:
        self.cancel()
        self._on_exit()


async def reap(pid: int, patience: float) -> int | None:
    """Wait for a child, and kill it after `patience` seconds or if cancelled. Its status, if known."""
    ended = asyncio.Event()
    watch = ExitWatch(pid, ended.set)
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await ended.wait()
    finally:
        watch.cancel()
        status = None
        # A host that ignores SIGCHLD, or reaps every child itself, leaves nothing to collect.
        with contextlib.suppress(ChildProcessError, ProcessLookupError):
            if not ended.is_set():
                os.kill(pid, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status


async def run_child(
    argv: Sequence[str], environment: Mapping[str, str], stdin: bytes = b"", *, patience: float
) -> tuple[int | None, bytes]:
    """Run a short helper on the host: its status, and what it printed."""
    with tempfile.TemporaryFile(buffering=0) as source, tempfile.TemporaryFile(buffering=0) as sink:
        os.pwrite(source.fileno(), stdin, 0)
        pid = start_child(argv, environment, [source.fileno(), sink.fileno(), sink.fileno()])
        return await reap(pid, patience), os.pread(sink.fileno(), 1 << 16, 0)
