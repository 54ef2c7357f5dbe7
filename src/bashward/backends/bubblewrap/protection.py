"""Keeping masks and read-only mounts in place while the host changes the files under them.

A mount belongs to a file, not to its name. It falls away when the host replaces that file, as `sed -i`,
most editors and `git config` do.
"""

import itertools
import os
import re
from dataclasses import replace
from pathlib import Path

from bashward.backends.bubblewrap.view import View
from bashward.errors import SandboxError
from bashward.host import procfs
from bashward.host.child import python_command, run_child
from bashward.host.folder import IN_MEMORY, SHARED, base_folder, publish
from bashward.host.workers import file_worker
from bashward.sandbox.protocol import Incident, SandboxSpec
from bashward.workspace import git
from bashward.workspace.placeholders import Placeholders, remove_planted
from bashward.workspace.plan import Plan, ProtectedPath, inside, plan_protection
from bashward.workspace.repository import Repository, find_repository

# Read now, before any command runs, in case this package is installed in the workspace.
_REMOUNT = Path(__file__).with_name("remount.py").read_text()
_MASK_TEXT = b"# hidden by the sandbox\n"
_MAX_MASK_BYTES = 1 << 24
_ROUNDS = 4


class Protection:
    """One sandbox's protected paths, across its restarts."""

    def __init__(self, spec: SandboxSpec, shared: Path) -> None:
        # Other sandboxes' folders are in reach if the host's /tmp is shared.
        self._spec = replace(spec, private=(*spec.private, base_folder(), base_folder(IN_MEMORY)))
        self._shared = shared
        self._workspace = str(spec.workspace)
        self._git_entry = str(spec.workspace / ".git")
        self._git = git.GitSettings(shared, spec.workspace)
        self.plan = Plan()
        self._news: list[Incident] = []
        self._view: View | None = None
        self._repository: Repository | None = None
        self._made_by_command = False
        self._repository_waits = False
        self._in_call = False
        self._standing: set[ProtectedPath] = set()
        self._present: list[tuple[str, tuple[int, int] | None]] = []
        self._absent: list[str] = []
        self._forbidden: list[str] = []
        self._placeholders = Placeholders()
        self._masks = itertools.count()
        self._tracked: set[Path] = set()
        self._workspace_id: tuple[int, int] | None = None

    def prepare(self, view: View, repository: Repository | None) -> list[ProtectedPath]:
        """The paths to protect when a sandbox starts. Blocks."""
        self._view, self._repository, self._repository_waits = view, repository, False
        self._workspace_id = _identity(self._workspace)
        self._replan()
        self._standing = {protected for protected in self.plan.protected if protected.shape != "link"}
        return self.plan.protected

    async def set_up_git(self) -> None:
        assert self._view is not None
        protected = self._spec.config.sandbox.protect_git and not self._made_by_command
        await self._git.carry_over(self._view.shares.writable, self._repository if protected else None)

    def mask(self, protected: ProtectedPath) -> Path:
        """Make what commands see in place of a hidden path."""
        path = self._shared / f"mask-{next(self._masks)}"
        if protected.shape == "folder":
            path.mkdir()
            path.chmod(0o755)
        elif protected.path in self._tracked:
            # Git takes a change of size for a change, without asking the filter that would say otherwise.
            size = min(os.stat(protected.path).st_size, _MAX_MASK_BYTES)
            publish(path, _MASK_TEXT[:-1].ljust(size)[: max(size - 1, 0)] + b"\n"[:size])
            path.chmod(0o644 | os.stat(protected.path).st_mode & 0o111)
        else:
            publish(path, _MASK_TEXT)
        return path

    def changed(self) -> bool:
        """Whether a protecting mount may have come off. On every call's path."""
        for path in self._absent:
            if os.access(path, os.F_OK):
                return True
        for path, version in self._present:
            if _version(path) != version:
                return True
        if self._repository_waits and not self._in_call:
            return True
        return _identity(self._workspace) != self._workspace_id

    async def repair(self, init: int, mounts: int, *, as_root: bool, planned: bool = False) -> None:
        """Put up what is missing in the sandbox of `init`. Raises SandboxError or OSError if it cannot."""
        self.remove_forbidden()
        problem = ""
        for _ in range(_ROUNDS):  # the host may be replacing the file again right now
            if planned:
                needed = self._fallen(init)
            else:
                needed = await file_worker.run(lambda: self._survey(init))
            planned = False
            while self._news:
                self._spec.report(self._news.pop(0))
            if not needed:
                return
            fields: list[str | Path] = []
            for protected in needed:
                fields += (
                    protected.kind,
                    protected.path,
                    SHARED / self.mask(protected).name if protected.kind == "hidden" else "",
                )
            argv = python_command(_REMOUNT, str(init), str(mounts), "root" if as_root else "user")
            request = b"".join(os.fsencode(field) + b"\0" for field in fields)
            status, output = await run_child(argv, {}, request, patience=30)
            if not status:
                self._standing.update(needed)
            problem = f"{needed[0].path}: {output.decode(errors='replace').strip() or 'it keeps changing'}"
        raise SandboxError(problem)

    def before_call(self) -> None:
        self._in_call = True

    def after_call(self) -> None:
        self._in_call = False
        # Whoever runs `git init` goes on to `git config` and `git remote add`, and could have written
        # any setting in the same breath.
        if self._repository is None:
            self._made_by_command = os.access(self._git_entry, os.F_OK)
        self.remove_forbidden()

    def remove_forbidden(self) -> None:
        for path in self._forbidden:
            if os.access(path, os.F_OK, follow_symlinks=False):
                outcome = "was removed" if remove_planted(Path(path)) else "could not be removed"
                notice = f"{path} {outcome}: it would redirect git's config and hooks (sandbox.protect_git)"
                self._spec.report(Incident("wall", notice, {"wall": "git", "path": path}))

    def close(self) -> None:
        """Leave nothing of ours in the workspace. No command may be running."""
        self.remove_forbidden()
        self._placeholders.remove()

    def _survey(self, init: int) -> list[ProtectedPath]:
        if _identity(self._workspace) != self._workspace_id:
            raise SandboxError("the workspace was replaced")
        found = find_repository(self._spec.workspace)
        # A running command may be halfway through making a repository, or about to remove it again.
        self._repository_waits = self._in_call and self._repository is None and found is not None
        # Worktrees and submodules that commands add stay theirs to remove, so an old survey is kept.
        same = found and self._repository and found.checkouts[0] == self._repository.checkouts[0]
        if not same and not self._repository_waits:
            self._repository = found
        known = set(self.plan.protected)
        self._replan()
        for protected in self.plan.protected:
            if protected not in known and (protected.kind, protected.reason) == ("hidden", "hide"):
                notice = f"{protected.path} is now hidden from commands (sandbox.hide)"
                self._news.append(Incident("wall", notice, {"wall": "hide", "path": str(protected.path)}))
        return self._fallen(init)

    def _replan(self) -> None:
        assert self._view is not None
        # Versions are taken before the plan that they vouch for, so a change in between is not missed.
        versions = {str(path): _version(str(path)) for path in self.plan.watched or self._usually_watched()}
        for _ in range(_ROUNDS):
            self.plan = plan_protection(
                self._spec,
                self._view.shares,
                self._repository,
                credentials=self._view.credentials,
                git_config=not self._made_by_command,
            )
            for path, shape in self.plan.missing.items():
                self._placeholders.make(path, shape)
            if not self.plan.missing and all(str(path) in versions for path in self.plan.watched):
                break
            versions = {str(path): _version(str(path)) for path in self.plan.watched}
        watched = [(str(path), versions.get(str(path))) for path in self.plan.watched]
        self._present = [(path, version) for path, version in watched if version]
        self._absent = [path for path, version in watched if not version]
        self._forbidden = [
            str(path) for path in self.plan.forbidden if inside(path, self._view.shares.writable)
        ]
        hidden = [protected for protected in self.plan.protected if protected.kind == "hidden"]
        self._tracked = git.tracked(
            [protected for protected in hidden if protected.reason == "hide"], self._repository
        )
        self._git.overlook([protected.path for protected in hidden])

    def _usually_watched(self) -> list[Path]:
        """A guess, which spares most starts a second round of planning."""
        paths = [self._spec.workspace / name for name in (".git", *self._spec.config.sandbox.hide)]
        if self._repository:
            paths += [self._repository.common / name for name in ("config", "hooks")]
        return paths

    def _fallen(self, init: int) -> list[ProtectedPath]:
        if not self.plan.protected:
            return []
        table = procfs.read(f"/proc/{init}/mountinfo")
        points = {
            re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
            for line in table.split(b"\n")[:-1]
        }
        return [
            protected
            for protected in self.plan.protected
            if protected not in self._standing or bytes(protected.path) not in points
        ]


def _version(path: str) -> tuple[int, int] | None:
    """The number of a replaced file is soon used again, but not with the same time of change."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _identity(path: str) -> tuple[int, int] | None:
    """Safe to compare for a folder that is mounted somewhere, since its number is not given out again."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
