"""The repositories that a sandbox shares."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from bashward.files.repository import Repository, find_repository, git_folder_of, is_git_folder, repository_at
from bashward.files.secret_names import SKIPPED_FOLDERS
from bashward.guards.git.layout import ALTERNATES
from bashward.guards.mounts.plan import Shares, inside
from bashward.host.reading import read_small_file
from bashward.sandbox.protocol import SandboxSpec

# Builds clone into these and remove them again, which a mount would stop.
_THROWAWAY = SKIPPED_FOLDERS | {"build", "_build", "_deps", "target", "dist", "out", "tmp", ".cache", ".tmp"}
_MOST_BELOW = 64


def is_unmounted(path: str) -> bool:
    """Whether commands write a `.git` themselves though it was there at the start. `path` is relative."""
    return not _THROWAWAY.isdisjoint(PurePath(path).parts[:-1])


def own_repository(spec: SandboxSpec) -> Repository | None:
    """The workspace's, or with `sandbox.parent_repository` the nearest one above it."""
    tops = (spec.workspace, *(spec.workspace.parents if spec.config.sandbox.parent_repository else ()))
    top = next((top for top in tops if os.path.lexists(top / ".git")), None)
    return find_repository(top) if top else None


def places_beside(shares: Shares) -> list[Path]:
    """The paths of `sandbox.write`, and those directly in them that are checkouts or git folders."""
    below = []
    for share in shares.writable[1:]:
        if os.path.isdir(share) and os.access(share, os.R_OK) and not is_git_folder(share):
            folders = [Path(entry) for entry in os.scandir(share) if entry.is_dir(follow_symlinks=False)]
            below += sorted(each for each in folders if os.path.lexists(each / ".git") or is_git_folder(each))
    return [*shares.writable[1:], *below[:_MOST_BELOW]]


def may_be_repository(path: str) -> bool:
    """For a search of the workspace. The second ending finds a bare clone, whatever its name."""
    return path.endswith((".git", f"/{ALTERNATES}"))


def places_found(workspace: Path, paths: Iterable[str]) -> list[Path]:
    """From what that search found. A main worktree comes before those that are linked to it."""
    places = {workspace / re.sub(rf"(^|/)(\.git|{ALTERNATES})$", "", path) for path in paths}
    return sorted(places, key=lambda place: (os.path.isfile(place / ".git"), place))


def repository_in(place: Path, shares: Shares) -> Repository | None:
    """`place` is the top of a checkout, or a git folder."""
    if os.path.lexists(place / ".git"):
        return find_repository(place, shares.writable)
    if is_git_folder(place):
        return (place.name == ".git" and find_repository(place.parent)) or repository_at(place)
    return None


def is_writable(path: Path, shares: Shares) -> bool:
    share = max((top for top in shares.writable if inside(path, [top])), default=None)
    return share is not None and not any(
        inside(path, [top]) and inside(top, [share]) for top in shares.readable
    )


def unseen_part(repository: Repository, shares: Shares) -> str:
    """The workspace's name in a checkout around it of which commands see nothing else. Or else empty."""
    top, workspace = repository.checkouts[0].tree, shares.writable[0]
    if top is None or top not in workspace.parents or inside(top, [*shares.writable, *shares.readable]):
        return ""
    return str(workspace.relative_to(top))


def alternates_of(common: Path) -> list[Path]:
    """The folders of objects that a repository borrows."""
    lines = read_small_file(common / ALTERNATES).split("\n")
    return [Path(os.path.normpath(common / "objects" / line)) for line in lines if line and line[0] != "#"]


def out_of_view(workspace: Path, repositories: Sequence[Repository], shares: Shares) -> list[str]:
    """Notices about what git needs and commands cannot see. A command may have written the pointer to it."""
    visible, notices = [*shares.writable, *shares.readable], []
    if (folder := git_folder_of(workspace)) and os.path.isdir(folder) and not inside(folder, visible):
        notices.append(
            f"the workspace's git folder, {folder}, is not shared with the sandbox: the user can add it to "
            "sandbox.write, or to sandbox.read for the history alone"
        )
    for common in {checkout.common for each in repositories for checkout in each.checkouts}:
        for store in (store for store in alternates_of(common) if not inside(store, visible)):
            notices.append(
                f"{common} borrows objects from {store}, which is not shared with the sandbox (sandbox.read)"
            )
    return notices
