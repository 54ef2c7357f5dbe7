"""What is known of one path, and of a difference between two states. Pure."""

import operator
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from bashward.checkpoints.values import Change, ChangeKind

Stamp = tuple[int, int, int, int, int, int, int, int]
"""The first eight fields of an `Entry`, from `lstat`. A file with the same stamp has the same content."""
stamp_of = operator.attrgetter(
    "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino", "st_nlink", "st_uid", "st_gid"
)
TOP = "."
"""The path of the workspace's top folder, where that needs an entry of its own."""

# Why a path's content is not kept. These are stored, so they keep their spelling.
LARGE, IGNORED, FULL, UNREADABLE = "large", "ignored", "full", "unreadable"
HIDDEN, GIT, SPECIAL, DEEP, UNSAFE = "hidden", "git", "special", "deep", "unsafe"
REASONS = {
    LARGE: "larger than checkpoints.max_file_size",
    IGNORED: "it can be built again, or checkpoints.ignore names it",
    FULL: "no room within checkpoints.max_store_size, or on the disk",
    UNREADABLE: "it could not be read",
    HIDDEN: "hidden, so never copied",
    GIT: "git's own records",
    SPECIAL: "a socket or a device",
    UNSAFE: "a command may have written it, and git would run it",
    DEEP: "nested too deeply",
}
NOT_KEPT = (LARGE, FULL, UNREADABLE)
"""The reasons for which a file is left out though it may be somebody's only copy."""

# An entry's role, if it is no ordinary file. These are stored too.
IN_GIT, SECRET = "git", "secret"
BORROWED = "g"
"""The prefix of a `ref` that names a git object, for a file whose content is left in the repository."""
JOURNALS = ("-wal", "-shm", "-journal")
"""The endings of the files that SQLite keeps beside a database."""
_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_SECOND = 1_000_000_000


class Entry(NamedTuple):
    mode: int
    size: int
    mtime: int
    ctime: int
    """0 if the file was read so soon after a write that a second write could get the same time."""
    inode: int
    links: int
    uid: int
    gid: int
    ref: str = ""
    """A file's SHA-256, a link's target, or the `identity` of an omitted path."""
    omitted: str = ""
    role: str = ""

    @property
    def is_folder(self) -> bool:
        """A folder whose entries are known."""
        return stat.S_ISDIR(self.mode) and not self.omitted

    @property
    def is_closed_folder(self) -> bool:
        return stat.S_ISDIR(self.mode) and bool(self.omitted)

    @property
    def is_kept(self) -> bool:
        """A file whose content is in the store, or is borrowed from git."""
        return stat.S_ISREG(self.mode) and not self.omitted

    @property
    def is_borrowed(self) -> bool:
        return self.is_kept and self.ref.startswith(BORROWED)

    @property
    def digest(self) -> str:
        """The key of the content in the store. In the `ref` of git's index, a commit's id follows it."""
        return self.ref.partition(" ")[0] if self.is_kept and not self.is_borrowed else ""


Pair = tuple[Entry | None, Entry | None]
Delta = dict[str, Pair]
"""Each path's entry before and after. None where it does not exist."""


def same(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.mode != other.mode:
        return False
    if one.omitted == other.omitted and one.is_borrowed == other.is_borrowed:
        return one.ref == other.ref
    # They are kept in different ways, so only their stamps can be compared.
    return one.inode == other.inode and (stat.S_ISDIR(one.mode) or one[1:3] == other[1:3])


def is_unchanged(now: Stamp | None, then: Stamp | None) -> bool:
    """Whether a path has the same file with the same content. A new owner or hard link is no change."""
    return (now and now[:3] + now[4:5]) == (then and then[:3] + then[4:5])


def identity(stamp: Stamp) -> str:
    """The `ref` of an omitted path: it changes with the content, but not with a move or a new owner."""
    return f"{stamp[4]} {stamp[1]} {stamp[2]}"


def is_young(changed: int, now: int) -> bool:
    """Whether a later write could get the same time. Some file systems keep only every other second."""
    return changed > now - (_SECOND // 40 if changed % _SECOND else 3 * _SECOND)


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def parents(path: str) -> Iterator[str]:
    """The folders above a path, the nearest first, without the top."""
    while path := path.rpartition("/")[0]:
        yield path


def is_cache(path: str) -> bool:
    """Python and its tools write these folders whenever they run, and they are nobody's work."""
    return split(path)[1] in _CACHES


def is_git_state(path: str) -> bool:
    """Whether the path stands for a part of git's state, such as a branch, and not for a file."""
    return path.startswith("/")


def is_in_git(before: Entry | None, after: Entry | None) -> bool:
    return any(entry and (entry.role == IN_GIT or entry.omitted == GIT) for entry in (before, after))


def visible(delta: Mapping[str, Pair]) -> list[Change]:
    """The changes to show to people. A folder is listed only if it is empty, or was omitted and is gone."""
    implied = {parent for path in delta for parent in parents(path)}
    changes = []
    for path, (before, after) in sorted(delta.items()):
        if is_in_git(before, after):
            if before and not after and split(path)[1] == ".git":
                changes.append(Change(path, ChangeKind.DELETED))
        elif before and after:
            if not (same(before, after) or before.is_closed_folder & after.is_closed_folder):
                changes.append(Change(path, ChangeKind.MODIFIED))
        elif after:
            if path not in implied and not after.is_closed_folder:
                changes.append(Change(path, ChangeKind.ADDED))
        elif before and path not in implied and not (before.omitted and is_cache(path)):
            changes.append(Change(path, ChangeKind.DELETED))
    return changes


def format_paths(paths: Iterable[str], most: int = 5) -> str:
    """A list of paths for a sentence."""
    names = [path if path.isprintable() else ascii(path) for path in paths]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def by_reason(reasons: Mapping[str, str]) -> list[str]:
    """Paths with their reasons, as one phrase for each reason, such as "a, b (it could not be read)"."""
    return [
        f"{format_paths(sorted(path for path in reasons if reasons[path] == why))} ({why})"
        for why in dict.fromkeys(reasons[path] for path in sorted(reasons))
    ]


def with_reasons(reasons: Mapping[str, str]) -> str:
    return "; ".join(by_reason(reasons))
