"""Keeping the stores within their size and age."""

import contextlib
import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bashward.checkpoints import heartbeat
from bashward.checkpoints.history import Author, Step, has_news, net_change
from bashward.checkpoints.store import (
    FILE,
    LAST_ID,
    LOCK,
    WORKSPACE,
    Store,
    is_lock_of,
    last_removed_id,
    stores_folder,
)
from bashward.config import format_size
from bashward.config.checkpoints import CheckpointsConfig
from bashward.errors import BashwardError
from bashward.files.records import locked

DAY = 86_400
_OVERHEAD = 400
"""Bytes that the store needs for a file besides its content."""
_SMALL = 64 << 10
_LEAST_GARBAGE = 32 << 20
_LEFT_FREE = 1 << 30
"""The room that large files leave on the store's disk. On a small disk it is a tenth."""
_LATE = 1.01
"""Pruning by age waits a little longer than `max_age_days`, so that steps go in batches."""
_IDS_OF_A_DAMAGED_STORE = 1_000_000
_GRACE = 60
"""Seconds for which a new store, which has no date yet, is left alone."""
_REST_AFTER_SWEEP = 20
"""A process waits this many times a sweep's duration before the next, so that starts stay quick."""
_next_sweep: dict[Path, float] = {}


class Budget:
    """The room for one scan's new contents, inside its transaction.

    The last eighth is only for small files. To make room, the history may be cut down to a quarter.
    """

    def __init__(self, store: Store, limit: int) -> None:
        self._store, self._limit = store, limit
        self._used = store.size()
        """An upper bound on the store's size."""
        self._added = 0
        self._least: int | None = None
        """What the present files took before this scan."""
        self._is_pruned = False
        self._disk = shutil.disk_usage(store.folder)

    def may_fit(self, size: int, new_bytes: int) -> bool:
        """Whether a file is worth reading, if at least `new_bytes` of it are not stored yet."""
        return (not self._limit or size <= self._most(size)) and self._make_room(size, new_bytes)

    def for_file(self, size: int) -> Callable[[int], bool]:
        """The `has_room` argument of `Store.put`, for a file of this size."""

        def take(piece: int) -> bool:
            if not self._make_room(size, piece):
                return False
            self._used, self._added = self._used + piece + _OVERHEAD, self._added + piece
            return True

        return take

    def _most(self, size: int) -> int:
        return self._limit if size <= _SMALL else self._limit * 7 // 8

    def _make_room(self, size: int, needed: int) -> bool:
        left_free = min(_LEFT_FREE, self._disk.total // 10) if size > _SMALL else 0
        # SQLite writes it to its log first, and so twice. Some file systems give no sizes.
        if self._disk.total and 2 * (self._added + needed) > self._disk.free - left_free:
            return False
        if not self._limit:
            return True
        room = self._most(size) - needed - _OVERHEAD
        if self._used > room:
            self._used = self._store.size()
        if self._used > room and not self._is_pruned:
            self._least = self._store.index.stored_size() if self._least is None else self._least
            if self._least + self._added <= room:
                self._is_pruned = True
                shrink_to(self._store, self._least + self._added + self._limit // 4)
                self._used = self._store.size()
        return self._used <= room


def is_due(store: Store, settings: CheckpointsConfig) -> bool:
    """Whether `tidy` would free enough to be worth its reading of the whole history."""
    size, collected, limit = store.size(), store.note("collected") or 0, settings.max_store_size
    # Such as the versions that the user's own edits replaced.
    may_be_garbage = size > 2 * collected + _LEAST_GARBAGE
    is_too_large = 0 < limit < size and size > collected + limit // 16
    return (
        may_be_garbage
        or is_too_large
        or store.oldest_time() < time.time() - settings.max_age_days * DAY * _LATE
    )


def tidy(store: Store, settings: CheckpointsConfig) -> None:
    """Prune the store by age and size. Call it inside a transaction."""
    before = time.time() - settings.max_age_days * DAY
    _forget(store, [step for step in store.steps() if step.time < before])
    if 0 < settings.max_store_size < store.size():
        shrink_to(store, settings.max_store_size * 7 // 8)


def shrink_to(store: Store, size: int) -> None:
    """The oldest steps go first. The last call always stays."""
    store.collect()
    while store.size() > size:
        steps = store.steps()
        last = (at for at, step in enumerate(steps) if step.has_changes and step.author is not Author.UNDO)
        calls = [at for at in last if steps[at].is_call or steps[at].author is Author.INTENT]
        old = steps[: max(calls, default=len(steps))]
        costly = [at for at, step in enumerate(old) if step.author is not Author.OPENED and not step.pruned]
        if not costly:
            return
        # By halves, since each collection reads all that is left.
        _forget(store, old[: costly[(len(costly) - 1) // 2] + 1])


def _forget(store: Store, steps: Sequence[Step]) -> None:
    """An open tool keeps one step in place of its old ones, so that its list of changes stays true."""
    open_tools = {name for name, status in heartbeat.statuses(store.folder).items() if status.alive}
    going = [step for step in steps if step.author is not Author.OPENED or open_tools.isdisjoint(step.tools)]
    folded: dict[str, list[Step]] = {}
    for step in going:
        if step.author is not Author.UNSURE and (tool := min(open_tools & step.tools.keys(), default="")):
            folded.setdefault(tool, []).extend(store.load([step]))
    places = {step.id: store.remove_step(step) for step in going}
    for tool, (first, *rest) in folded.items():
        step = Step(Author.CALL, "calls that were pruned", time.time(), {tool: 0}, first.id, pruned=True)
        step.delta = net_change([first, *rest])
        step.has_changes = has_news(step.delta)
        store.add_step(step, places[first.id])
    named = open_tools.union(*(step.tools for step in store.steps()))
    for tool in [*store.tools()][:-1]:
        if tool not in named:
            store.set_tool(tool, None)
    store.collect()


def sweep() -> None:
    """Remove the stores whose workspace is gone, or that nobody has used within their age."""
    if (began := time.monotonic()) < _next_sweep.get(stores_folder(), 0):
        return
    for folder in store_folders():
        with contextlib.suppress(OSError):
            if (folder / LOCK).stat().st_mtime < time.time() - _GRACE or _is_orphan(folder):
                remove(folder)
    _next_sweep[stores_folder()] = began + (time.monotonic() - began) * _REST_AFTER_SWEEP


def clean_up(settings: CheckpointsConfig) -> Iterator[str]:
    """Prune every store by `settings`, and remove those of no more use. A line for each that shrank."""
    for folder in store_folders():
        try:
            if line := _clean_up(folder, settings):
                yield line
        except (OSError, sqlite3.Error, BashwardError) as error:
            yield f"not pruned: {folder}: {error}"


def _clean_up(folder: Path, settings: CheckpointsConfig) -> str | None:
    size = _size(folder)
    try:
        with contextlib.closing(Store(folder)) as store:
            place = next((facts["workspace"] for facts in store.tools().values()), str(folder))
            with store.writing():
                count = len(store.steps())
                tidy(store, settings)
                left = len(store.steps())
            store.shrink()
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.OperationalError) or not remove(folder):
            raise
        return f"removed the damaged store {folder}"
    if not (left and os.path.lexists(place)) and remove(folder):
        return f"removed those of {place} ({format_size(size)})"
    freed = format_size(max(size - _size(folder), 0))
    return (
        f"pruned {count - left} old checkpoint{'s' * (count - left > 1)} in {place} ({freed})"
        if left < count
        else None
    )


def remove(folder: Path, *, spare_ids: bool = True) -> bool:
    """Remove a store, unless it is in use. With `spare_ids`, no later store uses its ids again."""
    # Out of the way first, so that whoever comes next starts a whole new one.
    if gone := set_aside(folder, "gone", spare_ids=spare_ids):
        shutil.rmtree(gone, ignore_errors=True)  # another process's sweep may be at it too
    return bool(gone)


def set_aside(folder: Path, why: str, *, spare_ids: bool = True) -> Path | None:
    """Rename a store, which is then swept like any other. Returns its new path, or None if it is in use."""
    with (folder / LOCK).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        if not is_lock_of(folder, lock.fileno()):
            return None
        if spare_ids:
            _spare_ids(folder)
        return folder.rename(folder.with_name(f"{why}-{os.urandom(8).hex()}"))


def _spare_ids(folder: Path) -> None:
    last = _last_id(folder)
    with locked(folder.parent):
        if last > last_removed_id():
            (staged := folder / LAST_ID).touch(0o600)
            staged.write_text(str(last))
            staged.rename(folder.parent / LAST_ID)


def _last_id(folder: Path) -> int:
    try:
        with contextlib.closing(sqlite3.connect(folder / FILE)) as database:
            is_old = database.execute("PRAGMA user_version").fetchone() == (1,)
            query = "SELECT max(number) FROM steps" if is_old else "SELECT max(seq) FROM sqlite_sequence"
            return int(database.execute(query).fetchone()[0] or 0)
    except sqlite3.OperationalError:  # it never got its tables
        return 0
    except sqlite3.DatabaseError:
        return last_removed_id() + _IDS_OF_A_DAMAGED_STORE


def name_workspace(folder: Path, workspace: Path) -> None:
    """Write down the store's workspace and its device, so that `sweep` can tell when it is gone."""
    nearest = next(each for each in (workspace, *workspace.parents) if each.exists())
    (folder / WORKSPACE).touch(0o600)
    (folder / WORKSPACE).write_bytes(b"%d %b" % (nearest.stat().st_dev, bytes(workspace)))


def named_workspace(folder: Path) -> tuple[bytes, Path]:
    """The device and the path that `name_workspace` wrote down."""
    device, _, name = (folder / WORKSPACE).read_bytes().partition(b" ")
    return device, Path(os.fsdecode(name))


def _is_orphan(folder: Path) -> bool:
    """A workspace on a drive that is not mounted just now is not gone."""
    device, workspace = named_workspace(folder)
    try:
        os.lstat(workspace)
    except (FileNotFoundError, NotADirectoryError):
        nearest = next(parent for parent in workspace.parents if parent.exists())
        return device == b"%d" % nearest.stat().st_dev
    return False


def store_folders() -> list[Path]:
    try:
        return sorted(path for path in stores_folder().iterdir() if path.is_dir())
    except FileNotFoundError:
        return []


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob(f"{FILE}*"))
