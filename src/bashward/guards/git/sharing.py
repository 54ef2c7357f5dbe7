"""The repositories that a sandbox shares, and the folders that only lead to what it shares."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from bashward.files.repository import Repository, find_repository, repository_at
from bashward.guards.mounts.plan import Shares, inside
from bashward.sandbox.protocol import SandboxSpec

_MOST_BELOW = 64
# Programs keep their own files in these, whatever else they lead to.
_WRITTEN_IN_HOME = frozenset({".cache", ".config", ".local", ".local/share", ".local/state", "go"})


def own_repository(spec: SandboxSpec) -> Repository | None:
    """The workspace's, or with `sandbox.parent_repository` the nearest one above it."""
    tops = (spec.workspace, *(spec.workspace.parents if spec.config.sandbox.parent_repository else ()))
    top = next((top for top in tops if os.path.lexists(top / ".git")), None)
    return find_repository(top) if top else None


def repositories_below(shares: Iterable[Path]) -> list[Path]:
    """The folders directly in `shares` that are checkouts or git folders."""
    found = []
    for share in shares:
        if os.path.isdir(share) and os.access(share, os.R_OK) and not _is_git_folder(share):
            folders = [Path(entry) for entry in os.scandir(share) if entry.is_dir(follow_symlinks=False)]
            found += sorted(
                each for each in folders if os.path.lexists(each / ".git") or _is_git_folder(each)
            )
    return found[:_MOST_BELOW]


def find_shared_repositories(
    spec: SandboxSpec, shares: Shares, more: Sequence[Path], watched: set[Path]
) -> list[Repository]:
    """The workspace's comes first. `watched` gains the paths at which another could appear."""
    found = [own_repository(spec)]
    for top in (*shares.writable, *more):
        if top != spec.workspace and _is_git_folder(top):
            found.append((top.name == ".git" and find_repository(top.parent)) or repository_at(top))
        elif os.path.lexists(top / ".git"):
            found.append(None if top == spec.workspace else find_repository(top))
        if os.path.isdir(top) and not any(each and inside(each.common, [top / ".git"]) for each in found):
            watched.add(top / ".git")
    unique: dict[Path, Repository] = {}
    for repository in filter(None, found):
        if not inside(repository.common, unique):  # a submodule's is in its parent's
            unique[repository.common] = repository
    return list(unique.values())


def leading_folder(workspace: Path, private: Path) -> Path | None:
    """The outermost folder in the private /tmp or home that is there only to lead to the workspace.

    Files written beside the workspace would seem to be the user's, and vanish with the sandbox.
    """
    steps = [step for step in reversed(workspace.parents) if private in step.parents]
    return next((step for step in steps if str(step.relative_to(private)) not in _WRITTEN_IN_HOME), None)


def _is_git_folder(path: Path) -> bool:
    return os.path.isfile(path / "HEAD") and os.path.isdir(path / "objects") and os.path.isdir(path / "refs")
