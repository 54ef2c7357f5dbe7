"""Keeping `hide`, `protect_git` and our own files true, with mounts that cannot change once made."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

from bashward.backends.container.request import Mount
from bashward.sandbox.protocol import SandboxSpec
from bashward.workspace.plan import Plan, ProtectedPath, Shares, find_shares, plan_protection
from bashward.workspace.repository import find_repository

_Stamp = tuple[int, int, int] | None


class Protection:
    """The shares and protected paths of one container. Every method but `unchanged` may block."""

    def __init__(self, spec: SandboxSpec) -> None:
        self._spec = spec
        self.repository = find_repository(spec.workspace)
        self.shares: Shares = find_shares(spec, self.repository)
        self._plan = self._replan()
        if self._plan.missing:
            for path, shape in self._plan.missing.items():
                # Where the host cannot create a file, neither can a command.
                with contextlib.suppress(PermissionError):
                    _create(path, shape)
            self._plan = self._replan()
        self.paths = [protected for protected in self._plan.protected if protected.shape != "link"]
        self._standing = {protected: _inode(protected.path) for protected in self.paths}
        # An engine follows a link and mounts on its target, so these are put back if they are changed.
        self._links = {
            protected.path: os.readlink(protected.path)
            for protected in self._plan.protected
            if protected.shape == "link" and protected.reason in ("git", "private")
        }
        self._forbidden = [path for path in self._plan.forbidden if not os.path.lexists(path)]
        self._made_inside: set[ProtectedPath] = set()
        self._stamps = self._stamp()

    def mounts(self, empty_file: Path, empty_folder: Path) -> Iterator[Mount]:
        mounts = {path: Mount(str(path), str(path), True) for path in self.shares.writable}
        mounts |= {path: Mount(str(path), str(path), False) for path in self.shares.readable}
        for protected in self.paths:
            mask = empty_folder if protected.shape == "folder" else empty_file
            if protected.kind != "pinned" or protected.path not in mounts:
                source = mask if protected.kind == "hidden" else protected.path
                mounts[protected.path] = Mount(str(source), str(protected.path), protected.kind == "pinned")
        yield from mounts.values()
        # A path that the user spelled through a link is there under that spelling too.
        settings = self._spec.config.sandbox
        for text in (*settings.read, *settings.write) if self.shares.links else ():
            spelled = Path(os.path.abspath(self._spec.workspace / os.path.expanduser(text)))
            real = spelled.resolve()
            if not any(spelled.is_relative_to(path) for path in mounts):
                for path, mount in mounts.items():
                    if path.is_relative_to(real):
                        yield Mount(mount.source, str(spelled / path.relative_to(real)), mount.writable)

    def unchanged(self) -> bool:
        return self._stamps == self._stamp()

    def repair(self) -> list[Path]:
        """Undo what no mount could prevent, and return its paths. What stood there is renamed, not lost."""
        undone = [path for path in self._forbidden if os.path.lexists(path)]
        undone += [path for path, target in self._links.items() if _link_target(path) != target]
        for path in undone:
            with contextlib.suppress(FileNotFoundError):
                path.rename(path.with_name(f"{path.name}.refused-{secrets.token_hex(4)}"))
            if path in self._links:
                path.symlink_to(self._links[path])
        return undone

    def breach(self, after_command: bool) -> Path | None:
        """A path that lacks its protecting mount, as when the host has replaced the file."""
        self._plan = self._replan()
        stamps = self._stamp()
        for protected in self._plan.protected:
            if protected.shape == "link" or protected in self._made_inside:
                continue
            if after_command and protected.reason == "git" and protected not in self._standing:
                # Such as by `git init`. Its hooks were the command's to write, so protection comes too late.
                self._made_inside.add(protected)
            elif self._standing.get(protected) != _inode(protected.path):
                return protected.path
        self._stamps = stamps
        return None

    def _replan(self) -> Plan:
        return plan_protection(self._spec, self.shares, find_repository(self._spec.workspace))

    def _stamp(self) -> list[_Stamp]:
        paths: Iterable[Path] = (*self._plan.watched, *self._forbidden, *self._links)
        return [_stamp(path) for path in paths]


def _stamp(path: Path) -> _Stamp:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_ctime_ns


def _inode(path: Path) -> tuple[int, ...]:
    return (_stamp(path) or ())[:2]


def _link_target(path: Path) -> str | None:
    return os.readlink(path) if os.path.islink(path) else None


def _create(path: Path, shape: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if shape == "folder":
        path.mkdir(exist_ok=True)
    else:
        path.touch(mode=0o600)
    if os.geteuid() == 0:
        parent = path.parent.stat()
        os.chown(path, parent.st_uid, parent.st_gid, follow_symlinks=False)
