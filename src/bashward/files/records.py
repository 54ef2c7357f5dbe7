"""Notes in the state directory of what must be cleaned up, even if the process that began it is killed.

Whoever needs the thing holds a shared lock on its record. The kernel drops that lock with the process, so a
record that can be locked alone is abandoned. A lock on the folder keeps one process from taking a record
over while another cleans up after it.
"""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bashward.config import state_directory
from bashward.host import fork

Fields = dict[str, Any]
CleanUp = Callable[[str, Fields], bool]
"""Given a record's name and fields, says whether the record may now go. If it raises, the record stays."""

_VERSION = 1


class Record:
    """One record in the folder `kind`, shared by all who name it. Every method blocks."""

    def __init__(self, kind: str, name: str, describe: Callable[[], Fields]) -> None:
        """`describe` gives the fields, unless the record exists. Raises OSError."""
        state_directory().mkdir(0o700, parents=True, exist_ok=True)
        self._path = state_directory() / kind / name
        self._path.parent.mkdir(0o700, exist_ok=True)
        with locked(self._path.parent), contextlib.ExitStack() as on_failure:
            self._lock = fork.private(lambda: os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))
            on_failure.callback(fork.close, self._lock)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            if (found := _read(self._path)) is None:
                self._path.write_text(json.dumps(found := {"version": _VERSION, **describe()}))
            self.fields: Fields = found
            on_failure.pop_all()

    def leave(self, clean_up: CleanUp) -> None:
        """The last holder to leave cleans up."""
        self.abandon()
        with contextlib.suppress(FileNotFoundError), locked(self._path.parent):
            _clean_up_if_abandoned(self._path, clean_up)

    def abandon(self) -> None:
        """Leave the cleaning up to `recover`."""
        # A child that is about to run another program may hold a copy, so closing is not enough.
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        fork.close(self._lock)

    @staticmethod
    def recover(kind: str, clean_up: CleanUp) -> list[Fields]:
        """Clean up after each abandoned record. Returns the fields of those that are now gone."""
        folder, recovered = state_directory() / kind, []
        with contextlib.suppress(OSError), locked(folder):
            for path in sorted(folder.iterdir()):
                # One record that is damaged, or whose files refuse, must not hold up the others.
                with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                    if fields := _clean_up_if_abandoned(path, clean_up):
                        recovered.append(fields)
        return recovered

    @staticmethod
    def peek(kind: str, name: str) -> Fields | None:
        """A record's fields, for one who has no part in it."""
        with contextlib.suppress(OSError):
            return _read(state_directory() / kind / name)
        return None

    @staticmethod
    def name_for(path: Path) -> str:
        """The name of the record that is about `path`."""
        return f"{hashlib.sha256(bytes(path)).hexdigest()[:32]}.json"


def _clean_up_if_abandoned(path: Path, clean_up: CleanUp) -> Fields | None:
    with contextlib.suppress(BlockingIOError), locked(path, fcntl.LOCK_NB):
        if (fields := _read(path)) and clean_up(path.name, fields):
            path.unlink()
            return fields
    return None


def _read(path: Path) -> Fields | None:
    """None if it is empty, damaged, or of a later version."""
    try:
        fields = json.loads(path.read_bytes())
    except ValueError:
        return None
    return fields if isinstance(fields, dict) and fields.get("version") == _VERSION else None


@contextlib.contextmanager
def locked(path: Path, flags: int = 0) -> Iterator[None]:
    """Hold the lock on a file or a folder alone."""
    descriptor = fork.private(lambda: os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        fork.close(descriptor)
