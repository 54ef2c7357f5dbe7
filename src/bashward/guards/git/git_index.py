"""Git's index: what it tracks, and the two edits that a mirror makes to it. See gitformat-index(5)."""

import hashlib
import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

MAX_INDEX_BYTES = 1 << 28
_MAX_COMPARED_BYTES = 1 << 20
_STAT_BYTES = 40
_EXTENDED, _STAGE, _SKIP_WORKTREE = 0x4000, 0x3000, 0x4000


class Entry(NamedTuple):
    name: bytes
    status: bytes
    """What `stat` said, and the mode."""
    content: bytes
    flags: int
    more_flags: int

    @property
    def mode(self) -> int:
        return int.from_bytes(self.status[24:28])

    @property
    def size(self) -> int:
        return int.from_bytes(self.status[36:40])


@dataclass(frozen=True, slots=True)
class Index:
    entries: Sequence[Entry]
    extensions: dict[bytes, bytes]
    algorithm: str

    @classmethod
    def parse(cls, data: bytes, algorithm: str) -> "Index":
        """Raises ValueError."""
        size, version = hashlib.new(algorithm, usedforsecurity=False).digest_size, int.from_bytes(data[4:8])
        if data[:4] != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("it is not an index of version 2 to 4")
        found, at, name = [], 12, b""
        for _ in range(int.from_bytes(data[8:12])):
            start, middle = at, at + _STAT_BYTES
            at = middle + size + 2
            flags, more = int.from_bytes(data[at - 2 : at]), 0
            if flags & _EXTENDED:
                more, at = int.from_bytes(data[at : at + 2]), at + 2
            if version == 4:  # a name is the last one, less so many bytes, and a new ending
                cut, goes_on = -1, True
                while goes_on:
                    byte, at = int.from_bytes(data[at : at + 1]), at + 1
                    cut, goes_on = (cut + 1) << 7 | byte & 127, byte > 127 and cut < 1 << 16
                end = data.index(b"\0", at)
                name, at = name[: len(name) - cut] + data[at:end], end + 1
            else:
                end = data.index(b"\0", at)
                name, at = data[at:end], start + (end - start + 8) // 8 * 8
            if len(name) > 1 << 13:
                raise ValueError("a name in it is too long")
            found.append(Entry(name, data[start:middle], data[middle : middle + size], flags, more))
        extensions = {}
        while at + 8 <= len(data) - size:
            end = at + 8 + int.from_bytes(data[at + 4 : at + 8])
            extensions[data[at : at + 4]], at = data[at:end], end
        return cls(found, extensions, algorithm)

    def pack(self) -> bytes:
        """Raises ValueError. The extensions that hold offsets or caches of the disk are left out."""
        if b"link" in self.extensions:
            raise ValueError("it is split: run `git update-index --no-split-index`")
        version = 3 if any(entry.more_flags for entry in self.entries) else 2
        parts = [b"DIRC", version.to_bytes(4), len(self.entries).to_bytes(4)]
        for name, status, content, flags, more in self.entries:
            marks = (flags | _EXTENDED) << 16 | more if more else flags & ~_EXTENDED
            record = status + content + marks.to_bytes(4 if more else 2) + name
            parts.append(record + bytes(8 - len(record) % 8))
        data = b"".join([*parts, *(self.extensions.get(name, b"") for name in (b"TREE", b"REUC", b"sdir"))])
        return data + hashlib.new(self.algorithm, data, usedforsecurity=False).digest()

    def skipped(self) -> set[bytes]:
        return {entry.name for entry in self.entries if entry.more_flags & _SKIP_WORKTREE}

    def skipping(self, keep: bytes, names: Collection[bytes] | None = None) -> "Index":
        """Outside the folder `keep`, git is to overlook just the files `names`, or all of them."""

        def marked(entry: Entry) -> Entry:
            skip = (names is None or entry.name in names) and not entry.flags & _STAGE
            return entry._replace(more_flags=entry.more_flags & ~_SKIP_WORKTREE | skip * _SKIP_WORKTREE)

        return replace(self, entries=[e if e.name.startswith(keep) else marked(e) for e in self.entries])

    def changed_since(self, before: "Index") -> set[bytes]:
        """The names whose content, mode or stage differs. A refresh changes none."""
        old, new = (
            {(e.name, e.content, e.mode, e.flags & _STAGE) for e in i.entries} for i in (before, self)
        )
        return {name for name, *_ in old ^ new}

    def taking(self, names: Collection[bytes], other: "Index") -> "Index":
        kept = [entry for entry in self.entries if entry.name not in names]
        kept += [entry for entry in other.entries if entry.name in names]
        kept.sort(key=lambda entry: (entry.name, entry.flags & _STAGE))
        extensions = other.extensions | self.extensions
        extensions.pop(b"TREE", None)
        return Index(kept, extensions, self.algorithm)


def with_owner(data: bytes, algorithm: str, old: tuple[int, int], new: tuple[int, int]) -> bytes:
    """An index for someone to whom the files of `old` seem to be `new`'s, and so would all seem changed."""
    body = data[: -hashlib.new(algorithm, usedforsecurity=False).digest_size]
    # A mode, a user and a group: twelve bytes with NULs in them, which no name holds.
    for mode in (0o100644, 0o100755, 0o120000):
        body = body.replace(struct.pack("!3I", mode, *old), struct.pack("!3I", mode, *new))
    return body + hashlib.new(algorithm, body, usedforsecurity=False).digest()
