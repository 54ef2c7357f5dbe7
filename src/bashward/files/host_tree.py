"""A workspace on the host. Commands can change it at any moment, so every step goes by descriptor."""

import contextlib
import errno
import functools
import io
import os
import pwd
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from bashward.files.databases import has_whole_pages, inodes_open_here, read_in_child
from bashward.files.entries import TOP, Stamp, is_unchanged, split, stamp_of
from bashward.files.tree import NEWER, PIECE, STAGING, ZEROS, Action, Tree
from bashward.files.watcher import Watcher

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
"""These errors say nothing about a path, and so end a scan. Any other costs only the path that had it."""
_SET_ID = stat.S_ISUID | stat.S_ISGID
_BLOCK = bytes(4096)
_PASSING = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
"""Opens a folder that may be entered but not listed."""


class HostTree(Tree):
    def __init__(
        self,
        top: Path,
        *,
        watched: bool = False,
        keep_times: bool = False,
        keep_owners: bool = False,
        strict: bool = False,
        staging: str = STAGING,
    ) -> None:
        """With `keep_owners`, root gives a file its recorded owner even if no account has that id.

        In a `strict` tree nothing is unlocked, and `top` must be resolved: no link on the way is followed.
        Two trees that may write to one folder at the same time need different `staging` names.
        """
        self._top, self._strict, self._staging = top, strict, staging
        self._keep_owners = keep_owners
        self._keep_times = keep_times
        self._watcher = Watcher(watched)
        self._user = os.geteuid()
        self._names: list[str] = []
        self._open: list[int] = []
        """The descriptors of the top, and of each folder in `_names`."""
        self._unlocked: dict[int, int] = {}
        """By descriptor: the mode to put back on a folder that a command had locked."""
        self._open_inodes: set[int] | None = None

    def hints(self, thorough: bool) -> dict[str, bool] | None:
        return self._watcher.hints(thorough)

    def seen(self) -> None:
        self._watcher.seen()

    def now(self) -> int:
        return time.time_ns()

    def list(self, folder: str) -> tuple[list[str], list[Stamp]] | None:
        try:
            descriptor = self.enter(folder)
            self._watcher.watch(descriptor, folder)
            names = _names_in(self._top) if self._strict and not folder else os.listdir(descriptor)
            found = {name: stamp for name in names if (stamp := _stat(name, descriptor))}
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES or not folder:
                raise
            return None
        return [*found], [*found.values()]

    def stat(self, path: str) -> Stamp | None:
        if path == TOP:
            self.rest()
            return stamp_of(os.lstat(self._top))
        folder, name = split(path)
        with _unless_gone():
            return _stat(name, self.enter(folder))
        return None

    def leave_out(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            self._watcher.watch(self.enter(folder), folder, as_one=True)

    def targets(self, links: Iterable[str]) -> dict[str, str]:
        found = {}
        for path in links:
            folder, name = split(path)
            with contextlib.suppress(OSError):
                found[path] = os.readlink(name, dir_fd=self.enter(folder))
        return found

    def read(self, files: Mapping[str, Stamp], slack: int = 0) -> Iterator[tuple[str, bytes | None]]:
        for path, stamp in files.items():
            data = None
            with _unless_gone():
                size = stamp[1] + slack
                if has_whole_pages(stamp) and self._open_here(path):
                    data = b"".join(self.stream(path))[:size]
                else:
                    with open(self._open_file(path), "rb", io.DEFAULT_BUFFER_SIZE) as file:
                        data = file.read(size)
            yield path, data

    def stream(self, path: str) -> Iterator[bytes]:
        if stamp := self._open_here(path):
            yield from read_in_child(self._top / path, stamp)
            return
        with open(self._open_file(path), "rb") as file:
            offset = 0
            while piece := ZEROS if _is_hole(file, offset) else file.read(PIECE):
                yield piece
                offset += len(piece)

    def apply(self, actions: Iterable[Action]) -> dict[str, str]:
        failed = {}
        try:
            for action in actions:
                try:
                    self._do(action)
                except OSError as error:
                    if error.errno in _NO_ROOM:
                        raise
                    failed[action.path] = str(error.strerror or error)
        finally:
            self.rest()
        return failed

    def rest(self) -> None:
        self._leave(0)
        self._open_inodes = None

    def close(self) -> None:
        self.rest()
        self._watcher.close()

    def _do(self, action: Action) -> None:
        folder, name = split(action.path)
        self._check_expected(action)
        if action.kind == "mode":
            assert action.stamp
            self._set_mode(action.path, action.stamp)
        elif action.kind in ("move", "hard_link"):
            self._from_other(action)
        elif action.kind == "remove":
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self.enter(folder, writing=True))
        elif action.kind == "remove_folder":
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(name, dir_fd=self.enter(folder, writing=True))
        elif action.kind == "remove_tree":
            shutil.rmtree(name, dir_fd=self.enter(folder, writing=True))
        elif action.kind == "folder":
            os.mkdir(name, 0o700, dir_fd=self.enter(folder, writing=True))
        else:
            with self._staged(action) as parent:
                self._make(action, parent)

    def _check_expected(self, action: Action) -> None:
        if action.expects == "anything" or action.kind == "mode":
            return
        if not is_unchanged(now := self.stat(action.path), action.expects) and (
            now or action.kind != "remove"
        ):
            raise OSError(errno.EEXIST, NEWER)

    def _make(self, action: Action, parent: int) -> None:
        assert action.stamp
        if action.kind == "link":
            os.symlink(action.other, self._staging, dir_fd=parent)
            if owner := self._owner(action.stamp, parent):
                with contextlib.suppress(PermissionError):
                    os.chown(self._staging, *owner, dir_fd=parent, follow_symlinks=False)
            return
        if action.kind == "pipe":
            os.mkfifo(self._staging, 0o600, dir_fd=parent)
        flags = _FILE if action.kind == "pipe" else os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(self._staging, flags, 0o600, dir_fd=parent)
        try:
            _write_sparsely(descriptor, action.content)
            self._finish(descriptor, action.stamp, parent)
        finally:
            os.close(descriptor)

    def _from_other(self, action: Action) -> None:
        (source, old), (folder, new) = split(action.other), split(action.path)
        with contextlib.closing(HostTree(self._top)) as second:
            self.rest()
            origin = second.enter(source, writing=action.kind == "move")
            if action.kind == "move":
                os.rename(old, new, src_dir_fd=origin, dst_dir_fd=self.enter(folder, writing=True))
            else:
                with self._staged(action) as parent:
                    os.link(old, self._staging, src_dir_fd=origin, dst_dir_fd=parent, follow_symlinks=False)
            self.rest()

    @contextlib.contextmanager
    def _staged(self, action: Action) -> Iterator[int]:
        """What is made under the staging name replaces the action's path whole, or not at all."""
        folder, name = split(action.path)
        parent = self.enter(folder, writing=True)
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._staging, dir_fd=parent)
            yield parent
            self._check_expected(action)  # again, since the user may save while a large file is written
            os.rename(self._staging, name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(self._staging, dir_fd=parent)
            raise

    def _set_mode(self, path: str, stamp: Stamp) -> None:
        if path == TOP:
            self.rest()
            os.chmod(self._top, stat.S_IMODE(stamp[0]))
            return
        if stat.S_ISDIR(stamp[0]):
            descriptor = self.enter(path)
            self._unlocked.pop(descriptor, None)
            self._finish(descriptor, stamp, self._open[-2])
            self._leave(len(self._open) - 1)
            return
        descriptor = self._open_file(path)
        try:
            os.fchmod(descriptor, stat.S_IMODE(stamp[0]) & ~_SET_ID)
        finally:
            os.close(descriptor)

    def _finish(self, descriptor: int, stamp: Stamp, parent: int) -> None:
        mode = stat.S_IMODE(stamp[0])
        if owner := self._owner(stamp, parent):
            with contextlib.suppress(PermissionError):  # root has no say on some network file systems
                os.fchown(descriptor, *owner)
        # What a command made must not become a program that runs as somebody else.
        if mode & _SET_ID and os.fstat(descriptor).st_uid != stamp[6] and not stat.S_ISDIR(stamp[0]):
            mode &= ~_SET_ID
        os.fchmod(descriptor, mode)
        if self._keep_times:
            os.utime(descriptor, ns=(stamp[2], stamp[2]))

    def _owner(self, stamp: Stamp, parent: int) -> tuple[int, int] | None:
        """The owner that root gives a new file, so that the user can still change it. None for others."""
        if self._user:
            return None
        if self._keep_owners or _is_user(stamp[6]):
            return stamp[6], stamp[7]
        status = os.fstat(parent)
        return status.st_uid, status.st_gid

    def _open_here(self, path: str) -> Stamp | None:
        """The file's stamp, if it may be a database on which this very process holds a lock."""
        if not ((stamp := self.stat(path)) and has_whole_pages(stamp)):
            return None
        if self._open_inodes is None:
            self._open_inodes = inodes_open_here()
        return stamp if stamp[4] in self._open_inodes else None

    def _open_file(self, path: str) -> int:
        folder, name = split(path)
        descriptor, mode = self._unlocking(name, _FILE, self.enter(folder))
        if mode is not None:
            os.fchmod(descriptor, mode)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.ENXIO, "it is no longer a regular file")
        return descriptor

    def enter(self, folder: str, writing: bool = False) -> int:
        """A descriptor that stays valid until another folder is entered."""
        names = folder.split("/") if folder else []
        if names != self._names or not self._open:
            shared = min(len(names), len(self._names))
            while names[:shared] != self._names[:shared]:
                shared -= 1
            self._leave(shared + 1)
            if not self._open and self._strict:
                self._open.append(open_folder(self._top))
            elif not self._open:
                self._push(str(self._top), None)
            for name in names[shared:]:
                self._push(name, self._open[-1])
                self._names.append(name)
        if writing:
            self._allow(self._open[-1], 0o700)
        return self._open[-1]

    def _push(self, name: str, parent: int | None) -> None:
        descriptor, mode = self._unlocking(name, _FOLDER, parent)
        self._open.append(descriptor)
        if mode is not None:
            self._unlocked[descriptor] = mode
        self._allow(descriptor, 0o500)

    def _leave(self, depth: int) -> None:
        while len(self._open) > depth:
            descriptor = self._open.pop()
            if descriptor in self._unlocked:
                with contextlib.suppress(OSError):
                    os.fchmod(descriptor, self._unlocked.pop(descriptor))
            os.close(descriptor)
        del self._names[max(depth - 1, 0) :]

    def _allow(self, descriptor: int, rights: int) -> None:
        if self._strict or not self._user:
            return
        if (status := os.fstat(descriptor)).st_uid == self._user and ~status.st_mode & rights:
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode) | rights)
            self._unlocked.setdefault(descriptor, stat.S_IMODE(status.st_mode))

    def _unlocking(self, name: str, flags: int, parent: int | None) -> tuple[int, int | None]:
        """Open the user's own path even if a command made it unreadable. Also returns the mode to restore."""
        try:
            return os.open(name, flags, dir_fd=parent), None
        except PermissionError:
            if self._strict or not hasattr(os, "O_PATH"):
                raise
        handle = os.open(name, os.O_PATH | flags & (os.O_NOFOLLOW | os.O_DIRECTORY), dir_fd=parent)
        try:
            mode, itself = stat.S_IMODE(os.fstat(handle).st_mode), f"/proc/self/fd/{handle}"
            os.chmod(itself, mode | 0o400)
            return os.open(itself, flags & ~os.O_NOFOLLOW), mode
        finally:
            os.close(handle)


def open_folder(folder: Path, *, create: bool = False) -> int:
    """A descriptor to pass as `dir_fd`, for a resolved path. A link on the way is an error."""
    descriptor = os.open("/", _PASSING)
    for name in folder.parts[1:]:
        parent = descriptor
        try:
            if create and not _stat(name, parent):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
            descriptor = os.open(name, _PASSING, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor


def open_to_list(folder: Path) -> int:
    """As `open_folder`. It raises PermissionError unless the folder may be both listed and entered."""
    passed = open_folder(folder)
    try:
        return os.open(".", _FOLDER, dir_fd=passed)
    finally:
        os.close(passed)


def _names_in(folder: Path) -> list[str]:
    descriptor = open_to_list(folder)
    try:
        return os.listdir(descriptor)
    finally:
        os.close(descriptor)


def _is_hole(file: BinaryIO, offset: int) -> bool:
    """Whether the piece at `offset` has no data at all. If it has some, the file is left at `offset`."""
    if (size := os.fstat(file.fileno()).st_size) < offset + PIECE:
        data = offset
    else:
        try:
            data = file.seek(offset, os.SEEK_DATA)
        except OSError as error:
            data = size if error.errno == errno.ENXIO else offset
    if data < offset + PIECE and file.tell() != offset:
        file.seek(offset)
    return data >= offset + PIECE


def _write_sparsely(descriptor: int, pieces: Iterable[bytes]) -> None:
    size, has_holes = 0, False
    for piece in pieces:
        step = len(_BLOCK) if piece is not ZEROS and _BLOCK in piece else len(piece) or 1
        for at in range(0, len(piece), step):
            if (run := piece[at : at + step]) is ZEROS or run == _BLOCK:
                has_holes = True
                continue
            done = 0
            while done < len(run):
                done += os.pwrite(descriptor, memoryview(run)[done:], size + at + done)
        size += len(piece)
    if has_holes:
        os.ftruncate(descriptor, size)


def _stat(name: str, folder: int) -> Stamp | None:
    try:
        return stamp_of(os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in OUT_OF_RESOURCES:
            raise


@functools.cache
def _is_user(number: int) -> bool:
    try:
        return bool(pwd.getpwuid(number))
    except KeyError:
        return False
