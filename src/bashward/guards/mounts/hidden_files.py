"""Which of the files that the settings name are the user's secrets, and so are hidden.

What a command made is not one, and by default neither is what git would show anyway.
"""

import itertools
import os
from pathlib import Path
from typing import Literal

from bashward.files.hidden import HiddenPaths
from bashward.files.search import FileSearch, Version, inode_of, version
from bashward.guards.mounts.plan import Reason, name_hidden, shown_by_git
from bashward.sandbox.protocol import SandboxSpec

Moment = Literal["between", "during", "after"]
"""Between calls, during one, or just as one has ended."""

_MOST_IN_A_FOLDER = 256


class HiddenFiles:
    """No file says who wrote it, so what appears or changes while a call runs is taken for the call's.

    If it was the user after all, the values in that file are still masked.
    """

    def __init__(self, spec: SandboxSpec) -> None:
        self._workspace = spec.workspace
        self._paths = HiddenPaths(spec)
        self._search = FileSearch(spec.workspace, self._paths.is_built_in)
        self.undecided = False
        """Something has appeared during a call, which may yet be refused and never run."""
        self._hidden: dict[Path, int | None] = {}
        self._exempt: dict[Path, dict[Path, Version]] = {}

    def may_have_changed(self) -> bool:
        """Whether `catch_up` has work to do. For the event loop."""
        return self._search.may_have_changed()

    def catch_up(self) -> bool:
        """Whether a file of the built-in list has come, changed or gone. Blocks."""
        self._search.update()
        has_changed = bool(self._search.changed)
        self._search.changed.clear()
        return has_changed

    @property
    def activity(self) -> int:
        """While this number stays the same, no path that the watcher `follows` has changed."""
        return self._search.activity

    def follows(self, path: str) -> bool:
        top = f"{self._workspace}/"
        return f"{path}/".startswith(top) and self._search.follows(path[len(top) :])

    def close(self) -> None:
        self._search.close()

    def survey(self, moment: Moment, watched: set[Path]) -> dict[Path, Reason]:
        """What to hide. `watched` gains the paths on which that depends. Blocks."""
        named = name_hidden(self._workspace, self._paths, self._search, watched)
        watched.update(named)
        self.undecided = False
        hidden, exempt, new = {}, {}, {}
        locked = {self._workspace / path for path in self._search.locked}
        for path in named:
            # Commands cannot touch what is hidden, so it is the user who has replaced it.
            if path in self._hidden and self._hidden[path] == inode_of(path):
                hidden[path] = self._hidden[path]
            # A checkpoint opens a locked folder for a moment, which gives it a new version.
            elif (versions := _versions(path)) == self._exempt.get(path) or (
                path in locked and path in self._exempt and named[path] == "env"
            ):
                exempt[path] = versions
            elif path in self._hidden or moment == "between" or not version(path):
                new[path] = versions
            elif moment == "during":
                self.undecided = True
            else:
                exempt[path] = versions
        shown = shown_by_git({path: named[path] for path in new})
        self._exempt = exempt | {path: new[path] for path in shown}
        self._hidden = hidden | {path: inode_of(path) for path in new.keys() - shown}
        watched.update(*self._exempt.values())
        return {path: named[path] for path in self._hidden}


def _versions(path: Path) -> dict[Path, Version]:
    """The versions of all the paths that the user might change to put a secret at `path`."""
    paths = [path, Path(os.path.realpath(path))] if os.path.islink(path) else [path]
    if os.path.isdir(path):
        below = (Path(top, name) for top, folders, files in os.walk(path) for name in (*folders, *files))
        paths += itertools.islice(below, _MOST_IN_A_FOLDER)
    return {each: version(each) for each in paths}
