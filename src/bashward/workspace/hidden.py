"""Which names `sandbox.hide` and `sandbox.hide_env_files` cover."""

import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from bashward.sandbox.protocol import SandboxSpec
from bashward.workspace.env_files import is_env_file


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
