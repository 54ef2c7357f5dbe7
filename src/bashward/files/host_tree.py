"""A workspace on the host. Commands can change it at any moment, so every step goes by descriptor."""

import contextlib
import errno
import functools
import os
import pwd
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from bashward.files.entries import TOP, Stamp, split, stamp_of
from bashward.files.repository import find_repository
from bashward.files.tree import STAGING, Action, Tree, branches
from bashward.files.watcher import Watcher

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OUR_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
"""Any other error in reading is one path's, and must not end a scan."""
_SET_ID = stat.S_ISUID | stat.S_ISGID
_PIECE = 1 << 20
_MOST_REFERENCES = 2000


class HostTree(Tree):
    def __init__(self, top: Path, *, in_use: bool = False, keep_times: bool = False) -> None:
        """`in_use` by an open tool: it is watched, and its owners may be ids that were lent for the time."""
        self._top = top
        self._in_use = in_use
        self._keep_times = keep_times
        self._watcher = Watcher(in_use)
        self._user = os.geteuid()
        self._names: list[str] = []
        self._open: list[int] = []
        """The top, and then a descriptor for each of those names."""
        self._unlocked: dict[int, int] = {}
        """The modes to put back, for folders of ours that a command had locked."""

    def hints(self, thorough: bool) -> dict[str, bool] | None:
        return self._watcher.hints(thorough)

    def seen(self) -> None:
        self._watcher.seen()

    def now(self) -> int:
        return time.time_ns()

    def list(self, folder: str) -> tuple[list[str], list[Stamp]] | None:
        try:
            descriptor = self._enter(folder)
            self._watcher.watch(descriptor, folder)
            names = os.listdir(descriptor)
            try:
                stamps = [stamp_of(os.lstat(name, dir_fd=descriptor)) for name in names]
            except FileNotFoundError:
                found = {name: stamp for name in names if (stamp := _stat(name, descriptor))}
                names, stamps = [*found], [*found.values()]
        except OSError as error:
            if error.errno in _OUR_TROUBLE or not folder:
                raise
            return None
        return names, stamps

    def stat(self, path: str) -> Stamp | None:
        if path == TOP:
            self.rest()
            return stamp_of(os.lstat(self._top))
        folder, name = split(path)
        with _unless_gone():
            return _stat(name, self._enter(folder))
        return None

    def leave_out(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            self._watcher.watch(self._enter(folder), folder, as_one=True)

    def targets(self, links: Iterable[str]) -> dict[str, str]:
        found = {}
        for path in links:
            folder, name = split(path)
            with contextlib.suppress(OSError):
                found[path] = os.readlink(name, dir_fd=self._enter(folder))
        return found

    def read(self, files: Mapping[str, Stamp]) -> Iterator[tuple[str, bytes | None]]:
        for path, stamp in files.items():
            data = None
            with _unless_gone():
                data = self._content(path, stamp[1])
            yield path, data

    def stream(self, path: str) -> Iterator[bytes]:
        descriptor = self._open_file(path)
        try:
            while piece := os.read(descriptor, _PIECE):
                yield piece
        finally:
            os.close(descriptor)

    def small_file(self, path: str) -> bytes:
        with _unless_gone():
            return next(self.stream(path), b"")
        return b""

    def repository(self, path: str) -> dict[str, str]:
        stamp = self.stat(path)
        if stamp and stat.S_ISDIR(stamp[0]):
            return self._records(path, path)
        # A linked worktree keeps its branches elsewhere, where they are read without being watched.
        if path == ".git" and (repository := find_repository(self._top)):
            with contextlib.closing(HostTree(repository.common.parent)) as outside:
                own = repository.checkouts[0].own.relative_to(repository.common.parent)
                return outside._records(repository.common.name, str(own))
        return {}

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

    def close(self) -> None:
        self.rest()
        self._watcher.close()

    def _records(self, common: str, own: str) -> dict[str, str]:
        content = self.small_file
        found = {"HEAD": content(f"{own}/HEAD")[:300].decode(errors="replace").strip()}
        found |= branches(content(f"{common}/packed-refs"))
        waiting = ["hooks", "refs/heads"]
        while waiting and len(found) < _MOST_REFERENCES:
            folder = waiting.pop()
            with _unless_gone():
                descriptor = self._enter(f"{common}/{folder}")
                self._watcher.watch(descriptor, common, as_one=True)
                for name in os.listdir(descriptor):
                    stamp = self.stat(f"{common}/{folder}/{name}")
                    if not stamp or name.endswith((".sample", ".lock")):
                        continue
                    if folder == "hooks":
                        found[f"hooks/{name}"] = f"{stamp[:3]}"
                    elif stat.S_ISDIR(stamp[0]):
                        waiting.append(f"{folder}/{name}")
                    else:
                        text = content(f"{common}/{folder}/{name}")[:300]
                        found[f"{folder}/{name}"] = text.decode(errors="replace").strip()
        if stamp := self.stat(f"{common}/config"):
            found["config"] = f"{stamp[:3]}"
        return found

    def _do(self, action: Action) -> None:
        folder, name = split(action.path)
        if action.kind == "mode":
            assert action.stamp
            self._set_mode(action.path, action.stamp)
        elif action.kind in ("move", "twin"):
            self._from_other(action)
        elif action.kind == "remove":
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self._enter(folder, writing=True))
        elif action.kind == "remove_folder":
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(name, dir_fd=self._enter(folder, writing=True))
        elif action.kind == "remove_tree":
            shutil.rmtree(name, dir_fd=self._enter(folder, writing=True))
        elif action.kind == "folder":
            os.mkdir(name, 0o700, dir_fd=self._enter(folder, writing=True))
        else:
            with self._staged(action.path) as parent:
                self._make(action, parent)

    def _make(self, action: Action, parent: int) -> None:
        assert action.stamp
        if action.kind == "link":
            os.symlink(action.other, STAGING, dir_fd=parent)
            if owner := self._owner(action.stamp, parent):
                os.chown(STAGING, *owner, dir_fd=parent, follow_symlinks=False)
            return
        if action.kind == "pipe":
            os.mkfifo(STAGING, 0o600, dir_fd=parent)
        flags = _FILE if action.kind == "pipe" else os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(STAGING, flags, 0o600, dir_fd=parent)
        try:
            for piece in action.content:
                view = memoryview(piece)
                while view:
                    view = view[os.write(descriptor, view) :]
            self._finish(descriptor, action.stamp, parent)
        finally:
            os.close(descriptor)

    def _from_other(self, action: Action) -> None:
        (source, old), (folder, new) = split(action.other), split(action.path)
        with contextlib.closing(HostTree(self._top)) as second:
            self.rest()
            origin = second._enter(source, writing=action.kind == "move")
            if action.kind == "move":
                os.rename(old, new, src_dir_fd=origin, dst_dir_fd=self._enter(folder, writing=True))
            else:
                with self._staged(action.path) as parent:
                    os.link(old, STAGING, src_dir_fd=origin, dst_dir_fd=parent, follow_symlinks=False)
            self.rest()

    @contextlib.contextmanager
    def _staged(self, path: str) -> Iterator[int]:
        """What is made under the staging name takes the place of `path` whole, or not at all."""
        folder, name = split(path)
        parent = self._enter(folder, writing=True)
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(STAGING, dir_fd=parent)
            yield parent
            os.rename(STAGING, name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(STAGING, dir_fd=parent)
            raise

    def _set_mode(self, path: str, stamp: Stamp) -> None:
        if path == TOP:
            self.rest()
            os.chmod(self._top, stat.S_IMODE(stamp[0]))
            return
        if stat.S_ISDIR(stamp[0]):
            descriptor = self._enter(path)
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
            os.fchown(descriptor, *owner)
        # What a command made must not become a program that runs as somebody else.
        if (owner[0] if owner else self._user) != stamp[6] and not stat.S_ISDIR(stamp[0]):
            mode &= ~_SET_ID
        os.fchmod(descriptor, mode)
        if self._keep_times:
            os.utime(descriptor, ns=(stamp[2], stamp[2]))

    def _owner(self, stamp: Stamp, parent: int) -> tuple[int, int] | None:
        """Root makes files for others, who must still be able to change them."""
        if self._user:
            return None
        if self._in_use or _is_user(stamp[6]):
            return stamp[6], stamp[7]
        status = os.fstat(parent)
        return status.st_uid, status.st_gid

    def _content(self, path: str, size: int) -> bytes:
        descriptor = self._open_file(path)
        try:
            data = os.read(descriptor, size)
            while len(data) < size and (more := os.read(descriptor, size - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)

    def _open_file(self, path: str) -> int:
        folder, name = split(path)
        descriptor, mode = self._unlocking(name, _FILE, self._enter(folder))
        if mode is not None:
            os.fchmod(descriptor, mode)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.ENXIO, "it is no longer a regular file")
        return descriptor

    def _enter(self, folder: str, writing: bool = False) -> int:
        """A descriptor that stays valid until another folder is entered."""
        names = folder.split("/") if folder else []
        if names != self._names or not self._open:
            shared = min(len(names), len(self._names))
            while names[:shared] != self._names[:shared]:
                shared -= 1
            self._leave(shared + 1)
            if not self._open:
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
        if self._user and (status := os.fstat(descriptor)).st_uid == self._user and ~status.st_mode & rights:
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode) | rights)
            self._unlocked.setdefault(descriptor, stat.S_IMODE(status.st_mode))

    def _unlocking(self, name: str, flags: int, parent: int | None) -> tuple[int, int | None]:
        """Open even what a command made unreadable, if it is ours. Also gives the mode to put back."""
        try:
            return os.open(name, flags, dir_fd=parent), None
        except PermissionError:
            if not hasattr(os, "O_PATH"):
                raise
        handle = os.open(name, os.O_PATH | flags & (os.O_NOFOLLOW | os.O_DIRECTORY), dir_fd=parent)
        try:
            mode, itself = stat.S_IMODE(os.fstat(handle).st_mode), f"/proc/self/fd/{handle}"
            os.chmod(itself, mode | 0o400)
            return os.open(itself, flags & ~os.O_NOFOLLOW), mode
        finally:
            os.close(handle)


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
        if error.errno in _OUR_TROUBLE:
            raise


@functools.cache
def _is_user(number: int) -> bool:
    try:
        return bool(pwd.getpwuid(number))
    except KeyError:
        return False
