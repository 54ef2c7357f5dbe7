"""Which host paths a copy into or out of a sandbox may not read, and which it may not write.

Names are compared as the most lenient file system would, since `.GIT/Config` is `.git/config` on a Mac.
"""

import contextlib
import os
import re
import stat
import unicodedata
from collections.abc import Collection
from pathlib import Path

from bashward.files.entries import Stamp
from bashward.files.hidden import HiddenPaths
from bashward.files.repository import config_files, find_repository, hook_paths
from bashward.files.tree import MAX_PATH
from bashward.guards.mounts.plan import find_hidden, trace
from bashward.sandbox.protocol import SandboxSpec

HIDDEN = "it is hidden by sandbox.hide"
PRIVATE = "it is one of bashward's own files"
GIT = "git could take settings or programs from it, and sandbox.protect_git is on"

# What a repository records. All else in it is left alone, since git has many ways to name a program:
# hooks, config, commondir, a rebase's list of steps.
_GIT_RECORDS = re.compile(
    r"objects|refs|logs|reftable|lfs|index|packed-refs|shallow|(\w+_)?head|\w+msg|merge_mode"
)
_GIT_POINTERS = frozenset({"alternates", "http-alternates"})
_GIT_MAKINGS = frozenset({"head", "objects", "refs", "commondir", "config", "config.worktree", "hooks"})

_Key = tuple[str, ...]


def against_copying(path: str, stamp: Stamp) -> str | None:
    """Why no transfer takes this, in either direction."""
    if stat.S_IFMT(stamp[0]) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        return "it is a socket, a pipe or a device"
    return f"its path is longer than {MAX_PATH} bytes" if len(os.fsencode(path)) > MAX_PATH else None


def fold(name: str) -> str:
    if name.isascii():
        return name.lower()
    letters = unicodedata.normalize("NFD", name.casefold())
    return "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")


def _key(path: Path | str) -> _Key:
    return "/", *filter(None, fold(str(path)).split("/"))


class Rules:
    """Takes absolute paths whose folders are resolved. Each `against_` gives a reason to refuse, or None."""

    def __init__(self, spec: SandboxSpec) -> None:
        settings = spec.config.sandbox
        self._protect_git = settings.protect_git
        self._workspace = _key(spec.workspace)
        self._hidden = HiddenPaths(spec, fold)
        self._secret: dict[_Key, str] = {}
        self._inodes: dict[tuple[int, int, int], str] = {}
        self._git_sources: dict[_Key, str] = {}
        self._ways: dict[_Key, str] = {}
        """The folders and links that lead to something guarded."""
        self._submodules: set[_Key] = set()
        self._repositories: set[_Key] = set()
        self._would_be_repositories: set[_Key] = set()
        shown: set[Path] = set()
        for path in find_hidden(spec, shown):
            self._keep_secret(path, HIDDEN)
        self._committed = set(map(_key, shown))
        for path in spec.private:
            # A workspace may lie in the state folder, and is no secret for that.
            if not spec.workspace.is_relative_to(os.path.realpath(path)):
                self._keep_secret(path, PRIVATE)
        if self._protect_git and (repository := find_repository(spec.workspace)):
            for checkout in repository.checkouts:
                if checkout.common != repository.common:
                    self._submodules.add(_key(checkout.own))
                for path in [*config_files(checkout), *hook_paths(checkout)]:
                    if os.path.realpath(path) != str(spec.workspace):
                        self._guard(path, self._git_sources, GIT)

    def _guard(self, path: Path, guarded: dict[_Key, str], reason: str) -> None:
        steps, end = trace(path)
        guarded[_key(end)] = reason
        self._ways.update((_key(step), reason) for step in steps)

    def _keep_secret(self, path: Path, reason: str) -> None:
        self._guard(path, self._secret, reason)
        with contextlib.suppress(OSError):
            found = path.stat()
            self._inodes[found.st_ino, found.st_size, found.st_mtime_ns] = reason

    def against_reading(self, path: Path | str, stamp: Stamp) -> str | None:
        by_another_name = self._inodes.get((stamp[4], stamp[1], stamp[2]))
        return by_another_name or self._against_touching(_key(path), stat.S_ISDIR(stamp[0]))

    def against_writing(self, path: Path, *, folder: bool) -> str | None:
        key = _key(path)
        if reason := self._against_touching(key, folder) or _covering(key, self._git_sources):
            return reason
        if not folder and key in self._ways:
            return self._ways[key]
        return GIT if self._protect_git and self._steers_git(key, folder) else None

    def is_hidden_only_by_its_name(self, path: Path) -> bool:
        """Whether the built-in list is all that speaks against writing this file in the workspace."""
        key = _key(path)
        name = "/".join(key[len(self._workspace) :])
        return (
            self._hidden.is_built_in(name)
            and not self._hidden.is_listed(name)
            and self._secret.get(key) != PRIVATE
            and not (_covering(key[:-1], self._secret) or _covering(key, self._git_sources))
            and not self._steers_git(key, folder=False)
        )

    def against_linking(self, path: Path, end: Path) -> str | None:
        if self._against_touching(_key(end), end.is_dir()):
            return "it is a link to a hidden file"
        # Git would write through it.
        if self._protect_git and any(map(self._is_repository, self._tops(_key(path.parent)))):
            return GIT
        return None

    def notice_folder(self, path: Path, arriving: Collection[str]) -> None:
        """Before judging a folder's entries: git takes any folder of the right shape for a repository."""
        present = {name for name in _GIT_MAKINGS if os.path.lexists(path / name.replace("head", "HEAD"))}
        if _shaped_like_a_repository(present):
            self._repositories.add(_key(path))
        elif _shaped_like_a_repository(present | set(map(fold, arriving))):
            self._would_be_repositories.add(_key(path))

    def _against_touching(self, key: _Key, folder: bool) -> str | None:
        if reason := _covering(key, self._secret):
            return reason
        if key[: len(self._workspace)] != self._workspace or key in self._committed:
            return None
        inside = key[len(self._workspace) :]
        return HIDDEN if inside and self._hidden.is_hidden("/".join(inside), folder) else None

    def _tops(self, key: _Key) -> list[_Key]:
        """`key` and the folders above it, up to the workspace or the submodule's records that it is in."""
        tops = []
        for length in range(len(key), 0, -1):
            tops.append(top := key[:length])
            if top == self._workspace or top in self._submodules:
                break
        return tops

    def _is_repository(self, key: _Key) -> bool:
        return key[-1] == ".git" or key in self._repositories

    def _steers_git(self, key: _Key, folder: bool) -> bool:
        if folder and any(records[: len(key)] == key for records in self._submodules):
            return False
        for top in self._tops(key):
            inside = key[len(top) :]
            if not self._is_repository(top):
                if top in self._would_be_repositories and inside and inside[0] in _GIT_MAKINGS:
                    return True
            elif not inside:
                if not folder:
                    return True
            elif not _GIT_RECORDS.fullmatch(inside[0]) or (
                inside[0] == "objects" and key[-1] in _GIT_POINTERS
            ):
                return True
        return False


def _covering(key: _Key, guarded: dict[_Key, str]) -> str | None:
    return next((guarded[key[:end]] for end in range(1, len(key) + 1) if key[:end] in guarded), None)


def _shaped_like_a_repository(names: set[str]) -> bool:
    return "head" in names and ("commondir" in names or {"objects", "refs"} <= names)
