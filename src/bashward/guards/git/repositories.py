"""The repositories that one sandbox shares: finding them, choosing each one's guard, and syncing them."""

import contextlib
from pathlib import Path
from typing import Literal

from bashward.files.repository import Repository, is_git_folder
from bashward.files.search import FileSearch, inode_of
from bashward.guards.git import finding, pointers
from bashward.guards.git.exposed import ExposedRepository
from bashward.guards.git.folder import Owner
from bashward.guards.git.harmless import KEY
from bashward.guards.git.hooks import HookCopy
from bashward.guards.git.pair import Pair, Terms
from bashward.guards.git.private import PrivateRepository
from bashward.guards.git.settings import GitSettings, users_settings
from bashward.guards.git.spare import SpareCopy
from bashward.guards.git.storage import Storage, recover
from bashward.guards.mounts.plan import Shares, inside
from bashward.host.git import GitError, find_git
from bashward.sandbox.protocol import SandboxSpec

Mounts = Literal["never", "at start", "any time"]
"""When a back end can mount."""


class SharedRepositories:
    """Its dictionaries are by git folder. Every method but `may_have_changed` blocks.

    `by_command` says that a command may have run since the last look, so a change need not be the user's.
    """

    def __init__(self, spec: SandboxSpec, shared: Path, settings: GitSettings, mounts: Mounts) -> None:
        self.shares = Shares((), ())
        self.owner: Owner | None = None
        self.seen_as: Owner | None = None
        self.found: dict[Path, Repository] = {}
        self.private: dict[Path, PrivateRepository] = {}
        self.hooks: dict[Path, HookCopy] = {}
        self.refused: set[Path] = set()
        """The git folders that are read-only, since no private repository could be made."""
        self.protected: tuple[list[Path], list[Path]] = ([], [])
        """The hidden paths, and all paths that commands cannot change."""
        self.news: list[str] = []
        self.is_stale = False
        """Whether the mounts must be planned again."""
        self._spec, self._shared, self._settings, self._mounts = spec, shared, settings, mounts
        self._storage: Storage | None = None
        self._search: FileSearch | None = None
        self._places: dict[Path, int | None] = {}
        """The workspace and the other shared places, each with the inode of its `.git`."""
        self._exposed: dict[Path, ExposedRepository] = {}
        self._spare: SpareCopy | None = None
        self._ever_private: set[Path] = set()

    @property
    def folders(self) -> list[Path]:
        return [self._storage.private] if self._storage else []

    @property
    def needs_author(self) -> bool:
        """Whether `by_command` makes a difference."""
        return bool(self._exposed or self._search)

    def storage(self) -> Storage:
        self._storage = self._storage or Storage(self._shared.parent)
        return self._storage

    def start(self) -> None:
        """For each new sandbox, while no command runs."""
        if not self._places:
            self._places = dict.fromkeys([self._spec.workspace, *finding.places_beside(self.shares)])
            if self._spec.config.sandbox.protect_git:
                self._search = FileSearch(self._spec.workspace, finding.may_be_repository, folders=True)
        for each in self.private.values():
            each.restart()
        self.discover(by_command=False, starting=True)
        if self._mounts == "any time":
            self.storage()  # what is mounted later must be in view from the start

    def may_have_changed(self) -> bool:
        watched = (self._search, self._spare, *self.private.values(), *self.hooks.values())
        return (
            any(each and each.may_have_changed() for each in watched)
            or any(each.has_changed() for each in self._exposed.values())
            or any(inode_of(f"{place}/.git") != known for place, known in self._places.items())
        )

    def hold_objects(self) -> None:
        for each in self.private.values():
            each.outbound.hold_objects()

    def catch_up(self, *, by_command: bool) -> None:
        self.sync()
        self.discover(by_command=by_command)
        try:
            if self._spare and (by_command or self._spare.is_mending):
                self.news += self._spare.mend()
        finally:
            for each in self._exposed.values():
                if each.has_changed():
                    self.news += each.check(by_command=by_command)
        if self._spare:  # last, so that it takes in no hook that was set aside
            self._spare.follow()

    def sync(self) -> None:
        for common, each in list(self.private.items()):
            if each.is_in_place():
                self._sync_one(common, each)
        for path, hooks in list(self.hooks.items()):
            if not hooks.user.in_place():
                self.hooks.pop(path).close()
                self.is_stale = True
            elif hooks.may_have_changed():
                self.news += hooks.sync()

    def _sync_one(self, common: Path, private: PrivateRepository) -> None:
        was_filled = private.is_filled
        try:
            private.overlook(*self.protected)
            if private.may_have_changed():
                private.sync()
        except (OSError, GitError) as error:
            if was_filled:
                self.news.append(f"{common} and the sandbox's copy differ for now {KEY}: {error}")
            else:
                self.news.append(f"{common} is read-only, since no private copy can be made {KEY}: {error}")
                self.private.pop(common).close()
                self.refused.add(common)
                self.is_stale = True
        self.news += private.pair.news
        private.pair.news.clear()

    def discover(self, *, by_command: bool, starting: bool = False) -> None:
        """Give up the repositories that are gone, and take on those that are new."""
        spec, shares, search = self._spec, self.shares, self._search
        replaced = [common for common, each in self.private.items() if not each.is_in_place()]
        for common in replaced:
            self.news += filter(None, [self.private.pop(common).close()])
            del self.found[common]
        if search:
            search.update()
        places = {place: inode_of(f"{place}/.git") for place in self._places}
        if not (starting or replaced or places != self._places or (search and search.changed)):
            return
        self._places, self.is_stale = places, True
        tops = finding.places_found(spec.workspace, search.files if search else ())
        if search:
            search.changed.clear()
        found = [(spec.workspace, finding.own_repository(spec))]
        found += [(place, finding.repository_in(place, shares)) for place in dict.fromkeys([*places, *tops])]
        for place, repository in found:
            if repository and not inside(repository.common, self.found):
                is_users = not by_command or repository.common in self._ever_private
                may_mount = self._mounts != "never" and is_users and repository.common != spec.workspace
                if place not in places:
                    # A bare one may be a test's data. A new one is not worth replacing a container for.
                    may_mount &= repository.checkouts[0].tree is not None
                    may_mount &= starting or self._mounts == "any time"
                    may_mount &= not finding.is_unmounted(f"{place.relative_to(spec.workspace)}/.git")
                self._take_on(repository, may_mount=may_mount, is_users=is_users)
        for each in self._exposed.values():
            each.look_again()
        if not starting:
            self.sync()

    def _take_on(self, repository: Repository, *, may_mount: bool, is_users: bool) -> None:
        common, first = repository.common, repository.checkouts[0]
        self.found[common] = repository
        part = finding.unseen_part(repository, self.shares)
        if not ((self._spec.config.sandbox.protect_git or part) and finding.is_writable(common, self.shares)):
            return
        if not (may_mount and is_git_folder(common) and find_git()):
            self._exposed[common] = ExposedRepository(repository, self.shares.writable, is_users=is_users)
            is_own = first.tree == self._spec.workspace and not inside(common, [self._spec.workspace])
            if is_own and is_users and is_git_folder(common) and find_git() and not self._spare:
                self._spare = SpareCopy(self.storage().new_place()[1], common)
                self._spare.follow()
            return
        terms = Terms(
            common=str(common),
            tree=str(first.tree or ""),
            worktree="" if first.own == common else f"{first.own.relative_to(common)}/",
            part=part,
            writable=list(map(str, self.shares.writable)),
            seen_as=list(self.seen_as or ()),
            lfs_storage=users_settings(first.own, ("global",)).get("lfs.storage", ""),
            keep_days=self._spec.config.checkpoints.max_age_days,
        )
        pair = Pair(*self.storage().new_place(), terms)
        pair.private.give_to(self.owner)
        self.private[common] = PrivateRepository(pair, self._settings, recover)
        self._ever_private.add(common)

    def close(self) -> None:
        is_done = True
        for common, each in self.private.items():
            try:
                self.news += filter(None, [each.close(), *each.pair.news])
            except (OSError, GitError) as error:
                is_done = False
                notice = f"the sandbox's last changes to {common} are kept for the next start"
                self.news.append(f"{notice} or `bashward cleanup`: {error}")
        pointers.note_commands_pointers(self._spec.workspace, self.found.values())
        for hooks in self.hooks.values():
            with contextlib.suppress(OSError), contextlib.closing(hooks):
                hooks.sync()
        if self._search:
            self._search.close()
        if self._spare:
            self._spare.expire(self._spec.config.checkpoints.max_age_days)
            self._spare.close()
        if self._storage:
            self._storage.close(is_done=is_done)
        self.private, self.hooks, self._exposed, self.found = {}, {}, {}, {}
        self._search = self._storage = self._spare = None
