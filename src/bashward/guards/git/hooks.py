"""A private copy of an untracked folder that `core.hooksPath` names, such as husky's."""

import os
import stat
from pathlib import Path

from bashward.files.repository import tracked
from bashward.guards.git.folder import Folder, Owner
from bashward.guards.git.harmless import KEY


class HookCopy:
    """What git comes to track in it is source, and goes to the host. The rest stays in the sandbox."""

    def __init__(self, original: Path, copy: Path, owner: Owner | None) -> None:
        self.user, self.private = Folder(original), Folder(copy)
        self.private.give_to(owner)
        self._source: set[str] = set()

    def may_have_changed(self) -> bool:
        return self.user.may_have_changed() or self.private.may_have_changed()

    def sync(self) -> list[str]:
        """Returns notices. Blocks."""
        user, private = self.user, self.private
        user.refresh()
        private.refresh()
        names = {user.path / name: name for name in user.changed | private.changed}
        self._source.update(names[path] for path in tracked(names))
        held_back = False
        for name in names.values():
            if name in user.changed:
                _copy(user, private, name)
            elif name in self._source and not os.path.islink(private.path / name):
                _copy(private, user, name)
            else:
                held_back |= name in private.files and private.read(name) != user.read(name)
        self._source &= user.files.keys()
        user.changed.clear()
        private.changed.clear()
        notice = f"changes in {user.path} hold in the sandbox alone, unless git tracks them"
        return [f"{notice}: the host's git runs hooks from there {KEY}"] if held_back else []

    def close(self) -> None:
        self.user.close()
        self.private.close()


def _copy(source: Folder, target: Folder, name: str) -> None:
    if (stamp := source.files.get(name)) and stat.S_ISLNK(stamp.mode):
        target.symlink(name, os.readlink(source.path / name))
    elif stamp and (data := source.read(name)) is not None:
        target.write(name, data, stamp.mode & 0o777)
    else:
        target.remove(name)
