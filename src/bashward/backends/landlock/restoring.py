"""Putting git's hooks and config back after a command, where no mount can keep them from it."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bashward.errors import SandboxError
from bashward.files.repository import find_repository
from bashward.guards.mounts.placeholders import parent_of
from bashward.guards.mounts.plan import Shares, plan_protection
from bashward.sandbox.protocol import Incident, SandboxSpec

_MOST_BYTES = 64 << 20
_MOST_DEPTH = 16


@dataclass(frozen=True, slots=True)
class _Copy:
    mode: int
    content: "bytes | dict[str, _Copy]"
    """A file's bytes, a link's target, or a folder's entries."""
    owner: tuple[int, int] = field(compare=False)


class _TooLarge(Exception):
    pass


class GitRestorer:
    """`changed` is quick, and the other methods block."""

    def __init__(self, spec: SandboxSpec, shares: Shares) -> None:
        self._spec = spec
        self._shares = shares
        self._copies: dict[Path, _Copy | None] = {}
        self._folders: set[Path] = set()
        """Those on the way to a copy. A link or a file in the place of one would lead git elsewhere."""
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._made_by_command = False
        self._has_repository = False
        self._room = 0
        self.is_unfinished = False
        """Whether a change that `restore` was to undo may still be there."""

    def changed(self) -> bool:
        return self.is_unfinished or any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    def accept(self, *, from_command: bool = False) -> None:
        """Take the files as they are now for the right ones. After a command, only those that are new."""
        repository = find_repository(self._spec.workspace)
        if repository and not self._has_repository:
            # Whoever runs `git init` goes on to `git config`, and could have set anything while making it.
            self._has_repository, self._made_by_command = True, from_command
        plan = plan_protection(self._spec, self._shares, repository, git_config=not self._made_by_command)
        ours = [protected for protected in plan.protected if protected.reason == "git"]
        folders = {each.path for each in ours if (each.kind, each.shape) == ("pinned", "folder")}
        paths = {*(each.path for each in ours), *plan.missing, *plan.forbidden} - folders
        # A job may have written again since `restore`, and what a command has moved away may be moved back.
        known = self._copies if from_command else {}
        self._folders = folders | (self._folders if from_command else set())
        self._stamps = {str(path): _stamp(path) for path in (*self._folders, self._spec.workspace / ".git")}
        self._copies = known | {path: self._copy(path) for path in paths - known.keys()}
        differing = [path for path in known if not self._is_intact(path) and path.parent.exists()]
        self.is_unfinished = bool(differing) or any(map(os.path.islink, self._folders))

    def restore(self) -> list[Incident]:
        """Undo what differs. It is renamed, not lost, since the change may have been the user's own."""
        incidents, self.is_unfinished = [], True
        for path in sorted({*self._folders, *self._copies}):
            try:
                if (kept := self._restore(path)) is None:
                    continue
                outcome = "so the change to it was undone" + (f" and kept as {kept}" if kept else "")
            except (FileNotFoundError, NotADirectoryError):  # the repository itself is gone
                continue
            except OSError as error:
                outcome = f"but was changed, and cannot be restored: {error.strerror}"
            notice = f"{path} is protected (sandbox.protect_git), {outcome}"
            incidents.append(Incident("wall", notice, {"wall": "git", "path": str(path)}))
        self.accept(from_command=True)
        return incidents

    def _restore(self, path: Path) -> str | None:
        """None if nothing differs. Else the new name of what stood there, if anything did."""
        with parent_of(path) as folder:
            wanted = self._copies.get(path)
            if path in self._folders:
                if stat.S_ISDIR(os.lstat(path.name, dir_fd=folder).st_mode):
                    return None
            elif self._is_intact(path):
                return None
            kept = f"{path.name}.refused-{secrets.token_hex(4)}"
            try:
                os.rename(path.name, kept, src_dir_fd=folder, dst_dir_fd=folder)
            except FileNotFoundError:
                kept = ""
            if wanted:
                _write(folder, path.name, wanted)
            return kept

    def _is_intact(self, path: Path) -> bool:
        try:
            return self._read(path) == self._copies[path]
        except (_TooLarge, PermissionError, FileNotFoundError):
            return False

    def _copy(self, path: Path) -> _Copy | None:
        try:
            return self._read(path)
        except _TooLarge:
            raise SandboxError(
                f"{path} is too large to keep a copy of ({_MOST_BYTES >> 20} MB, {_MOST_DEPTH} levels): "
                "make it smaller, or set sandbox.protect_git = false"
            ) from None

    def _read(self, path: Path, depth: int = 0) -> _Copy | None:
        self._room = self._room if depth else _MOST_BYTES
        self._stamps[str(path)] = _stamp(path)
        try:
            status = path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        self._room -= max(status.st_size, 4096)
        if self._room < 0 or depth > _MOST_DEPTH:
            raise _TooLarge
        content: bytes | dict[str, _Copy] = b""
        if stat.S_ISDIR(status.st_mode):
            entries = {name: self._read(path / name, depth + 1) for name in os.listdir(path)}
            content = {name: copy for name, copy in entries.items() if copy}
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(bytes(path))
        elif stat.S_ISREG(status.st_mode):
            with _opened(path, os.O_RDONLY | os.O_NONBLOCK) as file:
                content = os.read(file, status.st_size + 1)
        return _Copy(status.st_mode, content, (status.st_uid, status.st_gid))


def _write(folder: int, name: str, copy: _Copy) -> None:
    if isinstance(copy.content, dict):
        os.mkdir(name, 0o700, dir_fd=folder)
        flags = os.O_RDONLY | os.O_DIRECTORY
    elif stat.S_ISLNK(copy.mode):
        os.symlink(copy.content, name, dir_fd=folder)
        return
    else:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with _opened(name, flags, folder) as made:
        if isinstance(copy.content, dict):
            for child, inner in copy.content.items():
                _write(made, child, inner)
        else:
            with open(made, "wb", closefd=False) as file:
                file.write(copy.content)
        if os.geteuid() == 0:
            os.fchown(made, *copy.owner)
        os.fchmod(made, stat.S_IMODE(copy.mode))


@contextlib.contextmanager
def _opened(path: Path | str, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _stamp(path: Path | str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
