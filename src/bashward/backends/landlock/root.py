"""Starting the sandbox when the host is root.

Landlock does not guard a file's mode or times, so even with no capabilities uid 0 could break the system.
Commands therefore run as another user, and there are no mounts to show that user the workspace as its own.
"""

import contextlib
import errno
import fcntl
import os
import stat
import struct
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from bashward.errors import StartError
from bashward.workspace.ownership import BORROWER, TemporaryOwnership, needs_chown

AS_A_USER = "run bashward as an ordinary user who owns the workspace (`USER` in a Dockerfile)"

_ACL = "system.posix_acl_access"
_ACL_HEADER = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")
_NOBODY = 0xFFFFFFFF
_OWNER, _GROUP, _MASK, _OTHERS = ((tag, _NOBODY) for tag in (0x01, 0x04, 0x10, 0x20))
_NAMED_USER = 0x02
_SEARCH, _LIST = 0o1, 0o5
_F_OFD_GETLK, _F_OFD_SETLK = 36, 37
_LOCK = struct.Struct("hhqqi4x")
_QUICK_SECONDS = 0.02

_Acl = dict[tuple[int, int], int]


def identity_for(workspace: Path) -> tuple[int, int] | None:
    """Who commands run as, if not as the host. Root in name only, as under `unshare -r`, has no other id."""
    if os.geteuid() != 0 or Path("/proc/self/uid_map").read_text().split()[2::3] == ["1"]:
        return None
    status = workspace.stat()
    if status.st_uid in (0, BORROWER):
        return BORROWER, BORROWER
    return status.st_uid, status.st_gid or status.st_uid


class Access:
    """What root changes so that `identity` can work, until `close`. Every method blocks."""

    def __init__(self, identity: tuple[int, int]) -> None:
        self._uid, self._gid = identity
        self._trees: dict[Path, TemporaryOwnership] = {}
        self._folders: dict[Path, int] = {}
        self._seconds = 0.0

    @property
    def lends_quickly(self) -> bool:
        return bool(self._trees) and self._seconds < _QUICK_SECONDS

    def open(self, writable: Sequence[Path], readable: Iterable[Path]) -> None:
        for tree in writable:
            if self._uid == BORROWER and tree not in self._trees and needs_chown(tree):
                self._trees[tree] = TemporaryOwnership(tree)
        self.lend()
        wanted = {path: _LIST for path in readable if path.is_dir()}
        for path in (*writable, *readable):
            wanted = dict.fromkeys(path.parents, _SEARCH) | wanted
        for folder, rights in wanted.items():
            if folder not in self._folders:
                self._admit(folder, rights)

    def lend(self) -> int:
        """Lend what root has added since the last time. Returns how many entries that was."""
        began = time.monotonic()
        count = sum(tree.chown_to_sandbox(()) for tree in self._trees.values())
        self._seconds = time.monotonic() - began
        return count

    def close(self) -> None:
        with contextlib.ExitStack() as steps:
            while self._trees:
                steps.callback(self._trees.popitem()[1].leave)
            while self._folders:
                steps.callback(self._leave, self._folders.popitem()[1])

    def _admit(self, folder: Path, rights: int) -> None:
        """Let the one user pass through a closed folder such as /root. Landlock still hides what is in it."""
        status = folder.stat()
        if status.st_uid == self._uid or status.st_mode & rights == rights:
            return
        descriptor = self._folders[folder] = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            # Other tools, in other processes too, may need the same entry. The last to leave removes it.
            fcntl.fcntl(descriptor, _F_OFD_SETLK, _LOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
            acl = _read_acl(descriptor)
            acl[_NAMED_USER, self._uid] = acl.get((_NAMED_USER, self._uid), 0) | rights
            acl[_MASK] = acl.get(_MASK, acl[_GROUP]) | rights
            _write_acl(descriptor, acl)
        except OSError as error:
            raise StartError(
                f"commands never run as root, and no other user can be let into {folder} ({error.strerror})",
                f"`chmod o+{'x' if rights == _SEARCH else 'rx'} {folder}`, or {AS_A_USER}",
            ) from None

    def _leave(self, folder: int) -> None:
        try:
            fcntl.fcntl(folder, _F_OFD_SETLK, _LOCK.pack(fcntl.F_UNLCK, 0, 0, 0, 0))
            if not _is_in_use(folder):
                acl = _read_acl(folder)
                rest = {key: rights for key, rights in acl.items() if key != (_NAMED_USER, self._uid)}
                if rest.keys() == {_OWNER, _GROUP, _MASK, _OTHERS}:
                    del rest[_MASK]
                _write_acl(folder, rest)
                if _is_in_use(folder):  # one came just now
                    _write_acl(folder, acl)
        except OSError:  # it has no ACLs, or is gone
            pass
        finally:
            os.close(folder)


def _is_in_use(folder: int) -> bool:
    answer = fcntl.fcntl(folder, _F_OFD_GETLK, _LOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    return bool(_LOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def _read_acl(folder: int) -> _Acl:
    try:
        entries = _ENTRY.iter_unpack(os.getxattr(folder, _ACL)[len(_ACL_HEADER) :])
        return {(tag, who): rights for tag, rights, who in entries}
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
    mode = stat.S_IMODE(os.fstat(folder).st_mode)
    return {_OWNER: mode >> 6 & 7, _GROUP: mode >> 3 & 7, _OTHERS: mode & 7}


def _write_acl(folder: int, acl: _Acl) -> None:
    """The kernel turns one of only three entries back into a plain mode."""
    entries = (_ENTRY.pack(tag, rights, who) for (tag, who), rights in sorted(acl.items()))
    os.setxattr(folder, _ACL, _ACL_HEADER + b"".join(entries))
