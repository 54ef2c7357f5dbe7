"""What is known of one path, and of a difference between two states. Pure."""

import operator
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from bashward.checkpoints.values import Change, ChangeKind

Stamp = tuple[int, int, int, int, int, int, int, int]
"""The first fields of an `Entry`. While it stays the same, so does the content."""
stamp_of = operator.attrgetter(
    "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino", "st_nlink", "st_uid", "st_gid"
)
TOP = "."
"""The workspace's own entry, which its top folder lists."""

# Why a path's content is not kept. These are stored, so they keep their spelling.
LARGE, IGNORED, FULL, UNREADABLE = "large", "ignored", "full", "unreadable"
HIDDEN, GIT, SPECIAL, DEEP = "hidden", "git", "special", "deep"
REASONS = {
    LARGE: "larger than checkpoints.max_file_size",
    IGNORED: "ignored, so checkpoints leave it out",
    FULL: "no room within checkpoints.max_store_size",
    UNREADABLE: "it could not be read",
    HIDDEN: "hidden, so never copied",
    GIT: "git's own records",
    SPECIAL: "a socket or a device",
    DEEP: "nested too deeply",
}


class Entry(NamedTuple):
    mode: int
    size: int
    mtime: int
    ctime: int
    """0 if it was read so soon after a write that another could have got the same time."""
    inode: int
    links: int
    uid: int
    gid: int
    ref: str = ""
    """A file's SHA-256, a link's target, or for what is omitted, some text that changes when it does."""
    omitted: str = ""

    @property
    def is_folder(self) -> bool:
        """A folder whose entries are known."""
        return stat.S_ISDIR(self.mode) and not self.omitted

    @property
    def is_closed_folder(self) -> bool:
        return stat.S_ISDIR(self.mode) and bool(self.omitted)

    @property
    def digest(self) -> str:
        return self.ref if stat.S_ISREG(self.mode) and self.omitted in ("", FULL) else ""


Pair = tuple[Entry | None, Entry | None]
Delta = dict[str, Pair]
"""Each path's entry before and after. None where it does not exist."""


def same(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.mode == other.mode and one.ref == other.ref


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def parents(path: str) -> Iterator[str]:
    """The nearest first, and without the top."""
    while path := path.rpartition("/")[0]:
        yield path


def is_bytecode(path: str) -> bool:
    """Python writes these folders whenever it runs, and they are nobody's work."""
    return split(path)[1] == "__pycache__"


def visible(delta: Mapping[str, Pair]) -> list[Change]:
    """As people want it listed: no folder that its files imply, and of omitted folders only the loss."""
    implied = {parent for path in delta for parent in parents(path)}
    changes = []
    for path, (before, after) in sorted(delta.items()):
        if before and after:
            if not (
                before.omitted == after.omitted == GIT or before.is_closed_folder & after.is_closed_folder
            ):
                changes.append(Change(path, ChangeKind.MODIFIED))
        elif after:
            if path not in implied and not after.is_closed_folder and after.omitted != GIT:
                changes.append(Change(path, ChangeKind.ADDED))
        elif before and path not in implied and not (before.omitted and is_bytecode(path)):
            changes.append(Change(path, ChangeKind.DELETED))
    return changes


def format_paths(paths: Iterable[str], most: int = 5) -> str:
    """A list of paths for a sentence."""
    names = [path if path.isprintable() else ascii(path) for path in paths]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
