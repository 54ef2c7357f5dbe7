"""The editor's temporary files, and the removal of those whose host or sandbox was killed in mid-write.

Before each write, a record names the file. The record's name is the mark in the temporary files' names.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from bashward.config import state_directory
from bashward.files.records import Fields, Record
from bashward.host.workers import cleaner

_KIND = "edits"
_MOST_COMPARED = 32 << 20


@contextlib.contextmanager
def recorded(file: Path | None, mark: str) -> Iterator[None]:
    """While the editor writes `file`, a path on the host. After an exception the record stays, abandoned."""
    record = None
    # A host with no state directory to write to can still edit.
    with contextlib.suppress(OSError):
        record = Record(_KIND, mark, lambda: {"file": str(file)}) if file else None
    try:
        yield
    except BaseException:
        if record:
            record.abandon()
        raise
    if record:
        with contextlib.suppress(OSError):
            record.leave(lambda mark, fields: True)


async def remove_leftovers(workspace: Path, notify: Callable[[str], None]) -> None:
    """Of every workspace. A backup that is still needed is kept, and named to the tool that can see it."""
    try:
        if not os.listdir(state_directory() / _KIND):
            return
    except OSError:
        return
    notices: list[str] = []

    def remove(mark: str, fields: Fields) -> bool:
        file = Path(fields["file"])
        staged, part, backup = (file.with_name(f".bashward-{mark}{end}") for end in ("", ".part", ".old"))
        leftovers = [part, backup, staged]
        if (old := _content(backup)) is not None and _content(file) not in (old, _content(staged)):
            if not file.is_relative_to(workspace):
                return False
            leftovers.remove(backup)
            notices.append(
                f"an earlier edit of {file.relative_to(workspace)} was cut short, and may have left it half "
                f"written; its old content is in {backup.relative_to(workspace)}"
            )
        for leftover in leftovers:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                leftover.unlink()
        return True

    await cleaner.run(lambda: Record.recover(_KIND, remove))
    for notice in notices:
        notify(notice)


def _content(path: Path) -> bytes | None:
    """Commands may have put anything in its place."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if path.is_file() and not path.is_symlink():
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
                return stream.read(_MOST_COMPARED)
    return None
