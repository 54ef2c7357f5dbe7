"""Each sandbox's folder on the host, and the removal of those whose host was killed.

The layout is TMPDIR/bashward-UID/HOST/SANDBOX. A host process holds a lock on its own level for as long as
it has a sandbox, so a folder that can be locked is stale, whatever namespace its owner ran in.
"""

import contextlib
import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bashward.errors import SandboxError
from bashward.host import fork
from bashward.host.child import SYSTEM_PATH

IN_MEMORY = "/dev/shm"
SHARED = Path("/run/bashward")
"""Where confined commands see the folder that the host writes for them."""


@dataclass
class _Claim:
    path: Path
    lock: int
    sandboxes: int = 0


_claims: dict[tuple[int, Path], _Claim] = {}
_claims_lock = fork.process_lock()


def base_folder(parent: str | None = None) -> Path:
    with fork.deferred:  # The first call holds a lock of tempfile's.
        parent = parent or tempfile.gettempdir()
    return Path(parent).resolve() / f"bashward-{os.geteuid()}"


class Folder:
    """A folder that only this user can enter. Making one removes the stale ones. Every method blocks."""

    def __init__(self, parent: str | None = None) -> None:
        self._key = os.getpid(), base_folder(parent)
        with _claims_lock:
            claim = _claims.get(self._key) or _claims.setdefault(self._key, _claim(self._key[1]))
            claim.sandboxes += 1
        try:
            remove_stale_folders(parent)
            self.path = Path(tempfile.mkdtemp(prefix="", dir=claim.path))
        except BaseException:
            self._leave()
            raise

    def remove(self) -> None:
        try:
            remove_tree(self.path)
        finally:
            self._leave()

    def _leave(self) -> None:
        with _claims_lock:
            claim = _claims[self._key]
            claim.sandboxes -= 1
            if claim.sandboxes:
                return
            del _claims[self._key]
            # The base stays while another host has a folder in it.
            with contextlib.suppress(OSError, SandboxError), _locked_base(claim.path.parent):
                claim.path.rmdir()
                claim.path.parent.rmdir()
            os.close(claim.lock)


def remove_stale_folders(parent: str | None = None) -> None:
    base = base_folder(parent)
    with contextlib.ExitStack() as locks:
        stale = []
        with _locked_base(base):
            for path in base.iterdir():
                with contextlib.suppress(OSError):
                    locks.callback(os.close, _lock(path, fcntl.LOCK_NB))
                    stale.append(path)
        for path in stale:
            remove_tree(path)
    if (os.getpid(), base) not in _claims:
        with contextlib.suppress(OSError), _locked_base(base):
            base.rmdir()


def publish(path: Path, data: bytes) -> None:
    """Write a file that commands can read, whatever the host's umask and whoever they run as."""
    with path.open("wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(data)


def remove_tree(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # Commands leave folders without write permission (Go's module cache), and trees of any depth.
        for argv in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*argv, "--", path], env={"PATH": SYSTEM_PATH}, stderr=subprocess.DEVNULL)


def _claim(base: Path) -> _Claim:
    with _locked_base(base):  # or a sweep could find the folder before it is locked
        path = Path(tempfile.mkdtemp(prefix="", dir=base))
        return _Claim(path, _lock(path))


@contextlib.contextmanager
def _locked_base(base: Path) -> Iterator[None]:
    while True:  # until the base is not removed under us by a host that is just leaving
        with contextlib.suppress(FileExistsError):
            base.mkdir(mode=0o700)
        try:
            status = base.lstat()
            if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
                raise SandboxError(f"{base} is not a folder of yours alone: remove it, or set TMPDIR")
            lock = _lock(base)
        except FileNotFoundError:
            continue
        try:
            if os.fstat(lock).st_nlink and base.exists():
                yield
                return
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if the host has forked meanwhile
            os.close(lock)


def _lock(folder: Path, flags: int = 0) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
