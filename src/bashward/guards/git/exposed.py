"""A repository that nothing is mounted over, so that commands write it themselves.

After each call, the hooks and unsafe settings that are new are set aside. Checkpoints keep its history.
"""

import contextlib
import itertools
import os
import re
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bashward.files.entries import format_paths
from bashward.files.repository import Repository, config_files, hook_paths, resurvey, tracked
from bashward.files.search import Version, version
from bashward.guards.git import harmless
from bashward.guards.git.folder import Folder
from bashward.guards.git.harmless import FORMATS, KEY
from bashward.guards.git.objects import dissociate, store_lfs
from bashward.guards.git.settings import UNSIGNED, requires_signing, users_settings
from bashward.guards.mounts.placeholders import parent_of
from bashward.guards.mounts.plan import inside, trace
from bashward.host.git import GitError

_STEPS = ("rebase-merge/git-rebase-todo", "rebase-merge/strategy", "rebase-apply/apply-opt", "sequencer/opts")
_NEVER_RUN = r".*\.(sample|refused)"


class _File(NamedTuple):
    content: bytes | str
    """A link's is its target."""
    mode: int


class ExposedRepository:
    """`has_changed` is quick, and the other methods block."""

    def __init__(self, repository: Repository, writable: Sequence[Path], *, is_users: bool) -> None:
        """Unless it `is_users`, all that it has is taken for a command's."""
        self.repository = repository
        self._is_unfinished = False
        """Whether a change that `_restore` was to undo may still be there."""
        self._writable = writable
        self._accepted: dict[Path, _File | None] = {}
        self._configs: set[Path] = set()
        self._hook_folders: set[Path] = set()
        self._stamps: dict[str, Version] = {"": (0, 0)}
        self._message = repository.checkouts[0].own / "COMMIT_EDITMSG"
        self._last_commit = version(self._message) if is_users else None
        if is_users:
            self._accept()

    def has_changed(self) -> bool:
        stamps = [*self._stamps.items(), (str(self._message), self._last_commit)]
        return any(version(path) != stamp for path, stamp in stamps)

    def check(self, *, by_command: bool) -> list[str]:
        """Returns notices. Unless a command may have run, a change is the user's own."""
        notices, common = [], self.repository.common
        if by_command or self._is_unfinished:
            notices = self._restore()
        else:
            self._accept()
        before, self._last_commit = self._last_commit, version(self._message)
        has_committed = by_command and self._last_commit not in (before, None)
        with contextlib.suppress(OSError), contextlib.closing(self._root(common)) as root:
            # A clone of a private repository borrows from a place that only the sandbox has.
            for folder in {checkout.common for checkout in self.repository.checkouts} - {root.path}:
                dissociate(root, f"{folder.relative_to(root.path)}/", self._writable)
            # Commands know nothing of the user's global LFS storage.
            if has_committed and (storage := users_settings(common, ("global",)).get("lfs.storage")):
                for path in common.glob("lfs/objects/*/*/*"):
                    with root.open(str(path.relative_to(root.path))) as content:
                        store_lfs(content, path.name, common / storage)
        return notices + [UNSIGNED] * (has_committed and requires_signing(self._message.parent))

    def look_again(self) -> None:
        self._stamps[""] = (0, 0)

    def _accept(self) -> None:
        """Take what is there now for the user's own."""
        self.repository, self._accepted, paths = resurvey(self.repository), {}, set[Path]()
        for checkout in self.repository.checkouts:
            for path in (*(configs := config_files(checkout)), *hook_paths(checkout)):
                steps, end = trace(path)
                paths.update(steps, [end])
                if path in configs:
                    self._configs.add(end)
                elif not os.path.isfile(end):
                    self._hook_folders.add(end)
        self._accepted = {path: self._read(path) for path in self._survey(paths)}

    def _restore(self) -> list[str]:
        """Undo what is unsafe, and return notices. It is renamed, since it may have been the user's doing."""
        self.repository, notices, self._is_unfinished = resurvey(self.repository), [], False
        if not os.path.isdir(self.repository.common):
            self._survey(set())
            return []
        for folder in self._hook_folders:  # a closed one would keep us from seeing in, until it is opened
            with contextlib.suppress(OSError), parent_of(folder) as above:
                opened = os.open(folder.name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=above)
                try:
                    if inside(folder, self._writable) and (mode := os.fstat(opened).st_mode) & 0o500 != 0o500:
                        os.chmod(f"/proc/self/fd/{opened}", stat.S_IMODE(mode) | 0o755)
                finally:
                    os.close(opened)
        # A folder that was replaced by a link is put right first, and so is not followed.
        changed = [path for path in self._survey(set()) if self._read(path) != self._accepted.get(path)]
        source = tracked(path for path in changed if path not in self._configs and ".git" not in path.parts)
        for path in changed:
            found = self._read(path)
            try:
                what, wanted = ("", found) if path in source else self._safe_version(path, found)
                if wanted != found and (outcome := self._replace(path, wanted)) is not None:
                    notices.append(f"{what} is protected {KEY}, so the change to it was undone{outcome}")
                self._accepted[path] = wanted
            except OSError as error:
                notices.append(f"{path} is protected {KEY}, but cannot be restored: {error.strerror}")
        self._survey(set())
        # A job may have written again meanwhile.
        if any(
            self._read(path) != self._accepted.get(path) for path in changed if os.path.isdir(path.parent)
        ):
            self.look_again()
            self._is_unfinished = True
        return notices

    def _survey(self, paths: set[Path]) -> list[Path]:
        """All the paths that can steer git, outermost first. No link or setting that is new is followed."""
        watched = set(self._hook_folders)
        for checkout in self.repository.checkouts:
            own, common = checkout.own, checkout.common
            self._configs |= {common / "config", own / "config.worktree"}
            self._hook_folders.add(common / "hooks")
            paths |= {
                own / "commondir",
                *(own / name for step in _STEPS for name in (step, Path(step).parent)),
            }
            watched |= {own / "modules", common / "worktrees", common / "hooks"}
        paths |= {*self._accepted, *self._configs, *self._hook_folders}
        paths = {path for path in paths if inside(path.parent, self._writable)}
        stamps = {str(path): version(path) for path in watched}
        for folder in self._hook_folders & paths:
            with contextlib.suppress(OSError):
                names = os.listdir(folder) if trace(folder)[1] == folder else []
                paths.update(folder / name for name in names if not re.fullmatch(_NEVER_RUN, name))
        self._stamps = {str(path): version(path) for path in paths if not os.path.isdir(path)} | stamps
        return sorted(paths)

    def _read(self, path: Path) -> _File | None:
        """None for a folder, and for what is not there."""
        with contextlib.suppress(OSError), parent_of(path) as folder:
            mode = os.lstat(path.name, dir_fd=folder).st_mode
            if stat.S_ISLNK(mode):
                return _File(os.readlink(path.name, dir_fd=folder), 0)
            if stat.S_ISREG(mode):
                with contextlib.suppress(OSError), contextlib.closing(self._root(path)) as root:
                    return _File(root.read(str(path.relative_to(root.path))) or b"", mode & 0o777)
                return _File("it cannot be read", 0)
        return None

    def _safe_version(self, path: Path, found: _File | None) -> tuple[str, _File | None]:
        """What is wrong with a file that has changed, and what it should be."""
        known = self._accepted.get(path)
        before = known.content if known and isinstance(known.content, bytes) else b""
        step = next((step for step in _STEPS if str(path).endswith(f"/{step}")), "")
        if found is None or isinstance(found.content, str) or (known and isinstance(known.content, str)):
            is_removed = found is None and (step or path.name in ("commondir", "config.worktree"))
            return str(path), None if is_removed else known
        if step:
            safe = harmless.without_programs(step, found.content, before)
            return f"what {path} has git run", None if safe is None else found._replace(content=safe)
        if (
            path.name == "commondir"
            and path.parent.parent.name == "worktrees"
            and found.content == b"../..\n"
        ):
            return "", found
        if path not in self._configs:
            return str(path), known
        try:
            changes = harmless.changed_settings(before, found.content)
            unsafe = harmless.unsafe_settings(changes, path.parent, lambda tree: inside(tree, self._writable))
            if not (unsafe := [key for key in unsafe if key not in FORMATS]):
                return "", found
            # From the user's version, since what includes a file or overrides a value depends on the order.
            with tempfile.TemporaryDirectory() as scratch:
                (file := Path(scratch, "config")).write_bytes(before)
                harmless.change_settings(file, {key: changes[key] for key in changes if key not in unsafe})
                return f"{format_paths(unsafe)} in {path}", _File(file.read_bytes(), (known or found).mode)
        except GitError:
            return str(path), known

    def _replace(self, path: Path, wanted: _File | None) -> str | None:
        """The end of a notice. None if the repository or worktree that it was part of is gone."""
        if not (
            os.path.isdir(path.parent)
            or (path.parent in self._hook_folders and os.path.isdir(path.parent.parent))
        ):
            return None
        outcome = ""
        with contextlib.suppress(FileNotFoundError), parent_of(path) as folder:
            names = (f"{path.name}{f'.{number}' * (number > 1)}.refused" for number in itertools.count(1))
            kept = next(name for name in names if not os.path.lexists(path.with_name(name)))
            os.rename(path.name, kept, src_dir_fd=folder, dst_dir_fd=folder)
            outcome = f" and kept as {kept}"
        if wanted:
            with contextlib.closing(self._root(path)) as root:
                name, status = str(path.relative_to(root.path)), self.repository.common.stat()
                root.owner = (status.st_uid, status.st_gid) if os.geteuid() == 0 else None
                if isinstance(wanted.content, str):
                    root.symlink(name, wanted.content)
                else:
                    root.write(name, wanted.content, wanted.mode)
        return outcome

    def _root(self, path: Path) -> Folder:
        """The shared folder that holds `path`, from which it is reached without following a link."""
        return Folder(next(top for top in self._writable if inside(path, [top])))
