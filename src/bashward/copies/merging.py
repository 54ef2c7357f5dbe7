"""A three-way merge of whole files: which of a copy's changes can go to the original. Pure.

"Theirs" is the copy, "ours" the original, and "base" how both were when they last agreed.
"""

import stat
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from bashward.checkpoints.values import Change, ChangeKind
from bashward.files.copying import Version
from bashward.files.databases import database_of, files_of
from bashward.files.entries import join, parents, split
from bashward.files.tree import Action

Versions = Mapping[str, Version]


def differing(base: Versions, theirs: Versions) -> set[str]:
    """What the copy changed. A database and its journal count as one, since a mixed pair is corrupt."""
    changed = {path for path in base.keys() | theirs.keys() if base.get(path) != theirs.get(path)}
    for path in [path for path in changed if not _is_folder(theirs.get(path) or base.get(path))]:
        if split(database := database_of(path))[1]:
            changed.update(files_of(database))
    return changed


@dataclass(slots=True)
class Merge:
    """`ours` must cover `changed` and the folders above those."""

    base: Versions
    theirs: Versions
    ours: Versions
    steps: dict[str, Version | None] = field(default_factory=dict)
    """What each path is to become."""
    conflicts: set[str] = field(default_factory=set)
    """Both sides changed these. The steps would overwrite the original's."""
    blocked: set[str] = field(default_factory=set)
    """Folders that are to become files, but hold something that only the original has."""

    def plan(self, changed: Iterable[str], names_in: Callable[[str], Collection[str]]) -> None:
        """`names_in` lists a folder of the original."""
        for path in changed:
            was, theirs, ours = self.base.get(path), self.theirs.get(path), self.ours.get(path)
            if ours == theirs or (ours != was and _is_folder(ours) and _is_folder(theirs)):
                continue
            self.steps[path] = theirs
            if ours != was:
                self.conflicts.add(path)
        for folder in {each for path, theirs in self.steps.items() if theirs for each in parents(path)}:
            if not _is_folder(ours := self.ours.get(folder)):
                self.steps[folder] = self.theirs[folder]
                if ours and ours != self.base.get(folder):
                    self.conflicts.add(folder)
        self._spare_caches()
        for path in sorted(self.steps, reverse=True):
            if _is_folder(self.ours.get(path)) and not _is_folder(self.steps[path]):
                inside = (join(path, name) for name in names_in(path))
                if any(self.steps.get(each, True) for each in inside) and self.steps.pop(path):
                    self.blocked.add(path)

    def removals(self) -> list[Action]:
        """They come before what is written. A file or a link is replaced in one step, and needs none."""
        return [
            Action("remove_folder" if _is_folder(ours) else "remove", path)
            for path, theirs in sorted(self.steps.items(), reverse=True)
            if (ours := self.ours.get(path)) and (not theirs or _is_folder(ours) != _is_folder(theirs))
        ]

    def changes(self) -> list[Change]:
        """The changes to show to people: no bytecode, no folder that holds a change, and `.git` as one."""
        listed = {
            path: theirs
            for path, theirs in self.steps.items()
            if "/__pycache__/" not in f"/{path}/" and "/.git/" not in f"/{path}"
        }
        implied = {folder for path in listed for folder in parents(path)}
        changes = []
        for path, theirs in sorted(listed.items()):
            ours = self.ours.get(path)
            if path not in implied or any(each and not _is_folder(each) for each in (ours, theirs)):
                changes.append(Change(path, _kind(ours, theirs)))
        return changes

    def _spare_caches(self) -> None:
        """Both sides fill a cache just by running the tests. It is nobody's work, so the original's stays."""
        caches = {
            folder
            for path in self.conflicts
            for folder in parents(path)
            if split(folder)[1] == "__pycache__" or f"{folder}/CACHEDIR.TAG" in self.theirs
        }
        for path in [*self.steps] if caches else ():
            if path in caches or not caches.isdisjoint(parents(path)):
                del self.steps[path]
                self.conflicts.discard(path)


def _is_folder(version: Version | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def _kind(before: Version | None, after: Version | None) -> ChangeKind:
    return ChangeKind.DELETED if after is None else ChangeKind.MODIFIED if before else ChangeKind.ADDED
