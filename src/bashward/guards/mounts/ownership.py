"""Lending root's files to the user that commands run as, and taking them back.

A command must not be root, yet must be able to change a workspace that root owns. Engines and Landlock have
no idmapped mounts, and a user namespace that mapped the user to root would leave it root in all but name.
So while a tool is open, root's files there belong to an id that nobody else uses.

Commands can change the tree during a walk, so every step goes by descriptor and follows no link.
"""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from bashward.files.entries import Stamp, join, split
from bashward.files.host_tree import HostTree
from bashward.files.records import Fields, Record
from bashward.guards.mounts.placeholders import parent_of

BORROWER = 61000
"""A user and group id in a range that neither distributions nor systemd hand out."""

_KIND = "loans"
_LENT_ANCHOR = 0, BORROWER
_SET_ID = stat.S_ISUID | stat.S_ISGID
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

_Visit = Callable[[int, str, os.stat_result], None]


class TemporaryOwnership:
    """One tree. Tools share it, across processes too, and the last to leave restores the owner. Blocks."""

    def __init__(self, tree: Path) -> None:
        self.tree = tree
        self._record = Record(
            _KIND, Record.name_for(tree), lambda: {"tree": str(tree), "anchors": _find_anchors(tree)}
        )
        self._anchors: dict[str, tuple[int, int]] = self._record.fields["anchors"]

    def chown_to_sandbox(self, spared: Collection[Path]) -> int:
        """Lend root's files, except `spared` and what lies in those. Returns the number of paths lent."""
        count = 0
        anchors = set()
        for name, (_, mode) in self._anchors.items():
            with contextlib.suppress(OSError), _opened_in(self.tree, name) as anchor:
                status = os.fstat(anchor)
                anchors.add(status.st_ino)
                if status.st_gid != BORROWER:
                    os.fchown(anchor, -1, BORROWER)
                    os.fchmod(anchor, mode | (mode & stat.S_IRWXU) >> 3)

        def visit(folder: int, name: str, status: os.stat_result) -> None:
            nonlocal count
            if status.st_ino not in anchors and _may_lend(status):
                with _opened(name, folder) as file:
                    if _may_lend(os.fstat(file)):
                        os.fchown(file, BORROWER, -1)
                        count += 1

        _walk(self.tree, visit, {os.path.relpath(path, self.tree.parent) for path in spared})
        return count

    def leave(self) -> None:
        self._record.leave(_give_back)


class UnlentTree(HostTree):
    """Shows each anchor with its own group and mode, so that lending it does not count as a change."""

    def stat(self, path: str) -> Stamp | None:
        stamp = super().stat(path)
        return self._unlent(path, stamp) if stamp and stamp[6:] == _LENT_ANCHOR else stamp

    def list(self, folder: str) -> tuple[list[str], list[Stamp]] | None:
        if (listing := super().list(folder)) and not self._user:
            names, stamps = listing
            for at in (at for at, stamp in enumerate(stamps) if stamp[6:] == _LENT_ANCHOR):
                stamps[at] = self._unlent(join(folder, names[at]), stamps[at])
        return listing

    def _owner(self, stamp: Stamp, parent: int) -> tuple[int, int] | None:
        """Only the borrower's id may be out of date. In a container, a real owner has no account either."""
        return super()._owner(stamp, parent) if self._user or stamp[6] == BORROWER else stamp[6:]

    def _unlent(self, path: str, stamp: Stamp) -> Stamp:
        anchors = (Record.peek(_KIND, Record.name_for(self._top)) or {}).get("anchors", {})
        group, mode = anchors.get(path) or (BORROWER, stat.S_IMODE(stamp[0]))
        return stat.S_IFMT(stamp[0]) | mode, *stamp[1:7], group


@contextlib.contextmanager
def keeping_owner(top: Path) -> Iterator[None]:
    """What root writes in another user's folder meanwhile goes to that user, who could not change it else."""
    if os.geteuid() or not top.exists() or not (owner := top.lstat()).st_uid:
        yield
        return
    began = time.time() - 2  # Some file systems keep coarse times.

    def visit(folder: int, name: str, status: os.stat_result) -> None:
        if status.st_ctime >= began and _may_lend(status):
            with _opened(name, folder) as file:
                if _may_lend(os.fstat(file)):
                    os.fchown(file, owner.st_uid, owner.st_gid)

    try:
        yield
    finally:
        _walk(top, visit, ())


def needs_chown(tree: Path) -> bool:
    status = tree.stat()
    return status.st_uid == BORROWER or (status.st_uid == 0 and not status.st_mode & stat.S_ISVTX)


def restore_abandoned_ownership() -> list[Path]:
    """Take back the trees that dead hosts had lent."""
    return [Path(fields["tree"]) for fields in Record.recover(_KIND, _give_back)]


def _may_lend(status: os.stat_result) -> bool:
    # A second name may lie outside the tree, and a change of owner would clear a set-id bit for good.
    plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and not status.st_mode & _SET_ID
    return status.st_uid == 0 and (plain or stat.S_ISDIR(status.st_mode))


def _find_anchors(tree: Path) -> dict[str, tuple[int, int]]:
    """The group and mode of the paths that stay root's, since root's git refuses any other owner.

    They are lent by group instead: each checkout, its `.git`, and each folder with a HEAD.
    """
    found = {}
    for top, folders, files in os.walk(tree):
        names = ("", ".git") if ".git" in (*folders, *files) else ("",) if "HEAD" in files else ()
        for path in (Path(top, name) for name in names):
            with contextlib.suppress(OSError):
                if (status := path.lstat()).st_uid == 0 and not stat.S_ISLNK(status.st_mode):
                    found[str(path.relative_to(tree))] = status.st_gid, stat.S_IMODE(status.st_mode)
        folders[:] = [
            name
            for name in folders
            if ".git" in names or "HEAD" not in files or name in ("worktrees", "modules")
        ]
    return found


@contextlib.contextmanager
def _opened_in(tree: Path, name: str) -> Iterator[int]:
    with parent_of(path := tree / name) as folder, _opened(path.name, folder) as file:
        yield file


def _give_back(record: str, fields: Fields) -> bool:
    tree = Path(fields["tree"])
    for name, (group, mode) in fields["anchors"].items():
        with contextlib.suppress(OSError), _opened_in(tree, name) as anchor:
            os.fchown(anchor, -1, group)
            os.fchmod(anchor, mode)
    _walk(tree, _take_back, ())
    return True


def _take_back(folder: int, name: str, status: os.stat_result) -> None:
    if BORROWER not in (status.st_uid, status.st_gid):
        return
    owner, group = (0 if number == BORROWER else -1 for number in (status.st_uid, status.st_gid))
    if not stat.S_ISREG(status.st_mode):
        os.chown(name, owner, group, dir_fd=folder, follow_symlinks=False)
        return
    with _opened(name, folder) as file:
        # What a command made must not become a program that runs as root.
        if status.st_mode & _SET_ID:
            os.fchmod(file, stat.S_IMODE(status.st_mode) & ~_SET_ID)
        os.fchown(file, owner, group)


def _walk(top: Path, visit: _Visit, spared: Collection[str]) -> None:
    """Visit `top` and all in it on the same file system. A path that vanishes or refuses is skipped."""
    waiting, device = [top.name], None
    with contextlib.closing(HostTree(top.parent, strict=True)) as tree:
        while waiting:
            folder, name = split(path := waiting.pop())
            with contextlib.suppress(OSError):
                status = os.lstat(name, dir_fd=tree.enter(folder))
                device = status.st_dev if device is None else device
                is_folder = stat.S_ISDIR(status.st_mode)
                if path not in spared and not (is_folder and status.st_dev != device):
                    visit(tree.enter(folder), name, status)
                    waiting += (
                        f"{path}/{each}" for each in (os.listdir(tree.enter(path)) if is_folder else ())
                    )


@contextlib.contextmanager
def _opened(name: str, folder: int) -> Iterator[int]:
    descriptor = os.open(name, _OPEN, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
