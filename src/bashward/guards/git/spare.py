"""A spare copy of a git folder that commands write themselves, and that no checkpoint covers.

That is the main repository of a linked worktree, on a back end that cannot mount.
"""

import contextlib
import filecmp
import json
import os
from pathlib import Path

from bashward.files.repository import is_git_folder
from bashward.guards.git import refs
from bashward.guards.git.folder import Folder, Store
from bashward.guards.git.harmless import KEY
from bashward.guards.git.layout import Place, Role, find_repositories, locate
from bashward.guards.git.pair import is_checkout
from bashward.host.git import Git, GitError

RECORD = "spare.json"
_VERSION = 1


class SpareCopy:
    """Objects are hard links where they can be. Every method but `may_have_changed` blocks.

    They raise OSError or GitError.
    """

    def __init__(self, place: Path, common: Path | None = None) -> None:
        """Without `common`, take over what a dead process left in `place`."""
        self._tips: set[str] = set()
        """The commits that refs, stashes and worktrees were at."""
        if common is None:
            record = json.loads((place / RECORD).read_text())
            if record["version"] != _VERSION:
                raise OSError(f"{place} is of a later version")
            common, self._tips = Path(record["common"]), set(record["tips"])
        self.common = common
        self._place, self._spare = place, Store(place / "files")
        self._git = Git(self.common, variables={"GIT_REF_PARANOIA": "1"})
        self._user = Folder(self.common, skips=lambda name: is_checkout(self.common, name))
        self._user.changed.update(self._spare.names())
        if os.geteuid() == 0:
            self._user.owner = (status := self.common.stat()).st_uid, status.st_gid

    def may_have_changed(self) -> bool:
        return self._user.may_have_changed()

    def close(self) -> None:
        self._user.close()

    def expire(self, days: float) -> None:
        with contextlib.suppress(GitError):
            refs.expire(self._git, days)

    def follow(self) -> None:
        """Take the git folder as it is now for the user's own."""
        user = self._user
        user.refresh()
        roles = self._roles()
        for name in sorted(roles, key=user.files.__contains__):
            if name not in user.files:
                self._spare.remove(name)
            elif roles[name] in (Role.OBJECT, Role.LFS, Role.PASSING):  # Git writes none of them in place.
                user.link_into(self._spare, name)
            elif (data := user.read(name)) is not None:
                self._spare.write(name, data)
                os.chmod(self._spare.path / name, user.files[name].mode & 0o777 | 0o400)
        if Role.REF in roles.values():
            self._tips = self._read_tips()
            record = {"version": _VERSION, "common": str(self.common), "tips": [*self._tips]}
            (draft := self._place / "draft").write_text(json.dumps(record))
            draft.replace(self._place / RECORD)
        user.changed.clear()

    def mend(self) -> list[str]:
        """After commands have run: bring back what they destroyed of the history. Returns notices."""
        user, notices = self._user, []
        if not user.in_place():  # Commands cannot remove or move the folder itself.
            return []
        user.refresh()
        roles = {name: role for name, role in self._roles().items() if self._spare.has(name)}
        objects = {name for name, role in roles.items() if role in (Role.OBJECT, Role.LFS)}
        gone = objects - user.files.keys()
        # Git never rewrites an object, so a script has gone over the whole folder.
        is_wrecked = not is_git_folder(self.common) or not all(map(self._is_intact, objects - gone))
        if gone and not is_wrecked and not self._is_whole():
            self._put_back(gone)
            is_wrecked = not self._is_whole()
        if is_wrecked:
            with contextlib.suppress(GitError):
                self._tips |= self._read_tips()
            self._put_back({name for name in roles if name not in user.files or not self._is_intact(name)})
            notices.append(f"{self.common} was damaged, so it is back as it was before this call {KEY}")
        if is_wrecked or Role.REF in roles.values():
            refs.keep(self._git, refs.unreachable(self._git, self._tips, self._read_tips()))
        return notices

    def _roles(self) -> dict[str, Role]:
        """Of the files that have changed, but for locks and scraps."""
        repositories = find_repositories(name for name in self._user.files if name.endswith("/HEAD"))
        repositories = find_repositories(self._user.changed, repositories)
        places = (locate(name, repositories) for name in self._user.changed)
        return {each.name: each.role for each in places if each.role is not Role.PASSING or _lasts(each)}

    def _read_tips(self) -> set[str]:
        commits = self._git.lines("rev-list", "--no-walk=unsorted", "--all")
        return {*commits, *(commit for commit, _ in refs.list_stashes(self._git))}

    def _is_intact(self, name: str) -> bool:
        ours, theirs = self._spare.path / name, self.common / name
        return not theirs.is_symlink() and (ours.samefile(theirs) or filecmp.cmp(ours, theirs, shallow=False))

    def _is_whole(self) -> bool:
        """Whether git has all that its refs lead to, and all that they led to before the call."""
        words = "--objects", "--missing=allow-promisor", "--quiet", "--all", "--stdin"
        with contextlib.suppress(GitError):
            self._git.lines("rev-list", *words, stdin=self._tips)
            return True
        return False

    def _put_back(self, names: set[str]) -> None:
        for folder in ("objects", "refs"):
            self._user.make_folder(folder)
        # A pack counts once it has its index.
        for name in sorted(names, key=lambda name: name.endswith(".idx")):
            with (self._spare.path / name).open("rb") as content:
                self._user.write(name, content, os.fstat(content.fileno()).st_mode & 0o777)


def _lasts(place: Place) -> bool:
    """Whether a passing file is one of git's indexes of objects, or one of our refs."""
    return place.rest.startswith(("objects/", "refs/")) and not place.rest.endswith(".lock")
