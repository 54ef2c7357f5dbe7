"""The workspace as any tool last saw it. It lives in the store, so tools share it and hold none in memory."""

import sqlite3
from collections.abc import Iterator, Mapping
from operator import methodcaller
from typing import Any

from bashward.files.entries import BORROWED, HIDDEN, JOURNALS, NOT_KEPT, REASONS, TOP, Entry, join, split

_COLUMNS = ", ".join(Entry._fields)
_IS_NOT_KEPT = f"omitted IN {NOT_KEPT!r}"
_IS_DOT_GIT = f"name = x'{b'.git'.hex()}'"
_IS_HIDDEN = f"omitted = {HIDDEN!r}"
_IS_JOURNAL = " OR ".join(f"substr(name, -{len(each)}) = x'{each.encode().hex()}'" for each in JOURNALS)
_SCHEMA = (
    f"CREATE TABLE entries (folder, name, {_COLUMNS}, PRIMARY KEY (folder, name)) WITHOUT ROWID",
    "CREATE TABLE fingerprints (folder PRIMARY KEY, text) WITHOUT ROWID",
    f"CREATE INDEX not_kept ON entries (omitted) WHERE {_IS_NOT_KEPT}",
    f"CREATE INDEX repositories ON entries (name) WHERE {_IS_DOT_GIT}",
    f"CREATE INDEX hidden ON entries (omitted) WHERE {_IS_HIDDEN}",
    f"CREATE INDEX journals ON entries (mode) WHERE {_IS_JOURNAL}",
)
_IS_KEPT_FILE = "mode & 61440 = 32768 AND omitted = ''"
_LARGEST = (1 << 63) - 1
# SQLite's text must be valid UTF-8, which a file's name need not be.
_encode = methodcaller("encode", "utf-8", "surrogateescape")
_decode = methodcaller("decode", "utf-8", "surrogateescape")


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def create(self) -> None:
        for statement in _SCHEMA:
            self._db.execute(statement)

    def get(self, path: str) -> Entry | None:
        found = self._select("folder = ? AND name = ?", *split(path))
        return next((entry for _, entry in found), None)

    def has_folder(self, path: str) -> bool:
        return not path or bool((entry := self.get(path)) and entry.is_folder)

    def entries(self, folder: str) -> dict[str, Entry]:
        rows = self._db.execute(f"SELECT name, {_COLUMNS} FROM entries WHERE folder = ?", (_encode(folder),))
        return {_decode(name): _entry(*fields) for name, *fields in rows}

    def below(self, folder: str) -> list[tuple[str, Entry]]:
        """All entries in the folder, at any depth."""
        if folder:
            return self._select("folder = ? OR folder > ? AND folder < ?", folder, f"{folder}/", f"{folder}0")
        return [each for each in self._select("folder < ? OR folder >= ?", "/", "0") if each[0] != TOP]

    def has_files_not_kept(self) -> bool:
        """Whether some file is left out though it may be somebody's only copy."""
        return bool(
            self._db.execute(f"SELECT 1 FROM entries INDEXED BY not_kept WHERE {_IS_NOT_KEPT}").fetchone()
        )

    def left_out(self) -> dict[str, str]:
        """Why each file or folder is left out, whatever the reason. It reads the whole index."""
        return {path: REASONS[entry.omitted] for path, entry in self._select("omitted != ''")}

    def repositories(self) -> list[str]:
        """The path of each `.git`."""
        return [path for path, _ in self._select(_IS_DOT_GIT, using="repositories")]

    def hidden(self) -> list[Entry]:
        return [entry for _, entry in self._select(_IS_HIDDEN, using="hidden")]

    def journals(self) -> list[str]:
        """The paths that are named like a database's journal."""
        return [path for path, _ in self._select(_IS_JOURNAL, using="journals")]

    def digests(self) -> Iterator[str]:
        for (ref,) in self._db.execute(f"SELECT ref FROM entries WHERE {_IS_KEPT_FILE}"):
            if not (text := _decode(ref)).startswith(BORROWED):
                yield text.partition(" ")[0]

    def stored_size(self) -> int:
        """About the room that the present files take in the store."""
        files = f"SELECT DISTINCT ref, size FROM entries WHERE {_IS_KEPT_FILE} AND substr(ref, 1, 1) != ?"
        query = f"SELECT (SELECT total(size) FROM ({files})) + 200 * count(*) FROM entries"
        return int(self._db.execute(query, (BORROWED.encode(),)).fetchone()[0])

    def fingerprint(self, folder: str) -> str:
        """A text that stays the same while all the stamps in the folder do. Empty if there is none."""
        row = self._db.execute(
            "SELECT text FROM fingerprints WHERE folder = ?", (_encode(folder),)
        ).fetchone()
        return str(row[0]) if row else ""

    def update(self, updates: Mapping[str, Entry | None], fingerprints: Mapping[str, str]) -> None:
        rows, gone, stale = [], [], set()
        for path, entry in updates.items():
            folder, _, name = _encode(path).rpartition(b"/")
            stale.add(folder)
            if entry:
                rows.append((folder, name, *_numbers(entry), _encode(entry.ref), entry.omitted, entry.role))
            else:
                gone.append((folder, name))
            if not entry or entry.omitted:
                stale.add(_encode(path))
        self._db.executemany(f"REPLACE INTO entries VALUES (?, ?{', ?' * len(Entry._fields)})", sorted(rows))
        self._db.executemany("DELETE FROM entries WHERE folder = ? AND name = ?", gone)
        self._db.executemany("DELETE FROM fingerprints WHERE folder = ?", [(folder,) for folder in stale])
        fresh = [(_encode(folder), text) for folder, text in fingerprints.items()]
        self._db.executemany("REPLACE INTO fingerprints VALUES (?, ?)", fresh)

    def _select(self, condition: str, *paths: str, using: str = "") -> list[tuple[str, Entry]]:
        table = f"entries INDEXED BY {using}" if using else "entries"
        query = f"SELECT folder, name, {_COLUMNS} FROM {table} WHERE {condition}"
        rows = self._db.execute(query, [*map(_encode, paths)])
        return [(join(_decode(folder), _decode(name)), _entry(*fields)) for folder, name, *fields in rows]


def _numbers(entry: Entry) -> tuple[object, ...]:
    """SQLite's integers have 64 bits and a sign."""
    if -_LARGEST <= entry.mtime <= _LARGEST and entry.inode <= _LARGEST:
        return entry[:8]
    return *entry[:2], str(entry.mtime), entry.ctime, str(entry.inode), *entry[5:8]


def _entry(*row: Any) -> Entry:
    mode, size, mtime, ctime, inode, links, uid, gid, ref, omitted, role = row
    return Entry(mode, size, int(mtime), ctime, int(inode), links, uid, gid, _decode(ref), omitted, role)
