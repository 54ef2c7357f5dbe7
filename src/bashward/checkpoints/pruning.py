"""Keeping the stores within their size and age."""

import contextlib
import fcntl
import math
import os
import shutil
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from bashward.checkpoints import presence
from bashward.checkpoints.store import FILE, LOCK, Store, stores_folder
from bashward.config import format_size
from bashward.config.checkpoints import CheckpointsConfig
from bashward.errors import BashwardError

DAY = 86_400
_GRACE = 60
"""Seconds for which a new store, which has no date yet, is left alone."""
_BETWEEN_SWEEPS = 3600
_next_sweep: dict[Path, float] = {}


def drop_tools(store: Store, before: float, size: int = 0, spared: Iterable[str] = ()) -> int:
    """Forget closed tools: those last used `before` a time, then the oldest until the store is within `size`.

    Inside a transaction. Returns how many went.
    """
    closed = [
        (tool.id, seen.time)
        for tool in store.tools()
        if not (seen := presence.look_for(store.folder, tool.id)).alive
    ]
    spared, dropped = set(spared), 0
    going = [tool for tool, used in closed if used < before]
    rest = [tool for tool, used in closed if used >= before]
    while going or (rest and 0 < size < store.size()):
        if not going:
            # By halves, since each collection reads all that is left.
            going, rest = rest[: (len(rest) + 1) // 2], rest[(len(rest) + 1) // 2 :]
        for tool in going:
            store.remove_tool(tool)
        store.collect(spared)
        dropped, going = dropped + len(going), []
    return dropped


def tidy(store: Store) -> None:
    """After `drop_tools` was committed."""
    with store.writing():
        known = {presence.path_of(store.folder, tool.id) for tool in store.tools()}
        for path in set(store.folder.glob("*.tool")) - known:
            path.unlink()
    store.shrink()


def sweep() -> None:
    """Remove the stores that nobody has used within their age. It opens none."""
    if time.monotonic() < _next_sweep.get(stores_folder(), 0):
        return
    _next_sweep[stores_folder()] = time.monotonic() + _BETWEEN_SWEEPS
    for folder in _folders():
        with contextlib.suppress(OSError):
            if (folder / LOCK).stat().st_mtime < time.time() - _GRACE:
                remove(folder)


def clean_up(settings: CheckpointsConfig) -> Iterator[str]:
    """Prune every store by `settings`, and remove those of no more use. A line for each that shrank."""
    for folder in _folders():
        try:
            if line := _clean_up(folder, settings):
                yield line
        except (OSError, sqlite3.Error, BashwardError) as error:
            yield f"not pruned: {folder}: {error}"


def _clean_up(folder: Path, settings: CheckpointsConfig) -> str | None:
    size = _size(folder)
    try:
        with contextlib.closing(Store(folder)) as store:
            place = next((tool.facts["workspace"] for tool in store.tools()), str(folder))
            before = time.time() - settings.max_age_days * DAY
            if not os.path.lexists(place):
                before = math.inf
            with store.writing():
                dropped = drop_tools(store, before, settings.max_store_size)
            tidy(store)
            is_empty = not store.tools()
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.OperationalError) or not remove(folder):
            raise
        return f"removed the damaged store {folder}"
    if is_empty and remove(folder):
        return f"removed those of {place} ({format_size(size)})"
    freed = format_size(max(size - _size(folder), 0))
    return f"pruned {dropped} earlier run{'s' * (dropped > 1)} in {place} ({freed})" if dropped else None


def remove(folder: Path) -> bool:
    """Unless somebody is using it."""
    with (folder / LOCK).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        # Out of the way first, so that whoever comes next starts a whole new one.
        gone = folder.rename(folder.with_name(f"gone-{os.urandom(8).hex()}"))
        shutil.rmtree(gone)
    return True


def _folders() -> list[Path]:
    try:
        return sorted(path for path in stores_folder().iterdir() if path.is_dir())
    except FileNotFoundError:
        return []


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob(f"{FILE}*"))
