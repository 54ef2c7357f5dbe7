"""The workspace's files that have a wanted name, found once and then followed through the watcher."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bashward.files.entries import TOP, join, split
from bashward.files.secret_names import SKIPPED_FOLDERS
from bashward.files.tree import MAX_PATH
from bashward.files.watcher import Hints, Watcher
from bashward.host.pacing import give_way

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
OUR_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
"""Errors that say nothing about the path, which so must not be passed over."""
_CLOCK_TICK_NS = 10_000_000
_PAUSE = 20e-6
"""Without hints: the seconds between two sweeps, for each folder. Checking one takes a quarter of that."""

_Stamp = tuple[int, int] | None


def open_inside(top: Path, path: str) -> int:
    """A descriptor to read a file by. A link is followed only if it ends inside `top`. Raises OSError."""
    end = Path(os.path.realpath(top / path))
    if top not in end.parents:
        raise OSError(errno.EXDEV, "it leads out of the workspace")
    return _open(top, str(end.relative_to(top)), _FILE)


def _open(top: Path, path: str, flags: int) -> int:
    """By descriptors, since a command could put a link in any folder's place meanwhile."""
    descriptor = os.open(top, _FOLDER)
    names = path.split("/") if path else []
    for depth, name in enumerate(names, 1):
        parent = descriptor
        try:
            descriptor = os.open(name, flags if depth == len(names) else _FOLDER, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor


@dataclass(slots=True)
class _Folder:
    stamp: _Stamp
    folders: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)


class FileSearch:
    """Paths are relative to the top. One thread at a time may use it."""

    def __init__(
        self, top: Path, wanted: Callable[[str], bool], *, follow: bool = True, folders: bool = False
    ) -> None:
        """Without `follow`, it is for one `update`, and need not be closed. `folders` finds those too."""
        self.files: dict[str, _Stamp] = {}
        self.locked: set[str] = set()
        """Our user's folders that cannot be listed, and may hold a wanted file. A command can unlock one."""
        self.changed: set[str] = set()
        """Those of `files` and `locked` that have come, changed or gone. The caller clears it."""
        self.activity = 0
        """Goes up whenever anything may have happened to a path that the search `follows`."""
        self._top = top
        self._wanted = wanted
        self._finds_folders = folders
        self._watcher = Watcher(follow)
        self._folders: dict[str, _Folder] = {}
        self._linked: set[str] = set()
        """Those of `files` that can be written under another name, which is then all that a hint gives."""
        self._hints: Hints = {}
        self._unchecked: set[str] = set()
        self._next_sweep = 0.0

    def update(self) -> None:
        """Blocks, unless nothing has changed. If `give_way` stops it, the next call goes on from there."""
        hints = self._watcher.hints()
        self._watcher.seen()
        self.activity += hints != {}
        if hints is not None:
            self._hints |= {path: deep or self._hints.get(path, False) for path, deep in hints.items()}
            self._next_sweep = 0
            if hints:
                self._linked = {path for path in self._linked if path in self.files}
                self._unchecked.update(split(path)[0] for path in self._linked)
        elif time.monotonic() >= self._next_sweep:
            self._unchecked.update(self._folders)
            self._next_sweep = time.monotonic() + _PAUSE * len(self._folders)
        # Nothing tells the watcher that the top itself was replaced.
        if "" not in self._folders or _inode(self._folders[""].stamp) != _inode(self._stamp("")):
            self._unchecked.add("")
            self.activity += 1
        while self._hints:
            give_way()
            self._note(*self._hints.popitem())
        while self._unchecked:
            give_way()
            self._check_folder(self._unchecked.pop())

    def follows(self, path: str) -> bool:
        """Whether the watcher tells of a change to it, wanted or not, and to a folder's list of names."""
        if path in self._folders:
            return path not in self.locked
        parent = split(path)[0]
        return parent in self._folders and parent not in self.locked and not os.path.isdir(self._top / path)

    def close(self) -> None:
        self._watcher.close()

    def _note(self, path: str, deep: bool) -> None:
        path = "" if path == TOP else path
        parent = self._folders.get(split(path)[0])
        if path in self._folders and deep:  # Its number may be that of the folder whose place it took.
            self._forget(path)
        if path in self._folders or (parent and deep and self._is_searched(path)):
            self._unchecked.add(path)
        if parent and path and self._wanted(path):
            self._check_file(path, parent, written=True)

    def _check_file(self, path: str, parent: _Folder, *, written: bool = False) -> None:
        whole = f"{self._top}/{path}"
        if not os.path.lexists(whole) or (os.path.isdir(whole) and not self._finds_folders):
            if path in self.files:
                del self.files[path]
                parent.files.discard(path)
                self.changed.add(path)
        elif (stamp := self._stamp(path, follow=True)) != self.files.get(path, ()) or written:
            self.files[path] = _trusted(stamp)
            parent.files.add(path)
            self.changed.add(path)
            with contextlib.suppress(OSError):
                if stat.S_ISLNK((status := os.lstat(whole)).st_mode) or status.st_nlink > 1:
                    self._linked.add(path)

    def _check_folder(self, path: str) -> None:
        stamp, known = self._stamp(path), self._folders.get(path)
        if known and _inode(known.stamp) != _inode(stamp):
            self._forget(path)
        elif known and known.stamp == stamp:
            for file in list(known.files):
                self._check_file(file, known)
            return
        if (parent := self._folders.get(split(path)[0])) is None and path:
            return
        try:
            names, is_locked = self._list(path), False
        except OSError as error:
            if error.errno in OUR_TROUBLE:
                self._unchecked.add(path)
                raise
            was_clear = path in self._folders and not any(
                f"{each}/".startswith(join(path, "")) for each in (*self.files, *self.locked)
            )
            self._forget(path)
            if not isinstance(error, PermissionError):
                return
            names, is_locked = {}, not was_clear and self._is_ours(path)
        if is_locked != (path in self.locked):
            self.locked ^= {path}
            self.changed.add(path)
        folder = self._folders.setdefault(path, _Folder(stamp))
        folder.stamp = _trusted(stamp)
        if parent and path:
            parent.folders.add(path)
        files = {
            file
            for name, is_folder in names.items()
            if (self._finds_folders or not is_folder) and self._wanted(file := join(path, name))
        }
        for file in files | folder.files:
            self._check_file(file, folder)
        below = {join(path, name) for name, is_folder in names.items() if is_folder}
        self._unchecked.update(filter(self._is_searched, below ^ folder.folders))

    def _list(self, folder: str) -> dict[str, bool]:
        """Each name, with whether it is a folder."""
        descriptor = _open(self._top, folder, _FOLDER)
        try:
            self._watcher.watch(descriptor, folder)
            with os.scandir(descriptor) as entries:
                return {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        finally:
            os.close(descriptor)

    def _forget(self, top: str) -> None:
        """All that is known of a folder which is gone or was replaced."""
        if parent := self._folders.get(split(top)[0]):
            parent.folders.discard(top)
        waiting = [top]
        while waiting:
            if folder := self._folders.pop(path := waiting.pop(), None):
                waiting += folder.folders
                self.changed |= folder.files | (self.locked & {path})
                self.locked.discard(path)
                for file in folder.files:
                    del self.files[file]

    @staticmethod
    def _is_searched(folder: str) -> bool:
        return split(folder)[1] not in SKIPPED_FOLDERS and len(folder) <= MAX_PATH

    def _is_ours(self, path: str) -> bool:
        try:
            return os.lstat(self._top / path).st_uid == os.geteuid()
        except OSError:
            return False

    def _stamp(self, path: str, *, follow: bool = False) -> _Stamp:
        try:
            status = os.stat(f"{self._top}/{path}", follow_symlinks=follow)
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns


def _inode(stamp: _Stamp) -> int | None:
    return stamp[0] if stamp else None


def _trusted(stamp: _Stamp) -> _Stamp:
    """A second change in the same tick of the clock leaves the same stamp, so a new one must not match."""
    return (stamp[0], 0) if stamp and abs(time.time_ns() - stamp[1]) < _CLOCK_TICK_NS else stamp
