"""One workspace's checkpoints on the host: a SQLite file of contents, and of each tool's history.

All that a scan finds is written in one transaction, so a kill or a full disk leaves the state before it.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bashward.checkpoints.history import Step
from bashward.config import state_directory
from bashward.errors import BashwardError
from bashward.files.entries import Entry
from bashward.host import fork

VERSION = 1
FILE, LOCK = "store.sqlite", "lock"
_PATIENCE = 600
_COMMITS_BETWEEN_FLUSHES = 500
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS blobs (digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS tools (
    id INTEGER PRIMARY KEY AUTOINCREMENT, facts TEXT NOT NULL, manifest TEXT NOT NULL, step INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS steps (
    tool INTEGER, number INTEGER, body TEXT NOT NULL, PRIMARY KEY (tool, number)
) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""

Manifest = dict[str, tuple[str, str]]
"""For each folder: a fingerprint of its stamps, if that can be trusted, and the digest of its listing."""


class Slow(Exception):
    """This would take too long for the event loop. Nothing was changed."""


@dataclass(frozen=True, slots=True)
class StoredTool:
    id: int
    facts: dict[str, Any]
    manifest: str
    step: int
    """The manifest shows the files as they were after this step."""


def stores_folder() -> Path:
    return state_directory() / "checkpoints"


def folder_for(workspace: Path) -> Path:
    return stores_folder() / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:32]


class Store:
    """For one thread at a time. Raises OSError and sqlite3.Error."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._commits = 0
        self._hurried = False
        self._lock = _share(folder)
        try:
            # Only a new one: closing a descriptor drops every lock that SQLite has on that file.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(folder / FILE, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
            self._db = sqlite3.connect(
                folder / FILE, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
            )
        except BaseException:
            fork.close(self._lock)
            raise
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        version = self._value("PRAGMA user_version")
        if version > VERSION:
            raise BashwardError(f"the checkpoints in {self.folder} need a newer bashward")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("PRAGMA wal_autocheckpoint = 0")
        self._db.execute("PRAGMA journal_size_limit = 0")
        self._db.execute("PRAGMA cache_size = -8000")
        if not version:
            self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()
        fork.close(self._lock)

    def make_quick(self) -> None:
        """From now on a commit waits for no disk. Before, the first contents are written once, not twice."""
        self._db.execute("PRAGMA journal_mode = WAL")

    @contextlib.contextmanager
    def writing(self, hurry: bool = False) -> Iterator[None]:
        """A transaction. In a `hurry`, raises Slow in place of any wait."""
        if hurry and self._commits >= _COMMITS_BETWEEN_FLUSHES:
            raise Slow
        if hurry != self._hurried:
            self._db.execute(f"PRAGMA busy_timeout = {0 if hurry else _PATIENCE * 1000}")
            self._hurried = hurry
        try:
            self._db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            if hurry:
                raise Slow from None
            raise
        written = self._db.total_changes
        try:
            yield
            self._db.execute("COMMIT")
        except BaseException:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
            raise
        self._commits += self._db.total_changes > written

    def flush(self) -> None:
        """Move the log into the file, which waits for the disk."""
        if self._commits:
            self._commits = 0
            with contextlib.suppress(sqlite3.OperationalError):  # the log holds it all meanwhile
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def size(self) -> int:
        pages = self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")
        return int(pages * self._value("PRAGMA page_size"))

    def put(self, digest: str, data: bytes) -> bool:
        """Whether it was new."""
        insert = "INSERT OR IGNORE INTO blobs VALUES (?, ?)"
        return self._db.execute(insert, (bytes.fromhex(digest), data)).rowcount > 0

    def has(self, digest: str) -> bool:
        return bool(self._value("SELECT 1 FROM blobs WHERE digest = ?", bytes.fromhex(digest)))

    def get(self, digest: str) -> bytes | None:
        data: bytes | None = self._value("SELECT data FROM blobs WHERE digest = ?", bytes.fromhex(digest))
        if data is not None and hashlib.sha256(data).hexdigest() != digest:
            raise sqlite3.DatabaseError("a stored file is damaged")
        return data

    def put_json(self, value: object) -> str:
        data = json.dumps(value, separators=(",", ":")).encode()
        self.put(digest := hashlib.sha256(data).hexdigest(), data)
        return digest

    def manifest(self, digest: str) -> Manifest:
        return {folder: (stamps, listing) for folder, (stamps, listing) in self._json(digest).items()}

    def listing(self, digest: str) -> dict[str, Entry]:
        return {name: Entry(*fields) for name, fields in self._json(digest).items()}

    def tools(self) -> list[StoredTool]:
        """The oldest first."""
        rows = self._db.execute("SELECT id, facts, manifest, step FROM tools ORDER BY id")
        return [StoredTool(number, json.loads(facts), *rest) for number, facts, *rest in rows]

    def add_tool(self, facts: dict[str, Any], manifest: str) -> int:
        insert = "INSERT INTO tools VALUES (NULL, ?, ?, 0)"
        return self._db.execute(insert, (json.dumps(facts), manifest)).lastrowid or 0

    def rebase(self, tool: int, manifest: str, step: int) -> None:
        self._db.execute("UPDATE tools SET manifest = ?, step = ? WHERE id = ?", (manifest, step, tool))

    def remove_tool(self, tool: int) -> None:
        self._db.execute("DELETE FROM tools WHERE id = ?", (tool,))
        self._db.execute("DELETE FROM steps WHERE tool = ?", (tool,))

    def steps(self, tool: int, after: int = 0) -> list[Step]:
        query = "SELECT body FROM steps WHERE tool = ? AND number > ? ORDER BY number"
        return [Step.decode(body) for (body,) in self._db.execute(query, (tool, after))]

    def add_step(self, tool: int, step: Step) -> int:
        """Returns its size."""
        if step.replaces:
            self.remove_steps(tool, step.replaces, step.replaces)
        self._db.execute("INSERT INTO steps VALUES (?, ?, ?)", (tool, step.number, body := step.encode()))
        return len(body)

    def remove_steps(self, tool: int, first: int, last: int) -> None:
        self._db.execute("DELETE FROM steps WHERE tool = ? AND number BETWEEN ? AND ?", (tool, first, last))

    def collect(self, spared: Iterable[str] = ()) -> None:
        """Remove the contents that no tool needs."""
        needed, listings = set(spared), set()
        for tool in self.tools():
            needed.add(tool.manifest)
            listings |= {listing for _, listing in self.manifest(tool.manifest).values()}
            for step in self.steps(tool.id):
                if not step.pruned:
                    needed.update(entry.digest for pair in step.delta.values() for entry in pair if entry)
        for listing in listings:
            needed.update([listing], (entry.digest for entry in self.listing(listing).values()))
        rows = self._db.execute("SELECT rowid, digest FROM blobs")
        unneeded = [(row,) for row, digest in rows if digest.hex() not in needed]
        self._db.executemany("DELETE FROM blobs WHERE rowid = ?", unneeded)

    def shrink(self) -> None:
        """Give free pages back to the file system. Outside a transaction."""
        self._db.executescript("PRAGMA incremental_vacuum")
        self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def keep_until(self, days: float) -> None:
        """The lock's time tells whoever sweeps when the whole store may go, without opening it."""
        until = max(time.time() + days * 86_400, os.fstat(self._lock).st_mtime)
        os.utime(self._lock, (until, until))

    def _json(self, digest: str) -> Any:
        if (data := self.get(digest)) is None:
            raise sqlite3.DatabaseError("a part of the index is missing")
        return json.loads(data)

    def _value(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None


@contextlib.contextmanager
def opening(folder: Path) -> Iterator[None]:
    """Tools take turns to begin, since SQLite does not wait for others when it changes its kind of log."""
    with contextlib.ExitStack() as stack:
        stack.callback(fork.close, _share(folder))
        stack.callback(fork.close, turn := fork.private(lambda: os.open(folder, os.O_RDONLY)))
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield


def _share(folder: Path) -> int:
    """Whoever uses a store holds this lock, and whoever removes one holds it alone."""
    while True:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            lock = fork.private(lambda: os.open(folder / LOCK, os.O_RDWR | os.O_CREAT, 0o600))
            fcntl.flock(lock, fcntl.LOCK_SH)
            if (folder / LOCK).exists() and os.path.samestat(os.fstat(lock), os.stat(folder / LOCK)):
                return lock
            fork.close(lock)
