"""What each name in a git folder is to git, and so how it is mirrored. Pure."""

import enum
import re
from collections.abc import Container, Iterable

# Git's own folders, which it makes and removes, or which must change together with the files beside them.
COPIED_FOLDERS = frozenset(
    {"refs", "logs", "info", "hooks", "worktrees", "modules", "rebase-merge", "rebase-apply",
     "sequencer", "rr-cache", "branches", "remotes", "NOTES_MERGE_WORKTREE"}
)  # fmt: skip
_STEERING = frozenset({"config", "config.worktree", "commondir", "gitdir", "hooks", "branches", "remotes"})
_MODULE = re.compile(r"(worktrees/[^/]+/)?modules/")
_NESTING = ("worktrees", "modules")
# Some file systems take other spellings for the same name: in another case, or with marks that they ignore.
_PLAIN_NAME = re.compile(r"[ -}]*[!-\-/-}]")


class Role(enum.Enum):
    RECORD = enum.auto()
    """History and state, which go both ways."""
    REF = enum.auto()
    """A submodule's branch with a name such as `config`. It is a record if it holds just an object's name."""
    CONFIG = enum.auto()
    POINTER = enum.auto()
    """The `commondir` of a linked worktree."""
    PRIVATE = enum.auto()
    """The host's git would run it or be sent elsewhere by it."""


def locate(name: str, modules: Container[str]) -> tuple[str, list[str]]:
    """The innermost git folder that holds `name`, with a final slash unless it is the top, and the rest.

    `modules` are the git folders of submodules, whose names can have any number of slashes.
    """
    parts, start = name.split("/"), 0
    if parts[0] == "modules":
        start = next((end for end in range(len(parts), 1, -1) if "/".join(parts[:end]) in modules), 0)
    if parts[start : start + 1] == ["worktrees"] and len(parts) > start + 1:
        start += 2
        if parts[start : start + 1] == ["modules"]:
            ends = range(len(parts), start + 1, -1)
            start = next((end for end in ends if "/".join(parts[:end]) in modules), start)
    return "".join(f"{part}/" for part in parts[:start]), parts[start:]


def may_be_module(folder: str, modules: Iterable[str]) -> bool:
    """One git folder lies in another only under `modules`. Else a module's hooks could pass for records."""
    pairs = [sorted((folder, module), key=len) for module in modules]
    return bool(_MODULE.match(folder)) and all(
        _MODULE.match(inner, len(outer) + 1) for outer, inner in pairs if inner.startswith(f"{outer}/")
    )


def is_worktree(folder: str, modules: Container[str]) -> bool:
    return bool(folder) and folder[:-1] not in modules


def role(name: str, modules: Container[str]) -> Role:
    folder, rest = locate(name, modules)
    if rest in (["config"], ["config.worktree"]):
        return Role.CONFIG
    if is_worktree(folder, modules) and rest in (["commondir"], ["gitdir"]):
        return Role.POINTER if rest == ["commondir"] else Role.RECORD
    if not rest or (rest[0] in _NESTING and len(rest) == 1):
        return Role.RECORD
    if rest[0].lower() in _NESTING:
        return Role.PRIVATE
    # Below a submodule, any folder could become another's git folder.
    suspects = rest if folder else rest[:1]
    if rest[0] in ("refs", "logs"):  # a branch may have any name
        if folder and rest[-1].lower() in ("config", "config.worktree", "commondir"):
            return Role.REF if rest[0] == "refs" else Role.PRIVATE
        return Role.RECORD
    plain = all(_PLAIN_NAME.fullmatch(part) and part.lower() not in _STEERING for part in suspects)
    return Role.RECORD if plain else Role.PRIVATE
