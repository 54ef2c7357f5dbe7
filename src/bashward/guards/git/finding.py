"""The repositories that a sandbox shares, and what their settings name outside their git folders."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from bashward.files.repository import (
    Repository,
    config_files,
    find_repository,
    git_folder_of,
    hook_paths,
    is_git_folder,
    read_small_file,
    repository_at,
    tracked,
)
from bashward.files.secret_names import SKIPPED_FOLDERS
from bashward.guards.mounts.plan import Request, Shares, inside, trace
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


def ways_around(repository: Repository, source: set[Path], watched: set[Path]) -> Iterator[Request]:
    """What a private repository leaves open: the way to it, and the hooks and settings that lie elsewhere.

    `source` are the hooks that git has tracked at some time, and gains those that it tracks now.
    """
    common, top = repository.common, repository.checkouts[0].tree
    yield Request(common, "pinned")
    if top and os.path.lexists(entry := top / ".git"):
        yield Request(entry, "pinned" if os.path.isdir(entry) else "read-only")
    for checkout in repository.checkouts:
        usual = (checkout.common / "config", checkout.own / "config.worktree", checkout.common / "hooks")
        watched.update(usual[::2] if checkout.common == common else ())
        files, hooks = config_files(checkout), hook_paths(checkout)
        ends = {
            path: trace(path)[1] for path in (*files, *hooks) if path not in usual or os.path.islink(path)
        }
        ends = {path: end for path, end in ends.items() if not inside(end, [common])}
        source.update(tracked({ends[path] for path in hooks if path in ends} - source))
        # A mount in a submodule or another worktree would keep git from removing it.
        removable = [checkout.tree] if checkout.tree and checkout.tree != top else []
        for path, end in ends.items():
            if path in files or (os.path.isfile(end) and end not in source):
                yield Request(path, "read-only")
            elif end not in source and not inside(end, removable):
                yield Request(path, "mirrored", None if os.path.islink(path) else "folder")


def alternates_of(common: Path) -> list[Path]:
    """The folders of objects that a repository borrows."""
    lines = read_small_file(common / "objects/info/alternates").split("\n")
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
