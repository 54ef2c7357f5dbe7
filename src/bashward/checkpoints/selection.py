"""Which paths have their content kept."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from bashward.files import entries
from bashward.files.entries import Stamp, join, parents
from bashward.files.hidden import HiddenPaths
from bashward.files.repository import committed, find_repository
from bashward.files.tree import MAX_DEPTH, MAX_PATH
from bashward.guards.mounts.plan import find_hidden
from bashward.sandbox.protocol import SandboxSpec

# These hold even where there is no .gitignore, which can take them back.
_ALWAYS_IGNORED = ("node_modules/", "__pycache__/", ".venv/")
_EXCLUDE = ".git/info/exclude"


class Hidden:
    """Hidden files and our own, under their own names and under any other."""

    def __init__(self, spec: SandboxSpec, on_host: bool) -> None:
        shown: set[Path] = set()
        top = f"{spec.workspace}/"
        self._by_name = HiddenPaths(spec).is_hidden
        self.paths = sorted(map(str, (*find_hidden(spec, shown), *spec.private))) if on_host else []
        self.shown = sorted(str(path).removeprefix(top) for path in shown)
        """These have such a name, but are no secret, since they are committed."""
        self._changes_are_ours = False
        self._workspace = spec.workspace
        self._filled_in: set[str] = set()
        self.own = {os.path.realpath(path).removeprefix(top) for path in spec.private}
        self._at_start = {(each.st_ino, each.st_size, each.st_mtime_ns) for each in self._present()}

    def covers(self, path: str, stamp: Stamp) -> bool:
        mode, size, mtime, _, inode, links = stamp[:6]
        is_named = self._by_name(path, stat.S_ISDIR(mode)) and not self._is_shown(path)
        if is_named or (inode, size, mtime) in self._at_start:
            return True
        return links > 1 and stat.S_ISREG(mode) and any(each.st_ino == inode for each in self._present())

    @contextlib.contextmanager
    def after_our_changes(self) -> Iterator[None]:
        """For a call or an undo. What anybody else writes into a file that is `shown` may be a secret."""
        self._changes_are_ours = True
        try:
            yield
        finally:
            self._changes_are_ours = False

    def _is_shown(self, path: str) -> bool:
        if path not in self.shown:
            return False
        if path in self._filled_in or not self._changes_are_ours:
            is_committed = committed([self._workspace / path])
            (self._filled_in.discard if is_committed else self._filled_in.add)(path)
        return path not in self._filled_in

    def _present(self) -> list[os.stat_result]:
        found = []
        for path in self.paths:
            with contextlib.suppress(OSError):
                found.append(os.stat(path))
        return found


class Selection:
    def __init__(self, spec: SandboxSpec, on_host: bool, read: Callable[[str], bytes]) -> None:
        """`read` gives a file of the workspace, or nothing."""
        settings, sandbox = spec.config.checkpoints, spec.config.sandbox
        self._settings = settings
        self.hidden = Hidden(spec, on_host)
        self._read = read
        self._own = _Patterns(settings.ignore)
        self._files: dict[str, _Patterns] = {}
        inside = [path for path in self.hidden.paths if path.startswith(f"{spec.workspace}/")]
        caps = settings.max_file_size, settings.max_ignored_size, settings.ignore
        repository = find_repository(spec.workspace) if on_host else None
        self._git_folder = str(repository.common).removeprefix(f"{spec.workspace}/") if repository else ""
        """It may have any name, such as `.bare`."""
        facts = caps, sandbox.hide, sandbox.show, sandbox.hide_env_files, inside, self.hidden.shown, on_host
        self.key = hashlib.sha256(ascii(facts).encode()).hexdigest()
        """An index that was made with another key says nothing of what this one keeps."""

    def omits(self, path: str, stamp: Stamp, *, known_folder: bool = False) -> str:
        """Why its content is not kept, or nothing. The ignore rules are not asked about a `known_folder`."""
        mode, size = stamp[:2]
        if self.hidden.covers(path, stamp):
            return entries.HIDDEN
        if path in (".git", self._git_folder) or path.endswith("/.git"):
            return entries.GIT
        if stat.S_ISREG(mode):
            if size > self._settings.max_file_size:
                return entries.LARGE
            is_ignored = size > self._settings.max_ignored_size and self.ignores(path)
            return entries.IGNORED if is_ignored else ""
        if stat.S_ISDIR(mode):
            if len(path) > MAX_PATH or path.count("/") >= MAX_DEPTH:
                return entries.DEEP
            return entries.IGNORED if not known_folder and self.ignores(f"{path}/") else ""
        return "" if stat.S_ISLNK(mode) or stat.S_ISFIFO(mode) else entries.SPECIAL

    def ignores(self, path: str) -> bool:
        """As git would, but for the user's global file. A folder's path ends in a slash."""
        if (verdict := self._own.match(path)) is not None:
            return verdict
        for folder in (*parents(path.rstrip("/")), ""):
            if folder not in self._files:
                self._files[folder] = self._load(folder)
            if (verdict := self._files[folder].match(path[len(folder) + bool(folder) :])) is not None:
                return verdict
        return False

    def is_own(self, path: str) -> bool:
        """Whether it is a file of bashward's, such as the log, which changes with every call."""
        return path in self.hidden.own

    def excluded(self) -> str:
        """A text that changes with the repository's own list of what to ignore."""
        return hashlib.sha256(self._read(_EXCLUDE)).hexdigest()

    def notice(self, folder: str, names: list[str]) -> None:
        """A folder's names, which spare the search for an ignore file that is not there."""
        if folder and ".gitignore" not in names:
            self._files[folder] = _NONE

    def forget(self) -> None:
        """An ignore file may have changed."""
        self._files.clear()

    def _load(self, folder: str) -> "_Patterns":
        names = [join(folder, ".gitignore")] if folder else [_EXCLUDE, ".gitignore"]
        lines = [line for name in names for line in os.fsdecode(self._read(name)).splitlines()]
        return _Patterns([*(() if folder else _ALWAYS_IGNORED), *(line.lstrip("\ufeff") for line in lines)])


class _Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self._rules: list[tuple[re.Pattern[str], bool]] = []
        for line in lines:
            from pathspec import PathSpec

            # Git passes over a pattern that makes no sense, too.
            with contextlib.suppress(ValueError, re.error):
                for each in PathSpec.from_lines("gitignore", [line]).patterns:
                    if each.include is not None and each.regex:
                        self._rules.insert(0, (each.regex, each.include))

    def match(self, path: str) -> bool | None:
        for pattern, ignores in self._rules:
            if pattern.search(path):
                return ignores
        return None


_NONE = _Patterns(())
