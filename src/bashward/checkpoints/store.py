"""One workspace's checkpoints on the host: a SQLite file with the index, the history and their contents.

All that a scan finds is written in one transaction, so a kill or a full disk leaves the state before it.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bashward.checkpoints import heartbeat
from bashward.checkpoints.history import Author, Step
from bashward.checkpoints.index import Index
from bashward.config import state_directory
from bashward.errors import BashwardError
from bashward.files.entries import Delta, Entry
from bashward.files.records import locked
from bashward.host import fork

VERSION = 2
FILE, LOCK = "store.sqlite", "lock"
WORKSPACE = "workspace"
"""A file with the workspace's path, so that a sweep need not open the store."""
LAST_ID = "last-id"
"""A file beside the stores, with the highest id of any that was removed."""
PIECE = 256 << 10
"""Larger contents are kept in pieces, so that a change to a large file costs only the pieces that differ."""

_PATIENCE_SECONDS = 600
_TABLES = (
    "blobs (digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL)",
    "pieces (digest BLOB PRIMARY KEY, digests BLOB NOT NULL)",
    "history (place INTEGER PRIMARY KEY AUTOINCREMENT, author TEXT NOT NULL, head TEXT NOT NULL, delta TEXT)",
    "notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
    "owners (name TEXT PRIMARY KEY, facts TEXT NOT NULL)",
)
_HEAD = ("id", "label", "time", "tools", "has_changes", "undone", "left", "pruned")


class StoreError(BashwardError):
    pass


class DamagedStore(StoreError):
    pass


def stores_folder() -> Path:
    return state_directory() / "checkpoints"


def folder_for(workspace: Path) -> Path:
    return stores_folder() / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:32]


def last_removed_id() -> int:
    try:
        return int((stores_folder() / LAST_ID).read_text())
    except (FileNotFoundError, ValueError):
        return 0


@contextlib.contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turns what a store or a tree raises into a StoreError."""
    try:
        yield
    except sqlite3.Error as error:
        if type(error) is sqlite3.DatabaseError:
            raise DamagedStore(f"the checkpoints in {folder} are damaged: {error}") from None
        advice = "; perhaps the disk is full" if "I/O" in str(error) else ""
        raise StoreError(f"cannot use the checkpoints in {folder}: {error}{advice}") from None
    except BashwardError:
        raise
    except OSError as error:
        place = f" ({error.filename})" if isinstance(error.filename, str) else ""
        raise StoreError(f"checkpoints failed: {error.strerror or error}{place}") from None


class Store:
    """For one thread at a time. Raises OSError and sqlite3.Error."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._is_alone = False
        self._in_use: set[bytes] = set()
        """Contents that this transaction relies on, though no entry may name them yet."""
        with contextlib.ExitStack() as stack:
            self._lock = _share(folder)
            stack.callback(fork.close, self._lock)
            with self.alone():
                # Only a new one: closing a descriptor drops every lock that SQLite has on that file.
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(folder / FILE, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
                self._db = sqlite3.connect(
                    folder / FILE, timeout=_PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
                )
                stack.callback(self._db.close)
                self.index = Index(self._db)
                self._prepare()
            self.close = stack.pop_all().close

    def _prepare(self) -> None:
        version = self._value("PRAGMA user_version")
        if version > VERSION:
            raise StoreError(f"the checkpoints in {self.folder} need a newer bashward")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("PRAGMA journal_size_limit = 0")
        if version == VERSION:
            return
        if not version:
            self._db.execute("PRAGMA synchronous = OFF")  # there is nothing to lose yet
            self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        with self._transaction():
            for table in _TABLES:
                self._db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            self.index.create()
            if version:
                from bashward.checkpoints.migration import from_version_1

                if any(status.alive for status in heartbeat.statuses(self.folder).values()):
                    raise StoreError(f"an earlier bashward is using the checkpoints in {self.folder}")
                from_version_1(self, self._db)
            else:
                self._db.execute("INSERT INTO sqlite_sequence VALUES ('history', ?)", (last_removed_id(),))
            self._db.execute(f"PRAGMA user_version = {VERSION}")
        self._db.execute("PRAGMA synchronous = NORMAL")

    def is_removed(self) -> bool:
        return not is_lock_of(self.folder, self._lock)

    def use_write_ahead_log(self) -> None:
        """Stop commits from waiting for the disk. It comes after the first scan, which a log would double."""
        if self._value("PRAGMA journal_mode") != "wal":
            with self.alone():
                self._db.execute("PRAGMA journal_mode = WAL")

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Nobody else writes the store meanwhile, and so nobody scans. It may be nested.

        SQLite's own lock would poll, and fails at once while the journal's mode changes.
        """
        was_alone = self._is_alone
        with contextlib.nullcontext() if was_alone else locked(self.folder):
            self._is_alone = True
            try:
                yield
            finally:
                self._is_alone = was_alone

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with self.alone(), self._transaction():
            yield

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._db.execute("COMMIT")
        except BaseException:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
            raise
        finally:
            self._in_use = set()
            self._db.execute("PRAGMA shrink_memory")

    def size(self) -> int:
        pages = self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")
        return int(pages * self._value("PRAGMA page_size"))

    def shrink(self) -> None:
        """Give free pages back to the file system. Outside a transaction."""
        with self.alone():
            self._db.executescript("PRAGMA incremental_vacuum")
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def keep_until(self, days: float) -> None:
        """The lock's time tells whoever sweeps when the whole store may go, without opening it."""
        until = max(time.time() + days * 86_400, os.fstat(self._lock).st_mtime)
        os.utime(self._lock, (until, until))

    def note(self, name: str) -> Any:
        return json.loads(self._value("SELECT value FROM notes WHERE name = ?", name) or "null")

    def set_note(self, name: str, value: object) -> None:
        self._db.execute("REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    # Contents

    def put(
        self, content: Iterable[bytes], has_room: Callable[[int], bool] = lambda size: True
    ) -> str | None:
        """Store a content, and return its SHA-256. If `has_room` refuses a piece, nothing is stored."""
        digests: list[bytes] = []
        added: list[tuple[bytes]] = []
        whole = hashlib.sha256()
        for piece in _in_pieces(content):
            whole.update(piece)
            digests.append(digest := hashlib.sha256(piece).digest() if digests else whole.digest())
            self._in_use.add(digest)
            if self._value("SELECT 1 FROM blobs WHERE digest = ?", digest):
                continue
            if not has_room(len(piece)):
                self._db.executemany("DELETE FROM blobs WHERE digest = ?", added)
                return None
            self._db.execute("INSERT INTO blobs VALUES (?, ?)", (digest, piece))
            added.append((digest,))
        if len(digests) > 1:
            self._db.execute("REPLACE INTO pieces VALUES (?, ?)", (whole.digest(), b"".join(digests)))
            self._in_use.add(whole.digest())
        return whole.hexdigest()

    def has(self, digest: str) -> bool:
        self._in_use.add(key := bytes.fromhex(digest))
        query = "SELECT 1 FROM blobs WHERE digest = ?1 UNION SELECT 1 FROM pieces WHERE digest = ?1"
        return bool(self._value(query, key))

    def stream(self, digest: str) -> Iterator[bytes]:
        for key in self._pieces_of(bytes.fromhex(digest)):
            data = self._value("SELECT data FROM blobs WHERE digest = ?", key)
            if data is None:
                raise StoreError("an earlier version of a file was pruned just now")
            if hashlib.sha256(data).digest() != key:
                raise sqlite3.DatabaseError("a stored file is damaged")
            yield data

    def get(self, digest: str) -> bytes:
        return b"".join(self.stream(digest))

    def collect(self) -> None:
        """Remove the contents that neither the index nor a step names."""
        digests = set(self.index.digests())
        for step in self.steps():
            if not step.pruned:
                digests.update(entry.digest for pair in self._delta(step).values() for entry in pair if entry)
        needed = self._in_use | set(map(bytes.fromhex, digests))
        for (digest,) in self._db.execute("SELECT digest FROM pieces").fetchall():
            if digest in needed:
                needed.update(self._pieces_of(digest))
            else:
                self._db.execute("DELETE FROM pieces WHERE digest = ?", (digest,))
        rows = self._db.execute("SELECT rowid, digest FROM blobs")
        unneeded = [(row,) for row, digest in rows if digest not in needed]
        self._db.executemany("DELETE FROM blobs WHERE rowid = ?", unneeded)
        self.set_note("collected", self.size())

    def _pieces_of(self, digest: bytes) -> list[bytes]:
        digests = self._value("SELECT digests FROM pieces WHERE digest = ?", digest) or digest
        return [digests[at : at + len(digest)] for at in range(0, len(digests), len(digest))]

    # Tools and their steps

    def tools(self) -> dict[str, dict[str, Any]]:
        """Each tool's facts, in the order in which they opened."""
        rows = self._db.execute("SELECT name, facts FROM owners ORDER BY rowid")
        return {name: json.loads(facts) for name, facts in rows}

    def tool(self, name: str) -> dict[str, Any]:
        """A tool's facts. Empty if it was pruned."""
        return dict(json.loads(self._value("SELECT facts FROM owners WHERE name = ?", name) or "{}"))

    def set_tool(self, name: str, facts: dict[str, Any] | None) -> None:
        self._db.execute("DELETE FROM owners WHERE name = ?", (name,))
        if facts is not None:
            self._db.execute("INSERT INTO owners VALUES (?, ?)", (name, json.dumps(facts)))

    def last_id(self) -> int:
        return int(self._value("SELECT seq FROM sqlite_sequence WHERE name = 'history'") or 0)

    def steps(self, after: int = 0) -> list[Step]:
        """In order, and without their deltas. `after` is what `last_id` gave earlier."""
        rows = self._db.execute("SELECT author, head FROM history WHERE place > ? ORDER BY place", (after,))
        return [Step(Author(author), **json.loads(head)) for author, head in rows]

    def oldest_time(self) -> float:
        """The time of the oldest step that still has contents."""
        for (text,) in self._db.execute("SELECT head FROM history WHERE author != 'opened' ORDER BY place"):
            if not (head := json.loads(text))["pruned"]:
                return float(head["time"])
        return time.time()

    def load(self, steps: Sequence[Step]) -> Sequence[Step]:
        for step in steps:
            step.delta = self._delta(step)
        return steps

    def add_step(self, step: Step, place: int | None = None) -> Step:
        """The step gets the next id, unless it is given the `place` of an earlier step."""
        if place is None:
            step.id = place = self.last_id() + 1
        head = json.dumps({name: getattr(step, name) for name in _HEAD}, separators=(",", ":"))
        delta = json.dumps(step.delta, separators=(",", ":"))
        self._db.execute("INSERT INTO history VALUES (?, ?, ?, ?)", (place, step.author.value, head, delta))
        return step

    def remove_step(self, step: Step) -> int:
        """Returns the place that it had."""
        self._db.execute("DELETE FROM history WHERE place = ?", (place := self._place(step),))
        return place

    def _place(self, step: Step) -> int:
        """The step's row. That is its id, except for steps of version 1, whose ids were not in order."""
        moved = self._value("SELECT value FROM notes WHERE name = ?", f"place of {step.id}")
        return int(moved or step.id)

    def _delta(self, step: Step) -> Delta:
        text = self._value("SELECT delta FROM history WHERE place = ?", self._place(step)) or "{}"
        pairs = json.loads(text).items()
        return {path: (old and Entry(*old), new and Entry(*new)) for path, (old, new) in pairs}

    def _value(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None


def _in_pieces(content: Iterable[bytes]) -> Iterator[bytes]:
    """The content in pieces of `PIECE` bytes. An empty content has one empty piece."""
    rest, is_empty = b"", True
    for data in content:
        rest += data
        whole = len(rest) - len(rest) % PIECE
        yield from (rest[at : at + PIECE] for at in range(0, whole, PIECE))
        rest, is_empty = rest[whole:], is_empty and not whole
    if rest or is_empty:
        yield rest


def is_lock_of(folder: Path, lock: int) -> bool:
    """Whether a descriptor is still the folder's lock. It is not once that store has been removed."""
    try:
        return os.path.samestat(os.fstat(lock), os.stat(f"{folder}/{LOCK}"))
    except OSError:
        return False


def _share(folder: Path) -> int:
    """Whoever uses a store holds this lock, and whoever removes one holds it alone."""
    while True:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            lock = fork.private(lambda: os.open(folder / LOCK, os.O_RDWR | os.O_CREAT, 0o600))
            fcntl.flock(lock, fcntl.LOCK_SH)
            if is_lock_of(folder, lock):
                return lock
            fork.close(lock)
