"""Letting commands through a closed folder such as /root, when the host is root. Every function blocks.

The ACL entry is for a group that only commands are in. One for their user would open the folder to that
user's other programs too, and would replace the rights that the user has there through a group or an entry.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import stat
import struct
from pathlib import Path

from bashward.config import state_directory
from bashward.guards.mounts.ownership import BORROWER

SEARCH, LIST = 0o1, 0o5

_VERSION = 1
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
        self._path = folder
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _lock(self._folder, _F_OFD_SETLK, fcntl.F_RDLCK)
            acl = _with_entry(_read_acl(self._folder), rights)
            _records().mkdir(0o700, parents=True, exist_ok=True)
            _record(folder).write_text(json.dumps({"version": _VERSION, "folder": str(folder)}))
            _write_acl(self._folder, acl)
        except OSError:
            self.leave()
            raise

    def leave(self) -> None:
        try:
            _lock(self._folder, _F_OFD_SETLK, fcntl.F_UNLCK)
            _close_unless_used(self._path, self._folder)
        except OSError:  # it has no ACLs, or is gone
            pass
        finally:
            os.close(self._folder)


def close_abandoned() -> list[Path]:
    """Remove the entries of hosts that were killed. Returns their folders."""
    closed = []
    for record in sorted(_records().glob("*.json")):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            fields = json.loads(record.read_text())
            if fields["version"] != _VERSION:
                continue
            if not (path := Path(fields["folder"])).is_dir():
                record.unlink()
                continue
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                closed += [path] if _close_unless_used(path, folder) else []
            finally:
                os.close(folder)
    return closed


def _with_entry(acl: _Acl, rights: int) -> _Acl:
    mask = acl.get(_MASK, acl[_GROUP])
    masked = [held for key, held in acl.items() if key not in (_OWNER, _MASK, _OTHERS, _OURS)]
    if any(held & rights & ~mask for held in masked):
        raise PermissionError(errno.EPERM, "a wider mask in its ACL would let others in too")
    return acl | {_OURS: acl.get(_OURS, 0) | acl[_OTHERS] | rights, _MASK: mask | rights}


def _close_unless_used(path: Path, folder: int) -> bool:
    """Returns whether an entry was removed."""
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
        if _is_in_use(folder):  # one came just now
            _write_acl(folder, acl)
            return False
    _record(path).unlink(missing_ok=True)
    return _OURS in acl


def _records() -> Path:
    return state_directory() / "openings"


def _record(folder: Path) -> Path:
    return _records() / f"{hashlib.sha256(bytes(folder)).hexdigest()[:32]}.json"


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
    """The kernel turns one of only three entries back into a plain mode."""
    entries = (_ENTRY.pack(tag, rights, who) for (tag, who), rights in sorted(acl.items()))
    os.setxattr(folder, _ACL, _ACL_HEADER + b"".join(entries))
