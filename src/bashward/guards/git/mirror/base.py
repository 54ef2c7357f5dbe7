"""Keeping two folders in step: each side's changes since the last time go to the other."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bashward.guards.git.mirror.tree import File, Owner, Stamp, Tree

SMALL_BYTES = 1 << 12
_ROUNDS = 4
_MOST_UNSTORED_BYTES = 1 << 28
_LAST_WAIT_SECONDS = 5
_CLOCK_TICK_NS = 10_000_000

Pair = tuple[File | None, File | None]
"""The host's version of a file, and the copy's."""


@dataclass(slots=True)
class Side:
    files: dict[str, File]
    folders: set[str]


@dataclass(frozen=True, slots=True)
class Change:
    name: str
    host: File | None
    copy: File | None
    old_host: File | None
    old_copy: File | None

    @property
    def removes(self) -> bool:
        return bool(self.old_host and not self.host) or bool(self.old_copy and not self.copy)


class Mirror:
    """A subclass says what may go to the host. Every method but the two tests for change blocks."""

    def __init__(self, original: Path, copy: Path, owner: Owner | None) -> None:
        copy.mkdir()
        copy.chmod(0o777 if owner and os.geteuid() else 0o755)
        if not owner and os.geteuid() == 0:
            owner = original.stat().st_uid, original.stat().st_gid
        self.copy = Tree(copy)
        self.copy.give_to(owner)
        try:
            self.host = Tree(original)
        except OSError:
            self.copy.close()
            raise
        self.live: dict[str, Tree] = {}
        """Folders in it that are not copied, but mounted from the host."""
        self.hidden: frozenset[str] = frozenset()
        """Names that never enter the copy."""
        self.kept: frozenset[str] = frozenset()
        """More names whose changes never leave it."""
        self.news: list[str] = []
        self.problem = ""
        """Why the last `sync` left something undone. The next one tries again."""
        self.unsaved = ""
        """The same, if that was a change in the copy."""
        self.brought_in = 0
        self.has_been_complete = False
        self._known: dict[str, Pair] = {}
        self._folders: set[str] = set()
        self._watched: list[list[tuple[str, tuple[int, int]]]] = [[], []]
        self._open: list[Change] = []
        self._settled = False
        self._told: set[object] = set()

    def close(self) -> None:
        for tree in (self.host, self.copy, *self.live.values()):
            tree.close()

    def in_place(self) -> bool:
        return all(tree.in_place() for tree in (self.host, *self.live.values()))

    def host_changed(self) -> bool:
        return not self._settled or _differs(self._watched[0])

    def copy_changed(self) -> bool:
        return _differs(self._watched[1])

    def sync(self) -> None:
        # What a round writes, the next one stamps. It also does what had to wait for a removal.
        for _ in range(_ROUNDS):
            self.problem, self.unsaved, self._settled = "", "", False
            try:
                wrote = self._round()
                self.has_been_complete |= not self.problem
                if not wrote:
                    return
            except (FileNotFoundError, NotADirectoryError) as error:  # it changed under the scan
                self.problem = str(error)
            except OSError as error:
                self.problem = self.unsaved = str(error)
                return
        self._settled = False

    def finish(self) -> None:
        """The last sync. It waits for a lock that the host's git holds, since there is no later chance."""
        deadline = time.monotonic() + _LAST_WAIT_SECONDS
        self.sync()
        while self.unsaved.endswith(".lock exists") and time.monotonic() < deadline:
            time.sleep(0.05)
            self.sync()

    def unsaved_files(self) -> dict[str, bytes]:
        """After `sync`: the small files of the copy whose changes have not reached the host."""
        return {change.name: change.copy.data for change in self._open if change.copy and change.copy.data}

    def _skips(self, name: str) -> bool:
        return name in self.live or name in self.hidden

    def _compared_bytes(self, name: str) -> int:
        """Up to what size `Change` holds the file's bytes."""
        return SMALL_BYTES

    def _is_watched(self, name: str, folder: bool) -> bool:
        """Whether each call looks at it. The rest is synced along with it, and at the end."""
        return True

    def _review(self, host: Side, copy: Side) -> None:
        """A chance to change how the two sides look, before they are compared."""

    def _order(self, change: Change) -> tuple[int, ...]:
        return (change.removes,)

    def _shares_folder(self, name: str) -> bool:
        """Whether the host's folder is made and removed along with the copy's."""
        return False

    def _settle(self, change: Change) -> Pair:
        """Act on a change, and return the versions that the next is measured from."""
        raise NotImplementedError

    def _mode(self, name: str, mode: int, *, on_host: bool) -> int:
        return mode

    def _bring_in(self, change: Change, data: bytes | None = None) -> Pair:
        self.brought_in += 1
        return change.host, self._put(change.name, change.host, data, self.copy, change.copy)

    def _carry_out(self, change: Change, data: bytes | None = None) -> Pair:
        return self._put(change.name, change.copy, data, self.host, change.host), change.copy

    def _put(
        self, name: str, file: File | None, data: bytes | None, to: Tree, over: File | None
    ) -> File | None:
        if file is None:
            if over:
                to.remove(name, over)
            return None
        if data is None and file.is_link:
            return to.link(name, file.data or b"", over)
        like = file.stamp._replace(mode=self._mode(name, file.stamp.mode, on_host=to is self.host))
        if (data := file.data if data is None else data) is not None:
            return to.write(name, data, like, over)
        with (self.copy if to is self.host else self.host).open(name) as content:
            status = os.fstat(content.fileno())
            # Such a file costs a command nothing, and would fill the host's disk.
            if to is self.host and status.st_size > _MOST_UNSTORED_BYTES + status.st_blocks * 512 * 8:
                raise ValueError("it is mostly holes")
            return to.write(name, content, like, over)

    def tell(self, notice: str, *occasion: object) -> None:
        if (notice, *occasion) not in self._told:
            self._told.add((notice, *occasion))
            self.news.append(notice)

    def _round(self) -> bool:
        """Whether it wrote anything."""
        began = time.time_ns()
        scans = [tree.scan(self._skips) for tree in (self.host, self.copy)]
        # Commands cannot remove a mount point. Whoever did is clearing the temporary folder.
        if not self.copy.in_place() or not all(os.path.isdir(self.copy.path / name) for name in self.live):
            raise OSError("the sandbox's copy was removed")
        host, copy = sides = [self._side(at, *scan) for at, scan in enumerate(scans)]
        self._review(*sides)
        changes = []
        for name in host.files.keys() | copy.files.keys() | self._known.keys():
            now, before = (host.files.get(name), copy.files.get(name)), self._known.get(name, (None, None))
            if now == (None, None):
                del self._known[name]
            elif now != before and not self._skips(name):
                changes.append(Change(name, *now, *before))
        wrote = self._make_folders(host, copy)
        wrote |= self._apply(sorted(changes, key=lambda change: (*self._order(change), change.name)))
        wrote |= self._remove_folders(host, copy)
        self._watched = [
            [
                (f"{tree.path}/{name}", (stamp.inode, stamp.modified))
                for is_folder, stamps in enumerate(scan)
                for name, stamp in stamps.items()
                if self._is_watched(name, bool(is_folder))
            ]
            for tree, scan in zip((self.host, self.copy), scans, strict=True)
        ]
        # A second change in the same tick of the clock would leave the same stamp.
        recent = any(abs(began - time) < _CLOCK_TICK_NS for side in self._watched for _, (_, time) in side)
        self._settled = not recent and not self.problem
        return wrote

    def _apply(self, changes: Iterable[Change]) -> bool:
        wrote, self._open = False, []
        for change in changes:
            if self._must_wait(change):
                self._leave_open(change)
                continue
            try:
                self._known[change.name] = pair = self._settle(change)
                # Going back to the old versions leaves the change open, and writes nothing.
                wrote |= pair not in ((change.host, change.copy), (change.old_host, change.old_copy))
            except (OSError, ValueError) as error:
                self.problem = f"{change.name}: {getattr(error, 'strerror', None) or error}"
                self._leave_open(change)
                self._failed(change, error)
        return wrote

    def _leave_open(self, change: Change) -> None:
        if change.copy is not change.old_copy:
            self.unsaved = self.problem
            self._open.append(change)

    def _failed(self, change: Change, error: Exception) -> None:
        """`change` could not be made in this round."""

    def _must_wait(self, change: Change) -> bool:
        return False

    def _side(self, at: int, stamps: dict[str, Stamp], folders: dict[str, Stamp]) -> Side:
        """A file that has not changed is the very object that it was before."""
        tree, files = (self.host, self.copy)[at], {}
        for name, stamp in stamps.items():
            old = self._known.get(name, (None, None))[at]
            if old is None or old.stamp != stamp or (old.fresh and stamp.size <= SMALL_BYTES):
                new = tree.look(name, stamp, self._compared_bytes(name))
                if (
                    old is None
                    or new.data is None
                    or (new.data, new.stamp.mode) != (old.data, old.stamp.mode)
                ):
                    old = new
                old.stamp, old.fresh = new.stamp, new.fresh
            files[name] = old
        return Side(files, set(folders) - {""})

    def _make_folders(self, host: Side, copy: Side) -> bool:
        made = False
        for name in sorted((host.folders ^ copy.folders) - self._folders):
            if name in host.folders or self._shares_folder(name):
                with contextlib.suppress(OSError):  # a file is in the way, and may be about to go
                    (self.copy if name in host.folders else self.host).make_folder(name)
                    host.folders.add(name)
                    copy.folders.add(name)
                    made = True
        return made

    def _remove_folders(self, host: Side, copy: Side) -> bool:
        removed = False
        for name in sorted((host.folders ^ copy.folders) & self._folders, reverse=True):
            if name in copy.folders or self._shares_folder(name):
                with contextlib.suppress(OSError):
                    (self.copy if name in copy.folders else self.host).remove_folder(name)
                    removed = True
        # One that could not be removed yet stays known, or it would be made again on the other side.
        self._folders = host.folders & copy.folders | (host.folders | copy.folders) & self._folders
        return removed


def _differs(watched: list[tuple[str, tuple[int, int]]]) -> bool:
    try:
        for path, stamp in watched:
            status = os.lstat(path)
            if (status.st_ino, status.st_mtime_ns) != stamp:
                return True
    except OSError:
        return True
    return False
