"""Appending to one log file, which other threads and processes append to as well.

The file is the only state that matters. Each append takes the file's lock, checks that the path still
names that file, and reads where the chain ends, so nothing that happened in between can mislead it.
"""

import fcntl
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from bashward.audit import chain, files
from bashward.audit.chain import ChainPosition
from bashward.config.audit import AuditConfig
from bashward.config.places import state_remedy
from bashward.errors import AuditError

PATIENCE = 5.0
"""Seconds to wait for the lock. Writers hold it for microseconds, so by then its holder is stopped."""
_SHORT_PATIENCE = 0.05
_IDENTIFYING_BYTES = 64

_writers: "WeakValueDictionary[Path, Writer]" = WeakValueDictionary()
_writers_lock = threading.RLock()


def writer_for(path: Path) -> "Writer":
    """This process's one writer of that file."""
    with _writers_lock:
        if (writer := _writers.get(path)) is None:
            writer = _writers[path] = Writer(path)
        return writer


def _leave_the_parent() -> None:
    global _writers_lock
    _writers_lock = threading.RLock()
    for writer in list(_writers.values()):
        writer.forked()


os.register_at_fork(after_in_child=_leave_the_parent)


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    # A file whose mode has changed is opened afresh, which makes it private again.
    return status.st_dev, status.st_ino, status.st_mode


class Writer:
    """Owns the descriptor, which closes when the last reference to the writer goes."""

    def __init__(self, path: Path) -> None:
        self._descriptor = -1
        self._path = path
        self._name = os.fsencode(path)
        self._identity = (0, 0, 0)
        self._turn = threading.Lock()
        self._stuck = False
        self._last = chain.ORIGIN
        """The furthest that this process has seen the chain reach."""
        self._beginning = b""
        """The first bytes of the file in which `_last` was seen."""

    def __del__(self) -> None:
        self._close()

    def forked(self) -> None:
        # A lock belongs to the open file, so parent and child would both hold it at once.
        self._turn = threading.Lock()
        self._close()

    def open(self, config: AuditConfig) -> None:
        """Make sure that the file exists and is fit to write to."""
        self.append(None, config)

    def append(self, body: bytes | None, config: AuditConfig) -> list[bytes]:
        """Chain and write an encoded record. Returns the lines written: a repair's first, if one was due."""
        deadline = time.monotonic() + (_SHORT_PATIENCE if self._stuck else PATIENCE)
        if not self._turn.acquire(timeout=2 * PATIENCE):
            raise AuditError(f"cannot write the audit log {self._path}: another thread is stuck writing it")
        try:
            while (lines := self._try_append(body, config, deadline)) is None:
                self._close()
                if time.monotonic() > deadline + PATIENCE:
                    raise AuditError(f"cannot write the audit log {self._path}: it keeps being replaced")
            return lines
        except OSError as error:
            reason = f"{error.strerror}{state_remedy(self._path)}"
            raise AuditError(f"cannot write the audit log {self._path}: {reason}") from error
        finally:
            self._turn.release()

    def _try_append(self, body: bytes | None, config: AuditConfig, deadline: float) -> list[bytes] | None:
        """None if the path no longer names the open file."""
        if self._descriptor < 0:
            self._descriptor, status = files.open_log(self._path)
            self._identity = _identity(status)
        descriptor = self._descriptor
        try:
            self._lock(deadline)
            size = self._size_if_in_place()
            if size is None:
                # Others may have added to the file since our last record, and before it was moved.
                link = files.read_tail(descriptor, os.fstat(descriptor).st_size).link
                self._last = max(self._last, link or chain.ORIGIN)
                return None
            if body is None:
                if config.rotate_size:
                    files.make_rotation_folder(self._path)
                return []
            tail = files.read_tail(descriptor, size)
            if 0 < config.rotate_size <= size and tail.link and not tail.fragment:
                files.rotate(self._path, config.rotate_keep)
                return None
            return self._write_after(tail, body, size, config.sync)
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _lock(self, deadline: float) -> None:
        pause = 0.00005
        while True:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    # Every shell on this event loop waits with us, so the long wait is paid only once.
                    self._stuck = True
                    raise AuditError(
                        f"cannot write the audit log {self._path}: another process holds its lock "
                        "and seems to be stopped; resume or end that process"
                    ) from None
                time.sleep(pause)
                pause = min(2 * pause, 0.002)
            else:
                self._stuck = False
                return

    def _size_if_in_place(self) -> int | None:
        try:
            status = os.lstat(self._name)
        except FileNotFoundError:
            return None
        return status.st_size if _identity(status) == self._identity else None

    def _write_after(self, tail: files.Tail, body: bytes, size: int, sync: bool) -> list[bytes]:
        lines = []
        link, repair = self._place(tail)
        if repair:
            line, link = chain.seal(repair, link)
            lines.append(line)
        line, link = chain.seal(body, link)
        lines.append(line)
        data = b"".join(lines if tail.ends_line else [b"\n", *lines])
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
            if sync:
                os.fsync(self._descriptor)
        except OSError:
            # The caller is told that nothing was written. If this fails too, the next writer repairs it.
            with suppress(OSError):
                os.ftruncate(self._descriptor, size)
            raise
        self._last, self._beginning = link, os.pread(self._descriptor, _IDENTIFYING_BYTES, 0)
        return lines

    def _place(self, tail: files.Tail) -> tuple[ChainPosition, bytes | None]:
        """The link to follow, and the record that must come first if the file does not simply go on."""
        link, repair = tail.link, None
        if link is None:
            rotated = files.last_rotated_link(self._path)
            link = max(self._last, rotated or chain.ORIGIN)
            if link != chain.ORIGIN:
                repair = chain.new_record("continued") | {"rotated": link == rotated}
        elif link.seq < self._last.seq and self._is_the_same_log():
            # Records were cut from its end. Following what is left would hide that for good.
            link = self._last
        # A fragment that has its line break is not a torn write, and nothing should vouch for it.
        if tail.fragment and not tail.ends_line:
            repair = (repair or chain.new_record("torn")) | tail.fragment.fields()
        return link, chain.encode(repair) if repair else None

    def _is_the_same_log(self) -> bool:
        return os.pread(self._descriptor, _IDENTIFYING_BYTES, 0) == self._beginning

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
