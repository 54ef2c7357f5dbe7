"""Which paths are hidden from commands: the built-in list and `sandbox.hide`, less `sandbox.show`."""

import os
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from bashward.errors import ConfigError
from bashward.files.secret_names import listed_kind
from bashward.sandbox.protocol import SandboxSpec

_SHELL_SYNTAX = re.compile(r"\{[^{}]*,[^{}]*\}|^\$\{?\w+\}?/")
_WILDCARD = re.compile(r"[*?[]")

_Pattern = tuple[str, ...]


class HiddenPaths:
    """Judges paths by name. Each is relative to the workspace, with `/` between its parts.

    Whether git has the file, or a command made it, is for the caller to ask.
    """

    def __init__(self, spec: SandboxSpec, fold: Callable[[str], str] = str) -> None:
        """`fold` has been applied to the paths that will be judged, and is applied to the patterns."""
        self._workspace = workspace = spec.workspace
        self._settings = settings = spec.config.sandbox
        self._hide = [tuple(map(fold, self._parts(text))) for text in settings.hide]
        self._show = [tuple(map(fold, self._parts(text))) for text in settings.show]
        # What a hidden link leads to is hidden too.
        named = [workspace.joinpath(*self._parts(text)) for text in settings.hide]
        named += [] if os.path.isdir(workspace / ".env") or self.is_shown(".env") else [workspace / ".env"]
        self._link_ends = self._inside([path for path in named if os.path.realpath(path) != str(path)], fold)
        self._private = self._inside(spec.private, fold)

    def is_hidden(self, path: str, folder: bool) -> bool:
        if f"{path}/".startswith(self._private):
            return True
        if self.is_listed(path, folder):
            return True
        is_link_end = f"{path}/".startswith(self._link_ends) and not self.is_shown(path)
        return is_link_end or (not folder and self.is_built_in(path))

    def is_listed(self, path: str, folder: bool = False) -> bool:
        """Whether `sandbox.hide` covers it. A folder is not covered whole if a part of it is to be shown."""
        if not self._hide or not _matches(path, self._hide) or self.is_shown(path):
            return False
        return not (folder and any(_may_hold(path.split("/"), pattern) for pattern in self._show))

    def is_built_in(self, path: str) -> bool:
        """Whether the built-in list hides a file of this name."""
        if (kind := listed_kind(path)) is None or not kind.hide or self.is_shown(path):
            return False
        return self._settings.hide_env_files or kind.format != "dotenv" or path == ".env"

    def is_shown(self, path: str) -> bool:
        return bool(self._show) and _matches(path, self._show)

    def find_listed(self, watched: set[Path]) -> list[Path]:
        """What `sandbox.hide` names now, in or outside the workspace. `watched` gains what that rests on."""
        workspace, found = self._workspace, []
        for pattern in self._settings.hide:
            path = Path(os.path.expanduser(pattern))
            if _SHELL_SYNTAX.search(pattern) and not os.path.lexists(workspace / path):
                raise ConfigError(
                    f"sandbox.hide: {pattern!r} would hide nothing, since braces and variables are not "
                    "expanded: write each pattern out"
                )
            if path.is_relative_to(workspace):  # whose own name is no pattern
                path = path.relative_to(workspace)
            elif pattern.startswith("/"):  # as in .gitignore, this may mean the workspace's top
                found += _expand(workspace, path.parts[1:], watched)
            found += _expand(workspace, path.parts, watched)
        return self._without_shown(found, watched) if self._show else found

    def _without_shown(self, waiting: list[Path], watched: set[Path]) -> list[Path]:
        """A folder that holds something to be shown gives way to its other entries."""
        hidden = []
        while waiting:
            path = waiting.pop()
            name = os.path.relpath(path, self._workspace)
            is_folder = os.access(path, os.R_OK | os.X_OK) and path.is_dir() and not path.is_symlink()
            if name.startswith("../") or self.is_listed(name, is_folder) or is_locked_away(path):
                hidden.append(path)
            elif is_folder and not self.is_shown(name):
                watched.add(path)
                waiting += path.iterdir()
            elif not self.is_shown(name):
                hidden.append(path)
        return hidden

    def _parts(self, pattern: str) -> _Pattern:
        path = Path(os.path.expanduser(pattern))
        return path.relative_to(
            self._workspace if path.is_relative_to(self._workspace) else path.anchor
        ).parts

    def _inside(self, paths: Sequence[Path], fold: Callable[[str], str]) -> tuple[str, ...]:
        """Where those of `paths` lead that end in the workspace, each with a final slash."""
        ends = [Path(os.path.realpath(path)) for path in paths]
        return tuple(
            fold(f"{end.relative_to(self._workspace)}/") for end in ends if self._workspace in end.parents
        )


def is_locked_away(path: Path) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _matches(path: str, patterns: Sequence[_Pattern]) -> bool:
    parts = path.split("/")
    return any(pattern and _begins_with(parts, pattern) for pattern in patterns)


def _begins_with(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a path matches a pattern, or lies in a folder that does."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_begins_with(parts[start:], pattern[1:]) for start in range(len(parts) + 1))
    fits = bool(parts) and (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0]))
    return fits and _begins_with(parts[1:], pattern[1:])


def _may_hold(folder: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether something in the folder could match the pattern."""
    if not folder or not pattern or pattern[0] == "**":
        return True
    return fnmatchcase(folder[0], pattern[0]) and _may_hold(folder[1:], pattern[1:])


def _expand(folder: Path, parts: Sequence[str], watched: set[Path]) -> list[Path]:
    found = []
    waiting = [(folder, tuple(parts))]
    while waiting:
        here, rest = waiting.pop()
        if not any(_WILDCARD.search(part) for part in rest) or rest == ("**",):
            watched.add(path := here.joinpath(*rest) if rest != ("**",) else here)
            if os.path.lexists(path) or is_locked_away(path):
                found.append(path)
        elif not _WILDCARD.search(rest[0]):
            waiting.append((here / rest[0], rest[1:]))
        else:
            watched.add(here)
            try:
                entries = list(os.scandir(here))
            except PermissionError:
                if here == folder:
                    raise ConfigError(
                        f"the workspace {here} cannot be listed: check its permissions"
                    ) from None
                found.append(here)  # anything may be in it
                continue
            except OSError:
                continue
            if rest[0] == "**":
                below = [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
                waiting += [
                    (here, rest[1:]),
                    *((Path(entry), rest) for entry in below if entry.name != ".git"),
                ]
            else:
                waiting += [
                    (Path(entry), rest[1:])
                    for entry in entries
                    if entry.name == rest[0] or fnmatchcase(entry.name, rest[0])
                ]
    return sorted(set(found), key=str)
