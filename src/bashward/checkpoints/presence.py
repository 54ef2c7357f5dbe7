"""A small file for each tool, which tells other processes whether it lives and what it was doing."""

import contextlib
import fcntl
import os
from dataclasses import dataclass
from pathlib import Path

from bashward.host import fork

_SIZE = 512
_IDLE, _JOBS, _CALL = b"-", b"j", b"c"


@dataclass(frozen=True, slots=True)
class ToolStatus:
    alive: bool = False
    call: str | None = None
    """The label of the call that is running, or was when the tool died."""
    call_began: float = 0.0
    jobs: bool = False
    time: float = 0.0
    """When it last gave a sign of life."""


class Heartbeat:
    """The file is written in place, and so even when the disk is full."""

    def __init__(self, folder: Path, tool: int) -> None:
        self._file = fork.private(lambda: os.open(path_of(folder, tool), os.O_RDWR | os.O_CREAT, 0o600))
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.idle(jobs=False)

    def in_call(self, label: str, began: float) -> None:
        self._write(b"%b%f %b" % (_CALL, began, label.encode(errors="replace")))

    def idle(self, jobs: bool) -> None:
        self._write(_JOBS if jobs else _IDLE)

    def touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._file)

    def close(self) -> None:
        fork.close(self._file)

    def _write(self, state: bytes) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self._file, state[:_SIZE].ljust(_SIZE, b"\0"), 0)


def path_of(folder: Path, tool: int) -> Path:
    return folder / f"{tool}.tool"


def look_for(folder: Path, tool: int) -> ToolStatus:
    try:
        with path_of(folder, tool).open("rb") as file:
            state, time, alive = file.read().rstrip(b"\0"), os.fstat(file.fileno()).st_mtime, False
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                alive = True
    except FileNotFoundError:
        return ToolStatus()
    if not state.startswith(_CALL):
        return ToolStatus(alive, jobs=state == _JOBS, time=time)
    began, _, label = state[1:].decode(errors="ignore").partition(" ")
    return ToolStatus(alive, label, float(began), time=time)


def settle(folder: Path, tool: int) -> None:
    """What a dead tool left unrecorded is recorded now."""
    with contextlib.suppress(FileNotFoundError), path_of(folder, tool).open("r+b") as file:
        file.write(_IDLE.ljust(_SIZE, b"\0"))
