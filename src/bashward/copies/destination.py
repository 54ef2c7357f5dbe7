"""A folder of the user's that receives files from a sandbox. Neither those nor what lies here is trusted."""

import errno
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from bashward.files import databases
from bashward.files.copying import Copier, Version
from bashward.files.entries import TOP, Stamp, split
from bashward.files.host_tree import HostTree
from bashward.files.tree import NEWER, Action, Pulse

OPEN = "it is a database that a program on the host has open"


class Destination:
    """`look` at the paths first. `write` then changes only those that are still as they were seen."""

    def __init__(self, root: Path, pulse: Pulse, *, borrower: int, strict: bool) -> None:
        """`root` is resolved. `borrower` is the id to which root lends a workspace while a tool is open."""
        self.root = root
        self.tree = HostTree(root, strict=strict, keep_owners=True)
        self.stamps: dict[str, Stamp] = {}
        """Of the paths that were looked at, and exist."""
        self._pulse, self._borrower = pulse, borrower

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
        changed: dict[str, str] = {}
        return self.tree.apply(self._checked(actions, changed)) | changed

    def close(self) -> None:
        self.tree.close()

    def _checked(self, actions: Iterable[Action], changed: dict[str, str]) -> Iterator[Action]:
        for action in actions:
            path = action.path
            if action.kind == "remove_folder":
                yield action
                self.stamps.pop(path, None)
            elif action.kind == "folder":
                if not self.tree.stat(path):
                    yield action
                yield Action("mode", path, self._stamp_for(action))
            elif not self.is_as_seen(path):
                changed[path] = NEWER
            elif action.kind == "remove":
                yield action
                self.stamps.pop(path, None)
            else:
                yield replace(action, stamp=self._stamp_for(action), content=self._then_check(action))

    def _then_check(self, action: Action) -> Iterator[bytes]:
        """A large file takes long to arrive, and the user may save theirs meanwhile."""
        yield from action.content
        if not self.is_as_seen(action.path):
            raise OSError(errno.EEXIST, NEWER)

    def is_as_seen(self, path: str) -> bool:
        now, then = self.tree.stat(path), self.stamps.get(path)
        return (now and now[:3] + now[4:5]) == (then and then[:3] + then[4:5])

    def _stamp_for(self, action: Action) -> Stamp:
        """What is replaced keeps its owner. What is new gets its folder's, and so is not left as root's."""
        assert action.stamp
        mode, old = Version.of(action.stamp).mode, self.stamps.get(action.path)
        if old and Version.of(old).mode == mode:
            mode = old[0] if stat.S_ISDIR(mode) else old[0] & ~(stat.S_ISUID | stat.S_ISGID)
        folder = split(action.path)[0]
        owner = old or (self.tree.stat(folder) if folder else None) or self.tree.stat(TOP)
        uid, gid = owner[6:] if owner else (os.geteuid(), os.getegid())
        return mode, 0, 0, 0, 0, 0, self._borrower if gid == self._borrower else uid, gid
