"""Letting commands through a closed folder such as /root, when the host is root. Every function blocks.

The ACL entry is for a group that only commands are in. One for their user would open the folder to that
user's other programs too, and would replace the rights that the user has there through a group or an entry.
"""

import contextlib
import errno
import fcntl
import os
import stat
import struct
from pathlib import Path

from bashward.files.records import Fields, Record
from bashward.guards.mounts.ownership import BORROWER

SEARCH, LIST = 0o1, 0o5

_KIND = "openings"
_ACL = "system.posix_acl_access"
_ACL_HEADER = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")
_NOBODY = 0xFFFFFFFF
_OWNER, _GROUP, _MASK, _OTHERS = ((tag, _NOBODY) for tag in (0x01, 0x04, 0x10, 0x20))
_OURS = 0x08, BORROWER
_F_OFD_GETLK, _F_OFD_SETLK = 36, 37
_LOCK = struct.Struct("hhqqi4x")

_Acl = dict[tuple[int, int], int]


class Opening:
    """Our entry on one folder. Tools share it, across processes too, and the last to leave removes it."""

    def __init__(self, folder: Path, rights: int) -> None:
        """Raises OSError, and has then changed nothing."""
        self._record: Record | None = None
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _lock(self._folder, _F_OFD_SETLK, fcntl.F_RDLCK)
            acl = _with_entry(_read_acl(self._folder), rights)
            self._record = Record(_KIND, Record.name_for(folder), lambda: {"folder": str(folder)})
            _write_acl(self._folder, acl)
        except OSError:
            self.leave()
            raise

    def leave(self) -> None:
        with contextlib.suppress(OSError):  # it has no ACLs, or is gone
            _lock(self._folder, _F_OFD_SETLK, fcntl.F_UNLCK)
            _close_unless_used(self._folder)
        os.close(self._folder)
        if self._record:
            with contextlib.suppress(OSError):
                self._record.leave(_close_recorded)


def close_abandoned() -> list[Path]:
    """Remove the entries of hosts that were killed. Returns their folders."""
    return [Path(fields["folder"]) for fields in Record.recover(_KIND, _close_recorded)]


def _close_recorded(record: str, fields: Fields) -> bool:
    if not os.path.isdir(fields["folder"]):
        return True
    folder = os.open(fields["folder"], os.O_RDONLY | os.O_DIRECTORY)
    try:
        return _close_unless_used(folder)
    finally:
        os.close(folder)


def _with_entry(acl: _Acl, rights: int) -> _Acl:
    mask = acl.get(_MASK, acl[_GROUP])
    masked = [held for key, held in acl.items() if key not in (_OWNER, _MASK, _OTHERS, _OURS)]
    if any(held & rights & ~mask for held in masked):
        raise PermissionError(errno.EPERM, "a wider mask in its ACL would let others in too")
    return acl | {_OURS: acl.get(_OURS, 0) | acl[_OTHERS] | rights, _MASK: mask | rights}


def _close_unless_used(folder: int) -> bool:
    """Whether our entry is gone. The lock is on the folder, since tools may have other state folders."""
    if _is_in_use(folder):
        return False
    acl = _read_acl(folder)
    if _OURS in acl:
        rest = {key: held for key, held in acl.items() if key != _OURS}
        needed = 0
        for key in rest.keys() - {_OWNER, _MASK, _OTHERS}:
            needed |= rest[key]
        rest[_MASK] &= needed
        if rest.keys() == {_OWNER, _GROUP, _MASK, _OTHERS}:
            rest[_GROUP] = rest.pop(_MASK)
        _write_acl(folder, rest)
        if _is_in_use(folder):  # Another tool began to use it just now.
            _write_acl(folder, acl)
            return False
    return True


def _lock(folder: int, command: int, kind: int) -> int:
    return int(_LOCK.unpack(fcntl.fcntl(folder, command, _LOCK.pack(kind, 0, 0, 0, 0)))[0])


def _is_in_use(folder: int) -> bool:
    return _lock(folder, _F_OFD_GETLK, fcntl.F_WRLCK) != fcntl.F_UNLCK


def _read_acl(folder: int) -> _Acl:
    try:
        entries = _ENTRY.iter_unpack(os.getxattr(folder, _ACL)[len(_ACL_HEADER) :])
        return {(tag, who): rights for tag, rights, who in entries}
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
            raise
    mode = stat.S_IMODE(os.fstat(folder).st_mode)
    return {_OWNER: mode >> 6 & 7, _GROUP: mode >> 3 & 7, _OTHERS: mode & 7}


def _write_acl(folder: int, acl: _Acl) -> None:
    """The kernel turns an ACL with only three entries back into a plain mode."""
    entries = (_ENTRY.pack(tag, rights, who) for (tag, who), rights in sorted(acl.items()))
    os.setxattr(folder, _ACL, _ACL_HEADER + b"".join(entries))
