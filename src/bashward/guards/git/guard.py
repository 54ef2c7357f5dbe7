"""The git guard of one sandbox: which repositories get a private one, and when changes cross."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from bashward.config import state_directory
from bashward.errors import BashwardWarning, SandboxError
from bashward.files.records import Fields, Record
from bashward.files.repository import Checkout, Repository, is_git_folder, resurvey
from bashward.files.search import FileSearch
from bashward.guards.git import finding, settings
from bashward.guards.git.exposed import ExposedRepository
from bashward.guards.git.folder import Owner
from bashward.guards.git.harmless import KEY
from bashward.guards.git.hooks import HookCopy
from bashward.guards.git.objects import dissociate, store_lfs
from bashward.guards.git.outbound import Outbound
from bashward.guards.git.pair import Pair, Terms
from bashward.guards.git.private import PrivateRepository, finish
from bashward.guards.git.settings import GitSettings, borrowed, make_folders, users_settings
from bashward.guards.mounts.hidden_files import Version, version
from bashward.guards.mounts.plan import ProtectedPath, Request, Shares, inside
from bashward.host.cancelling import to_the_end
from bashward.host.folder import SHARED, remove_tree
from bashward.host.git import GitError, find_git
from bashward.host.pacing import Stopped, briefly
from bashward.host.threads import on_thread
from bashward.sandbox.protocol import Incident, SandboxSpec

_KIND, _FOLDERS = "repositories", "git"
_POLL_SECONDS = 1.0
_CANNOT_FIND = ("not a git repository", "alternate", "bad object")
_UNSIGNED = (
    "the user's git requires signed commits, and the sandbox has no key: commits made here are unsigned"
)


class GitGuard:
    """A `Monitor`, across the sandbox's restarts. It comes before the one that makes the mounts.

    Its work is done on a thread of its own, and `requests` and `arrange` are for the planner's.
    """

    def __init__(
        self,
        spec: SandboxSpec,
        shared: Path,
        *,
        mounts: Literal["never", "at start", "any time"],
        has_jobs: Callable[[], bool] = lambda: False,
    ) -> None:
        """`shared` is the host's folder that commands can read. `mounts` says when the back end can mount."""
        self.settings = GitSettings(shared, spec.workspace, shared if mounts == "never" else SHARED)
        self.checkouts: Sequence[Checkout] = ()
        self.is_stale = False
        """Whether `requests` would give another answer."""
        self._spec, self._shared, self._mounts, self._has_jobs = spec, shared, mounts, has_jobs
        self._is_on = spec.config.sandbox.protect_git
        self._shares = Shares((), ())
        self._owner: Owner | None = None
        self._seen_as: Owner | None = None
        self._home: Path | None = None
        self._record: Record | None = None
        self._numbers = itertools.count()
        self._search: FileSearch | None = None
        self._places: dict[Path, Version] = {}
        """Where a repository may appear outside the workspace, each with the inode of its `.git`."""
        self._repositories: dict[Path, Repository] = {}
        self._private: dict[Path, PrivateRepository] = {}
        self._exposed: dict[Path, ExposedRepository] = {}
        self._refused: set[Path] = set()
        self._ever_private: set[Path] = set()
        self._hooks: dict[Path, HookCopy] = {}
        self._tracked_hooks: set[Path] = set()
        """They stay source while another branch, which lacks them, is checked out."""
        self._protected: tuple[list[Path], list[Path]] = ([], [])
        self._messages: dict[Path, Version] = {}
        self._news: list[str] = []
        self._in_call = self._jobs_remain = False
        self._lock = threading.Lock()
        self._timer: asyncio.Task[None] | None = None

    @property
    def folder(self) -> Path:
        """Holds all that commands write through us, so it counts toward their disk limit. Blocks."""
        if self._home is None:
            try:
                self._record = Record(_KIND, name := secrets.token_hex(6), dict)
                (home := state_directory() / _FOLDERS / name).mkdir(0o700, parents=True)
            except OSError:  # only a host that is killed needs it to be there
                (home := self._shared.with_name(f"git{secrets.token_hex(4)}")).mkdir(0o700)
            make_folders(home, Path("private"))
            self._home = home
        return self._home / "private"

    @property
    def folders(self) -> list[Path]:
        """`folder`, if it has been needed."""
        return [self.folder] if self._home else []

    @property
    def brought_in(self) -> int:
        """A number that changes whenever the user has used git."""
        return sum(each.brought_in for each in self._private.values())

    def environment(self) -> dict[str, str]:
        variables = settings.environment(self._shared if self._mounts == "never" else SHARED)
        # Commands read the user's own config here, but can neither reach a file monitor nor set setgid.
        overrides = {"core.fsmonitor": "", "core.sharedrepository": "umask"}
        named = {key for common in self._repositories.keys() - self._private.keys() for key in _keys(common)}
        if words := " ".join(f"'{key}={value}'" for key, value in overrides.items() if key in named):
            variables["GIT_CONFIG_PARAMETERS"] = words
        return variables

    async def prepare(self, shares: Shares, owner: Owner | None = None, seen_as: Owner | None = None) -> None:
        """For a new sandbox, while none runs, and before its mounts are planned.

        `owner` is who commands are, if not the host. `seen_as` is whose the user's files seem to them.
        """
        await self.stop()
        is_first, self._shares, self._seen_as = not self._shares.writable, shares, seen_as

        def work() -> None:
            find_git(shares.writable)
            self.settings.visible = [*shares.writable, *shares.readable]
            if is_first:
                self._news += [
                    line for line in recover() if "did not" in line and str(self._spec.workspace) in line
                ]
                self._places = dict.fromkeys([self._spec.workspace, *finding.places_beside(shares)])
                if self._is_on:
                    self._search = FileSearch(self._spec.workspace, _may_be_repository, folders=True)
            self.hand_over(owner)
            for each in self._private.values():
                each.restart()
            self._discover(by_command=False, starting=True)
            if self._mounts == "any time":
                _ = self.folder  # what is mounted later must be in view from the start
            self._check_exposed(by_command=False)

        await self._work(work)
        # A sandbox is started again for a call that may have had its `before_call`.
        self._in_call = not is_first

    async def start(self) -> None:
        """Once the mounts are planned, and before any command runs."""
        await self._work(self._sync)
        self._timer = asyncio.create_task(self._keep_in_step())

    async def configure(self) -> None:
        """Give commands the user's global settings."""
        await self._work(lambda: self.settings.carry_over(self._shares.writable))

    def hand_over(self, owner: Owner | None) -> None:
        """Commands will run as `owner`. No command may be running. Blocks."""
        if owner != self._owner:
            self._owner = owner
            for copy in self._copies().values():
                copy.private.give_to(owner)

    async def before_call(self) -> None:
        await self._check(by_command=self._in_call or self._jobs_remain)
        self._in_call = True

    async def after_call(self, failed: bool, tail: str) -> None:
        self._jobs_remain = bool(self._exposed or self._search) and self._has_jobs()
        await self._check(by_command=True)
        self._in_call = False
        if any(phrase in tail for phrase in _CANNOT_FIND):
            self._news += finding.out_of_view(
                self._spec.workspace, [*self._repositories.values()], self._shares
            )
        self._report()

    async def stop(self) -> None:
        """The sandbox's processes have ended."""
        if timer := self._timer:
            self._timer = None
            timer.cancel()
            await asyncio.wait([timer])
            if self._in_call or self._jobs_remain:
                with contextlib.suppress(SandboxError):
                    await self._work(self._disarm)
            self._in_call = self._jobs_remain = False

    async def close(self) -> None:
        """Carry back what is left, and remove all that is ours. No command may be running."""
        await self.stop()
        await self._work(self._close)
        while self._news:  # there is no further result to say it in
            warnings.warn(self._news.pop(0), BashwardWarning, stacklevel=1)

    def requests(self, watched: set[Path]) -> list[Request]:
        """What must be protected. `watched` gains the paths on which that depends. Blocks."""
        self.is_stale = False
        repositories = [resurvey(each) for each in list(self._repositories.values())]
        self.checkouts = [checkout for each in repositories for checkout in each.checkouts]
        wanted, guarded = [Request(common, "read-only") for common in list(self._refused)], []
        for each in repositories:
            if each.common in self._private:
                wanted += finding.ways_around(each, self._tracked_hooks, watched)
                continue
            if each.common == self._spec.workspace and self._is_on:  # nothing can be mounted in its place
                wanted += [Request(each.common / "hooks", "read-only", "folder")]
            # Git prunes the record of a worktree that it cannot see.
            watched.add(each.common / "worktrees")
            if unseen := [
                record
                for record, tree in each.other_worktrees
                if not (tree and inside(tree, self.settings.visible))
            ]:
                wanted += [Request(record, "read-only") for record in unseen]
                guarded.append(each.common)
        private = [each.pair for each in list(self._private.values())]
        partial = [pair.common / pair.terms.worktree for pair in private if pair.terms.part]
        self.settings.set_cases(private=[pair.common for pair in private], partial=partial, guarded=guarded)
        return wanted

    def arrange(self, planned: Sequence[ProtectedPath]) -> list[ProtectedPath]:
        """The mounts for a plan. A private copy stands in for those that the plan has inside it. Blocks."""
        hidden = [each.path for each in planned if each.kind == "hidden"]
        unchangeable = [
            each.path for each in planned if each.kind in ("hidden", "read-only") and each.path.name != ".git"
        ]
        self.settings.overlook(unchangeable)
        new = [each.path for each in planned if each.kind == "mirrored" and each.path not in self._hooks]
        if new or (hidden, unchangeable) != self._protected:
            with self._lock:
                self._protected = hidden, unchangeable
                for path in new:
                    self._hooks[path] = HookCopy(path, self.folder / str(next(self._numbers)), self._owner)
                if self._timer:
                    self._sync()
        pairs = {path: each.pair for path, each in list(self._private.items())}
        copies = {
            path: each
            for path, each in self._copies().items()
            if each.user.in_place() and not inside(path, hidden)
        }
        shares = [*self._shares.writable, *self._shares.readable]

        def is_in_a_copy(path: Path) -> bool:
            return max((top for top in (*shares, *copies) if top in path.parents), default=None) in copies

        mounts = {each.path: each for each in planned if not is_in_a_copy(each.path)}
        for path, copy in copies.items():
            mounts[path] = ProtectedPath(path, "mirrored", "folder", "git", copy.private.path)
        for common in pairs.keys() & copies.keys():
            mounts |= {each.path: each for each in self._borrowing(pairs[common], planned)}
        return [mounts[path] for path in sorted(mounts, key=lambda path: path.parts)]

    def _copies(self) -> dict[Path, Pair | HookCopy]:
        return {**{path: each.pair for path, each in list(self._private.items())}, **self._hooks}

    def _borrowing(self, pair: Pair, planned: Sequence[ProtectedPath]) -> list[ProtectedPath]:
        """The mounts through which a private repository reads the user's."""
        common, storage, found = pair.common, pair.lfs_storage(""), []
        for source in (common, *([storage] if storage.is_dir() and not inside(storage, [common]) else [])):
            make_folders(self._shared, borrowed(source).relative_to(SHARED))
            found.append(ProtectedPath(borrowed(source), "read-only", "folder", "git", source))
        # An alternate that the user's repository names by a relative path is looked for here.
        for store in finding.alternates_of(common):
            if not (link := self._shared / borrowed(store).relative_to(SHARED)).is_symlink():
                with contextlib.suppress(OSError):
                    make_folders(self._shared, link.parent.relative_to(self._shared))
                    link.symlink_to(store)
        checkouts = [entry for entry in common.iterdir() if os.path.lexists(entry / ".git")]
        found += [ProtectedPath(borrowed(path), "hidden", "folder", "git") for path in checkouts]
        for each in planned:
            if each.kind == "hidden" and common in each.path.parents and not inside(each.path, checkouts):
                found.append(ProtectedPath(borrowed(each.path), "hidden", each.shape, "git"))
        # Nothing has cause to give hooks to a repository that is only shared.
        is_own = (own := finding.own_repository(self._spec)) and own.common == common
        if not (is_own or inside(common, [self._spec.workspace])) and not (common / "hooks").is_symlink():
            found += [ProtectedPath(common / "hooks", "read-only", "folder", "git")] * (
                common / "hooks"
            ).is_dir()
        return found

    async def _work(self, work: Callable[[], None]) -> None:
        def locked() -> None:
            with self._lock:
                work()

        try:
            await to_the_end(on_thread("git", locked))
        except OSError as error:
            raise SandboxError(f"cannot guard the repository {KEY}: {error}") from error

    async def _check(self, *, by_command: bool) -> None:
        """On every call's path, where it usually takes a few system calls."""

        def work() -> None:
            self._sync()
            self._discover(by_command=by_command)
            self._check_exposed(by_command=by_command)

        if self._is_due():
            try:
                await self._work(work)
            except SandboxError as error:
                self._news.append(str(error))

    def _is_due(self) -> bool:
        if not self._lock.acquire(blocking=False):
            return True
        try:
            if self._search:
                briefly(self._search.update)
            return (
                bool(self._search and self._search.changed)
                or any(each.may_have_changed() for each in self._private.values())
                or any(each.may_have_changed() for each in self._hooks.values())
                or any(each.has_changed() for each in self._exposed.values())
                or any(version(path) != known for path, known in self._messages.items())
                or any(_inode_of_git(place) != known for place, known in self._places.items())
            )
        except (Stopped, OSError):
            return True
        finally:
            self._lock.release()

    def _report(self) -> None:
        news, self._news = self._news, []
        for notice in dict.fromkeys(news):
            self._spec.report(Incident("wall", notice, {"wall": "git"}))

    async def _keep_in_step(self) -> None:
        """For jobs, between calls. All sandboxes wake together, since waking costs more than the look."""
        while True:
            await asyncio.sleep(_POLL_SECONDS - time.monotonic() % _POLL_SECONDS)
            pairs = [each.pair for each in list(self._private.values())]
            with contextlib.suppress(SandboxError):
                if not all(pair.user.in_place() for pair in pairs):
                    await self._work(lambda: self._discover(by_command=True))
                elif not (self._in_call or self._lock.locked()) and any(
                    pair.private.may_have_changed() for pair in pairs
                ):
                    await self._work(self._sync)

    def _sync(self) -> None:
        for common, each in list(self._private.items()):
            if each.is_in_place():
                self._sync_one(common, each)
        for path, hooks in list(self._hooks.items()):
            if not hooks.user.in_place():
                self._hooks.pop(path).close()
                self.is_stale = True
            elif hooks.may_have_changed():
                self._news += hooks.sync()

    def _sync_one(self, common: Path, private: PrivateRepository) -> None:
        outbound, was_filled = private.outbound, private.is_filled
        try:
            private.overlook(*self._protected)
            if private.may_have_changed():
                private.sync()
        except (OSError, GitError) as error:
            if was_filled:
                self._news.append(f"{common} and the sandbox's copy differ for now {KEY}: {error}")
            else:
                self._news.append(f"{common} is read-only, since no private copy can be made {KEY}: {error}")
                self._private.pop(common).close()
                self._refused.add(common)
                self.is_stale = True
        self._news += outbound.news
        outbound.news.clear()
        if outbound.made_commit and _signs(common / private.pair.terms.worktree):
            self._news.append(_UNSIGNED)
        outbound.made_commit = False

    def _discover(self, *, by_command: bool, starting: bool = False) -> None:
        """Give up the repositories that are gone, and take on those that are new."""
        spec, shares, search = self._spec, self._shares, self._search
        replaced = [common for common, each in self._private.items() if not each.is_in_place()]
        for common in replaced:
            self._news += filter(None, [self._private.pop(common).close()])
            del self._repositories[common]
        if search:
            search.update()
        places = {place: _inode_of_git(place) for place in self._places}
        if not (starting or replaced or places != self._places or (search and search.changed)):
            return
        self._places, self.is_stale = places, True
        names = sorted(search.files) if search else []
        if search:
            search.changed.clear()
        tops = [spec.workspace / re.sub(r"(^|/)(\.git|objects/info/alternates)$", "", name) for name in names]
        found = [(spec.workspace, finding.own_repository(spec))]
        found += [(place, finding.repository_in(place, shares)) for place in dict.fromkeys([*places, *tops])]
        for place, repository in found:
            if repository and not inside(repository.common, self._repositories):
                is_users = not by_command or repository.common in self._ever_private
                may_mount = self._mounts != "never" and is_users and repository.common != spec.workspace
                if place not in places:  # a bare one in the workspace may be a test's data
                    may_mount &= (starting or self._mounts == "any time") and bool(
                        repository.checkouts[0].tree
                    )
                    may_mount &= not finding.is_unmounted(str(place.relative_to(spec.workspace) / ".git"))
                self._take_on(repository, may_mount=may_mount, is_users=is_users)
        for each in self._exposed.values():
            each.look_again()
        if not starting:
            self._sync()

    def _take_on(self, repository: Repository, *, may_mount: bool, is_users: bool) -> None:
        common, first = repository.common, repository.checkouts[0]
        self._repositories[common] = repository
        part = finding.unseen_part(repository, self._shares)
        if not ((self._is_on or part) and finding.is_writable(common, self._shares)):
            return
        if not (may_mount and is_git_folder(common) and find_git()):
            self._exposed[common] = exposed = ExposedRepository(repository, self._shares.writable)
            self._messages[first.own / "COMMIT_EDITMSG"] = (
                version(first.own / "COMMIT_EDITMSG") if is_users else None
            )
            if is_users:
                exposed.accept()
            return
        terms = Terms(
            common=str(common),
            tree=str(first.tree or ""),
            worktree="" if first.own == common else f"{first.own.relative_to(common)}/",
            part=part,
            writable=list(map(str, self._shares.writable)),
            seen_as=list(self._seen_as or ()),
            lfs_storage=users_settings(first.own, ("global",)).get("lfs.storage", ""),
            keep_days=self._spec.config.checkpoints.max_age_days,
        )
        name = str(next(self._numbers))
        make_folders(self.folder, Path(name))
        pair = Pair(self.folder / name, self.folder.with_name(name), terms)
        pair.private.give_to(self._owner)
        self._private[common] = PrivateRepository(pair, self.settings, recover)
        self._ever_private.add(common)

    def _check_exposed(self, *, by_command: bool) -> None:
        for common, each in self._exposed.items():
            if not each.has_changed():
                continue
            if by_command or each.is_unfinished:
                self._news += each.restore()
            else:
                each.accept()
            # A clone of a private repository borrows from a place that only the sandbox has.
            with contextlib.suppress(OSError), contextlib.closing(each.root(common)) as root:
                for checkout in each.repository.checkouts:
                    dissociate(root, f"{checkout.common.relative_to(root.path)}/", self._shares.writable)
        for message, known in list(self._messages.items()):
            self._messages[message] = now = version(message)
            if by_command and now not in (known, None):
                self._after_exposed_commit(message.parent)

    def _after_exposed_commit(self, own: Path) -> None:
        if _signs(own):
            self._news.append(_UNSIGNED)
        # Commands know nothing of the user's global LFS storage.
        if storage := users_settings(own, ("global",)).get("lfs.storage"):
            common = own.parent.parent if own.parent.name == "worktrees" else own
            with contextlib.closing(self._exposed[common].root(common)) as root:
                for path in common.glob("lfs/objects/*/*/*"):
                    with contextlib.suppress(OSError), root.open(str(path.relative_to(root.path))) as content:
                        store_lfs(content, path.name, common / storage)

    def _disarm(self) -> None:
        self._discover(by_command=True)
        self._check_exposed(by_command=True)

    def _close(self) -> None:
        is_done = True
        for common, each in self._private.items():
            try:
                self._news += filter(
                    None, [each.close(), *(n for n in each.outbound.news if "refs/bashward" in n)]
                )
            except (OSError, GitError) as error:
                is_done = False
                notice = f"the sandbox's last changes to {common} wait in {self._home}, for the next start"
                self._news.append(f"{notice} or `bashward cleanup`: {error}")
        for hooks in self._hooks.values():
            with contextlib.suppress(OSError), contextlib.closing(hooks):
                hooks.sync()
        if self._search:
            self._search.close()
        if self._home and is_done:
            remove_tree(self._home)
        if self._record:
            self._record.leave(lambda name, fields: is_done)
        self._private, self._hooks, self._exposed, self._repositories = {}, {}, {}, {}
        self._search = self._home = self._record = None


def recover() -> list[str]:
    """Carry back what the commands of dead hosts did in git. Returns a line for each repository. Blocks."""
    lines = []

    def clean_up(name: str, fields: Fields) -> bool:
        home = state_directory() / _FOLDERS / name
        for records in (terms.parent for terms in home.glob("*/terms.json")):
            try:
                pair = Pair(home / "private" / records.name, records)
            except (FileNotFoundError, json.JSONDecodeError):  # the user's is gone, or ours was never made
                continue
            (outbound := Outbound(pair)).take_over()
            try:
                problem = finish(outbound)
            except GitError:
                return False
            lines.append(problem or f"finished carrying a killed host's changes to {pair.common}")
        remove_tree(home)
        return True

    Record.recover(_KIND, clean_up)
    return lines


def _may_be_repository(path: str) -> bool:
    return path.endswith((".git", "/objects/info/alternates"))


def _inode_of_git(place: Path) -> Version:
    return (found[0], 0) if (found := version(f"{place}/.git")) else None


def _keys(common: Path) -> set[str]:
    return set(users_settings(common, ("local",)))


def _signs(own: Path) -> bool:
    return users_settings(own).get("commit.gpgsign", "").lower() not in ("", "false", "no", "off", "0")
