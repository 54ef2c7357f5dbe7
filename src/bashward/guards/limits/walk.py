"""How much disk some folders take. Also a script: `walk.py SINCE KEPT FOLDER...` prints a `Usage`.

Commands change these folders while they are walked, so no link is followed, no path is longer than one
name, and one descriptor is held however deep the tree.
"""

import os
import stat
import sys
from collections.abc import Iterable

_LEAST_BYTES = 512
"""What an empty file counts for, since it uses up an inode."""
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_CLONE_NEWUSER = 0x10000000
_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_BTIME = 0x800
_STATX_BTIME_OFFSET = 80


class TooMany(Exception):
    pass


class Usage:
    def __init__(self, total: int = 0, new: int = 0, closed: int = 0) -> None:
        self.total = total
        self.new = new
        """The part of `total` in files made since the given time."""
        self.closed = closed
        """How many of the user's own folders could not be read."""


class Walk:
    def __init__(self, since: int, most_entries: int = sys.maxsize) -> None:
        """`since` is in nanoseconds; with 0, `Usage.new` is not wanted."""
        self._since = since
        self._entries_left = most_entries
        self._linked: set[tuple[int, int]] = set()
        self._usage = Usage()

    def measure(self, roots: Iterable[str], kept: str = "") -> Usage:
        """All of a root in the folder `kept` is new, since commands of the same session have made it."""
        for root in roots:
            total, new = self._usage.total, self._usage.new
            try:
                status = os.lstat(root)
            except OSError:
                continue
            self._count(None, root, status)
            if stat.S_ISDIR(status.st_mode):
                self._tree(root, status)
            if kept and os.path.dirname(root) == kept:
                self._usage.new = new + self._usage.total - total
        return self._usage

    def _tree(self, root: str, status: os.stat_result) -> None:
        if (folder := self._enter(None, root, status)) is None:
            return
        try:
            trail = [(root, status, self._scan(folder))]
            while trail:
                if not (pending := trail[-1][2]):
                    trail.pop()
                    folder = _climb(folder, trail) if trail else folder
                    continue
                name, status = pending.pop()
                if (child := self._enter(folder, name, status)) is None:
                    continue
                if status.st_dev != trail[-1][1].st_dev and os.statvfs(child).f_flag & os.ST_RDONLY:
                    os.close(child)
                    continue
                os.close(folder)
                folder = child
                trail.append((name, status, self._scan(folder)))
        finally:
            os.close(folder)

    def _enter(self, parent: int | None, name: str, status: os.stat_result) -> int | None:
        try:
            return os.open(name, _FOLDER, dir_fd=parent)
        except PermissionError:
            self._note_closed(status)
        except (FileNotFoundError, NotADirectoryError):
            pass
        return None

    def _scan(self, folder: int) -> list[tuple[str, os.stat_result]]:
        """Count a folder's entries, and return those that are folders."""
        folders = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    self._entries_left -= 1
                    if self._entries_left < 0:
                        raise TooMany
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except PermissionError:
                        raise
                    except OSError:
                        continue
                    self._count(folder, entry.name, status)
                    if stat.S_ISDIR(status.st_mode):
                        folders.append((entry.name, status))
        except PermissionError:
            self._note_closed(os.fstat(folder))
        except FileNotFoundError:
            pass
        return folders

    def _count(self, folder: int | None, name: str, status: os.stat_result) -> None:
        if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
            if (status.st_dev, status.st_ino) in self._linked:
                return
            self._linked.add((status.st_dev, status.st_ino))
        size = status.st_blocks * 512 or _LEAST_BYTES
        self._usage.total += size
        if self._since and status.st_ctime_ns >= self._since:
            born = _birth(folder, name)
            if (status.st_mtime_ns if born is None else born) >= self._since:
                self._usage.new += size

    def _note_closed(self, status: os.stat_result) -> None:
        self._usage.closed += status.st_uid == os.geteuid()


def _climb(folder: int, trail: list[tuple[str, os.stat_result, list[tuple[str, os.stat_result]]]]) -> int:
    """Close `folder` and open the last folder of `trail`. If one was moved, the trail is cut there."""
    try:
        parent = os.open("..", _FOLDER, dir_fd=folder)
    except OSError:
        pass
    else:
        os.close(folder)
        folder = parent
        if os.path.samestat(os.fstat(folder), trail[-1][1]):
            return folder
    for depth, (name, _, _) in enumerate(trail):
        try:
            child = os.open(name, _FOLDER, dir_fd=folder)
        except OSError:
            del trail[depth:]
            break
        os.close(folder)
        folder = child
    return folder


def _birth(folder: int | None, name: str) -> int | None:
    """When a file was made, if its file system knows. Renaming an old file, or writing to it, keeps this."""
    import ctypes

    buffer = ctypes.create_string_buffer(256)
    statx = getattr(ctypes.pythonapi, "statx", None)
    if not statx or statx(folder or 0, os.fsencode(name), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer):
        return None
    if not ctypes.c_uint32.from_buffer(buffer).value & _STATX_BTIME:
        return None
    seconds = ctypes.c_int64.from_buffer(buffer, _STATX_BTIME_OFFSET).value
    return seconds * 1_000_000_000 + ctypes.c_uint32.from_buffer(buffer, _STATX_BTIME_OFFSET + 8).value


def _read_own_files_whatever_their_mode() -> None:
    """Gain the right to read the user's own locked folders, which a new user namespace gives."""
    import ctypes

    uid, gid = os.geteuid(), os.getegid()
    if uid == 0 or sys.platform != "linux" or ctypes.CDLL(None).unshare(_CLONE_NEWUSER):
        return
    for name, text in ("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1"):
        try:
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        except OSError:
            return


def _main(since: str, kept: str, *roots: str) -> None:
    usage = Walk(int(since)).measure(roots, kept)
    if usage.closed:
        _read_own_files_whatever_their_mode()
        usage = Walk(int(since)).measure(roots, kept)
    print(usage.total, usage.new, usage.closed)


if __name__ == "__main__":
    _main(*sys.argv[1:])
