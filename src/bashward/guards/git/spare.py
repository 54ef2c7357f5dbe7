"""A spare copy of a git folder that commands write themselves, and that no checkpoint covers.

That is the main repository of a linked worktree, on a back end that cannot mount.
"""

import contextlib
import filecmp
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from bashward.files.repository import git_folder_of, is_git_folder
from bashward.guards.git import index, refs
from bashward.guards.git.folder import Folder, Store
from bashward.guards.git.harmless import KEY
from bashward.guards.git.layout import Place, Role, find_repositories, locate
from bashward.guards.git.objects import missing
from bashward.guards.git.pair import is_checkout, rescue_folder
from bashward.host.git import Git, GitError, parse_settings

RECORD = "spare.json"
_VERSION = 1
_OBJECTS = (Role.OBJECT, Role.LFS)


class SpareCopy:
    """Objects are hard links where they can be. Every method but `may_have_changed` blocks.

    They raise OSError or GitError.
    """

    def __init__(self, place: Path, common: Path | None = None) -> None:
        """Without `common`, take over what a dead process left in `place`."""
        self._tips: dict[str, list[str]] = {}
        """By repository, as a `Place` names it: the commits that refs, stashes and worktrees were at."""
        self._refs: dict[str, refs.Refs] = {}
        self._staged: dict[str, set[str]] = {}
        """The objects that were staged at any time, which an undo may need."""
        self.is_mending = False
        """Whether a `mend` has failed. Until one succeeds, `follow` would copy the damage."""
        if common is None:
            record = json.loads((place / RECORD).read_text())
            if record["version"] != _VERSION:
                raise OSError(f"{place} is of a later version")
            common, self._tips, self._refs = Path(record["common"]), record["tips"], record["refs"]
        self.common = common
        self._place, self._spare = place, Store(place / "files")
        self._user = Folder(self.common, skips=lambda name: is_checkout(self.common, name))
        self._user.changed.update(self._spare.names())
        if os.geteuid() == 0:
            self._user.owner = (status := self.common.stat()).st_uid, status.st_gid

    def may_have_changed(self) -> bool:
        return self._user.may_have_changed()

    def close(self) -> None:
        self._user.close()

    def expire(self, days: float) -> None:
        for repository in self._tips:
            with contextlib.suppress(GitError):
                refs.expire(self._git(repository), days)

    def follow(self) -> None:
        """Take the git folder as it is now for the user's own."""
        user, changes = self._user, self._changes()
        for place in sorted(changes, key=lambda each: each.name in user.files):
            if (name := place.name) not in user.files:
                self._spare.remove(name)
            elif place.role in (*_OBJECTS, Role.PASSING):  # Git writes none of them in place.
                user.link_into(self._spare, name)
            elif (data := user.read(name)) is not None:
                self._spare.write(name, data)
                os.chmod(self._spare.path / name, user.files[name].mode & 0o777 | 0o400)
        for repository in (moved := {place.repository for place in changes if place.role is Role.REF}):
            if tips := self._read_tips(repository):
                self._tips[repository] = [*tips]
                self._refs[repository] = refs.list_shared(self._git(repository))
        for place in (each for each in changes if each.role is Role.INDEX):
            with contextlib.suppress(GitError):  # The worktree is gone, or has no commit yet.
                staged = index.staged_objects(self._git(place.record), "HEAD")
                self._staged.setdefault(place.repository, set()).update(staged)
        if moved:
            record = {"version": _VERSION, "common": str(self.common), "tips": self._tips, "refs": self._refs}
            Store(self._place).write("record", json.dumps(record).encode())
            (self._place / "record").replace(self._place / RECORD)
        user.changed.clear()

    def mend(self) -> list[str]:
        """After commands have run: bring back what they destroyed of the history. Returns notices.

        The user may have worked meanwhile, even for days after a kill. So a file that exists is replaced
        only on proof of damage that git itself cannot have done.
        """
        if not self._user.in_place():  # Commands cannot remove or move the folder itself.
            return []
        self.is_mending, changes = True, self._changes()
        saved = [place for place in changes if self._spare.has(place.name)]
        damaged = self._mend_corruption(saved) or self._mend_removals(saved)
        notices = [f"{self.common} was damaged, so what it lost has been put back {KEY}"] if damaged else []
        for module in (each.record for each in self._gone(saved) if each.name == f"{each.repository}HEAD"):
            kept = rescue_folder(self.common, f"removed-{Path(module).name}")
            moving = module, f"{kept.relative_to(self.common)}/"
            self._put_back([each for each in saved if each.repository == module], moving)
            notices.append(f"the history of the submodule that was removed is kept in {kept}")
        for repository in damaged | {place.repository for place in changes if place.role is Role.REF}:
            self._keep_dropped_commits(repository)
        self.is_mending = False
        return notices

    def _mend_corruption(self, saved: list[Place]) -> set[str]:
        """Undo a script that has rewritten the whole folder. Returns the repositories that it damaged."""
        differing = [each for each in saved if each.name in self._user.files and not self._is_intact(each)]
        # Git may store a sound object in other bytes.
        objects = (each for each in differing if each.role is Role.OBJECT and ".promisor" not in each.rest)
        suspects = {each.repository for each in objects}
        if not any(each.role is Role.LFS for each in differing) and all(
            _is_whole(self._git(repository), (), "--all", "--verify-objects") for repository in suspects
        ):
            return set()
        for repository, tips in self._tips.items():
            with contextlib.suppress(GitError):
                tips += self._read_tips(repository) or ()
        self._put_back(differing + self._gone(saved))
        return {place.repository for place in saved}

    def _mend_removals(self, saved: list[Place]) -> set[str]:
        """Put back the files that git still needs. Returns the repositories that had lost some."""
        damaged, records = set(), {(place.record, place.repository) for place in self._gone(saved)}
        for record, repository in sorted(records | {(each, each) for each in ("", *self._tips)}):
            if is_wrecked := self._is_wrecked(record, is_worktree=record != repository):
                self._put_back(gone := [each for each in self._gone(saved) if each.name.startswith(record)])
                self._make_folders(repository)
                damaged |= {repository, *(each.repository for each in gone)}
            objects = [each for each in self._gone(saved) if each.role in _OBJECTS and each.record == record]
            git, staged = self._git(repository), self._staged.get(repository, set())
            needed = [*self._tips.get(repository, ()), *staged]
            if lacks := objects and is_git_folder(git.folder) and not _is_whole(git, needed, "--all"):
                staged -= missing(git, staged)  # Only once, or every later gc would be undone too.
                self._put_back(objects)
            if (is_wrecked or lacks) and self._reset_broken_refs(repository):
                damaged.add(repository)
        return damaged

    def _is_wrecked(self, record: str, *, is_worktree: bool) -> bool:
        """Whether git cannot use a folder that is still needed. Git removes a checkout before its folder."""
        folder, needed = self.common / record, ("HEAD", "gitdir", "commondir")
        if all((folder / name).exists() for name in needed) if is_worktree else is_git_folder(folder):
            return False
        if is_worktree:
            tree = os.path.dirname(os.fsdecode(self._spare.read(f"{record}gitdir") or b""))
        else:
            tree = dict(parse_settings(self._spare.read(f"{record}config") or b"")).get("core.worktree", "")
        return not record or git_folder_of(Path(os.path.realpath(folder / tree.replace("\0", "")))) == folder

    def _changes(self) -> list[Place]:
        """The files that have changed, but for locks and scraps."""
        self._user.refresh()
        repositories = find_repositories(name for name in self._user.files if name.endswith("/HEAD"))
        repositories = find_repositories(self._user.changed, repositories)
        places = (locate(name, repositories) for name in self._user.changed)
        return [place for place in places if place.role is not Role.PASSING or _lasts(place)]

    def _gone(self, places: Iterable[Place]) -> list[Place]:
        return [place for place in places if place.name not in self._user.files]

    def _read_tips(self, repository: str) -> set[str] | None:
        """None for a submodule that is gone, or that git cannot read."""
        git = self._git(repository)
        try:
            commits = git.lines("rev-list", "--ignore-missing", "--no-walk=unsorted", "--all")
            return {*commits, *(commit for commit, _ in refs.list_stashes(git))}
        except GitError:
            if repository:
                return None
            raise

    def _git(self, repository: str) -> Git:
        return Git(self.common / repository, variables={"GIT_REF_PARANOIA": "1"})

    def _reset_broken_refs(self, repository: str) -> bool:
        """Move back the refs whose new commits were destroyed, and say whether there were any."""
        git, then = self._git(repository), self._refs.get(repository, {})
        moved = {name: now for name, now in refs.list_shared(git).items() if now != then.get(name, now)}
        lost = missing(git, refs.ids(moved.values()))
        back = {name: (value, then[name]) for name, value in moved.items() if value in lost}
        refs.move(git, back, "bashward: its commit was destroyed")
        return bool(back)

    def _keep_dropped_commits(self, repository: str) -> None:
        git, tips = self._git(repository), self._read_tips(repository)
        if tips is None:
            return
        dropped, known = {*self._tips.get(repository, ())} - tips, [f"^{tip}" for tip in tips]
        # A shallow clone forgets where a pruned commit's history ended. A ref to it would break git.
        if dropped and not _is_whole(git, [*dropped, *known]):
            dropped = {commit for commit in dropped if _is_whole(git, [commit, *known])}
        refs.keep(git, refs.unreachable(git, dropped, tips))

    def _is_intact(self, place: Place) -> bool:
        ours, theirs = self._spare.path / place.name, self.common / place.name
        try:
            return not theirs.is_symlink() and (ours.samefile(theirs) or filecmp.cmp(ours, theirs, False))
        except FileNotFoundError:  # The user's gc has just removed it.
            return True

    def _put_back(self, places: list[Place], moving: tuple[str, str] = ("", "")) -> None:
        """`moving` is a prefix of their names, and the prefix that takes its place."""
        for repository in {place.repository for place in places}:
            self._make_folders(repository.replace(*moving, 1))
        # A pack counts once it has its index.
        for name in sorted((place.name for place in places), key=lambda name: name.endswith(".idx")):
            with (self._spare.path / name).open("rb") as content:
                mode = os.fstat(content.fileno()).st_mode & 0o777
                self._user.write(name.replace(*moving, 1), content, mode)

    def _make_folders(self, repository: str) -> None:
        for folder in ("objects", "refs"):
            self._user.make_folder(repository + folder)


def _is_whole(git: Git, revisions: Collection[str], *options: str) -> bool:
    """Whether git has every object that the revisions lead to."""
    # Not --missing=allow-promisor, with which a recent git overlooks a missing tip.
    words = "--objects", "--exclude-promisor-objects", "--quiet", *options, "--stdin"
    with contextlib.suppress(GitError):
        git.lines("rev-list", *words, stdin=revisions)
        return True
    return False


def _lasts(place: Place) -> bool:
    """Whether a passing file is one of git's indexes of objects, or one of our refs."""
    return place.rest.startswith(("objects/", "refs/")) and not place.rest.endswith(".lock")
