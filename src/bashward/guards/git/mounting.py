"""The mounts that put private copies in place, and that close the ways around them. Every function blocks."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bashward.files.repository import Repository, config_files, hook_paths, tracked
from bashward.guards.git.finding import alternates_of
from bashward.guards.git.pair import Pair
from bashward.guards.git.settings import borrowed, make_folders
from bashward.guards.mounts.plan import ProtectedPath, Request, Shares, inside, trace
from bashward.host.folder import SHARED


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


def unseen_records(repository: Repository, visible: Sequence[Path]) -> list[Path]:
    """The records of the worktrees that commands cannot see, and that their git would therefore prune."""
    return [record for record, tree in repository.other_worktrees if not (tree and inside(tree, visible))]


def with_copies(
    planned: Sequence[ProtectedPath], copies: Mapping[Path, Path], shares: Shares
) -> list[ProtectedPath]:
    """`copies` are by the path that each covers. One stands in for all that is planned inside it."""
    tops = {*shares.writable, *shares.readable, *copies}
    mounts = [
        each
        for each in planned
        if each.path not in copies
        and next((top for top in each.path.parents if top in tops), None) not in copies
    ]
    return mounts + [ProtectedPath(path, "mirrored", "folder", "git", copy) for path, copy in copies.items()]


def borrowing(pair: Pair, planned: Sequence[ProtectedPath], shared: Path) -> Iterator[ProtectedPath]:
    """The mounts through which a private repository reads the user's. Their places are made in `shared`."""
    common, storage = pair.common, pair.lfs_storage("")
    for source in (common, *([storage] if storage.is_dir() and not inside(storage, [common]) else [])):
        make_folders(shared, borrowed(source).relative_to(SHARED))
        yield ProtectedPath(borrowed(source), "read-only", "folder", "git", source)
    # An alternate that the user's repository names by a relative path is looked for here.
    for store in alternates_of(common):
        place = borrowed(store).relative_to(SHARED)
        with contextlib.suppress(OSError):
            make_folders(shared, place.parent)
            (shared / place).symlink_to(store)
    checkouts = [entry for entry in common.iterdir() if os.path.lexists(entry / ".git")]
    yield from (ProtectedPath(borrowed(path), "hidden", "folder", "git") for path in checkouts)
    for each in planned:
        if each.kind == "hidden" and common in each.path.parents and not inside(each.path, checkouts):
            yield ProtectedPath(borrowed(each.path), "hidden", each.shape, "git")
