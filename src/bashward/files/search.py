"""The workspace's files that have a wanted name, found once and then followed through the watcher.

All of a process's searches of one workspace share one listing of it, so it is walked and held only once.
"""

import contextlib
import itertools
import math
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bashward.files.entries import TOP, join, split
from bashward.files.host_tree import OUT_OF_RESOURCES, open_to_list
from bashward.files.secret_names import SKIPPED_FOLDERS
from bashward.files.tree import MAX_PATH
from bashward.files.watcher import Hints, Watcher
from bashward.host import fork
from bashward.host.pacing import Stopped, briefly, give_way

_CLOCK_TICK_NS = 10_000_000
_PAUSE = 20e-6
"""Without hints: the seconds between two sweeps, for each folder. Checking one takes a quarter of that."""
_BATCH = 200
"""Names that are judged between two chances for other threads to run."""
_RECENT_CHANGES = 2000
"""A search that has missed more changes than these goes through all the names again."""

Version = tuple[int, int] | None
"""A path's inode and the time of its last change, or None if it cannot be seen."""

_listings: "dict[tuple[int, Path], _Listing]" = {}
_listings_lock = fork.process_lock()


class FileSearch:
    """Paths are relative to the top, which must be resolved. One thread at a time may use a search."""

    def __init__(
        self, top: Path, wanted: Callable[[str], bool], *, follow: bool = True, folders: bool = False
    ) -> None:
        """Without `follow`, it is for one `update`, and need not be closed. `folders` finds those too."""
        self.files: dict[str, Version] = {}
        self.locked: set[str] = set()
        """The user's folders that cannot be listed, and may hold a wanted file. A command can unlock one."""
        self.changed: set[str] = set()
        """Those of `files` and `locked` that have come, changed or gone. The caller clears it."""
        self.activity = 0
        """Goes up whenever anything may have happened to a path that the search `follows`."""
        self._top, self._wanted, self._finds_folders = top, wanted, folders
        self._key = os.getpid(), top
        with _listings_lock:
            self._listing = _listings.get(self._key) or _Listing(top, watched=follow)
            if follow:
                _listings.setdefault(self._key, self._listing).followers.add(id(self))
        self._seen = 0
        """How many of the listing's changes this search has taken in."""
        self._linked: set[str] = set()
        """The files that can be written under another name. The watcher then gives only that name."""
        self._unchecked: dict[str, bool] = {}
        """Each path to look at, and whether the listing reported a change to it."""
        self._unread: Iterator[str] | None = None
        """The rest of all the workspace's paths, while the search goes through them."""
        self._next_sweep = 0.0

    def may_have_changed(self) -> bool:
        """Whether `changed` has anything, or `update` needs longer than the event loop may be held."""
        try:
            briefly(self.update)
        except (Stopped, OSError):
            return True
        return bool(self.changed)

    def update(self) -> None:
        """Blocks, unless nothing has changed. If `give_way` stops it, the next call goes on from there."""
        if self._is_current():
            return
        listing = self._listing
        with listing.lock:
            may_sweep, is_first = time.monotonic() >= self._next_sweep, not self._next_sweep
            if may_sweep:
                self._next_sweep = time.monotonic() + _PAUSE * len(listing.folders)
            listing.update(may_sweep=may_sweep, must_sweep=is_first)
            self.activity += listing.change_count != self._seen or not listing.watcher.is_on
            if listing.change_count != self._seen:
                self._take_changes()
            while self._unchecked or self._unread:
                give_way()
                if self._unchecked:
                    self._check(*self._unchecked.popitem())
                elif batch := [*itertools.islice(self._unread or (), _BATCH)]:
                    self._unchecked = dict.fromkeys(filter(self._wanted, batch), False)
                else:
                    self._unread = None

    def follows(self, path: str) -> bool:
        """Whether the watcher reports a change to this path, wanted or not, and to a folder's names."""
        folders = self._listing.folders
        if path not in folders and os.path.isdir(self._top / path):
            return False
        folder = path if path in folders else split(path)[0]
        return folder in folders and folder not in self._listing.locked

    def close(self) -> None:
        with _listings_lock:
            self._listing.followers.discard(id(self))
            if not self._listing.followers and _listings.get(self._key) is self._listing:
                _listings.pop(self._key).watcher.close()

    def _is_current(self) -> bool:
        """Whether `update` would find nothing, and `changed` is empty. It takes two system calls."""
        listing = self._listing
        return (
            self._next_sweep > 0
            and not (self.changed or self._unchecked or self._unread)
            and listing.is_current()
            and listing.change_count == self._seen
        )

    def _take_changes(self) -> None:
        listing = self._listing
        missed = listing.change_count - self._seen
        if is_far_behind := missed > len(listing.recent_changes) or not self._seen:
            self._unread = listing.paths()
        else:
            self._unchecked |= dict.fromkeys(itertools.islice(reversed(listing.recent_changes), missed), True)
        suspects = self.files if self._unchecked.pop(TOP, False) or is_far_behind else self._linked
        self._unchecked = dict.fromkeys(suspects, False) | self._unchecked
        locked = set(filter(self._may_hold_wanted, listing.locked))
        self.changed |= locked ^ self.locked
        self.locked, self._seen = locked, listing.change_count

    def _may_hold_wanted(self, locked: str) -> bool:
        """False only if this search saw that the folder held nothing wanted before it was locked."""
        if locked in self.locked or self._unread or self._listing.locked[locked] > self._seen:
            return True
        known = (*self.files, *self.locked, *filter(self._wanted, self._unchecked))
        return any(path.startswith(join(locked, "")) for path in known)

    def _check(self, path: str, was_reported: bool) -> None:
        if not (path and self._wanted(path)):
            return
        (folder, name), whole = split(path), f"{self._top}/{path}"
        is_listed = folder in self._listing.folders and name in self._listing.folders[folder].names
        if not is_listed or (os.path.isdir(whole) and not self._finds_folders):
            if path in self.files:
                del self.files[path]
                self._linked.discard(path)
                self.changed.add(path)
        elif (stamp := version(whole, follow=True)) != self.files.get(path, ()) or was_reported:
            self.files[path] = _trusted(stamp)
            self.changed.add(path)
            with contextlib.suppress(OSError):
                if stat.S_ISLNK((status := os.lstat(whole)).st_mode) or status.st_nlink > 1:
                    self._linked.add(path)


class PacedLock:
    """While a thread waits for it, `give_way` can still stop that thread's work."""

    def __init__(self) -> None:
        self.mutex = threading.Lock()

    def __enter__(self) -> None:
        while not self.mutex.acquire(timeout=0.001):
            give_way()

    def __exit__(self, *error: object) -> None:
        self.mutex.release()


@dataclass(slots=True)
class _Folder:
    stamp: Version
    names: dict[str, bool]
    """Each entry, and whether it is a folder."""
    listed_at: float
    """The count of changes when it was first listed. Infinite if it never was."""

    def is_at(self, found: Version) -> bool:
        return bool(found and self.stamp and found[0] == self.stamp[0])


class _Listing:
    """Every name in a workspace, outside the folders that are skipped. Whoever uses it holds its lock."""

    def __init__(self, top: Path, *, watched: bool) -> None:
        self.lock, self.watcher = PacedLock(), Watcher(watched)
        self.followers: set[int] = set()
        self.folders: dict[str, _Folder] = {}
        self.locked: dict[str, float] = {}
        """The user's folders that cannot be listed now, each with its `listed_at`."""
        self.recent_changes: deque[str] = deque(maxlen=_RECENT_CHANGES)
        """The paths that came, went or were written. `TOP` means that any file may have been written."""
        self.change_count = 0
        self._top = top
        self._hints: Hints = {}
        self._unchecked: set[str] = set()

    def is_current(self) -> bool:
        if not self.lock.mutex.acquire(blocking=False):
            return False
        try:
            stamp = top.stamp if (top := self.folders.get("")) else None
            is_settled = stamp and not (self._hints or self._unchecked) and self.watcher.is_quiet()
            return bool(stamp and is_settled and os.stat(self._top).st_ino == stamp[0])
        except OSError:
            return False
        finally:
            self.lock.mutex.release()

    def update(self, *, may_sweep: bool, must_sweep: bool) -> None:
        """A sweep compares every folder's stamp. Without a watcher, only a sweep finds a change."""
        hints = self.watcher.hints()
        self.watcher.seen()
        for path, deep in (hints or {}).items():
            self._hints[path] = deep or self._hints.get(path, False)
        if has_lost_track := hints is None and (may_sweep or self.watcher.is_on):
            self._report(TOP)
        if has_lost_track or must_sweep:
            self._unchecked.update(self.folders)
        # Nothing tells the watcher that the top itself was replaced.
        if "" not in self.folders or not self.folders[""].is_at(version(f"{self._top}/")):
            self._unchecked.add("")
        while self._hints:
            give_way()
            self._follow_hint(*self._hints.popitem())
        while self._unchecked:
            give_way()
            self._check_folder(self._unchecked.pop())

    def paths(self) -> Iterator[str]:
        """Every path. The listing may change between two of them."""
        for folder, known in [*self.folders.items()]:
            yield from map(join(folder, "").__add__, [*known.names])

    def _report(self, path: str) -> None:
        self.recent_changes.append(path)
        self.change_count += 1

    def _follow_hint(self, path: str, deep: bool) -> None:
        self._report(path := "" if path == TOP else path)
        if path in self.folders:
            self._unchecked.add(path)
            if deep:  # A new folder may have the inode of the one whose place it took.
                self._forget(path)
        folder, name = split(path)
        if path and (parent := self.folders.get(folder)):
            try:
                parent.names[name] = is_folder = stat.S_ISDIR(os.lstat(f"{self._top}/{path}").st_mode)
            except OSError:
                parent.names.pop(name, None)
            else:
                if is_folder and _is_searched(path):
                    self._unchecked.add(path)

    def _check_folder(self, path: str) -> None:
        stamp, known = version(f"{self._top}/{path}"), self.folders.get(path)
        if known and not known.is_at(stamp):
            self._forget(path)
            known = None
        if (known and known.stamp == stamp) or (path and split(path)[0] not in self.folders):
            return
        listed_at = known.listed_at if known else math.inf
        try:
            names = self._list(path)
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES:
                self._unchecked.add(path)
                raise
            self._forget(path)
            if isinstance(error, PermissionError):
                self.folders[path] = _Folder(_trusted(stamp), {}, listed_at)
                with contextlib.suppress(OSError):
                    if os.lstat(self._top / path).st_uid == os.geteuid():
                        self.locked[path] = listed_at
            return
        if self.locked.pop(path, None) or not known:
            self._report(path)
        self.folders[path] = _Folder(_trusted(stamp), names, min(listed_at, self.change_count))
        for name, _ in names.items() ^ (known.names if known else {}).items():
            self._report(join(path, name))
            if join(path, name) in self.folders and not names.get(name):
                self._forget(join(path, name))
        below = (join(path, name) for name, is_folder in names.items() if is_folder)
        self._unchecked.update(each for each in below if each not in self.folders and _is_searched(each))

    def _list(self, folder: str) -> dict[str, bool]:
        descriptor = open_to_list(self._top / folder)
        try:
            self.watcher.watch(descriptor, folder)
            with os.scandir(descriptor) as entries:
                return {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        finally:
            os.close(descriptor)

    def _forget(self, top: str) -> None:
        """Drop all that is known of a folder which is gone, locked or replaced."""
        waiting = [top]
        while waiting:
            self._report(path := waiting.pop())
            self.locked.pop(path, None)
            if folder := self.folders.pop(path, None):
                waiting += (join(path, name) for name in folder.names)


def _is_searched(folder: str) -> bool:
    return split(folder)[1] not in SKIPPED_FOLDERS and len(folder) <= MAX_PATH


def version(path: Path | str, *, follow: bool = False) -> Version:
    """The inode of a replaced file is soon used again, but not with the same time of change."""
    try:
        status = os.stat(path, follow_symlinks=follow)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def inode_of(path: Path | str, *, follow: bool = False) -> int | None:
    return found[0] if (found := version(path, follow=follow)) else None


def _trusted(stamp: Version) -> Version:
    """A second change in the same tick of the clock leaves the same stamp, so a new one must not match."""
    return (stamp[0], 0) if stamp and abs(time.time_ns() - stamp[1]) < _CLOCK_TICK_NS else stamp
