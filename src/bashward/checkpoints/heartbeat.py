"""A small file for each open tool, which tells the others whether it lives and what it is doing."""

import contextlib
import fcntl
import os
from dataclasses import dataclass
from pathlib import Path

from bashward.host import fork

_SIZE = 512
_SUFFIX = ".tool"
_IDLE, _JOBS, _CALL, _UNRECORDED = b"-", b"j", b"c", b"u"


@dataclass(frozen=True, slots=True)
class ToolStatus:
    alive: bool
    time: float
    """When the tool last wrote or touched its file."""
    jobs: bool = False
    call: str | None = None
    """The label of a call whose changes are not all recorded."""
    call_began: float = 0.0
    call_ended: bool = False
    """Whether that call ended at `time`, or its tool died."""

    @property
    def was_killed_at_work(self) -> bool:
        return not self.alive and (self.jobs or self.call is not None)


class Heartbeat:
    """The file is written in place, and so even when the disk is full."""

    def __init__(self, folder: Path, tool: str) -> None:
        self._path, self._state = folder / f"{tool}{_SUFFIX}", _IDLE
        self._file = fork.private(lambda: os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.idle(jobs=False)

    def in_call(self, label: str, began: float) -> None:
        self._write(b"%b%r %b" % (_CALL, began, label.encode(errors="replace")))

    def unrecorded(self) -> None:
        """The call has ended, but its changes could not be recorded."""
        self._write(_UNRECORDED + self._state[1:])

    def idle(self, jobs: bool) -> None:
        self._write(_JOBS if jobs else _IDLE)

    def touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._file)

    def close(self) -> None:
        """The file stays if there may be changes to record, so that the next scan knows whose they are."""
        if self._state == _IDLE:
            self._path.unlink(missing_ok=True)
        fork.close(self._file)

    def _write(self, state: bytes) -> None:
        self._state = state
        with contextlib.suppress(OSError):
            os.pwrite(self._file, state[:_SIZE].ljust(_SIZE, b"\0"), 0)


def statuses(folder: Path) -> dict[str, ToolStatus]:
    """The status of each tool that is open, or has died since the last scan."""
    found = {}
    for name in os.listdir(folder):
        if name.endswith(_SUFFIX):
            with contextlib.suppress(FileNotFoundError):
                found[name.removesuffix(_SUFFIX)] = _read(folder / name)
    return found


def has_killed_tool(folder: Path) -> bool:
    """Whether a tool died at work, and no scan has come since."""
    try:
        return any(status.was_killed_at_work for status in statuses(folder).values())
    except OSError:
        return False


def forget(folder: Path, tool: str) -> None:
    """Remove a dead tool's file, once all of its changes are recorded."""
    (folder / f"{tool}{_SUFFIX}").unlink(missing_ok=True)


def _read(path: Path) -> ToolStatus:
    file = fork.private(lambda: os.open(path, os.O_RDONLY))
    try:
        state, time, alive = os.read(file, _SIZE).rstrip(b"\0"), os.fstat(file).st_mtime, False
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            alive = True
    finally:
        fork.close(file)
    began, _, label = state[1:].decode(errors="ignore").partition(" ")
    if state.startswith((_CALL, _UNRECORDED)):
        with contextlib.suppress(ValueError):  # it was read half written
            return ToolStatus(alive, time, False, label, float(began), not alive or state[:1] == _UNRECORDED)
    return ToolStatus(alive, time, jobs=state != _IDLE and bool(state))
