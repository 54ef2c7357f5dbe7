"""An index as each side of a mirror must see it, and what becomes of one that both have changed."""

import os
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path

from bashward.files.repository import object_format
from bashward.guards.git.git_index import Index, with_owner
from bashward.guards.git.mirror import layout
from bashward.guards.git.mirror.tree import File, Owner


@dataclass(frozen=True, slots=True)
class Indexes:
    """The methods take any name in the git folder, and raise ValueError."""

    folder: Path
    modules: Container[str]
    user: Owner
    seen_as: Owner | None
    """Whose the user's files seem to be in the sandbox, if another's."""
    partial: str
    """The index of a checkout of which commands see only the folder `part`, or empty."""
    part: bytes

    def inward(self, name: str, host: File | None) -> bytes | None:
        """What the copy gets, if not the host's very bytes."""
        data = self._reowned(name, host, self.user, self.seen_as)
        if name != self.partial or not host:
            return data
        # Files that commands cannot see would otherwise count as deleted.
        return self._parse(name, data or host.data).skipping(self.part).pack()

    def outward(self, name: str, host: File | None, copy: File | None) -> tuple[bytes | None, list[str]]:
        """What the host gets, if not the copy's very bytes, and the files that git could not update."""
        data = self._reowned(name, copy, self.seen_as, self.user)
        if name != self.partial or not copy:
            return data, []
        index = self._parse(name, data or copy.data)
        before = self._parse(name, host.data) if host and host.data else replace(index, entries=())
        behind = [os.fsdecode(path) for path in index.changed_since(before) if not path.startswith(self.part)]
        return index.skipping(self.part, before.skipped()).pack(), behind

    def merge(self, name: str, before: File | None, host: File, copy: File) -> bytes | None:
        """The host's with the entries that the copy has changed. None if it has only refreshed them."""
        ours, now = self._parse(name, host.data), self._parse(name, copy.data)
        old = self._parse(name, before.data) if before else replace(now, entries=())
        if not (staged := now.changed_since(old) | now.skipped() ^ old.skipped()):
            return None
        theirs = self.outward(name, host, copy)[0] or copy.data
        if b"link" in ours.extensions | now.extensions:  # half of a split index cannot be merged
            return theirs
        return ours.taking(staged, self._parse(name, theirs)).pack()

    def _algorithm(self, name: str) -> str:
        folder = layout.locate(name, self.modules)[0]
        own = self.folder / folder
        return object_format(own.parent.parent if layout.is_worktree(folder, self.modules) else own)

    def _parse(self, name: str, data: bytes | None) -> Index:
        return Index.parse(data or b"", self._algorithm(name))

    def _reowned(self, name: str, file: File | None, old: Owner | None, new: Owner | None) -> bytes | None:
        if not (old and new and file and file.data) or layout.locate(name, self.modules)[1] != ["index"]:
            return None
        return None if file.is_link else with_owner(file.data, self._algorithm(name), old, new)
