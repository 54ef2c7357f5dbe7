"""Keeping hidden, read-only and mirrored paths as they should be, while the host and commands change files.

A mount belongs to a file, not to its name. It falls away when the host replaces that file, as `sed -i` and
most editors do. This module notices, and plans again. A back end's subclass makes the mounts.
"""

import asyncio
import itertools
import os
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from bashward.config.sandbox import SandboxConfig
from bashward.errors import BashwardError, BashwardWarning, ConfigError, SandboxError
from bashward.files.repository import Repository
from bashward.guards.git.mirror.group import Mirrors
from bashward.guards.git.mirror.tree import Owner
from bashward.guards.git.settings import GitSettings
from bashward.guards.git.sharing import find_shared_repositories, repositories_below
from bashward.guards.mounts.home import homes_folder
from bashward.guards.mounts.masks import Masks
from bashward.guards.mounts.placeholders import Placeholders
from bashward.guards.mounts.plan import ProtectedPath, Shares, inside, plan_protection, unseen_part
from bashward.guards.mounts.secrets import Moment, Secrets, Version, version
from bashward.host.folder import IN_MEMORY, base_folder
from bashward.host.workers import file_worker
from bashward.sandbox.protocol import Incident, SandboxSpec

_POLL_SECONDS = 1.0
_WAKING_TOGETHER = 32
_watchers = itertools.count()
_ROUNDS = 4
_CLOCK_TICK_NS = 10_000_000
_KEYS = {"hide": "sandbox.hide", "env": "sandbox.hide, sandbox.show"}
_MOST_ANNOUNCED = 5


class Protection(ABC):
    """One sandbox's protected paths, across its restarts."""

    most_hidden: int
    mounts_later: bool
    """Whether a running sandbox can be given more mounts."""
    mask_text = b""

    def __init__(self, spec: SandboxSpec, shared: Path) -> None:
        """`shared` is the host's folder that commands can read but not write."""
        # Other sandboxes' folders are in reach if the host's /tmp is shared.
        homes = [homes_folder()] if homes_folder().is_dir() else []
        self._spec = replace(spec, private=(*spec.private, base_folder(), base_folder(IN_MEMORY), *homes))
        self._shared = shared
        self.copies = shared / "mirrors"
        """Commands write here too, so it counts toward their disk limit."""
        self.shares = Shares((), ())
        self.paths: list[ProtectedPath] = []
        self.git = GitSettings(shared, spec.workspace)
        self._secrets = Secrets(spec)
        self._mirrors = Mirrors(spec, self.copies)
        self._placeholders = Placeholders()
        self._credentials: Sequence[Path] = ()
        self._tops: list[Path] = []
        self._repositories: list[Repository] = []
        self._watched: dict[str, Version] = {}
        self._workspace = str(spec.workspace)
        self._workspace_id: tuple[int, int] | None = None
        self.masks = Masks(shared, self.mask_text)
        self._tracked_hooks: set[Path] = set()
        """They stay source while another branch, which lacks them, is checked out."""
        self._news: list[Incident] = []
        self._moment: Moment = "between"
        self._repository_waits = False
        self._checking = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None

    @abstractmethod
    async def _mount(self) -> None:
        """See to it that all of `paths` is mounted. Raises SandboxError or OSError if it cannot be."""

    @abstractmethod
    def _give_up(self, cause: str) -> None:
        """The sandbox must be replaced before it runs another command."""

    def prepare(
        self,
        shares: Shares,
        owner: Owner | None,
        credentials: Sequence[Path] = (),
        seen_as: Owner | None = None,
    ) -> None:
        """Plan for a new sandbox, while none runs. Blocks.

        `owner` is who commands are, if not the host. `seen_as` is whose the user's files seem to them.
        """
        self._mirrors.seen_as = seen_as
        self.shares, self._credentials = shares, credentials
        self.copies.mkdir(exist_ok=True)
        self.copies.chmod(0o755)
        self._workspace_id = _identity(self._workspace)
        self._tops = repositories_below(shares.writable[1:]) if self._spec.config.sandbox.protect_git else []
        self._mirrors.start(shares, owner)
        self._mirrors.drop_replaced()
        self._secrets.catch_up()
        self._replan("between", starting=True)
        self._mirrors.sync()
        self._mirrors.require_complete()
        # A sandbox may be started for a call that has had its `before_call` already.
        self._begin_call()

    def hand_over(self, owner: Owner) -> None:
        """Commands will run as another user than `prepare` was told. Blocks."""
        self._mirrors.start(self.shares, owner)

    @staticmethod
    def describe(settings: SandboxConfig) -> list[str]:
        hidden = ", ".join([".env and files like it", *settings.hide])
        lines = [f"The user's secrets are hidden, and look empty: {hidden}."]
        if settings.protect_git:
            lines.append("Git works, but new hooks, and settings that start programs, stay in the sandbox.")
        return lines

    async def set_up_git(self) -> None:
        workspace, shares = self._spec.workspace, self.shares
        partial = [
            each.checkouts[0].own for each in self._repositories if unseen_part(each, workspace, shares)
        ]
        await self.git.carry_over(shares.writable, partial=partial)

    def watch(self) -> None:
        """Once the sandbox runs. Jobs run between calls too, and a long call has no check in its middle."""
        self._watcher = asyncio.create_task(self._keep_watch())

    async def stop_watching(self) -> None:
        if watcher := self._watcher:
            self._watcher = None
            watcher.cancel()
            await asyncio.wait([watcher])

    async def before_call(self) -> None:
        self._moment = "between"
        await self._check(host=True, copy=False)
        self._begin_call()

    def _begin_call(self) -> None:
        self._moment = "during"

    async def after_call(self) -> None:
        if self._moment == "during":
            self._moment = "after"
        try:
            await self._check(host=False, copy=True)
        finally:
            self._moment = "between"
            self._report()

    def close(self) -> None:
        """Carry back what is left, and leave nothing of ours in the workspace. Blocks."""
        try:
            for problem in self._mirrors.close():
                warnings.warn(problem, BashwardWarning, stacklevel=1)
        finally:
            self._secrets.close()
            self._placeholders.remove()

    async def _keep_watch(self) -> None:
        # Waking costs more than the look, so sandboxes share it; but not so many that calls are held up.
        phase = next(_watchers) // _WAKING_TOGETHER * 0.618
        while True:
            await asyncio.sleep(_POLL_SECONDS * (1 - (time.monotonic() / _POLL_SECONDS + phase) % 1))
            await self._check(host=True, copy=True)

    async def _check(self, *, host: bool, copy: bool) -> None:
        """On every call's path, where it usually takes a few dozen `lstat` and no more."""
        if not (self._checking.locked() or self._is_due(host, copy)):
            self._report()
            return
        async with self._checking:
            try:
                moment = self._moment
                await file_worker.run(lambda: self._refresh(moment))
                await self._mount()
            except (BashwardError, OSError) as error:
                self._give_up(str(error))
            finally:
                self._report()

    def _report(self) -> None:
        # A mirror may see one file several times as a call writes it.
        if self._mirrors.news and self._moment == "between":
            self._news += [
                Incident("wall", text, {"wall": "git"}) for text in dict.fromkeys(self._mirrors.news)
            ]
            self._mirrors.news.clear()
        while self._news:
            self._spec.report(self._news.pop(0))

    def _is_due(self, host: bool, copy: bool) -> bool:
        return (
            self._plan_is_stale(self._moment)
            or self._mirrors.changed(host=host, copy=copy, in_call=self._moment == "during")
            or self._secrets.may_have_changed()
        )

    def _plan_is_stale(self, moment: Moment) -> bool:
        for path, known in self._watched.items():
            # An error costs ten times as much as an answer.
            if version(path) != known if known else os.access(path, os.F_OK, follow_symlinks=False):
                return True
        if (self._repository_waits or self._secrets.undecided) and moment != "during":
            return True
        return _identity(self._workspace) != self._workspace_id

    def _refresh(self, moment: Moment) -> None:
        if _identity(self._workspace) != self._workspace_id:
            raise SandboxError("the workspace was replaced")
        dropped = self._mirrors.drop_replaced(in_call=moment == "during")
        found = self._secrets.catch_up()
        if dropped or found or self._plan_is_stale(moment):
            known = set(self.paths)
            self._replan(moment)
            new = [each for each in self.paths if each.kind == "hidden" and each.reason in _KEYS]
            for each in [each for each in new if each not in known][:_MOST_ANNOUNCED]:
                notice = f"{each.path} is now hidden from commands ({_KEYS[each.reason]})"
                self._news.append(Incident("wall", notice, {"wall": each.reason, "path": str(each.path)}))
        self._mirrors.sync(after_call=moment == "after", in_call=moment == "during")
        self.masks.follow_index()
        self._mirrors.require_complete()

    def _replan(self, moment: Moment, *, starting: bool = False) -> None:
        for _ in range(_ROUNDS):
            began = time.time_ns() - _CLOCK_TICK_NS
            watched: set[Path] = set()
            self._repositories = find_shared_repositories(self._spec, self.shares, self._tops, watched)
            checkouts = [checkout for each in self._repositories for checkout in each.checkouts]
            hidden = self._secrets.survey(moment, watched)
            self._check_count(hidden.values())
            mirrored = self._mirror_repositories(moment, starting)
            plan = plan_protection(
                self._spec,
                self.shares,
                None,
                credentials=self._credentials,
                hidden=hidden,
                mirrored=mirrored,
                source=self._tracked_hooks,
            )
            names = set(map(str, watched | plan.watched))
            for path, shape in plan.missing.items():
                self._placeholders.make(path, shape)
            known, self._watched = self._watched, {name: version(name) for name in names}
            planned = {str(each.path) for each in plan.protected}
            # The plan holds if each path is as it was at the last look, or is older than the plan.
            if not plan.missing and all(
                (found == known.get(name) or found[1] < began) if found else name not in planned
                for name, found in self._watched.items()
            ):
                break
        else:
            self._watched[self._workspace] = (0, 0)  # so that the next check plans again
        self.paths = self._mirrors.follow(plan, checkouts)
        self.masks.follow(self.paths, checkouts)
        unchangeable = [each.path for each in self.paths if each.kind in ("hidden", "read-only")]
        self.git.overlook([path for path in unchangeable if path.name != ".git"])

    def _mirror_repositories(self, moment: Moment, starting: bool) -> list[Repository]:
        """Give each repository that needs one its mirror. Returns those that are to be mounted."""
        self._repository_waits = False
        workspace, shares = self._spec.workspace, self.shares
        mirrored = []
        for repository in self._repositories:
            common = repository.common
            if not (self._spec.config.sandbox.protect_git or unseen_part(repository, workspace, shares)):
                continue
            share = max((top for top in shares.writable if inside(common, [top])), default=None)
            read_only = share is None or any(
                inside(common, [path]) and inside(path, [share]) for path in shares.readable
            )
            if common not in self._mirrors and not read_only and common != workspace:
                # A running command may be halfway through making it, or about to remove it again.
                if moment == "during":
                    self._repository_waits = True
                    continue
                by_command = moment == "after" and common not in self._mirrors.guarded_so_far
                mounted = starting or self.mounts_later or not by_command
                self._mirrors.add(repository, made_by_command=by_command, mounted=mounted)
            if common not in self._mirrors or self._mirrors.is_mounted(common):
                mirrored.append(repository)
        return mirrored

    def _check_count(self, reasons: Iterable[str]) -> None:
        if len(named := list(reasons)) > self.most_hidden:
            raise ConfigError(
                f"sandbox.hide matches {len(named):,} paths, with its built-in list, and this back end can "
                f"hide {self.most_hidden:,}: name the folders that hold them, in sandbox.hide or sandbox.show"
            )


def _identity(path: str) -> tuple[int, int] | None:
    """Safe to compare for a folder that is mounted somewhere, since its number is not given out again."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
