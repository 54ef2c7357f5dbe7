"""Where named sessions lie in the state directory: opening one, listing them, and removing them.

Each has a folder, with its journal, a lock, and for each back end the sandbox's home and /tmp. The kernel
frees the lock when its holder dies. Every function blocks.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bashward.config import state_directory
from bashward.config.places import state_remedy
from bashward.errors import BashwardError, ConfigError
from bashward.host.folder import remove_tree
from bashward.session.journal import Journal, JournalError, read_header, read_journal
from bashward.session.ledger import QUESTION

_DAY_SECONDS = 24 * 3600
_NAME = re.compile(r"\w[\w.@:+=-]{0,127}", re.ASCII)
_JOURNAL, _LOCK, _REMOVED = "journal.jsonl", "lock", ".removed-"
_LOCK_TRIES, _LOCK_PAUSE_SECONDS = 5, 0.01
"""A listing holds the lock for a moment, to see whether it is free."""


class SessionsUnsupported(ConfigError):
    """The back end cannot keep a sandbox's home and /tmp."""


class SessionInUse(BashwardError):
    """Another tool has it open."""


@dataclass(frozen=True, slots=True)
class StoredSession:
    name: str
    workspace: str
    folder: Path
    used_at: float

    def size(self) -> int:
        total = 0
        for parent, _, names in os.walk(self.folder):
            for name in names:
                with contextlib.suppress(OSError):
                    total += os.lstat(os.path.join(parent, name)).st_size
        return total

    def holder(self) -> str | None:
        """Who has it open."""
        with contextlib.suppress(FileNotFoundError), (self.folder / _LOCK).open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return _holder(lock.fileno())
        return None

    def read(self) -> dict[str, Any]:
        """Raises JournalError."""
        return read_journal(self.folder / _JOURNAL)[1]


class SessionFolder:
    """One named session's folder. Making one touches no file."""

    def __init__(self, workspace: Path, name: object) -> None:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise ConfigError(
                "a session's name has up to 128 letters, digits and characters of _.@:+=-, and starts with "
                f"a letter or a digit; {name!r:.80} does not"
            )
        self.name = name
        self._workspace = workspace
        # Short, since it can be part of $TMPDIR, and the path of a socket in there may have 107 bytes.
        self.path = _root() / hashlib.sha256(b"%b\0%b" % (bytes(workspace), name.encode())).hexdigest()[:12]
        self._lock: int | None = None

    def files_of(self, backend: str) -> Path:
        """Each back end has its own, since it runs commands as a user of its own."""
        return self.path / backend

    def open(self, journal: Journal, backend: str) -> None:
        """Take the lock, and have `journal` use this session's file. After a failure too, `close` follows."""
        try:
            state_directory().mkdir(0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(0o700, exist_ok=True)
            self._lock = _take_lock(self.path, self.name)
            journal.open(self.path / _JOURNAL, {"workspace": str(self._workspace), "name": self.name})
            self.files_of(backend).mkdir(0o700, exist_ok=True)
        except OSError as error:
            cause = f"{error.strerror}{state_remedy(self.path)}"
            raise JournalError(f"cannot open the session {self.name!r} in {self.path}: {cause}") from None

    def close(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            with contextlib.suppress(OSError):
                os.utime(self.path / _JOURNAL)  # It was in use until now, however long ago its last call was.
            _release(lock)


def stored_sessions(workspace: Path | None = None) -> list[StoredSession]:
    """Of one workspace, or of all. The most recently used first."""
    found = []
    for journal in _root().glob(f"[!.]*/{_JOURNAL}"):
        with contextlib.suppress(OSError, JournalError):
            header, used_at = read_header(journal), journal.stat().st_mtime
            name, place = str(header.get("name")), str(header.get("workspace"))
            if workspace is None or place == str(workspace):
                found.append(StoredSession(name, place, journal.parent, used_at))
    return sorted(found, key=lambda session: (-session.used_at, session.name))


def remove_session(workspace: Path, name: str) -> None:
    """Raises BashwardError if there is no such session, or if it is open."""
    folder = SessionFolder(workspace, name).path
    if not folder.is_dir():
        raise BashwardError(f"{workspace} has no session {name!r}")
    try:
        _remove(folder, name)
    except OSError as error:
        raise BashwardError(f"cannot remove the session {name!r}: {error.strerror}") from None


def remove_if_idle(session: StoredSession, days: float) -> bool:
    """It stays if it was used within that time, is open, has an open question, or cannot be read."""

    def is_idle() -> bool:
        used_at = (session.folder / _JOURNAL).stat().st_mtime
        return (time.time() - used_at) / _DAY_SECONDS >= days and QUESTION not in session.read()

    try:
        return is_idle() and _remove(session.folder, session.name, is_idle)
    except (OSError, BashwardError):
        return False


def _root() -> Path:
    return Path(os.path.realpath(state_directory())) / "sessions"


def _remove(folder: Path, name: str, is_wanted: Callable[[], bool] = lambda: True) -> bool:
    """`is_wanted` is asked once nobody else can open the session."""
    lock = _take_lock(folder, name)
    try:
        if not is_wanted():
            return False
        # Renamed first, so that a crash leaves no session that is half there.
        doomed = folder.rename(folder.with_name(f"{_REMOVED}{os.urandom(6).hex()}"))
        (doomed / _JOURNAL).unlink(missing_ok=True)
    finally:
        _release(lock)
    for removed in list(_root().glob(f"{_REMOVED}*")):  # Also what a crash has left.
        with contextlib.suppress(OSError):
            remove_tree(removed)
    return True


def _take_lock(folder: Path, name: str) -> int:
    while True:
        folder.mkdir(0o700, exist_ok=True)
        lock = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            _wait_for_lock(lock, name)
            # Otherwise the session was removed meanwhile, and this lock went with it.
            if (folder / _LOCK).exists() and os.path.samestat(os.fstat(lock), (folder / _LOCK).stat()):
                since = time.strftime("%Y-%m-%d %H:%M:%S")
                os.pwrite(
                    lock, f"process {os.getpid()} on {socket.gethostname()}, since {since}\n".encode(), 0
                )
                return lock
        except BaseException:
            os.close(lock)
            raise
        os.close(lock)


def _wait_for_lock(lock: int, name: str) -> None:
    for _ in range(_LOCK_TRIES):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(_LOCK_PAUSE_SECONDS)
    raise SessionInUse(f"the session {name!r} is open in {_holder(lock)}")


def _holder(lock: int) -> str:
    return os.pread(lock, 400, 0).decode(errors="replace").partition("\n")[0] or "another process"


def _release(lock: int) -> None:
    fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if the host has forked meanwhile.
    os.close(lock)
