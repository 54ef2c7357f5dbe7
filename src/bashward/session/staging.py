"""The editor's temporary files, and the removal of those whose host or sandbox was killed in mid-write.

Before each write, a record in the state directory names the file. Its writer holds a lock on it, so a record
that can be locked is stale. The record's name is the mark in the names of the temporary files.
"""

import contextlib
import fcntl
import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from bashward.config import state_directory
from bashward.host.workers import cleaner

_VERSION = 1
_MARK = re.compile("[0-9a-f]{16}")
_MOST_COMPARED = 32 << 20


@contextlib.contextmanager
def recorded(file: Path | None, mark: str) -> Iterator[None]:
    """While the helper writes `file`, a path on the host. After an exception the record stays, unlocked."""
    record = _records() / mark
    with contextlib.ExitStack() as stack:
        # A host with no state directory to write to can still edit.
        with contextlib.suppress(OSError):
            if file:
                state_directory().mkdir(0o700, parents=True, exist_ok=True)
                record.parent.mkdir(0o700, exist_ok=True)
                stream = stack.enter_context(open(record, "xb", 0))
                fcntl.flock(stream, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, stream, fcntl.LOCK_UN)  # A forked child may hold a copy.
                stream.write(json.dumps({"version": _VERSION, "file": str(file)}).encode())
        yield
        with contextlib.suppress(OSError):
            record.unlink()


async def remove_leftovers(workspace: Path, notify: Callable[[str], None]) -> None:
    """Of every workspace. A backup that is still needed is kept, and named to the tool that can see it."""
    try:
        marks = list(filter(_MARK.fullmatch, os.listdir(_records())))
    except OSError:
        return
    for mark in marks:
        with contextlib.suppress(OSError, ValueError):
            if notice := await cleaner.run(lambda: _settle(mark, workspace)):  # noqa: B023 (awaited at once)
                notify(notice)


def _records() -> Path:
    return state_directory() / "edits"


def _settle(mark: str, workspace: Path) -> str | None:
    record, notice = _records() / mark, None
    with open(record, "rb") as stream:
        # An empty one may be about to be locked.
        if not os.fstat(stream.fileno()).st_size:
            return None
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        match json.load(stream):
            case {"version": version, "file": str(path)} if version == _VERSION:
                file = Path(path)
            case _:
                return None
        staged, part, backup = (file.with_name(f".bashward-{mark}{end}") for end in ("", ".part", ".old"))
        leftovers = [part, backup, staged]
        if (old := _content(backup)) is not None and _content(file) not in (old, _content(staged)):
            if not file.is_relative_to(workspace):
                return None
            leftovers.remove(backup)
            notice = (
                f"an earlier edit of {file.relative_to(workspace)} was cut short, and may have left it half "
                f"written; its old content is in {backup.relative_to(workspace)}"
            )
        for leftover in leftovers:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                leftover.unlink()
        record.unlink()
    return notice


def _content(path: Path) -> bytes | None:
    """Commands may have put anything in its place."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG(path.lstat().st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
                return stream.read(_MOST_COMPARED)
    return None
