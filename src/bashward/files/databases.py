"""SQLite databases in the workspace. One is sound only together with its journals, and as a whole."""

import contextlib
import glob
import os
import stat
import subprocess
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from bashward.files.entries import JOURNALS, Stamp
from bashward.files.tree import PIECE, Tree
from bashward.host.child import SYSTEM_PATH

_USUAL_ENDINGS = (".db", ".sqlite", ".sqlite3")
_HEADER = b"SQLite format 3\0"
_SMALLEST_PAGE = 512


def database_of(path: str) -> str:
    """The database that a journal belongs to. Any other path is returned as it is."""
    return next((path.removesuffix(each) for each in JOURNALS if path.endswith(each)), path)


def files_of(database: str) -> list[str]:
    return [database, *(database + each for each in JOURNALS)]


def find_databases(paths: Iterable[str]) -> set[str]:
    return {database_of(path) for path in paths if path.endswith((*JOURNALS, *_USUAL_ENDINGS))}


def is_scratch(path: str) -> bool:
    """Whoever opens a database first builds this file anew, and even readers write it."""
    return path.endswith("-shm")


def has_whole_pages(stamp: Stamp) -> bool:
    """Whether a file has the size of a database or its `-shm`. Few other files do."""
    return stat.S_ISREG(stamp[0]) and stamp[1] > 0 and stamp[1] % _SMALLEST_PAGE == 0


def is_database(tree: Tree, path: str) -> bool:
    with contextlib.suppress(OSError):
        if (stamp := tree.stat(path)) and has_whole_pages(stamp):
            return next(tree.stream(path), b"").startswith(_HEADER)
    return False


def locked_inodes() -> set[int]:
    """The files on which any process holds a record lock, as on an open database with a WAL."""
    try:
        rows = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    except OSError:
        return set()
    locks = (row for row in rows if row[1] in ("POSIX", "OFDLCK"))
    return {int(row[5].rpartition(":")[2]) for row in locks}


def inodes_open_here() -> set[int]:
    """The files that this process has open, and so may have locked. `/proc/locks` takes 10 ms to read."""
    found = set()
    for descriptor in glob.glob("*", root_dir="/dev/fd"):
        with contextlib.suppress(OSError):
            found.add(os.fstat(int(descriptor)).st_ino)
    return found


def open_inodes(names: Collection[str]) -> set[int]:
    """The inodes of the open files with these base names, in the processes that this user may inspect."""
    found = set()
    for descriptor in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.path.basename(os.readlink(descriptor)) in names:
                found.add(os.stat(descriptor).st_ino)
    return found


def read_in_child(path: Path, stamp: Stamp) -> Iterator[bytes]:
    """Read a file that this process may have locked. Closing a descriptor of it here would drop the locks."""
    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)  # the one kind of descriptor that does not
    try:
        if (status := os.fstat(handle)).st_ino != stamp[4] or status.st_mode != stamp[0]:
            raise FileNotFoundError(path)
        argv, environment = ["cat", f"/proc/self/fd/{handle}"], {"PATH": SYSTEM_PATH}
        with subprocess.Popen(
            argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, pass_fds=[handle], env=environment
        ) as child:
            assert child.stdout
            while piece := child.stdout.read(PIECE):
                yield piece
        if child.returncode:
            raise PermissionError(path)
    finally:
        os.close(handle)
