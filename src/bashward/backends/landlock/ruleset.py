"""Landlock's rules: which rights each version of it knows, and a ruleset that grants a few of them."""

import contextlib
import errno
import os
import stat
import struct
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from bashward.errors import StartError
from bashward.guards.mounts.plan import inside
from bashward.host import linux

OLDEST = 4
"""TCP rules (Linux 6.7). Without them the kernel could not be trusted with a call on any socket."""
SIGNALS = 6
UNIX_SOCKETS = 9

_CREATE_RULESET, _ADD_RULE = 444, 445
_ASK_VERSION = _PATH_BENEATH = 1
(
    _EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE, _MAKE_CHAR, _MAKE_DIR, _MAKE_REG,
    _MAKE_SOCK, _MAKE_FIFO, _MAKE_BLOCK, _MAKE_SYM, _REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX,
) = (1 << bit for bit in range(17))  # fmt: skip
_BIND_AND_CONNECT_TCP = _ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
# Ioctls are left alone: only devices that may be used in full can be opened at all.
_ALL = (_IOCTL_DEV - 1) | _RESOLVE_UNIX

READ = _EXECUTE | _READ_FILE | _READ_DIR
WRITE = _ALL & ~(_MAKE_CHAR | _MAKE_BLOCK)
USE = _READ_FILE | _WRITE_FILE | _TRUNCATE
"""Read and write what is there, but neither list nor add to it."""
USE_AND_ADD = USE | _MAKE_REG | _REMOVE_FILE


def kernel_version() -> int:
    """The kernel's version of Landlock, or 0 if it has none that we may use."""
    try:
        return linux.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM):
            raise
        return 0


def usable_version() -> int:
    if (version := kernel_version()) >= OLDEST:
        return version
    release = os.uname().release
    raise StartError(
        f"Linux {release} has version {version} of Landlock, and {OLDEST} is needed"
        if version
        else f"Landlock is turned off in this kernel ({release}), or a container's seccomp profile bars it",
        'use the "bubblewrap" or "container" back end, or Linux 6.7 or newer with `landlock` among the '
        "modules in its `lsm=` boot option",
    )


@contextlib.contextmanager
def ruleset(version: int, grants: Mapping[Path, int], withheld: Collection[Path]) -> Iterator[int]:
    """A descriptor of rules that refuse all that `version` can, but for `grants`. No TCP port is granted.

    Rules can only add. So to leave out a `withheld` path, all its siblings are granted one by one, and files
    that are made beside it later are out of reach too.
    """
    handled = _ALL if version >= UNIX_SOCKETS else _ALL & ~_RESOLVE_UNIX
    scoped = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= SIGNALS else 0
    attributes = struct.pack("3Q", handled, _BIND_AND_CONNECT_TCP, scoped)
    rules = linux.syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    try:
        waiting = list(grants.items())
        while waiting:
            path, rights = waiting.pop()
            if inside(path, withheld):
                continue
            if any(inside(other, [path]) for other in withheld):
                with contextlib.suppress(PermissionError):
                    waiting += [(child, rights) for child in path.iterdir()]
                rights &= _READ_DIR
            _grant(rules, path, rights & handled)
        yield rules
    finally:
        os.close(rules)


def _grant(rules: int, path: Path, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, PermissionError):
        return
    try:
        mode = os.fstat(target).st_mode
        rights &= _ALL if stat.S_ISDIR(mode) else _ON_FILES
        if rights and not stat.S_ISLNK(mode):
            linux.syscall(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)
