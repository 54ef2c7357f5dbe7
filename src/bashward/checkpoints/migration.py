"""Stores of version 1, in which each tool had an index and a history of its own."""

import json
import sqlite3
import stat
from typing import Any, Protocol

from bashward.checkpoints.history import Author, Step, has_news
from bashward.checkpoints.index import Index
from bashward.files.entries import FULL, GIT, Entry, identity, join

_OLD_LIMITS = ("max_file_size", "max_ignored_size")


class _NewStore(Protocol):
    """What the conversion needs of the store that calls it."""

    index: Index

    def has(self, digest: str) -> bool: ...
    def get(self, digest: str) -> bytes: ...
    def set_note(self, name: str, value: object) -> None: ...
    def set_tool(self, name: str, facts: dict[str, Any] | None) -> None: ...
    def add_step(self, step: Step, place: int | None = None) -> Step: ...


def from_version_1(store: _NewStore, database: sqlite3.Connection) -> None:
    """Inside the transaction that made the new tables. The last tool's checkpoints keep their ids."""
    rows = database.execute("SELECT id, facts, manifest, step FROM tools ORDER BY id").fetchall()
    # A pod's steps were about a copy of the files, which is gone.
    tools = [(number, json.loads(facts), *rest) for number, facts, *rest in rows]
    tools = [tool for tool in tools if tool[1]["on_host"]]
    query = "SELECT body FROM steps WHERE tool = ? ORDER BY number"
    bodies = {tool[0]: [json.loads(body) for (body,) in database.execute(query, tool[:1])] for tool in tools}
    # Beyond every old id, so that one which was stored never names another tool's checkpoint.
    next_id = 1 + max((body["number"] for each in bodies.values() for body in each), default=0)
    place, undone = 0, list[int]()
    for number, facts, manifest, in_manifest in tools:
        is_last, earlier_undone = number == tools[-1][0], undone
        ids = {
            body["number"]: body["number"] if is_last else next_id + at
            for at, body in enumerate(bodies[number])
        }
        next_id += 0 if is_last else len(ids)
        for limit in _OLD_LIMITS:
            facts["config"]["checkpoints"].pop(limit, None)
        store.set_tool(str(number), facts)
        if is_last:
            _import_index(store, manifest)
        for body in bodies[number]:
            delta = {
                path: (_entry(store, old), _entry(store, new)) for path, (old, new) in body["delta"].items()
            }
            if is_last and body["number"] > in_manifest and body["author"] != "intent":
                store.index.update({path: new for path, (_, new) in delta.items()}, {})
            if body["author"] == "person":
                continue
            author = Author.OPENED if body["number"] == 1 else Author(body["author"])
            began = body["time"] if author is Author.CALL else 0
            step = Step(author, body["label"], body["time"], {str(number): began}, ids[body["number"]])
            step.delta, step.has_changes, step.pruned = delta, has_news(delta), body["pruned"]
            if author is Author.UNDO:
                step.undone = undone = earlier_undone + [ids[each] for each in body["undone"] if each in ids]
            store.add_step(step, place := place + 1)
            store.set_note(f"place of {step.id}", place)
    database.execute("DELETE FROM sqlite_sequence")
    database.execute("INSERT INTO sqlite_sequence VALUES ('history', ?)", (max(next_id - 1, place),))
    database.execute("DROP TABLE steps")
    database.execute("DROP TABLE tools")


def _import_index(store: _NewStore, manifest: str) -> None:
    for folder, (_, listing) in json.loads(store.get(manifest)).items():
        entries = json.loads(store.get(listing)).items()
        store.index.update({join(folder, name): _entry(store, fields) for name, fields in entries}, {})


def _entry(store: _NewStore, fields: list[Any] | None) -> Entry | None:
    if fields is None:
        return None
    entry = Entry(*fields)
    if entry.omitted == FULL and stat.S_ISREG(entry.mode):  # it had the digest, which may be stored by now
        return entry._replace(omitted="") if store.has(entry.ref) else entry._replace(ref=identity(entry[:8]))
    return entry._replace(ref="") if entry.omitted == GIT else entry
