"""Reading and writing in a folder that commands can change meanwhile. No step follows a link."""

import contextlib
import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_DEPTH = 64
_MAX_ENTRIES = 500_000
_SECOND_NS = 1_000_000_000

Owner = tuple[int, int]


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    mode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode)

    def is_fresh(self) -> bool:
        """Whether another write might leave the same time. Some file systems count in whole seconds."""
        tick = _SECOND_NS // 100 if self.modified % _SECOND_NS else 2 * _SECOND_NS
        return abs(time.time_ns() - self.modified) < tick


@dataclass(slots=True, eq=False)
class File:
    """One version of a file or link."""

    stamp: Stamp
    data: bytes | None
    """The target of a link. None for a file that is only ever copied."""
    fresh: bool = False
    """Its stamp was fresh when it was read."""

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.stamp.mode)


class Tree:
    """Names are relative, with slashes. Every method blocks, and raises OSError."""

    def __init__(self, path: Path, owner: Owner | None = None) -> None:
        """`path` is resolved. What root makes here goes to `owner`, or else to the owner of its folder."""
        self.path = path
        self.owner = owner
        self._root = os.open("/", os.O_RDONLY)
        try:
            for name in path.parts[1:]:
                flags = _FOLDER | getattr(os, "O_PATH", 0)  # a folder on the way may not be listable
                above, self._root = self._root, os.open(name, flags, dir_fd=self._root)
                os.close(above)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._root)

    def in_place(self) -> bool:
        """Whether its path still leads to it. While it is open, its number is not given out again."""
        try:
            return os.path.samestat(os.lstat(self.path), os.fstat(self._root))
        except OSError:
            return False

    def scan(self, skips: Callable[[str], bool]) -> tuple[dict[str, Stamp], dict[str, Stamp]]:
        """The files and links, and the folders. A folder is stamped before it is listed."""
        files: dict[str, Stamp] = {}
        folders: dict[str, Stamp] = {}

        def visit(above: int, name: str, path: str) -> None:
            if path.count("/") > _MAX_DEPTH or len(files) + len(folders) > _MAX_ENTRIES:
                raise OSError(
                    errno.E2BIG, f"it is over {_MAX_DEPTH} deep, or has over {_MAX_ENTRIES:,} files"
                )
            folder = os.open(name, _FOLDER, dir_fd=above)
            try:
                folders[path] = Stamp.of(os.fstat(folder))
                # Folders first: git packs a ref before it removes it, so one of the two is always seen.
                for entry in sorted(os.scandir(folder), key=lambda e: not e.is_dir(follow_symlinks=False)):
                    if skips(inner := f"{path}/{entry.name}" if path else entry.name):
                        continue
                    try:
                        if entry.is_dir(follow_symlinks=False):
                            visit(folder, entry.name, inner)
                        elif entry.is_symlink() or entry.is_file():
                            files[inner] = Stamp.of(entry.stat(follow_symlinks=False))
                    except FileNotFoundError:
                        continue
            finally:
                os.close(folder)

        visit(self._root, ".", "")
        return files, folders

    def look(self, name: str, stamp: Stamp, most: int) -> File:
        """The file as it is now, with its bytes unless they are more than `most`."""
        if stat.S_ISLNK(stamp.mode):
            with self._parent(name) as (folder, last):
                return File(stamp, os.readlink(os.fsencode(last), dir_fd=folder))
        if stamp.size > most:
            return File(stamp, None)
        with self.open(name) as file:
            stamp = Stamp.of(os.fstat(file.fileno()))
            data = file.read(stamp.size) if stamp.size <= most else None
        return File(stamp, data, stamp.is_fresh())

    def open(self, name: str) -> IO[bytes]:
        with self._parent(name) as (folder, last):
            descriptor = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "it is not a regular file")
        return open(descriptor, "rb")

    def write(self, name: str, source: bytes | IO[bytes], like: Stamp, over: File | None) -> File:
        """Put a file in the place of `over`, as git would, with the time and mode of `like`.

        The time matters to an index, which git distrusts for files that are no older than it.
        """
        with self._locked(name, over) as (folder, last, lock), open(lock, "wb", closefd=False) as file:
            file.write(source) if isinstance(source, bytes) else shutil.copyfileobj(source, file)
            file.flush()
            self._hand_over(lock, folder, like.mode & 0o777 | 0o400)
            os.utime(lock, ns=(like.modified, like.modified))
            stamp = Stamp.of(os.fstat(lock))
            os.rename(f"{last}.lock", last, src_dir_fd=folder, dst_dir_fd=folder)
        return File(stamp, source, stamp.is_fresh()) if isinstance(source, bytes) else File(stamp, None)

    def link(self, name: str, target: bytes, over: File | None) -> File:
        with self._locked(name, over) as (folder, last, _):
            if over:
                os.unlink(last, dir_fd=folder)
            os.symlink(target, os.fsencode(last), dir_fd=folder)
            return File(Stamp.of(os.lstat(last, dir_fd=folder)), target)

    def remove(self, name: str, over: File) -> None:
        with self._locked(name, over) as (folder, last, _):
            os.unlink(last, dir_fd=folder)

    def rename(self, name: str, suffix: str) -> None:
        with self._parent(name) as (folder, last):
            os.rename(last, last + suffix, src_dir_fd=folder, dst_dir_fd=folder)

    def make_folder(self, name: str) -> None:
        with self._parent(f"{name}/.", create=True):
            pass

    def remove_folder(self, name: str) -> None:
        with self._parent(name) as (folder, last):
            os.rmdir(last, dir_fd=folder)

    def give_to(self, owner: Owner | None) -> None:
        """Hand all of it over. No command may be running."""
        if owner != self.owner:
            self.owner = owner
            for _, _, names, folder in os.fwalk(".", dir_fd=self._root):
                if owner and os.geteuid() == 0:
                    for name in (".", *names):
                        os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)

    @contextlib.contextmanager
    def _locked(self, name: str, expected: File | None) -> Iterator[tuple[int, str, int]]:
        """Take git's own lock on a file. Raises BlockingIOError if it is taken, or the file has changed."""
        with self._parent(name, create=True) as (folder, last):
            try:
                lock = os.open(f"{last}.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            except FileExistsError:
                raise BlockingIOError(errno.EAGAIN, f"{last}.lock exists") from None
            try:
                try:
                    found = Stamp.of(os.lstat(last, dir_fd=folder))
                except FileNotFoundError:
                    found = None
                if found != (expected.stamp if expected else None):
                    raise BlockingIOError(errno.EAGAIN, "it keeps changing")
                yield folder, last, lock
            finally:
                with contextlib.suppress(FileNotFoundError):
                    if os.path.samestat(os.lstat(f"{last}.lock", dir_fd=folder), os.fstat(lock)):
                        os.unlink(f"{last}.lock", dir_fd=folder)
                os.close(lock)

    @contextlib.contextmanager
    def _parent(self, name: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        *steps, last = name.split("/")
        folder = os.dup(self._root)
        try:
            for step in steps:
                try:
                    inner = os.open(step, _FOLDER, dir_fd=folder)
                except FileNotFoundError:
                    if not create:
                        raise
                    os.mkdir(step, dir_fd=folder)
                    inner = os.open(step, _FOLDER, dir_fd=folder)
                    self._hand_over(inner, folder, stat.S_IMODE(os.fstat(folder).st_mode) | 0o700)
                os.close(folder)
                folder = inner
            yield folder, last
        finally:
            os.close(folder)

    def _hand_over(self, made: int, folder: int, mode: int) -> None:
        if os.geteuid() == 0:
            above = os.fstat(folder)
            os.fchown(made, *(self.owner or (above.st_uid, above.st_gid)))
        elif self.owner:  # safe, since the folders above are ours alone
            mode |= 0o666 | (0o111 if mode & 0o100 else 0)
        os.fchmod(made, mode)
