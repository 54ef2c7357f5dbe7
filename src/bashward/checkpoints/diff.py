"""Changes as a redacted unified diff, in git's form. It blocks."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from bashward.checkpoints.store import Store
from bashward.checkpoints.values import ChangeKind
from bashward.files.entries import REASONS, SECRET, Delta, Entry, visible
from bashward.guards.secrets.tool_secrets import ToolSecrets
from bashward.output import Redactor
from bashward.output.diff import hunks, split_lines, unified

MAX_CHARS = 32 << 20
_LARGEST_FILE = 16 << 20
_ESCAPES = {7: "a", 8: "b", 9: "t", 10: "n", 11: "v", 12: "f", 13: "r", 34: '"', 92: "\\"}


@dataclass(frozen=True, slots=True)
class FileDiff:
    path: str
    """Redacted."""
    kind: ChangeKind
    text: str
    added: int = 0
    removed: int = 0
    remark: str = ""
    """Why no lines are shown."""


def file_diffs(delta: Delta, store: Store, secrets: ToolSecrets) -> Iterator[FileDiff]:
    # A secret file's earlier version has values that the workspace no longer holds.
    for path, versions in delta.items():
        for entry in versions:
            if entry and entry.digest and entry.size <= _LARGEST_FILE and store.has(entry.digest):
                secrets.learn(path, partial(store.get, entry.digest))
    room, redactor = MAX_CHARS, secrets.redactor
    for change in visible(delta):
        path = os.fsencode(change.path).decode(errors="replace")
        masked, count = redactor.redact(path)
        each = _one(masked if count else change.path, change.kind, *delta[change.path], store, redactor, room)
        room -= len(each.text)
        yield each


def _one(
    path: str,
    kind: ChangeKind,
    old: Entry | None,
    new: Entry | None,
    store: Store,
    redactor: Redactor,
    room: int,
) -> FileDiff:
    names = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = f"diff --git {names[0]} {names[1]}\n"
    if old and new and old.mode != new.mode:
        head += f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
    elif entry := None if old and new else old or new:
        head += f"{'new' if new else 'deleted'} file mode {_mode(entry)}\n"
    if old and new and old.ref == new.ref:
        return FileDiff(path, kind, head, remark="mode")
    try:
        if room < 0:
            raise _NoText("the diff is too long")
        before, after = _text(old, store), _text(new, store)
    except _NoText as why:
        if str(why) == "binary":
            return FileDiff(
                path, kind, f"{head}Binary files {names[0]} and {names[1]} differ\n", remark="binary"
            )
        return FileDiff(path, kind, f"{head}Not shown: {why}\n", remark=str(why))
    # Each file whole, since a hunk may hold too little of a secret to recognise it by.
    lines = split_lines(redactor.redact(before)[0]), split_lines(redactor.redact(after)[0])
    if not (changes := hunks(*lines)):
        if before != after:
            return FileDiff(path, kind, f"{head}Not shown: only a secret changed\n", remark="a secret")
        is_folder = any(entry and entry.is_folder for entry in (old, new))
        return FileDiff(path, kind, head, remark="folder" if is_folder else "empty")
    first, second = (name + "\t" * (" " in name and name[0] != '"') for name in names)
    text = unified(*lines, changes, (first if old else "/dev/null", second if new else "/dev/null"))
    added = sum(hunk.new_end - hunk.new_start for hunk in changes)
    return FileDiff(path, kind, head + text, added, sum(hunk.old_end - hunk.old_start for hunk in changes))


class _NoText(Exception):
    pass


def _text(entry: Entry | None, store: Store) -> str:
    if entry and stat.S_ISLNK(entry.mode):
        return os.fsencode(entry.ref).decode(errors="backslashreplace")
    if entry is None or not (entry.digest or entry.omitted):
        return ""
    if entry.role == SECRET and not entry.omitted:
        raise _NoText("it may hold secrets")
    if not (entry.digest and store.has(entry.digest)):
        raise _NoText(REASONS.get(entry.omitted, "pruned to keep the store small"))
    if entry.size > _LARGEST_FILE:
        raise _NoText("too large")
    if b"\0" in (data := store.get(entry.digest)):
        raise _NoText("binary")
    return data.decode(errors="backslashreplace")


def _mode(entry: Entry) -> str:
    return "120000" if stat.S_ISLNK(entry.mode) else f"{entry.mode:06o}"


def _quoted(name: str) -> str:
    if name.isprintable() and '"' not in name and "\\" not in name:
        return name
    spelled = (
        f"\\{_ESCAPES[byte]}" if byte in _ESCAPES else chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
        for byte in os.fsencode(name)
    )
    return f'"{"".join(spelled)}"'
