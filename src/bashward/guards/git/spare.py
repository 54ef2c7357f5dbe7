"""A spare copy of a git folder that commands write themselves, and that no checkpoint covers.

That is the main repository of a linked worktree, on a back end that cannot mount.
"""

import contextlib
import filecmp
import json
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from bashward.files.repository import is_git_folder
from bashward.guards.git import refs
from bashward.guards.git.folder import Folder, Store
from bashward.guards.git.harmless import KEY
from bashward.guards.git.layout import Place, Role, find_repositories, locate
from bashward.guards.git.objects import missing
from bashward.guards.git.pair import is_checkout
from bashward.host.git import Git, GitError

RECORD = "spare.json"
_VERSION = 1
_OBJECTS = (Role.OBJECT, Role.LFS)


class _WholeFiles(Store):
    """A full disk or a kill must not leave half a file, which would later replace the user's whole one."""

    def create(self, name: str, make: Callable[[str], object]) -> None:
        draft = self.path.with_name("draft")
        draft.unlink(missing_ok=True)
        make(str(draft))
        super().create(name, draft.rename)


class SpareCopy:
    """Objects are hard links where they can be. Every method but `may_have_changed` blocks.

    They raise OSError or GitError.
    """

    def __init__(self, place: Path, common: Path | None = None) -> None:
        """Without `common`, take over what a dead process left in `place`."""
        self._tips: set[str] = set()
        """The commits that refs, stashes and worktrees were at."""
        self._refs: refs.Refs = {}
        self.is_mending = False
        """Whether a `mend` has failed. Until one succeeds, `follow` would copy the damage."""
        if common is None:
            record = json.loads((place / RECORD).read_text())
            if record["version"] != _VERSION:
                raise OSError(f"{place} is of a later version")
            common, self._tips, self._refs = Path(record["common"]), set(record["tips"]), record["refs"]
        self.common = common
        self._place, self._spare = place, _WholeFiles(place / "files")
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
        roles = {place.name: place.role for place in self._changes()}
        for name in sorted(roles, key=user.files.__contains__):
            if name not in user.files:
                self._spare.remove(name)
            elif roles[name] in (*_OBJECTS, Role.PASSING):  # Git writes none of them in place.
                user.link_into(self._spare, name)
            elif (data := user.read(name)) is not None:
                self._spare.write(name, data)
                os.chmod(self._spare.path / name, user.files[name].mode & 0o777 | 0o400)
        if Role.REF in roles.values():
            self._tips, self._refs = self._read_tips(), refs.list_shared(self._git)
            record = {"common": str(self.common), "tips": [*self._tips], "refs": self._refs}
            Store(self._place).write("record", json.dumps({"version": _VERSION, **record}).encode())
            (self._place / "record").replace(self._place / RECORD)
        user.changed.clear()

    def mend(self) -> list[str]:
        """After commands have run: bring back what they destroyed of the history. Returns notices.

        The user may have worked meanwhile, even for days after a kill. So a file that exists is replaced
        only on proof of damage that git itself cannot have done.
        """
        user = self._user
        if not user.in_place():  # Commands cannot remove or move the folder itself.
            return []
        self.is_mending = True
        user.refresh()
        changes = self._changes()
        saved = [place for place in changes if self._spare.has(place.name)]
        gone = [place for place in saved if place.name not in user.files]
        is_damaged = True
        if self._has_corrupt_objects([place for place in saved if place.name in user.files]):
            with contextlib.suppress(GitError):
                self._tips |= self._read_tips()
            self._put_back(
                [each for each in saved if each.name not in user.files or not self._is_intact(each)]
            )
        elif not is_git_folder(self.common):
            self._put_back(gone)
            self._reset_broken_refs()
        else:
            is_damaged = False
            objects = [
                each for each in gone if each.role in _OBJECTS and f"{each.repository}HEAD" in user.files
            ]
            if objects and not self._is_whole(self._tips, "--all"):
                self._put_back(objects)
                is_damaged = self._reset_broken_refs()
        if is_damaged or any(place.role is Role.REF for place in changes):
            self._keep_dropped_commits()
        self.is_mending = False
        return [f"{self.common} was damaged, so what it lost has been put back {KEY}"] if is_damaged else []

    def _changes(self) -> list[Place]:
        """The files that have changed, but for locks and scraps."""
        repositories = find_repositories(name for name in self._user.files if name.endswith("/HEAD"))
        repositories = find_repositories(self._user.changed, repositories)
        places = (locate(name, repositories) for name in self._user.changed)
        return [place for place in places if place.role is not Role.PASSING or _lasts(place)]

    def _read_tips(self) -> set[str]:
        commits = self._git.lines("rev-list", "--ignore-missing", "--no-walk=unsorted", "--all")
        return {*commits, *(commit for commit, _ in refs.list_stashes(self._git))}

    def _has_corrupt_objects(self, changed: list[Place]) -> bool:
        """If so, a script has gone over the whole folder. Git may store a sound object in other bytes."""
        rewritten = [each for each in changed if each.role in _OBJECTS and not self._is_intact(each)]
        try:
            for repository in {each.repository for each in rewritten if not each.rest.endswith(".promisor")}:
                git = replace(self._git, folder=self.common / repository)
                git.run("rev-list", "--all", "--verify-objects", "--exclude-promisor-objects", "--quiet")
        except GitError:
            return True
        return any(each.role is Role.LFS for each in rewritten)

    def _reset_broken_refs(self) -> bool:
        """Move back the refs whose new commits were destroyed, and say whether there were any."""
        now = refs.list_shared(self._git)
        moved = {name: now[name] for name in now.keys() & self._refs.keys() if now[name] != self._refs[name]}
        lost = missing(self._git, refs.ids(moved.values()))
        back = {name: (value, self._refs[name]) for name, value in moved.items() if value in lost}
        refs.move(self._git, back, "bashward: its commit was destroyed")
        return bool(back)

    def _keep_dropped_commits(self) -> None:
        tips = self._read_tips()
        dropped, known = self._tips - tips, [f"^{tip}" for tip in tips]
        # A shallow clone forgets where a pruned commit's history ended. A ref to it would break git.
        if dropped and not self._is_whole([*dropped, *known]):
            dropped = {commit for commit in dropped if self._is_whole([commit, *known])}
        refs.keep(self._git, refs.unreachable(self._git, dropped, tips))

    def _is_intact(self, place: Place) -> bool:
        ours, theirs = self._spare.path / place.name, self.common / place.name
        try:
            return not theirs.is_symlink() and (ours.samefile(theirs) or filecmp.cmp(ours, theirs, False))
        except FileNotFoundError:  # The user's gc has just removed it.
            return True

    def _is_whole(self, revisions: Collection[str], *options: str) -> bool:
        """Whether git has every object that the revisions lead to."""
        # Not --missing=allow-promisor, with which a recent git overlooks a missing tip.
        words = "--objects", "--exclude-promisor-objects", "--quiet", *options, "--stdin"
        with contextlib.suppress(GitError):
            self._git.lines("rev-list", *words, stdin=revisions)
            return True
        return False

    def _put_back(self, places: list[Place]) -> None:
        for repository in {"", *(place.repository for place in places)}:
            for folder in ("objects", "refs"):
                self._user.make_folder(repository + folder)
        # A pack counts once it has its index.
        for name in sorted((place.name for place in places), key=lambda name: name.endswith(".idx")):
            with (self._spare.path / name).open("rb") as content:
                self._user.write(name, content, os.fstat(content.fileno()).st_mode & 0o777)


def _lasts(place: Place) -> bool:
    """Whether a passing file is one of git's indexes of objects, or one of our refs."""
    return place.rest.startswith(("objects/", "refs/")) and not place.rest.endswith(".lock")
