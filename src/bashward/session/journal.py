"""What a session remembers, by key. A named session's journal is also a file, of one JSON object a line.

The first line is a header. Each later one holds the keys that one step changed, so a step is stored whole
or not at all, by a single write. Unlike SQLite's log, it needs no shared memory, so another machine can
read it while it is open.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from bashward.errors import BashwardError
from bashward.host.workers import file_worker

VERSION = 1
_SLACK_BYTES = 1 << 20
"""How far the file may outgrow twice what it holds, before it is written afresh."""


class JournalError(BashwardError):
    """A session's file cannot be read or written."""


class Journal:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        """Oldest first. Only `write` changes it."""
        self._path: Path | None = None
        self._header: Mapping[str, object] = {}
        self._descriptor = -1
        self._size = self._rewrite_at = 0
        self._unsaved: dict[str, Any] = {}
        """The changes of steps that could not be written. They go with the next one."""

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    def write(self, changes: Mapping[str, Any]) -> None:
        """None removes a key. After a JournalError the values are changed all the same, in memory."""
        if not (changes := {key: new for key, new in changes.items() if self.values.get(key) != new}):
            return
        _apply(self.values, changes)
        if self._path is None:
            return
        self._unsaved |= changes
        try:
            self._save()
        except OSError as error:
            raise JournalError(f"cannot save the session in {self._path.parent}: {error.strerror}") from None

    def open(self, path: Path, header: Mapping[str, object]) -> None:
        """Take over what the file holds, or make it. The caller holds the session's lock. Blocks."""
        self._header = {"version": VERSION, **header}
        if not path.exists():
            self._path = path
            self._rewrite()
            return
        stored, values, size = read_journal(path)
        if any(stored.get(key) != value for key, value in header.items()):
            raise JournalError(f"{path.parent} belongs to another session; choose another name")
        self._descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
        self._path, self.values, self._size = path, values, size
        self._rewrite_at = 2 * len(json.dumps(values)) + _SLACK_BYTES
        os.ftruncate(self._descriptor, size)
        os.utime(self._descriptor)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Around the use of stored values, which may be valid JSON and still not what was written."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError):
            raise _damaged(self._path) from None

    async def sync(self) -> None:
        """Have what was written survive a loss of power too."""
        if path := self._path:
            try:
                await file_worker.run(partial(os.fsync, self._descriptor))
            except OSError as error:
                raise JournalError(f"cannot save the session in {path.parent}: {error.strerror}") from None

    def close(self) -> None:
        if self._unsaved:
            with contextlib.suppress(OSError):
                self._save()
        self._path, self._unsaved = None, {}
        self._replace_descriptor(-1)

    def _save(self) -> None:
        """A line that was cut short has no line break, so the next one can be written over it."""
        if self._size >= self._rewrite_at:
            self._rewrite()
        else:
            self._size = _write_line(self._descriptor, self._unsaved, self._size)
        self._unsaved = {}

    def _rewrite(self) -> None:
        assert self._path
        draft = self._path.with_suffix(".new")
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
        try:
            size = _write_line(descriptor, self.values, _write_line(descriptor, self._header, 0))
            if self.values:
                os.fsync(descriptor)
            draft.replace(self._path)
        except OSError:
            os.close(descriptor)
            with contextlib.suppress(OSError):
                draft.unlink()
            raise
        self._replace_descriptor(descriptor)
        self._size, self._rewrite_at = size, 2 * size + _SLACK_BYTES

    def _replace_descriptor(self, descriptor: int) -> None:
        old, self._descriptor = self._descriptor, descriptor
        if old >= 0:
            os.close(old)


def read_journal(path: Path) -> tuple[dict[str, Any], dict[str, Any], int]:
    """The header, the values, and the size of the whole lines. A crash may have left a part of one more."""
    values: dict[str, Any] = {}
    with path.open("rb") as file:
        header, size = _read_header(path, file.readline()), file.tell()
        for line in file:
            if line.endswith(b"\n"):
                _apply(values, _read_line(path, line))
                size += len(line)
    return header, values, size


def read_header(path: Path) -> dict[str, Any]:
    """Of any version."""
    with path.open("rb") as file:
        return _read_line(path, file.readline())


def _read_header(path: Path, line: bytes) -> dict[str, Any]:
    header = _read_line(path, line)
    if (version := header.get("version")) != VERSION:
        raise JournalError(f"{path} has format version {version!r:.20}; this bashward reads {VERSION}")
    return header


def _read_line(path: Path, line: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            return record
    raise _damaged(path)


def _damaged(path: Path | None) -> JournalError:
    return JournalError(f"{path} is damaged; `bashward sessions --remove NAME` starts the session afresh")


def _write_line(descriptor: int, record: Mapping[str, object], offset: int) -> int:
    """Returns the offset of the next line."""
    data = f"{json.dumps(record)}\n".encode()
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written
    return offset


def _apply(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        values.pop(key, None)
        if value is not None:
            values[key] = value
