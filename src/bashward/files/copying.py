"""A whole workspace, copied to a folder of the host."""

import contextlib
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from bashward.checkpoints.selection import Hidden
from bashward.errors import BashwardError
from bashward.files.entries import Stamp, format_paths, join
from bashward.files.host_tree import HostTree
from bashward.files.repository import find_repository
from bashward.files.tree import Action, Tree

_READ_WHOLE = 1 << 20
_ELSEWHERE = re.compile(rb"(?im)^[ \t]*(?:bare|worktree)[ \t]*=.*\n")


def copy_tree(
    source: Tree, target: Path, hidden: Hidden, places: tuple[str, str], pulse: Callable[[], None]
) -> None:
    """All but hidden files, sockets and devices. A link into `places[0]` comes to lead into `places[1]`."""
    source.hints(thorough=True)
    with contextlib.closing(HostTree(target, keep_times=True)) as tree:
        failed: dict[str, str] = {}
        failed |= tree.apply(_actions(source, hidden, places, pulse, failed))
    # What a job removed meanwhile is no loss.
    if missed := [path for path in failed if source.stat(path)]:
        raise BashwardError(f"cannot copy {format_paths(missed)}: {failed[missed[0]]}")


def detach_worktree(source: Path, target: Path, hidden: Hidden, pulse: Callable[[], None]) -> None:
    """Give the copy of a linked worktree a repository of its own, in place of a pointer to the original's."""
    repository = find_repository(source)
    if not repository or (checkout := repository.checkouts[0]).own == checkout.common:
        return
    (records := target / ".git").unlink()
    records.mkdir()
    with (
        contextlib.closing(HostTree(checkout.common)) as shared,
        contextlib.closing(HostTree(checkout.own)) as own,
    ):
        copy_tree(shared, records, hidden, ("/", "/"), pulse)
        # These were the main worktree's.
        actions = [Action("remove", "index"), Action("remove_tree", "worktrees")]
        for tree, name in (own, "HEAD"), (own, "index"), (shared, "config"):
            if stamp := tree.stat(name):
                content = b"".join(tree.stream(name))
                content = _ELSEWHERE.sub(b"", content) if name == "config" else content
                actions.append(Action("file", name, stamp, content=[content]))
    with contextlib.closing(HostTree(records)) as copy:
        if failed := copy.apply(actions):
            raise BashwardError(f"cannot copy the repository: {format_paths(failed.values())}")


def _actions(
    source: Tree, hidden: Hidden, places: tuple[str, str], pulse: Callable[[], None], failed: dict[str, str]
) -> Iterator[Action]:
    folders: dict[str, Stamp] = {}
    first_names: dict[tuple[int, int, int], str] = {}
    small: dict[str, Stamp] = {}
    links: dict[str, Stamp] = {}
    twins, waiting = [], [""]
    while waiting:
        pulse()
        if (listing := source.list(folder := waiting.pop())) is None:
            failed[folder] = "it cannot be read"
            continue
        for name, stamp in zip(*listing, strict=True):
            mode, size, mtime, _, inode, count = stamp[:6]
            if hidden.covers(path := join(folder, name), stamp):
                continue
            if stat.S_ISDIR(mode):
                folders[path] = stamp
                waiting.append(path)
                yield Action("folder", path)
            elif stat.S_ISLNK(mode):
                links[path] = stamp
            elif stat.S_ISFIFO(mode):
                yield Action("pipe", path, stamp)
            elif not stat.S_ISREG(mode):
                continue
            elif count > 1 and (first := first_names.setdefault((inode, size, mtime), path)) != path:
                twins.append(Action("twin", path, other=first))
            elif size > _READ_WHOLE:
                yield Action("file", path, stamp, content=source.stream(path))
            else:
                small[path] = stamp
    for path, data in source.read(small):
        pulse()
        if data is None:
            failed[path] = "it cannot be read"
        else:
            yield Action("file", path, small[path], content=[data])
    yield from twins
    for path, text in source.targets(links).items():
        is_inside = f"{text}/".startswith(f"{places[0]}/")
        yield Action(
            "link", path, links[path], places[1] + text.removeprefix(places[0]) if is_inside else text
        )
    for path in sorted(folders, reverse=True):
        yield Action("mode", path, folders[path])
