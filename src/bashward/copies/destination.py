"""A folder of the user's that receives files from a sandbox, in an apply or a download."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from bashward.files import databases
from bashward.files.copying import Copier, Version
from bashward.files.entries import TOP, Stamp, split
from bashward.files.host_tree import HostTree
from bashward.files.tree import Action, Pulse
from bashward.guards.mounts.ownership import BORROWER

OPEN = "it is a database that a program on the host has open"


class Destination:
    """`look` at the paths first. `write` then changes only those that are still as they were seen."""

    def __init__(self, root: Path, pulse: Pulse, *, strict: bool) -> None:
        """`root` is resolved. Downloads, which are `strict`, may run side by side; applies take turns."""
        staging = f".bashward-{os.urandom(6).hex() if strict else 'apply'}"
        self.tree = HostTree(root, strict=strict, keep_owners=True, staging=staging)
        self.stamps: dict[str, Stamp] = {}
        """The stamp that each existing path had when `look` saw it."""
        self._pulse = pulse

    def look(self, paths: Collection[str]) -> dict[str, Version]:
        """A path that exists but cannot be read has a version that equals no other."""
        reader = Copier(self.tree, self._pulse)
        reader.stamps = {path: stamp for path in paths if (stamp := self.tree.stat(path))}
        self.stamps |= reader.stamps
        unread = {path: Version.of(stamp, "\0") for path, stamp in reader.stamps.items()}
        return unread | reader.versions(reader.stamps)

    def databases_of(self, paths: Iterable[str]) -> dict[str, bool]:
        """The databases here that these paths are files of, and whether a program has each open.

        Such a program would go on writing to the files that were replaced.
        """
        names = [
            name for name in {*map(databases.database_of, paths)} if databases.is_database(self.tree, name)
        ]
        if not names:
            return {}
        in_use = databases.locked_inodes() | databases.open_inodes({split(name)[1] for name in names})
        return {name: bool((stamp := self.tree.stat(name)) and stamp[4] in in_use) for name in names}

    def write(self, actions: Iterable[Action]) -> dict[str, str]:
        """Returns why each path failed. A full disk is raised."""
        return self.tree.apply(self._checked(actions))

    def close(self) -> None:
        self.tree.close()

    def _checked(self, actions: Iterable[Action]) -> Iterator[Action]:
        for action in actions:
            path = action.path
            if action.kind == "folder":
                if not self.tree.stat(path):
                    yield action
                yield Action("mode", path, self._stamp_for(action))
            elif action.kind == "remove_folder":
                self.stamps.pop(path, None)
                yield action
            elif action.kind == "remove":
                yield replace(action, expects=self.stamps.pop(path, None))
            else:
                yield replace(action, stamp=self._stamp_for(action), expects=self.stamps.get(path))

    def _stamp_for(self, action: Action) -> Stamp:
        """What is replaced keeps its owner. What is new gets its folder's, and so is not left as root's."""
        assert action.stamp
        mode, old = Version.of(action.stamp).mode, self.stamps.get(action.path)
        if old and Version.of(old).mode == mode:
            mode = old[0] if stat.S_ISDIR(mode) else old[0] & ~(stat.S_ISUID | stat.S_ISGID)
        folder = split(action.path)[0]
        owner = old or (self.tree.stat(folder) if folder else None) or self.tree.stat(TOP)
        uid, gid = owner[6:] if owner else (os.geteuid(), os.getegid())
        return mode, 0, 0, 0, 0, 0, BORROWER if gid == BORROWER else uid, gid
