"""Which of the files that the settings name are the user's secrets, and so are hidden.

What a command made is not one, and by default neither is what git would show anyway.
"""

import collections
import contextlib
import itertools
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from bashward.files.env_files import EnvFiles
from bashward.files.hidden import match_hide
from bashward.files.repository import Checkout
from bashward.guards.mounts.plan import Reason, shown_by_git
from bashward.sandbox.protocol import SandboxSpec

Moment = Literal["between", "during", "after"]
"""Between calls, during one, or just as one has ended."""
Version = tuple[int, int] | None

_MOST_IN_A_FOLDER = 256


class Secrets:
    """No file says who wrote it, so what appears or changes while a call runs is taken for the call's."""

    def __init__(self, spec: SandboxSpec, scratch: Path) -> None:
        """`scratch` is a folder of ours, whose times tell what the file systems' clock says."""
        self._spec = spec
        self._scratch = str(scratch)
        self.env_files = EnvFiles(spec.workspace) if spec.config.sandbox.hide_env_files else None
        self.undecided = False
        """Something has appeared during a call, which may yet be refused and never run."""
        self._env_found: set[Path] = set()
        self._hidden: dict[Path, int | None] = {}
        self._exempt: dict[Path, dict[Path, Version]] = {}
        self._calls: collections.deque[tuple[int, int]] = collections.deque(maxlen=1024)
        self._began = 0

    def call_begins(self) -> None:
        self._began = self._now()

    def call_ends(self) -> None:
        if self._began:
            self._calls.append((self._began, self._now()))
            self._now()  # what is written from here on is later than the end

    def _now(self) -> int:
        """Files' times lag the clock by up to a tick. Setting one that was just read makes Linux catch up."""
        if not (self.env_files and self.env_files.has_far_folders):
            return 0
        with contextlib.suppress(OSError):
            os.stat(self._scratch)
            os.utime(self._scratch)
            return os.stat(self._scratch).st_ctime_ns
        return time.time_ns()

    def look_for_env_files(self) -> bool:
        """Whether there are others than before. Blocks."""
        before, self._env_found = self._env_found, self.env_files.find() if self.env_files else set()
        return before != self._env_found

    def survey(self, checkouts: Sequence[Checkout], moment: Moment, watched: set[Path]) -> dict[Path, Reason]:
        """What to hide. `watched` gains the paths on which that depends. Blocks."""
        named: dict[Path, Reason] = dict.fromkeys(self._env_found, "env")
        named |= dict.fromkeys(match_hide(self._spec, watched), "hide")
        watched.update(named)
        self.undecided = False
        hidden, exempt, new = {}, {}, {}
        for path, reason in named.items():
            # Commands cannot touch what is hidden, so it is the user who has replaced it.
            if path in self._hidden and self._hidden[path] == _inode(path):
                hidden[path] = self._hidden[path]
            elif (versions := _versions(path)) == self._exempt.get(path):
                exempt[path] = versions
            elif path in self._hidden or not self._is_a_commands(path, reason, moment):
                new[path] = versions
            elif moment == "during":
                self.undecided = True
            else:
                exempt[path] = versions
        shown = shown_by_git(self._spec, {path: named[path] for path in new}, checkouts)
        self._exempt = exempt | {path: new[path] for path in shown}
        self._hidden = hidden | {path: _inode(path) for path in new.keys() - shown}
        watched.update(*self._exempt.values())
        return {path: named[path] for path in self._hidden}

    def _is_a_commands(self, path: Path, reason: Reason, moment: Moment) -> bool:
        if not (found := version(path)):
            return False
        # While all folders are near, nothing lies unseen, and calls are not timed.
        if reason != "env" or not self.env_files or self.env_files.is_near(path) or not self._began:
            return moment != "between"
        # It may have lain unseen for some time.
        if moment != "between" and found[1] >= self._began:
            return True
        return any(began <= found[1] <= ended for began, ended in list(self._calls))


def version(path: Path | str) -> Version:
    """The number of a replaced file is soon used again, but not with the same time of change."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _inode(path: Path) -> int | None:
    return found[0] if (found := version(path)) else None


def _versions(path: Path) -> dict[Path, Version]:
    """Of all that the user would change to put a secret there."""
    paths = [path, Path(os.path.realpath(path))] if os.path.islink(path) else [path]
    if os.path.isdir(path):
        below = (Path(top, name) for top, folders, files in os.walk(path) for name in (*folders, *files))
        paths += itertools.islice(below, _MOST_IN_A_FOLDER)
    return {each: version(each) for each in paths}
