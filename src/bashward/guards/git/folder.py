"""Files by name: in a folder that others change meanwhile, and in one that only we write."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from bashward.files.entries import TOP
from bashward.files.watcher import Watcher
from bashward.guards.git.layout import is_always_there
from bashward.host import fork

Owner = tuple[int, int]
"""A user id and a group id."""

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_DEPTH = 64
_MAX_FILES = 2_000_000
_MAX_FILE_BYTES = 1 << 30
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    mode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode)


class Folder:
    """A folder that others change. It tracks which files have changed, and never follows a link.

    Names are relative, with slashes. Every method but `may_have_changed` blocks, and raises OSError.
    """

    def __init__(
        self, path: Path, owner: Owner | None = None, skips: Callable[[str], bool] = lambda name: False
    ) -> None:
        """What is made here goes to `owner`. The folders that `skips` names are not listed."""
        self.path = path
        self.owner = owner
        self.files: dict[str, Stamp] = {}
        """Files and links, as of the last `refresh`."""
        self.changed: set[str] = set()
        """What others have added, changed or removed. The owner takes out what it has dealt with."""
        self.scrap = f".bashward-{secrets.token_hex(4)}"
        """The name of a file that is being written. Git passes over it."""
        self._skips = skips
        self._folders: set[str] = set()
        self._root = fork.private(lambda: os.open(path, _FOLDER))
        self._identity = os.fstat(self._root)
        self._watcher = Watcher()

    def close(self) -> None:
        self._watcher.close()
        fork.close(self._root)

    def in_place(self) -> bool:
        """Whether its path still leads to it. While it is open, its inode is not given out again."""
        try:
            return os.path.samestat(os.lstat(self.path), self._identity)
        except OSError:
            return False

    def whereabouts(self) -> Path | None:
        """Where it has been moved to. None if it was removed, or the system does not say."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.lstat(path := os.readlink(f"/proc/self/fd/{self._root}")), self._identity):
                return Path(path)
        return None

    def may_have_changed(self) -> bool:
        return bool(self.changed) or not self._watcher.is_quiet()

    def refresh(self, *, thorough: bool = False) -> set[str]:
        """Bring `files` up to date. Returns the names that this adds to `changed`."""
        hints = self._watcher.hints(thorough)
        found: dict[str, Stamp] = {}
        if hints == {}:
            return set()
        if hints is None:
            self._folders.clear()
            self._list(self._root, ".", "", found)
            looked_at = set(self.files)
        else:
            looked_at = {name for name in hints if name != TOP and not name.endswith(self.scrap)}
            # A folder that is known has hints of its own, unless another has taken its place.
            replaced = {name for name in looked_at if hints[name] or not self._look(name, found)}
            if prefixes := tuple(f"{name}/" for name in replaced & self._folders):
                looked_at.update(name for name in self.files if name.startswith(prefixes))
                self._folders = {name for name in self._folders if not f"{name}/".startswith(prefixes)}
            for name in replaced:
                self._look(name, found)
        names = {name for name in looked_at | found.keys() if found.get(name) != self.files.get(name)}
        for name in names - found.keys():
            del self.files[name]
        self.files |= found
        self.changed |= names
        self._watcher.seen()
        return names

    def open(self, name: str) -> IO[bytes]:
        with self._parent(name) as (folder, last):
            descriptor = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise FileNotFoundError(errno.ENOENT, "it is not a regular file", name)
        return open(descriptor, "rb")

    def read(self, name: str) -> bytes | None:
        """None unless it is a regular file."""
        with _unless_gone(), self.open(name) as file:
            if (size := os.fstat(file.fileno()).st_size) > _MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, f"it is over {_MAX_FILE_BYTES >> 30} GB", name)
            return file.read(size)
        return None

    def write(self, name: str, data: bytes | IO[bytes], mode: int = 0o644, modified: int = 0) -> None:
        """Replace a file in one step."""
        with self._replacing(name) as (folder, part):
            descriptor = os.open(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with open(descriptor, "wb") as file:
                file.write(data) if isinstance(data, bytes) else shutil.copyfileobj(data, file)
                file.flush()
                self._hand_over(descriptor, mode)
                if modified:
                    os.utime(descriptor, ns=(modified, modified))

    def symlink(self, name: str, target: str) -> None:
        with self._replacing(name) as (folder, part):
            os.symlink(target, part, dir_fd=folder)

    def link_into(self, store: "Store", name: str, *, or_copy: bool = True) -> None:
        """Give `store` a file whose content never changes, unless it has gone."""
        with _unless_gone(), self._parent(name) as (folder, last):
            try:
                store.create(name, lambda path: os.link(last, path, src_dir_fd=folder, follow_symlinks=False))
            except OSError as error:
                if or_copy and error.errno not in _GONE:
                    with self.open(name) as file:
                        store.write(name, file)
            else:
                if not stat.S_ISREG(os.lstat(f"{store.path}/{name}").st_mode):
                    store.remove(name)

    def remove(self, name: str) -> None:
        """Remove a file, and the folders that this leaves empty."""
        with _unless_gone(), contextlib.suppress(IsADirectoryError), self._parent(name) as (folder, last):
            os.unlink(last, dir_fd=folder)
        self.files.pop(name, None)
        with contextlib.suppress(OSError):
            while (name := name.rpartition("/")[0]) and not is_always_there(name):
                with self._parent(name) as (folder, last):
                    os.rmdir(last, dir_fd=folder)

    def make_folder(self, name: str) -> None:
        with self._parent(f"{name}/.", create=True):
            pass

    @contextlib.contextmanager
    def locked(self, name: str, patience: float = 0) -> Iterator[None]:
        """Hold git's lock on a file. Raises FileExistsError if it stays taken.

        The lock is a link to `scrap`, so it says whose it is from the moment that it exists.
        """
        deadline, lock = time.monotonic() + patience, f"{name.rpartition('/')[2]}.lock"
        with self._parent(name, create=True) as (folder, _):
            while True:
                try:
                    _make_lock(folder, lock, self.scrap)
                    break
                except FileExistsError:
                    if time.monotonic() >= deadline:
                        raise FileExistsError(errno.EEXIST, f"{self.path / name}.lock exists") from None
                    time.sleep(0.005)
            try:
                yield
            finally:
                with _unless_gone():
                    os.unlink(lock, dir_fd=folder)

    def remove_scraps(self) -> None:
        """After `refresh`: remove the locks and scraps of a dead process that had the same `scrap`."""
        for name, stamp in list(self.files.items()):
            is_link = name.endswith(".lock") and stat.S_ISLNK(stamp.mode)
            with _unless_gone():
                if name.endswith(self.scrap) or (is_link and os.readlink(self.path / name) == self.scrap):
                    self.remove(name)

    def give_to(self, owner: Owner | None) -> None:
        """Hand all of it over. No command may be running."""
        self.owner = owner
        if owner and os.geteuid() == 0:
            for _, _, names, folder in os.fwalk(".", dir_fd=self._root):
                for name in (".", *names):
                    os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)
        elif owner:
            os.fchmod(self._root, 0o777)

    def _look(self, name: str, found: dict[str, Stamp]) -> bool:
        """Add what is at `name`, unless it is a folder that is known. Whether it is one."""
        with _unless_gone(), self._parent(name) as (folder, last):
            status = os.stat(last, dir_fd=folder, follow_symlinks=False)
            if not stat.S_ISDIR(status.st_mode):
                found[name] = Stamp.of(status)
            elif name in self._folders:
                return True
            else:
                self._list(folder, last, name, found)
                return True
        return False

    def _list(self, above: int, last: str, name: str, found: dict[str, Stamp]) -> None:
        if name and self._skips(name):
            return
        if name.count("/") > _MAX_DEPTH or len(found) > _MAX_FILES:
            raise OSError(errno.E2BIG, f"it is over {_MAX_DEPTH} deep, or has over {_MAX_FILES:,} files")
        folder = os.open(last, _FOLDER, dir_fd=above)
        try:
            self._watcher.watch(folder, name)
            self._folders.add(name)
            for entry in list(os.scandir(folder)):
                inner = f"{name}/{entry.name}" if name else entry.name
                with _unless_gone():
                    if entry.is_dir(follow_symlinks=False):
                        self._list(folder, entry.name, inner, found)
                    else:
                        found[inner] = Stamp.of(entry.stat(follow_symlinks=False))
        finally:
            os.close(folder)

    @contextlib.contextmanager
    def _replacing(self, name: str) -> Iterator[tuple[int, str]]:
        """Yields the folder and a spare name in it, which then becomes `name`."""
        part = self.scrap
        with self._parent(name, create=True) as (folder, last):
            try:
                yield folder, part
                stamp = Stamp.of(os.lstat(part, dir_fd=folder))
                try:
                    os.rename(part, last, src_dir_fd=folder, dst_dir_fd=folder)
                except IsADirectoryError:  # git leaves empty folders where branches were
                    for _, inner, _, above in os.fwalk(last, topdown=False, dir_fd=folder):
                        for each in inner:
                            os.rmdir(each, dir_fd=above)
                    os.rmdir(last, dir_fd=folder)
                    os.rename(part, last, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(part, dir_fd=folder)
                raise
        self.files[name] = stamp

    @contextlib.contextmanager
    def _parent(self, name: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        *steps, last = name.split("/")
        folder = self._root
        try:
            for step in steps:
                try:
                    inner = os.open(step, _FOLDER, dir_fd=folder)
                except FileNotFoundError:
                    if not create:
                        raise
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(step, dir_fd=folder)
                    inner = os.open(step, _FOLDER, dir_fd=folder)
                    self._hand_over(inner, stat.S_IMODE(os.fstat(folder).st_mode) | 0o700)
                above, folder = folder, inner
                if above != self._root:
                    os.close(above)
            yield folder, last
        finally:
            if folder != self._root:
                os.close(folder)

    def _hand_over(self, made: int, mode: int) -> None:
        if self.owner and os.geteuid() == 0:
            os.fchown(made, *self.owner)
        elif self.owner:  # open to all, which is safe since the folders above are ours alone
            mode |= (mode >> 6 & 7) * 0o11
        os.fchmod(made, mode)


class Store:
    """A folder that only we write, so plain paths are safe. Every method blocks, and raises OSError."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path = path

    def has(self, name: str) -> bool:
        return os.path.isfile(f"{self.path}/{name}")

    def names(self) -> list[str]:
        return [str(path.relative_to(self.path)) for path in self.path.rglob("*") if path.is_file()]

    def read(self, name: str) -> bytes | None:
        try:
            with open(f"{self.path}/{name}", "rb", buffering=0) as file:
                return file.readall()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def write(self, name: str, data: bytes | IO[bytes] | None, modified: int = 0) -> None:
        """None removes the file. A full disk or a kill never leaves half a file under `name`."""
        if data is None:
            return self.remove(name)
        draft = self.path / ".bashward-draft"
        try:
            with draft.open("wb") as file:
                file.write(data) if isinstance(data, bytes) else shutil.copyfileobj(data, file)
            if modified:
                os.utime(draft, ns=(modified, modified))
            self.create(name, draft.rename)
        except OSError:
            draft.unlink(missing_ok=True)
            raise

    def take(self, other: "Store", name: str) -> None:
        """Make a file the same as in `other`, which may not have it."""
        if not other.has(name):
            return self.remove(name)
        try:
            self.create(name, lambda path: os.link(f"{other.path}/{name}", path))
        except PermissionError:  # this file system has no links
            self.create(name, lambda path: shutil.copy2(f"{other.path}/{name}", path))

    def create(self, name: str, make: Callable[[str], object]) -> None:
        """Have `make` create a file at the path that it is given, in place of what is there."""
        path = f"{self.path}/{name}"
        try:
            os.unlink(path)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        except IsADirectoryError:
            shutil.rmtree(path)
        make(path)

    def remove(self, name: str) -> None:
        """As `Folder.remove`."""
        with contextlib.suppress(OSError):
            os.unlink(f"{self.path}/{name}")
            while (name := name.rpartition("/")[0]) and not is_always_there(name):
                os.rmdir(f"{self.path}/{name}")

    def make_folder(self, name: str) -> None:
        os.makedirs(f"{self.path}/{name}", exist_ok=True)


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _GONE:
            raise


def _make_lock(folder: int, name: str, holder: str) -> None:
    try:
        os.symlink(holder, name, dir_fd=folder)
    except PermissionError:  # this file system has no links
        os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder))
