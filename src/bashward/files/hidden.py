"""Which names `sandbox.hide` and `sandbox.hide_env_files` cover."""

import os
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from bashward.errors import ConfigError
from bashward.files.env_files import is_env_file
from bashward.sandbox.protocol import SandboxSpec

_SHELL_SYNTAX = re.compile(r"\{[^{}]*,[^{}]*\}|^\$\{?\w+\}?/")


def may_hide(spec: SandboxSpec) -> Callable[[str, bool], bool]:
    """A test of a path in the workspace, relative to it, and of whether that is a folder. It reads no file.

    It passes all that is hidden under its own name, and also what is exempt for now, such as a `.env` that
    a command made.
    """
    settings, workspace = spec.config.sandbox, spec.workspace
    chosen = "hide" in settings.model_fields_set
    patterns = []
    for text in settings.hide:
        path = Path(os.path.expanduser(text))
        patterns.append(path.relative_to(workspace if path.is_relative_to(workspace) else path.anchor).parts)
    # What a hidden link leads to is hidden too.
    ends = [
        Path(os.path.realpath(path)) for path in (*spec.private, *(workspace.joinpath(*p) for p in patterns))
    ]
    exact = tuple(f"{end.relative_to(workspace)}/" for end in ends if workspace in end.parents)
    if not chosen and os.path.isdir(workspace / ".env"):
        exact = tuple(name for name in exact if name != ".env/")

    def test(path: str, folder: bool) -> bool:
        parts = path.split("/")
        if f"{path}/".startswith(exact) or (
            settings.hide_env_files and not folder and is_env_file(parts[-1])
        ):
            return True
        if not chosen:
            return not folder and tuple(parts) in patterns
        return any(pattern and begins_with(parts, pattern) for pattern in patterns)

    return test


def begins_with(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a path matches a pattern, or lies in a folder that does."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(begins_with(parts[start:], pattern[1:]) for start in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and begins_with(parts[1:], pattern[1:])


def match_hide(spec: SandboxSpec, watched: set[Path]) -> list[Path]:
    """What `sandbox.hide` names now. Patterns start at the workspace's top; `**` is any depth of folders."""
    found: list[Path] = []
    for pattern in spec.config.sandbox.hide:
        path = Path(os.path.expanduser(pattern))
        if _SHELL_SYNTAX.search(pattern) and not os.path.lexists(spec.workspace / path):
            raise ConfigError(
                f"sandbox.hide: {pattern!r} would hide nothing, since braces and variables are not expanded: "
                "write each pattern out"
            )
        if path.is_relative_to(spec.workspace):  # whose own name is no pattern
            path = path.relative_to(spec.workspace)
        elif pattern.startswith("/"):  # as in .gitignore, this may mean the workspace's top
            found += _expand(spec.workspace, path.parts[1:], watched)
        found += _expand(spec.workspace, path.parts, watched)
    if "hide" not in spec.config.sandbox.model_fields_set:
        # Many people keep a virtual environment under the default's name.
        return [path for path in found if not os.path.isdir(path)]
    return found


def is_locked_away(path: Path) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _expand(folder: Path, parts: Sequence[str], watched: set[Path]) -> list[Path]:
    found = []
    waiting = [(folder, tuple(parts))]
    while waiting:
        here, rest = waiting.pop()
        if not any(re.search(r"[*?[]", part) for part in rest) or rest == ("**",):
            watched.add(path := here.joinpath(*rest) if rest != ("**",) else here)
            if os.path.lexists(path) or is_locked_away(path):
                found.append(path)
        elif not re.search(r"[*?[]", rest[0]):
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
