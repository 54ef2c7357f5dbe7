"""What a forked child of the host must not inherit: held locks, unfinished imports, and our descriptors.

A child has only the thread that forked. What the others held stays held for good, and its copy of a pipe or
socket keeps the other end from seeing that we have closed ours.
"""

import concurrent.futures.thread  # noqa: F401 (imported during `_before`, only half of its hooks would run)
import contextlib
import os
import socket
import stat
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

_Opened = TypeVar("_Opened", bound=int | socket.socket | tuple[object, ...])

_IMPORT_SECONDS = 5.0

deferred = threading.RLock()
"""A fork waits while this is held. For steps that take microseconds."""
_locks: list[threading.Lock] = []
_private: dict[int, tuple[int, int, int]] = {}
"""Each descriptor's identity, which tells whether its number has since gone to something else."""


def process_lock() -> threading.Lock:
    """A lock for a module's own state, which is free in a child."""
    _locks.append(lock := threading.Lock())
    return lock


def private(create: Callable[[], _Opened]) -> _Opened:
    """`create()`, which must not block: a socket, a descriptor, or a tuple that holds some.

    In a forked child these descriptors lead to /dev/null. Close a socket as usual, and a pipe with `close`.
    """
    with deferred:
        opened = create()
        for each in opened if isinstance(opened, tuple) else (opened,):
            if isinstance(each, int | socket.socket):
                descriptor = each if isinstance(each, int) else each.fileno()
                _private[descriptor] = _identity(descriptor)
    return opened


def close(descriptor: int) -> None:
    """Close a `private` file or pipe. Its inode is soon reused, so it must be forgotten at once."""
    with deferred:
        _private.pop(descriptor, None)
        os.close(descriptor)


def _identity(descriptor: int) -> tuple[int, int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino, stat.S_IFMT(status.st_mode)


def _another_thread_imports() -> bool:
    # Much is imported when it is first needed, and Python leaves each module's lock as it is in a child.
    references = list(sys.modules["_frozen_importlib"]._module_locks.values())
    locks = (reference() for reference in references)
    return any(lock and lock.owner not in (None, threading.get_ident()) for lock in locks)


def _before() -> None:
    try:
        deadline = time.monotonic() + _IMPORT_SECONDS
        while _another_thread_imports() and time.monotonic() < deadline:
            time.sleep(0.001)
    finally:
        deferred.acquire()


def _in_child() -> None:
    deferred.release()
    for lock in _locks:
        if lock.locked():
            lock.release()
    if not _private:
        return
    # Replaced, not closed: their owners may still close these numbers, which could by then be other files'.
    nowhere = os.open(os.devnull, os.O_RDWR)
    while _private:
        descriptor, identity = _private.popitem()
        with contextlib.suppress(OSError):
            if _identity(descriptor) == identity:
                os.dup2(nowhere, descriptor, inheritable=False)
    os.close(nowhere)


os.register_at_fork(before=_before, after_in_parent=deferred.release, after_in_child=_in_child)
