"""The git guard of one sandbox: when changes cross, and what must be mounted."""

import asyncio
import contextlib
import functools
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from bashward.errors import BashwardWarning, SandboxError
from bashward.files.repository import Checkout, resurvey
from bashward.guards.git import finding, mounting, settings
from bashward.guards.git.folder import Owner
from bashward.guards.git.harmless import KEY
from bashward.guards.git.hooks import HookCopy
from bashward.guards.git.pair import Pair
from bashward.guards.git.repositories import Mounts, SharedRepositories
from bashward.guards.git.settings import GitSettings, users_settings
from bashward.guards.git.storage import recover
from bashward.guards.mounts.plan import ProtectedPath, Request, Shares, inside
from bashward.host.cancelling import to_the_end
from bashward.host.folder import SHARED
from bashward.host.git import find_git
from bashward.host.threads import on_thread
from bashward.sandbox.protocol import Incident, SandboxSpec

_POLL_SECONDS = 1.0
_OVERRIDES = {"core.fsmonitor": "", "core.sharedrepository": "umask"}
_CANNOT_FIND = ("not a git repository", "alternate", "bad object")


class GitGuard:
    """A `Monitor`, across the sandbox's restarts. It comes before the one that makes the mounts.

    It works on a thread of its own. The mount planner calls `requests` and `arrange` from another thread.
    """

    def __init__(
        self, spec: SandboxSpec, shared: Path, *, mounts: Mounts, has_jobs: Callable[[], bool] = lambda: False
    ) -> None:
        """`shared` is the host's folder that commands can read."""
        self.settings = GitSettings(shared, spec.workspace, shared if mounts == "never" else SHARED)
        self.checkouts: Sequence[Checkout] = ()
        self._spec, self._shared, self._mounts, self._has_jobs = spec, shared, mounts, has_jobs
        self._repositories = SharedRepositories(spec, shared, self.settings, mounts)
        self._overrides = ""
        self._tracked_hooks: set[Path] = set()
        """Hooks that git has tracked. They stay source while a branch that lacks them is checked out."""
        self._in_call = self._jobs_remain = False
        self._lock = threading.Lock()
        self._timer: asyncio.Task[None] | None = None

    @property
    def folders(self) -> list[Path]:
        """The folder that holds all private repositories, if there is one yet."""
        return self._repositories.folders

    @property
    def is_stale(self) -> bool:
        """Whether `requests` would give another answer."""
        return self._repositories.is_stale

    @is_stale.setter
    def is_stale(self, value: bool) -> None:
        self._repositories.is_stale = value

    @property
    def brought_in(self) -> int:
        """A number that changes whenever the user has used git."""
        return sum(each.brought_in for each in self._repositories.private.values())

    def environment(self) -> dict[str, str]:
        variables = settings.environment(self._shared if self._mounts == "never" else SHARED)
        return variables | ({"GIT_CONFIG_PARAMETERS": self._overrides} if self._overrides else {})

    async def prepare(self, shares: Shares, owner: Owner | None = None, seen_as: Owner | None = None) -> None:
        """For a new sandbox, while none runs, and before its mounts are planned.

        `owner` is who commands are, if not the host. `seen_as` owns the user's files in the sandbox.
        """
        await self.stop()
        repositories = self._repositories
        is_first = not repositories.shares.writable
        repositories.shares, repositories.seen_as = shares, seen_as

        def is_shared(git_folder: Path) -> bool:
            own = finding.own_repository(self._spec)
            return inside(git_folder, [*shares.writable, *([own.common] if own else [])])

        def work() -> None:
            find_git(shares.writable)
            problems = recover(is_shared) if is_first else {}
            self.settings.visible = [*shares.writable, *shares.readable]
            self.hand_over(owner)
            repositories.start()
            repositories.news += [problems[common] for common in repositories.found if problems.get(common)]
            # Where commands read the user's own config, they can neither reach a file monitor nor set setgid.
            exposed = repositories.found.keys() - repositories.private.keys()
            named = {key for common in exposed for key in users_settings(common, ("local",))}
            self._overrides = " ".join(f"'{key}={_OVERRIDES[key]}'" for key in _OVERRIDES if key in named)

        await self._work(work)
        # A sandbox is started again for a call that may have had its `before_call`.
        self._in_call = not is_first

    async def start(self) -> None:
        """Once the mounts are planned, and before any command runs."""
        await self._work(self._repositories.sync)
        self._timer = asyncio.create_task(self._keep_in_step())

    async def configure(self) -> None:
        """Give commands the user's global settings."""
        await self._work(lambda: self.settings.carry_over(self._repositories.shares.writable))

    def hand_over(self, owner: Owner | None) -> None:
        """Commands will run as `owner`. No command may be running. Blocks."""
        if owner != self._repositories.owner:
            self._repositories.owner = owner
            for copy in self._copies().values():
                copy.private.give_to(owner)

    async def before_call(self) -> None:
        await self._check(by_command=self._in_call or self._jobs_remain)
        self._in_call = True

    async def after_call(self, failed: bool, tail: str) -> None:
        self._jobs_remain = self._repositories.needs_author and self._has_jobs()
        await self._check(by_command=True)
        self._in_call = False
        if any(phrase in tail for phrase in _CANNOT_FIND):
            found, shares = [*self._repositories.found.values()], self._repositories.shares
            self._repositories.news += finding.out_of_view(self._spec.workspace, found, shares)
        self._report()

    async def stop(self) -> None:
        """The sandbox's processes have ended."""
        if timer := self._timer:
            self._timer = None
            timer.cancel()
            await asyncio.wait([timer])
            if self._in_call or self._jobs_remain:
                with contextlib.suppress(SandboxError):
                    await self._work(lambda: self._repositories.catch_up(by_command=True))
            self._in_call = self._jobs_remain = False

    async def close(self) -> None:
        """Carry back what is left, and remove all that is ours. No command may be running."""
        await self.stop()
        await self._work(self._repositories.close)
        while self._repositories.news:  # there is no further result to say it in
            warnings.warn(self._repositories.news.pop(0), BashwardWarning, stacklevel=1)

    def requests(self, watched: set[Path]) -> list[Request]:
        """What must be protected. `watched` gains the paths on which that depends. Blocks."""
        self.is_stale = False
        repositories = [resurvey(each) for each in list(self._repositories.found.values())]
        self.checkouts = [checkout for each in repositories for checkout in each.checkouts]
        wanted, guarded = [Request(common, "read-only") for common in list(self._repositories.refused)], []
        for each in repositories:
            if each.common in self._repositories.private:
                wanted += mounting.ways_around(each, self._tracked_hooks, watched)
                continue
            if each.common == self._spec.workspace and self._spec.config.sandbox.protect_git:
                # Nothing can be mounted in the workspace's place.
                wanted += [Request(each.common / "hooks", "read-only", "folder")]
            watched.add(each.common / "worktrees")
            if unseen := mounting.unseen_records(each, self.settings.visible):
                wanted += [Request(record, "read-only") for record in unseen]
                guarded.append(each.common)
        private = [each.pair for each in list(self._repositories.private.values())]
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
        repositories = self._repositories
        new = {each.path for each in planned if each.kind == "mirrored"} - repositories.hooks.keys()
        if new or (hidden, unchangeable) != repositories.protected:
            with self._lock:
                repositories.protected = hidden, unchangeable
                for path in sorted(new):
                    copy, _ = repositories.storage().new_place()
                    repositories.hooks[path] = HookCopy(path, copy, repositories.owner)
                if self._timer:
                    repositories.sync()
        copies = {
            path: each
            for path, each in self._copies().items()
            if each.user.in_place() and not inside(path, hidden)
        }
        mounts = mounting.with_copies(
            planned, {path: copies[path].private.path for path in copies}, repositories.shares
        )
        own = finding.own_repository(self._spec)
        for pair in (each for each in copies.values() if isinstance(each, Pair)):
            mounts += mounting.borrowing(pair, planned, self._shared)
            # Commands have no reason to install hooks in a repository outside the workspace.
            is_beside = not inside(pair.common, [self._spec.workspace, *([own.common] if own else [])])
            if is_beside and (hooks := pair.common / "hooks").is_dir() and not hooks.is_symlink():
                mounts.append(ProtectedPath(hooks, "read-only", "folder", "git"))
        return sorted(set(mounts), key=lambda each: each.path.parts)

    def _copies(self) -> dict[Path, Pair | HookCopy]:
        private = list(self._repositories.private.items())
        return {**{path: each.pair for path, each in private}, **self._repositories.hooks}

    async def _work(self, work: Callable[[], None]) -> None:
        def locked() -> None:
            with self._lock:
                work()

        try:
            await to_the_end(on_thread("git", locked))
        except OSError as error:
            raise SandboxError(f"cannot guard the repository {KEY}: {error}") from error

    async def _check(self, *, by_command: bool) -> None:
        """Sync if anything has changed. Every call runs this, so without a change it must be quick."""
        if self._is_due():
            try:
                await self._work(lambda: self._repositories.catch_up(by_command=by_command))
            except SandboxError as error:
                self._repositories.news.append(str(error))

    def _is_due(self) -> bool:
        if not self._lock.acquire(blocking=False):
            return True
        try:
            return self._repositories.may_have_changed()
        except OSError:
            return True
        finally:
            self._lock.release()

    def _report(self) -> None:
        news, self._repositories.news = self._repositories.news, []
        for notice in dict.fromkeys(news):
            self._spec.report(Incident("wall", notice, {"wall": "git"}))

    async def _keep_in_step(self) -> None:
        """Sync for jobs and long calls. All sandboxes poll together, since a wake-up is the main cost."""
        repositories = self._repositories
        while True:
            await asyncio.sleep(_POLL_SECONDS - time.monotonic() % _POLL_SECONDS)
            pairs = [each.pair for each in list(repositories.private.values())]
            # A mount falls away with a folder that the user replaces, which cannot wait for the call's end.
            if not all(pair.user.in_place() for pair in pairs):
                work = functools.partial(repositories.discover, by_command=self._in_call or self._jobs_remain)
            elif self._lock.locked() or not any(pair.private.may_have_changed() for pair in pairs):
                continue
            else:
                work = functools.partial(repositories.hold_objects if self._in_call else repositories.sync)
            with contextlib.suppress(SandboxError):
                await self._work(work)
