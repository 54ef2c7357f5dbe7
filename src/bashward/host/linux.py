"""System calls that Python's `os` lacks, or has only in some builds."""

import ctypes
import errno
import functools
import os
import sys
from pathlib import Path
from typing import IO

# Calls added since Linux 5.1 have the same number on every architecture.
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434
_MFD_CLOEXEC = 1

O_TMPFILE = 0o20000000 | os.O_DIRECTORY


@functools.cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def syscall(number: int, *arguments: int | bytes | None) -> int:
    if not sys.platform.startswith("linux"):  # elsewhere the number means something else
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in (number, *arguments)]
    return checked(libc().syscall(*words))


def in_container(root: Path = Path("/")) -> bool:
    markers = (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
    return any(os.path.exists(root / marker) for marker in markers)


def memory_file(name: str) -> IO[bytes]:
    """An unbuffered file that has no path."""
    return open(checked(libc().memfd_create(name.encode(), _MFD_CLOEXEC)), "r+b", 0)


def pidfd_open(pid: int) -> int:
    return syscall(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(descriptor: int, number: int) -> None:
    """`descriptor` is a pidfd, or a process's folder in any /proc."""
    syscall(_PIDFD_SEND_SIGNAL, descriptor, number, None, 0)
