"""All the mirrors of one sandbox: which folders get one, and when they come and go."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bashward.errors import SandboxError
from bashward.files.repository import Checkout, Repository
from bashward.guards.git.mirror.base import Mirror
from bashward.guards.git.mirror.git_folder import GitMirror
from bashward.guards.git.mirror.hook_folder import HookMirror
from bashward.guards.git.mirror.tree import File, Owner
from bashward.guards.git.sharing import own_repository
from bashward.guards.mounts.plan import Plan, ProtectedPath, Shares, inside, unseen_part
from bashward.sandbox.protocol import SandboxSpec


class Mirrors:
    """Every method but `changed` blocks."""

    def __init__(self, spec: SandboxSpec, folder: Path) -> None:
        self._spec = spec
        self._folder = folder
        self._numbers = itertools.count()
        self._mirrors: dict[Path, Mirror] = {}
        self._unmounted: dict[Path, dict[str, File]] = {}
        """Repositories that commands made and still write to directly, with their files before the call."""
        self._others: set[Path] = set()
        """Repositories that are shared, but are not the workspace's. Nothing has cause to give them hooks."""
        self.guarded_so_far: set[Path] = set()
        """Repositories that need a new mirror, and in which all is the user's."""
        self._drop_waits = False
        self._shares = Shares((), ())
        self._hidden: list[Path] = []
        self._owner: Owner | None = None
        self.seen_as: Owner | None = None
        self.news: list[str] = []

    def __contains__(self, path: Path) -> bool:
        return path in self._mirrors

    @property
    def brought_in(self) -> int:
        return sum(mirror.brought_in for mirror in self._mirrors.values())

    def is_mounted(self, path: Path) -> bool:
        return path in self._mirrors and path not in self._unmounted

    def start(self, shares: Shares, owner: Owner | None) -> None:
        """For a new sandbox, which mounts them all. What was private to the last one still is."""
        self._shares, self._owner = shares, owner
        self._unmounted.clear()
        for mirror in self._mirrors.values():
            mirror.copy.give_to(owner or mirror.copy.owner)

    def changed(self, *, host: bool, copy: bool, in_call: bool) -> bool:
        return (self._drop_waits and not in_call) or any(
            ((host or path in self._unmounted) and mirror.host_changed()) or (copy and mirror.copy_changed())
            for path, mirror in self._mirrors.items()
        )

    def drop_replaced(self, *, in_call: bool = False) -> bool:
        """Give up those whose original the host has removed or replaced. Whether there were any."""
        self._drop_waits, count = False, len(self._mirrors)
        for path, mirror in [*self._mirrors.items()]:
            if mirror.in_place():
                continue
            # Only a folder in it has gone, such as `lfs`, so the work in the copy still has a place to go.
            if mirror.host.in_place() and path not in self._unmounted:
                if in_call:
                    self._drop_waits = True
                    continue
                mirror.finish()
                self.news += [*mirror.news, *_losses(path, mirror)]
                self.guarded_so_far.add(path)
            self._unmounted.pop(path, None)
            self._mirrors.pop(path).close()
        return len(self._mirrors) < count

    def add(self, repository: Repository, *, made_by_command: bool, mounted: bool) -> None:
        part = unseen_part(repository, self._spec.workspace, self._shares)
        mirror = GitMirror(repository, self._new_folder(), self._owner, self.seen_as, self._lasts, part)
        self._mirrors[repository.common] = mirror
        self.guarded_so_far.discard(repository.common)
        own = own_repository(self._spec)
        if not own or own.common != repository.common:
            self._others.add(repository.common)
        if made_by_command:
            mirror.sync()
            mirror.disarm({})
        if not mounted:
            self._unmounted[repository.common] = mirror.host_files()

    def follow(self, plan: Plan, checkouts: Sequence[Checkout]) -> list[ProtectedPath]:
        """The mounts for `plan`. A mirror stands in for every mount that the plan has inside it."""
        self._hidden = [each.path for each in plan.protected if each.kind == "hidden"]
        planned = {each.path: each for each in plan.protected}
        for path in [each.path for each in plan.protected if each.kind == "mirrored"]:
            if path not in self._mirrors and not self._is_in_a_copy(path):
                self._mirrors[path] = HookMirror(path, self._new_folder(), self._owner, checkouts)
        mounts = {path: each for path, each in planned.items() if not self._is_in_a_copy(path)}
        read_only = [each.path for each in plan.protected if each.kind == "read-only"]
        for top, mirror in self._mirrors.items():
            if top in self._unmounted or inside(top, self._hidden):
                continue
            mirror.hidden = _names_in(top, self._hidden)
            mirror.kept = _names_in(top, [*plan.steering, *read_only])
            mounts[top] = ProtectedPath(top, "mirrored", "folder", "git", mirror.copy.path)
            if isinstance(mirror, GitMirror):
                mirror.overlook([*self._hidden, *read_only])
            # A folder that is moved takes the mounts in it along, and the host cannot follow that.
            for way in {way for name in mirror.live for way in Path(name).parents[:-1]}:
                # A back end would follow a link here, and mount what it leads to.
                if os.path.realpath(source := mirror.copy.path / way) != str(source):
                    raise SandboxError(f"{top / way} was replaced by a link (sandbox.protect_git)")
                mounts[top / way] = ProtectedPath(top / way, "mirrored", "folder", "git", source)
            for path in (tree.path for tree in mirror.live.values()):
                known = planned.get(path, ProtectedPath(path, "pinned", "folder", "git"))
                mounts[path] = replace(known, source=path)
            if top in self._others and os.path.isdir(hooks := top / "hooks") and not hooks.is_symlink():
                mounts[hooks] = ProtectedPath(hooks, "read-only", "folder", "git", hooks)
        return [mounts[path] for path in sorted(mounts, key=lambda path: path.parts)]

    def sync(self, *, after_call: bool = False, in_call: bool = False) -> None:
        # Git folders come first, since their index says which hooks are source.
        for path, mirror in sorted(self._mirrors.items(), key=lambda item: isinstance(item[1], HookMirror)):
            if in_call and path in self._unmounted:
                continue
            mirror.sync()
            if path in self._unmounted and isinstance(mirror, GitMirror):
                if after_call:
                    mirror.disarm(self._unmounted[path])
                self._unmounted[path] = mirror.host_files()
            if mirror.problem and after_call:
                mirror.tell(f"the host's {path} and the sandbox's differ for now: {mirror.problem}")
            self.news += mirror.news
            mirror.news.clear()

    def require_complete(self) -> None:
        """Git in half a repository would take files for deleted, and objects for unused."""
        for path, mirror in self._mirrors.items():
            if mirror.problem and not mirror.has_been_complete:
                raise SandboxError(
                    f"cannot copy {path} for the sandbox (sandbox.protect_git): {mirror.problem}"
                )

    def close(self) -> list[str]:
        """Carry back what is left. No command may be running. Returns what could not be."""
        problems = []
        for path, mirror in sorted(self._mirrors.items(), key=lambda item: isinstance(item[1], HookMirror)):
            if path not in self._unmounted and mirror.has_been_complete and mirror.host.in_place():
                mirror.finish()
                problems += _losses(path, mirror)
            mirror.close()
        self._mirrors = {}
        return problems

    def _is_in_a_copy(self, path: Path) -> bool:
        return any(
            top != path and inside(path, [top]) and not inside(path, [t.path for t in mirror.live.values()])
            for top, mirror in self._mirrors.items()
            if top not in self._unmounted
        )

    def _lasts(self, path: Path) -> bool:
        return inside(path, self._shares.writable) and not inside(path, self._hidden)

    def _new_folder(self) -> Path:
        return self._folder / str(next(self._numbers))


def _losses(path: Path, mirror: Mirror) -> list[str]:
    """The commits themselves are on the host, so their names are enough to get them back."""
    if not mirror.unsaved:
        return []
    refs = [
        f"{name} was at {data.decode().strip()}"
        for name, data in sorted(mirror.unsaved_files().items())
        if re.fullmatch(rb"[0-9a-f]{40,64}\n", data) and name.isprintable()
    ]
    return ["; ".join([f"the sandbox's last changes to {path} are lost: {mirror.unsaved}", *refs[:20]])]


def _names_in(top: Path, paths: Sequence[Path]) -> frozenset[str]:
    prefix = f"{top}{os.sep}"
    return frozenset(name.removeprefix(prefix) for name in map(str, paths) if name.startswith(prefix))
