"""The git guard of one sandbox: which repositories get a private one, and when changes cross."""

import asyncio
import contextlib
import functools
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from bashward.errors import BashwardWarning, SandboxError
from bashward.files.repository import Checkout, Repository, is_git_folder, resurvey
from bashward.files.search import FileSearch, inode_of
from bashward.guards.git import finding, mounting, pointers, settings
from bashward.guards.git.exposed import ExposedRepository
from bashward.guards.git.folder import Owner
from bashward.guards.git.harmless import KEY
from bashward.guards.git.hooks import HookCopy
from bashward.guards.git.pair import Pair, Terms
from bashward.guards.git.private import PrivateRepository
from bashward.guards.git.settings import GitSettings, users_settings
from bashward.guards.git.spare import SpareCopy
from bashward.guards.git.storage import Storage, recover
from bashward.guards.mounts.plan import ProtectedPath, Request, Shares, inside
from bashward.host.cancelling import to_the_end
from bashward.host.folder import SHARED
from bashward.host.git import GitError, find_git
from bashward.host.threads import on_thread
from bashward.sandbox.protocol import Incident, SandboxSpec

_POLL_SECONDS = 1.0
_OVERRIDES = {"core.fsmonitor": "", "core.sharedrepository": "umask"}
_CANNOT_FIND = ("not a git repository", "alternate", "bad object")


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
        self._storage: Storage | None = None
        self._overrides = ""
        self._search: FileSearch | None = None
        self._places: dict[Path, int | None] = {}
        """The workspace and the other shared places, each with the inode of its `.git`."""
        self._repositories: dict[Path, Repository] = {}
        self._private: dict[Path, PrivateRepository] = {}
        self._exposed: dict[Path, ExposedRepository] = {}
        self._spare: SpareCopy | None = None
        self._refused: set[Path] = set()
        self._ever_private: set[Path] = set()
        self._hooks: dict[Path, HookCopy] = {}
        self._tracked_hooks: set[Path] = set()
        """They stay source while another branch, which lacks them, is checked out."""
        self._protected: tuple[list[Path], list[Path]] = ([], [])
        self._news: list[str] = []
        self._in_call = self._jobs_remain = False
        self._lock = threading.Lock()
        self._timer: asyncio.Task[None] | None = None

    @property
    def folders(self) -> list[Path]:
        """The one that holds all that commands write through us, if there is one yet."""
        return [self._storage.private] if self._storage else []

    @property
    def brought_in(self) -> int:
        """A number that changes whenever the user has used git."""
        return sum(each.brought_in for each in self._private.values())

    def environment(self) -> dict[str, str]:
        variables = settings.environment(self._shared if self._mounts == "never" else SHARED)
        return variables | ({"GIT_CONFIG_PARAMETERS": self._overrides} if self._overrides else {})

    async def prepare(self, shares: Shares, owner: Owner | None = None, seen_as: Owner | None = None) -> None:
        """For a new sandbox, while none runs, and before its mounts are planned.

        `owner` is who commands are, if not the host. `seen_as` is whose the user's files seem to them.
        """
        await self.stop()
        is_first, self._shares, self._seen_as = not self._shares.writable, shares, seen_as

        def work() -> None:
            find_git(shares.writable)
            problems = recover() if is_first else {}
            self.settings.visible = [*shares.writable, *shares.readable]
            if is_first:
                self._places = dict.fromkeys([self._spec.workspace, *finding.places_beside(shares)])
                if self._is_on:
                    self._search = FileSearch(self._spec.workspace, finding.may_be_repository, folders=True)
            self.hand_over(owner)
            for each in self._private.values():
                each.restart()
            self._discover(by_command=False, starting=True)
            if self._mounts == "any time":
                self._stored()  # what is mounted later must be in view from the start
            self._news += [problems[common] for common in self._repositories if problems.get(common)]
            # Where commands read the user's own config, they can neither reach a file monitor nor set setgid.
            named = {
                key
                for each in self._repositories.keys() - self._private.keys()
                for key in users_settings(each, ("local",))
            }
            self._overrides = " ".join(
                f"'{key}={value}'" for key, value in _OVERRIDES.items() if key in named
            )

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
                    await self._work(lambda: self._catch_up(by_command=True))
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
                wanted += mounting.ways_around(each, self._tracked_hooks, watched)
                continue
            if each.common == self._spec.workspace and self._is_on:  # nothing can be mounted in its place
                wanted += [Request(each.common / "hooks", "read-only", "folder")]
            watched.add(each.common / "worktrees")
            if unseen := mounting.unseen_records(each, self.settings.visible):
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
                    self._hooks[path] = HookCopy(path, self._stored().new_place()[0], self._owner)
                if self._timer:
                    self._sync()
        copies = {
            path: each
            for path, each in self._copies().items()
            if each.user.in_place() and not inside(path, hidden)
        }
        mounts = mounting.with_copies(
            planned, {path: copies[path].private.path for path in copies}, self._shares
        )
        own = finding.own_repository(self._spec)
        for pair in (each for each in copies.values() if isinstance(each, Pair)):
            mounts += mounting.borrowing(pair, planned, self._shared)
            # Nothing has cause to give hooks to a repository that is only shared.
            is_beside = not inside(pair.common, [self._spec.workspace, *([own.common] if own else [])])
            if is_beside and (hooks := pair.common / "hooks").is_dir() and not hooks.is_symlink():
                mounts.append(ProtectedPath(hooks, "read-only", "folder", "git"))
        return sorted(set(mounts), key=lambda each: each.path.parts)

    def _copies(self) -> dict[Path, Pair | HookCopy]:
        return {**{path: each.pair for path, each in list(self._private.items())}, **self._hooks}

    def _stored(self) -> Storage:
        self._storage = self._storage or Storage(self._shared.parent)
        return self._storage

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
        if self._is_due():
            try:
                await self._work(lambda: self._catch_up(by_command=by_command))
            except SandboxError as error:
                self._news.append(str(error))

    def _is_due(self) -> bool:
        if not self._lock.acquire(blocking=False):
            return True
        try:
            return (
                bool(self._search and self._search.may_have_changed())
                or any(each.may_have_changed() for each in self._private.values())
                or any(each.may_have_changed() for each in self._hooks.values())
                or any(each.has_changed() for each in self._exposed.values())
                or bool(self._spare and self._spare.may_have_changed())
                or any(inode_of(f"{place}/.git") != known for place, known in self._places.items())
            )
        except OSError:
            return True
        finally:
            self._lock.release()

    def _report(self) -> None:
        news, self._news = self._news, []
        for notice in dict.fromkeys(news):
            self._spec.report(Incident("wall", notice, {"wall": "git"}))

    async def _keep_in_step(self) -> None:
        """For jobs and long calls. All sandboxes wake together, since waking costs more than the look."""
        while True:
            await asyncio.sleep(_POLL_SECONDS - time.monotonic() % _POLL_SECONDS)
            pairs = [each.pair for each in list(self._private.values())]
            # A mount falls away with a folder that the user replaces, which cannot wait for the call's end.
            if not all(pair.user.in_place() for pair in pairs):
                work = functools.partial(self._discover, by_command=self._in_call or self._jobs_remain)
            elif self._lock.locked() or not any(pair.private.may_have_changed() for pair in pairs):
                continue
            else:
                work = functools.partial(self._hold_objects if self._in_call else self._sync)
            with contextlib.suppress(SandboxError):
                await self._work(work)

    def _hold_objects(self) -> None:
        for each in self._private.values():
            each.outbound.hold_objects()

    def _catch_up(self, *, by_command: bool) -> None:
        self._sync()
        self._discover(by_command=by_command)
        try:
            if self._spare and (by_command or self._spare.is_mending):
                self._news += self._spare.mend()
        finally:
            for each in self._exposed.values():
                if each.has_changed():
                    self._news += each.check(by_command=by_command)
        if self._spare:  # last, so that it takes in no hook that was set aside
            self._spare.follow()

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
        was_filled = private.is_filled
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
        self._news += private.pair.news
        private.pair.news.clear()

    def _discover(self, *, by_command: bool, starting: bool = False) -> None:
        """Give up the repositories that are gone, and take on those that are new."""
        spec, shares, search = self._spec, self._shares, self._search
        replaced = [common for common, each in self._private.items() if not each.is_in_place()]
        for common in replaced:
            self._news += filter(None, [self._private.pop(common).close()])
            del self._repositories[common]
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
            if repository and not inside(repository.common, self._repositories):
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
            self._sync()

    def _take_on(self, repository: Repository, *, may_mount: bool, is_users: bool) -> None:
        common, first = repository.common, repository.checkouts[0]
        self._repositories[common] = repository
        part = finding.unseen_part(repository, self._shares)
        if not ((self._is_on or part) and finding.is_writable(common, self._shares)):
            return
        if not (may_mount and is_git_folder(common) and find_git()):
            self._exposed[common] = ExposedRepository(repository, self._shares.writable, is_users=is_users)
            is_own = first.tree == self._spec.workspace and not inside(common, [self._spec.workspace])
            if is_own and is_users and is_git_folder(common) and find_git() and not self._spare:
                self._spare = SpareCopy(self._stored().new_place()[1], common)
                self._spare.follow()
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
        pair = Pair(*self._stored().new_place(), terms)
        pair.private.give_to(self._owner)
        self._private[common] = PrivateRepository(pair, self.settings, recover)
        self._ever_private.add(common)

    def _close(self) -> None:
        is_done = True
        for common, each in self._private.items():
            try:
                self._news += filter(None, [each.close(), *each.pair.news])
            except (OSError, GitError) as error:
                is_done = False
                notice = f"the sandbox's last changes to {common} are kept for the next start"
                self._news.append(f"{notice} or `bashward cleanup`: {error}")
        pointers.note_commands_pointers(self._spec.workspace, self._repositories.values())
        for hooks in self._hooks.values():
            with contextlib.suppress(OSError), contextlib.closing(hooks):
                hooks.sync()
        if self._search:
            self._search.close()
        if self._spare:
            self._spare.expire(self._spec.config.checkpoints.max_age_days)
            self._spare.close()
        if self._storage:
            self._storage.close(is_done=is_done)
        self._private, self._hooks, self._exposed, self._repositories = {}, {}, {}, {}
        self._search = self._storage = self._spare = None
