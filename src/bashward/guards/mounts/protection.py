"""Keeping hidden, read-only and mirrored paths as they should be, while the host and commands change files.

A mount belongs to a file, not to its name. It falls away when the host replaces that file, as `sed -i` and
most editors do. This module notices, and plans again. A back end's subclass makes the mounts.
"""

import asyncio
import itertools
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from bashward.config.sandbox import SandboxConfig
from bashward.errors import BashwardError, ConfigError, SandboxError
from bashward.files.repository import Checkout
from bashward.files.search import Version, version
from bashward.guards.mounts.hidden_files import HiddenFiles, Moment
from bashward.guards.mounts.home import homes_folder
from bashward.guards.mounts.masks import Masks
from bashward.guards.mounts.placeholders import Placeholders
from bashward.guards.mounts.plan import ProtectedPath, Request, Shares, plan_protection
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


class GitMounts(Protocol):
    """The git guard's say in the plan."""

    checkouts: Sequence[Checkout]
    is_stale: bool

    def requests(self, watched: set[Path]) -> list[Request]: ...

    def arrange(self, planned: Sequence[ProtectedPath]) -> list[ProtectedPath]: ...


class Protection(ABC):
    """One sandbox's protected paths, across its restarts."""

    most_hidden: int
    mask_text = b""

    def __init__(self, spec: SandboxSpec, shared: Path, git: GitMounts) -> None:
        """`shared` is the host's folder that commands can read but not write."""
        # Other sandboxes' folders are in reach if the host's /tmp is shared.
        homes = [homes_folder()] if homes_folder().is_dir() else []
        self._spec = replace(spec, private=(*spec.private, base_folder(), base_folder(IN_MEMORY), *homes))
        self._shared = shared
        self.shares = Shares((), ())
        self.paths: list[ProtectedPath] = []
        self._git = git
        self._hidden_files = HiddenFiles(spec)
        self._placeholders = Placeholders()
        self._credentials: Sequence[Path] = ()
        self._watched: dict[str, Version] = {}
        self._unfollowed: dict[str, Version] = {}
        """Those of `_watched` that the watcher does not tell of, such as paths outside the workspace."""
        self._checked_at: int | None = None
        """The watcher's activity when all of `_watched` were last found unchanged."""
        self._workspace = str(spec.workspace)
        self._workspace_id: tuple[int, int] | None = None
        self.masks = Masks(shared, self.mask_text)
        self._news: list[Incident] = []
        self._moment: Moment = "between"
        self._checking = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None

    @abstractmethod
    async def _mount(self) -> None:
        """See to it that all of `paths` is mounted. Raises SandboxError or OSError if it cannot be."""

    @abstractmethod
    def _give_up(self, cause: str) -> None:
        """The sandbox must be replaced before it runs another command."""

    def prepare(self, shares: Shares, credentials: Sequence[Path] = ()) -> None:
        """Plan for a new sandbox, while none runs. Blocks."""
        self.shares, self._credentials = shares, credentials
        self._workspace_id = _identity(self._workspace)
        self._hidden_files.catch_up()
        self._replan("between")
        # A sandbox may be started for a call that has had its `before_call` already.
        self._moment = "during"

    @staticmethod
    def describe(settings: SandboxConfig) -> list[str]:
        hidden = ", ".join([".env and files like it", *settings.hide])
        lines = [f"The user's secrets are hidden, and look empty: {hidden}."]
        if settings.protect_git:
            lines.append("Git works, but new hooks, and settings that start programs, stay in the sandbox.")
        return lines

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
        await self._check()
        self._moment = "during"

    async def after_call(self, failed: bool, tail: str) -> None:
        if self._moment == "during":
            self._moment = "after"
        try:
            await self._check()
        finally:
            self._moment = "between"
            self._report()

    def close(self) -> None:
        """Leave nothing of ours in the workspace. Blocks."""
        self._hidden_files.close()
        self._placeholders.remove()

    async def _keep_watch(self) -> None:
        # Waking costs more than the look, so sandboxes share it; but not so many that calls are held up.
        phase = next(_watchers) // _WAKING_TOGETHER * 0.618
        while True:
            await asyncio.sleep(_POLL_SECONDS * (1 - (time.monotonic() / _POLL_SECONDS + phase) % 1))
            await self._check()

    async def _check(self) -> None:
        """On every call's path, where it usually takes a few `lstat` and no more."""
        if not (self._checking.locked() or self._is_due()):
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
        while self._news:
            self._spec.report(self._news.pop(0))

    def _is_due(self) -> bool:
        return (
            self._hidden_files.may_have_changed()
            or self._plan_is_stale(self._moment)
            or self.masks.index_has_changed()
        )

    def _plan_is_stale(self, moment: Moment) -> bool:
        activity = self._hidden_files.activity
        for path, known in (self._unfollowed if activity == self._checked_at else self._watched).items():
            # An error costs ten times as much as an answer.
            if version(path) != known if known else os.access(path, os.F_OK, follow_symlinks=False):
                return True
        self._checked_at = activity
        if self._git.is_stale or (self._hidden_files.undecided and moment != "during"):
            return True
        return _identity(self._workspace) != self._workspace_id

    def _refresh(self, moment: Moment) -> None:
        if _identity(self._workspace) != self._workspace_id:
            raise SandboxError("the workspace was replaced")
        if self._hidden_files.catch_up() or self._plan_is_stale(moment):
            known = set(self.paths)
            self._replan(moment)
            # A running sandbox keeps its masks, so a folder that was locked would go on looking empty.
            for each in known.difference(self.paths):
                if (each.kind, each.reason, each.shape) == ("hidden", "env", "folder") and each.path.is_dir():
                    raise SandboxError(f"{each.path} was unlocked")
            new = [each for each in self.paths if each.kind == "hidden" and each.reason in _KEYS]
            for each in [each for each in new if each not in known][:_MOST_ANNOUNCED]:
                notice = f"{each.path} is now hidden from commands ({_KEYS[each.reason]})"
                self._news.append(Incident("wall", notice, {"wall": each.reason, "path": str(each.path)}))
        self.masks.follow_index()

    def _replan(self, moment: Moment) -> None:
        for _ in range(_ROUNDS):
            began = time.time_ns() - _CLOCK_TICK_NS
            watched: set[Path] = set()
            hidden = self._hidden_files.survey(moment, watched)
            self._check_count(hidden.values())
            for_git = self._git.requests(watched)
            plan = plan_protection(self._spec, self.shares, hidden, self._credentials, for_git)
            names = set(map(str, watched | plan.watched))
            for path, shape in plan.missing.items():
                self._placeholders.make(path, shape)
            self._checked_at = None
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
        follows = self._hidden_files.follows
        self._unfollowed = {path: known for path, known in self._watched.items() if not follows(path)}
        self.paths = self._git.arrange(plan.protected)
        self.masks.follow(self.paths, self._git.checkouts)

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
