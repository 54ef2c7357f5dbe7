"""The log on disk: opening it safely, finding the end of its chain, and its rotated files."""

import codecs
import os
import stat
from pathlib import Path
from typing import NamedTuple

from bashward.audit import chain
from bashward.audit.chain import ChainPosition, Fragment
from bashward.errors import AuditError

_BLOCK = 1 << 20
_APPEND = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Tail(NamedTuple):
    link: ChainPosition | None
    """The position of the last whole record, if there is one."""
    fragment: Fragment | None
    """What follows that record, if anything but line breaks does."""
    ends_line: bool


def open_log(path: Path) -> tuple[int, os.stat_result]:
    """Open or create the log. Whoever could write to its folder may have left anything at that name."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except FileExistsError as error:
        raise AuditError(f"cannot write the audit log {path}: {error.filename} is not a folder") from None
    # One look, since a rotation between two would make the log seem to be neither absent nor a file.
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        mode = stat.S_IFREG
    if stat.S_ISLNK(mode):
        raise AuditError(f"the audit log {path} is a symbolic link; set audit.path to the file itself")
    if not stat.S_ISREG(mode):
        raise AuditError(
            f"the audit log {path} is not a regular file; "
            "set audit.path to a file, or audit.enabled to false to keep no log"
        )
    descriptor = os.open(path, _APPEND, 0o600)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
            raise AuditError(f"the audit log {path} is not a file of this user's; choose another audit.path")
        if not _holds_a_log(descriptor, status.st_size):
            raise AuditError(f"{path} is not an audit log; move it away, or choose another audit.path")
        if stat.S_IMODE(status.st_mode) != 0o600:
            os.fchmod(descriptor, 0o600)
            status = os.fstat(descriptor)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor, status


def _holds_a_log(descriptor: int, size: int) -> bool:
    beginning = os.pread(descriptor, 64, 0).removeprefix(codecs.BOM_UTF8).lstrip()
    ending = os.pread(descriptor, chain.ENDING_BYTES, max(0, size - chain.ENDING_BYTES))
    return chain.begins_like_a_record(beginning) or chain.has_ending(ending)


def read_tail(descriptor: int, size: int) -> Tail:
    """Where the chain ends in a file of `size` bytes. One small read, unless a write was torn."""
    last = os.pread(descriptor, chain.ENDING_BYTES, max(0, size - chain.ENDING_BYTES))
    found = chain.last_link(last, len(last))
    if found and last[found[1] :] == b"\n":
        return Tail(found[0], None, True)

    link, end = None, 0
    for stop in range(size, 0, -_BLOCK):
        start = max(0, stop - _BLOCK)
        block = os.pread(descriptor, stop - start + chain.ENDING_BYTES, start)
        if found := chain.last_link(block, stop - start):
            link, end = found[0], start + found[1]
            break
    fragment = Fragment()
    for start in range(end, size, _BLOCK):
        fragment.add(os.pread(descriptor, _BLOCK, start))
    return Tail(link, fragment if fragment.size else None, not last or last.endswith(b"\n"))


def rotation_folder(path: Path) -> Path:
    """Rotated files share a folder, so that a sandbox can hide those that do not exist yet."""
    return Path(f"{path}.rotated")


def rotated_files(path: Path) -> list[Path]:
    """Oldest first."""
    files = rotation_folder(path).glob("*.jsonl")
    return sorted((file for file in files if file.stem.isdecimal()), key=lambda file: int(file.stem))


def last_rotated_link(path: Path) -> ChainPosition | None:
    if not (files := rotated_files(path)):
        return None
    descriptor = os.open(files[-1], os.O_RDONLY | os.O_NONBLOCK)
    try:
        return read_tail(descriptor, os.fstat(descriptor).st_size).link
    finally:
        os.close(descriptor)


def make_rotation_folder(path: Path) -> Path:
    folder = rotation_folder(path)
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
        raise AuditError(f"{folder} is a symbolic link or another user's; rotated logs cannot go there")
    return folder


def rotate(path: Path, keep: int) -> None:
    """Move the log away, with its lock held. Whoever next finds it empty carries the chain over."""
    folder = make_rotation_folder(path)
    older = rotated_files(path)
    number = int(older[-1].stem) + 1 if older else 1
    path.rename(folder / f"{number:06}.jsonl")
    if keep:
        for file in older[: max(0, len(older) + 1 - keep)]:
            file.unlink(missing_ok=True)
