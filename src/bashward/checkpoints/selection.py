"""Which paths have their content kept."""

import contextlib
import functools
import hashlib
import os
import re
import stat
from collections.abc import Iterable

from bashward.files import entries
from bashward.files.entries import Entry, Stamp, join, split
from bashward.files.hidden import HiddenPaths
from bashward.files.repository import committed, find_repository, is_git_folder
from bashward.files.search import inode_of
from bashward.files.tree import MAX_DEPTH, MAX_PATH, Tree
from bashward.guards.git.finding import is_unmounted
from bashward.guards.mounts.plan import find_hidden
from bashward.sandbox.protocol import SandboxSpec

# Only a tool writes these, and it makes them again. `build` and `dist` are missing: people keep work there.
_REBUILT = frozenset(
    {"node_modules", "__pycache__", ".venv", ".tox", ".nox", ".mypy_cache", ".ruff_cache", ".pytest_cache"}
    | {".next", ".nuxt", ".turbo", ".svelte-kit", ".angular", ".parcel-cache", ".gradle", "CMakeFiles"}
)
_CACHE_TAG = "CACHEDIR.TAG"
"""With this file, tools such as Cargo tell backup programs that a folder is a cache."""
_IN_A_VIRTUAL_ENVIRONMENT = frozenset(
    {"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", "man", ".gitignore", ".lock"}
)


class Selection:
    def __init__(self, spec: SandboxSpec, tree: Tree, files: str) -> None:
        """`files` is the sandbox's trait of that name."""
        config = spec.config
        self.workspace, self.on_host = spec.workspace, files in ("host", "mounted")
        self.guards_git = files == "mounted" and config.sandbox.protect_git
        """Commands cannot write the git folders that are there at the start."""
        self._spec, self._tree, self._largest = spec, tree, config.checkpoints.max_file_size
        self._masks = files == "mounted"
        self._has_hidden_name = HiddenPaths(spec).is_hidden
        self._patterns = _compile(config.checkpoints.ignore)
        self.keeps_all_that_git_has = not (self._patterns or self._largest or config.sandbox.hide)
        self._own = {os.path.realpath(path).removeprefix(f"{spec.workspace}/") for path in spec.private}
        self._guarded: set[int] = set()
        """The inodes of the git folders that commands cannot write."""
        repository = find_repository(spec.workspace) if self.on_host else None
        self._git_folder = str(repository.common).removeprefix(f"{spec.workspace}/") if repository else ".git"
        """The workspace's own git folder, which may have any name, such as `.bare`."""
        hiding = config.sandbox.model_dump(include={"hide", "show", "hide_env_files"})
        inside = sorted(path for path in self._own if not path.startswith("/"))
        facts = self._largest, config.checkpoints.ignore, hiding, inside, self._masks, self.guards_git
        self.key = hashlib.sha256(ascii(facts).encode()).hexdigest()
        """An index that was made with another key may keep more or less than this selection would."""

    def is_in_git(self, path: str) -> bool:
        return "/.git/" in f"/{path}/" or f"{path}/".startswith(f"{self._git_folder}/")

    def is_own(self, path: str) -> bool:
        """Whether it is a file of bashward's, such as the log, which changes with every call."""
        return path in self._own

    def omits_folder(self, path: str, stamp: Stamp, *, at_start: bool) -> str:
        """Why the scan does not look inside this folder. Empty if it does."""
        name = split(path)[1]
        if path in self._own or (self._masks and self._has_hidden_name(path, True)):
            return entries.HIDDEN
        if len(path) > MAX_PATH or path.count("/") >= MAX_DEPTH:
            return entries.DEEP
        if name == ".git" or path == self._git_folder:
            if (
                at_start
                and self.guards_git
                and not is_unmounted(path)
                and is_git_folder(self.workspace / path)
            ):
                self._guarded.add(stamp[4])
            return entries.GIT if stamp[4] in self._guarded else ""
        if self.is_in_git(path):
            return ""
        verdict = self._verdict(f"{path}/")
        return entries.IGNORED if (is_rebuilt(self._tree, path) if verdict is None else verdict) else ""

    def judge_file(
        self, path: str, stamp: Stamp, old: Entry | None, ours_since: int | None
    ) -> tuple[str, str]:
        """Why the file's content is not kept (empty if it is), and the file's role.

        A command or an undo wrote it if it is newer than `ours_since`, and then a secret's name does not
        stop it from being kept: what commands can write, they can destroy.
        """
        mode, size, mtime = stamp[:3]
        role = entries.IN_GIT if self.is_in_git(path) else ""
        if path in self._own:
            return entries.HIDDEN, role
        is_link_to_secret = not role and stamp[5] > 1 and self.on_host and stamp[4] in self._hidden_inodes
        if is_link_to_secret or (not role and self._has_hidden_name(path, False)):
            is_ours = ours_since is not None and mtime >= ours_since and not (old and old.omitted)
            if is_ours:
                role = old.role if old else entries.SECRET
            elif not (self.on_host and committed([self.workspace / path])):
                if self._masks:
                    return entries.HIDDEN, role
                role = entries.SECRET
        if not stat.S_ISREG(mode):
            return "" if stat.S_ISLNK(mode) or stat.S_ISFIFO(mode) else entries.SPECIAL, role
        if 0 < self._largest < size:
            return entries.LARGE, role
        return entries.IGNORED if self._patterns and not role and self._verdict(path) else "", role

    def _verdict(self, path: str) -> bool | None:
        """Whether `checkpoints.ignore` leaves it out or takes it in. A folder's path ends in a slash."""
        return next((ignores for pattern, ignores in self._patterns if pattern.search(path)), None)

    @functools.cached_property
    def _hidden_inodes(self) -> set[int | None]:
        return {inode_of(path, follow=True) for path in (*find_hidden(self._spec), *self._spec.private)}


def is_rebuilt(tree: Tree, folder: str) -> bool:
    """Whether a tool can make the folder again, such as `node_modules`."""
    if split(folder)[1] in _REBUILT or tree.stat(join(folder, _CACHE_TAG)):
        return True
    listing = tree.list(folder) if tree.stat(join(folder, "pyvenv.cfg")) else None
    return bool(listing and _IN_A_VIRTUAL_ENVIRONMENT.issuperset(listing[0]))


def _compile(lines: Iterable[str]) -> list[tuple[re.Pattern[str], bool]]:
    """The last line first, since it wins."""
    rules: list[tuple[re.Pattern[str], bool]] = []
    for line in lines:
        from pathspec import PathSpec

        # Git passes over a pattern that makes no sense, too.
        with contextlib.suppress(ValueError, re.error):
            for each in PathSpec.from_lines("gitignore", [line]).patterns:
                if each.include is not None and each.regex:
                    rules.insert(0, (each.regex, each.include))
    return rules
