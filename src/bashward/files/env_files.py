"""Finding `.env` and its siblings at any depth, and noticing new ones without walking the tree again."""

import heapq
import os
import re
import time
from pathlib import Path

_NOT_SECRET = frozenset(
    {"example", "examples", "sample", "samples", "template", "tmpl", "tpl", "dist", "default", "defaults",
     "schema", "j2", "md", "ts", "js", "py"}
)  # fmt: skip
# By name alone: a command could add any other sign, such as a pyvenv.cfg, to a folder that holds secrets.
NOT_THE_USERS = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
_NEAR = 16
"""So many folders, the shallowest, are checked around each call."""
_FAR_AT_ONCE = 4000
_CLOCK_TICK_NS = 10_000_000


def is_env_file(name: str) -> bool:
    """`.env` and its siblings, but not the examples and templates that they are copied from."""
    if not name.startswith(".env") or name[4:5] not in ("", ".", "-", "_"):
        return False
    return _NOT_SECRET.isdisjoint(re.split(r"[._-]", name.lower()))


class EnvFiles:
    """Every method but `changed` and `is_near` blocks."""

    def __init__(self, top: Path) -> None:
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._found: dict[str, list[str]] = {}
        self._stale = {str(top)}
        self._near: dict[str, None] = {}
        self._ahead: list[str] = []

    @property
    def has_far_folders(self) -> bool:
        return len(self._stamps) > _NEAR

    def is_near(self, path: Path) -> bool:
        return str(path.parent) in self._near

    def changed(self) -> bool:
        return bool(self._stale) or any(_stamp(folder) != self._stamps[folder] for folder in self._near)

    def look_further(self) -> None:
        """Check the next batch of all folders, in turn."""
        self._ahead = self._ahead or list(self._stamps)
        batch, self._ahead = self._ahead[-_FAR_AT_ONCE:], self._ahead[:-_FAR_AT_ONCE]
        self._stale.update(name for name in batch if _stamp(name) != self._stamps.get(name))

    def find(self) -> set[Path]:
        """Lists only the folders that have changed."""
        waiting = [*self._stale, *(name for name in self._near if _stamp(name) != self._stamps[name])]
        self._stale, reshaped = set(), False
        while waiting:
            folder = waiting.pop()
            self._found.pop(folder, None)
            if (stamp := _stamp(folder)) is None or os.path.islink(folder):
                self._stamps.pop(folder, None)
                reshaped = True
                continue
            reshaped |= folder not in self._stamps
            # A second change in the same tick of the clock would leave the same stamp.
            self._stamps[folder] = stamp if abs(time.time_ns() - stamp[1]) > _CLOCK_TICK_NS else None
            waiting += [inner for inner in self._list(folder) if inner not in self._stamps]
        if reshaped:
            self._near = dict.fromkeys(heapq.nsmallest(_NEAR, self._stamps, key=_distance))
        return {Path(path) for paths in self._found.values() for path in paths}

    def _list(self, folder: str) -> list[str]:
        folders = []
        try:
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in NOT_THE_USERS:
                        folders.append(entry.path)
                elif is_env_file(entry.name) and not os.path.isdir(entry):
                    self._found.setdefault(folder, []).append(entry.path)
        except PermissionError:
            # A command may have locked it, and could unlock it again. Anything may be in it.
            if os.lstat(folder).st_uid == os.geteuid():
                self._found[folder] = [folder]
        except OSError:
            pass
        return folders


def _distance(folder: str) -> tuple[int, str]:
    return folder.count("/"), folder


def _stamp(folder: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(folder)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
