"""Starting the sandbox when the host is root.

Landlock does not guard a file's mode or times, so even with no capabilities uid 0 could break the system.
Commands therefore run as another user, and there are no mounts to show that user the workspace as its own.
"""

import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from bashward.backends.landlock.closed_folders import LIST, SEARCH, Opening
from bashward.errors import StartError
from bashward.guards.mounts.ownership import BORROWER, TemporaryOwnership, needs_chown

AS_A_USER = "run bashward as an ordinary user who owns the workspace (`USER` in a Dockerfile)"

_QUICK_SECONDS = 0.02


def identity_for(workspace: Path) -> tuple[int, int] | None:
    """The uid and gid for commands. None for the host's own, as under `unshare -r`, which maps no other."""
    if os.geteuid() != 0 or Path("/proc/self/uid_map").read_text().split()[2::3] == ["1"]:
        return None
    status = workspace.stat()
    if status.st_uid in (0, BORROWER):
        return BORROWER, BORROWER
    return status.st_uid, status.st_gid or status.st_uid


class Access:
    """What root changes so that `identity` can work, until `close`. Every method blocks."""

    def __init__(self, identity: tuple[int, int]) -> None:
        self._uid = identity[0]
        self._trees: dict[Path, TemporaryOwnership] = {}
        self._folders: dict[Path, Opening] = {}
        self._seconds = 0.0

    @property
    def lends_quickly(self) -> bool:
        return bool(self._trees) and self._seconds < _QUICK_SECONDS

    @property
    def groups(self) -> list[int]:
        """The supplementary groups that commands need."""
        return [BORROWER] if self._folders else []

    def open(self, writable: Sequence[Path], readable: Iterable[Path]) -> None:
        for tree in writable:
            if self._uid == BORROWER and tree not in self._trees and needs_chown(tree):
                self._trees[tree] = TemporaryOwnership(tree)
        self.lend()
        wanted = {path: LIST for path in readable if path.is_dir()}
        for path in (*writable, *readable):
            wanted = dict.fromkeys(path.parents, SEARCH) | wanted
        for folder, rights in wanted.items():
            if folder not in self._folders:
                self._admit(folder, rights)

    def lend(self) -> int:
        """Give commands the files that root has added since the last time. Returns how many there were."""
        began = time.monotonic()
        count = sum(tree.chown_to_sandbox(()) for tree in self._trees.values())
        self._seconds = time.monotonic() - began
        return count

    def close(self) -> None:
        with contextlib.ExitStack() as steps:
            while self._trees:
                steps.callback(self._trees.popitem()[1].leave)
            while self._folders:
                steps.callback(self._folders.popitem()[1].leave)

    def _admit(self, folder: Path, rights: int) -> None:
        """Let commands pass through a closed folder. Landlock still hides what is in it."""
        status = folder.stat()
        if status.st_uid == self._uid or status.st_mode & rights == rights:
            return
        try:
            self._folders[folder] = Opening(folder, rights)
        except OSError as error:
            raise StartError(
                f"commands never run as root, and no other user can be let into {folder} ({error.strerror})",
                f"`chmod o+{'x' if rights == SEARCH else 'rx'} {folder}`, or {AS_A_USER}",
            ) from None
