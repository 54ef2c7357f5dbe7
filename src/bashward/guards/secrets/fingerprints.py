"""What a workspace's tools remember of its secrets, so that a copy stays masked once the file is gone.

A fingerprint is enough to recognise a value in a text, and the value itself is never stored.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick

from bashward.config import state_directory
from bashward.files.records import Record
from bashward.host.pacing import give_way

_VERSION = 1
_START = 3
"""The bytes that are stored as they are. They tell a search where to try the hash."""
_LONGEST = 512
_MOST_BYTES = 2 << 20
_MOST_WITH_ONE_START = 16
"""The most lengths that are tried for one start. Each costs a hash wherever that start occurs."""


class Fingerprint(NamedTuple):
    start: str
    length: int
    digest: str
    name: str
    path: str
    """The file that held the value."""
    at_opening: bool
    """The value was there as a tool opened, so that tool's commands did not choose it."""


def fingerprint(value: str, name: str, path: str, *, at_opening: bool) -> Fingerprint:
    data = _bytes(value)
    return Fingerprint(data[:_START].hex(), len(data), _digest(data), name, path, at_opening)


class Fingerprints:
    """One file that all tools of a workspace append to. For one thread at a time. Every method blocks.

    Without a usable state directory it remembers nothing for later tools.
    """

    def __init__(self, workspace: Path) -> None:
        self.all: dict[Fingerprint, None] = {}
        """The oldest first."""
        self._workspace = workspace
        self._file = state_directory() / "fingerprints" / f"{Record.name_for(workspace)}l"
        self._size = 0
        self._is_newer_format = False
        self._recognised: set[str] = set()
        self._search: _Search | None = None

    def add(self, fingerprints: Iterable[Fingerprint], *, are_masked: bool = False) -> None:
        """If their values `are_masked`, this tool need not look for them."""
        self._load()
        fingerprints = [each for each in fingerprints if each.length <= _LONGEST]
        self._recognised.update(each.digest for each in fingerprints if are_masked)
        self._search = None
        if new := [each for each in fingerprints if each not in self.all]:
            self.all |= dict.fromkeys(new)
            with contextlib.suppress(OSError):
                self._append(new)

    def find(self, text: str) -> list[tuple[str, Fingerprint]]:
        """The values in `text` that have a fingerprint, and were not added as masked."""
        self._load()
        if self._search is None:
            self._search = _Search(each for each in reversed(self.all) if each.digest not in self._recognised)
        return self._search.find(text)

    def _load(self) -> None:
        with contextlib.suppress(OSError):
            if (size := os.stat(self._file).st_size) == self._size:
                return
            with open(self._file, "rb") as file:
                self._is_newer_format = _header(file.readline()).get("version") != _VERSION
                file.seek(max(self._size if self._size < size else 0, size - _MOST_BYTES))
                lines = [] if self._is_newer_format else file.readlines()
            for line in lines:
                give_way()
                with contextlib.suppress(ValueError):
                    match json.loads(line):
                        case [str(start), int(), str(), str(), str(), bool()] as fields:
                            if len(bytes.fromhex(start)) == _START:
                                self.all[Fingerprint(*fields)] = None
            self._size, self._search = size, None

    def _append(self, new: list[Fingerprint]) -> None:
        if self._is_newer_format:
            return
        lines: list[object] = [*new]
        if not self._size:
            state_directory().mkdir(0o700, parents=True, exist_ok=True)
            self._file.parent.mkdir(0o700, exist_ok=True)
            _remove_those_of_gone_workspaces(self._file.parent)
            lines.insert(0, {"version": _VERSION, "workspace": str(self._workspace)})
        # Each write ends the line before it too, in case a full disk cut that short.
        text = "\n" * bool(self._size) + "".join(f"{json.dumps(line)}\n" for line in lines)
        with open(os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
            file.write(text.encode())


class _Search:
    def __init__(self, fingerprints: Iterable[Fingerprint]) -> None:
        by_start: dict[bytes, set[int]] = {}
        self._by_digest: dict[str, list[Fingerprint]] = {}
        for each in fingerprints:
            self._by_digest.setdefault(each.digest, []).append(each)
            if len(lengths := by_start.setdefault(bytes.fromhex(each.start), set())) < _MOST_WITH_ONE_START:
                lengths.add(each.length)
        self._lengths = [*by_start.values()]
        self._starts = BytesAhoCorasick([*by_start]) if by_start else None

    def find(self, text: str) -> list[tuple[str, Fingerprint]]:
        if self._starts is None:
            return []
        data, found = _bytes(text), {}
        for number, at, _ in self._starts.find_matches_as_indexes(data, overlapping=True):
            give_way()
            for length in self._lengths[number]:
                if same := self._by_digest.get(_digest(value := data[at : at + length])):
                    found[value] = same
        return [(value.decode(errors="replace"), each) for value in found for each in found[value]]


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _digest(data: bytes) -> str:
    """So short that countless values of a key's length share it."""
    return hashlib.blake2b(data, digest_size=5).hexdigest()


def _header(line: bytes) -> dict[str, object]:
    try:
        header = json.loads(line)
    except ValueError:
        return {"version": _VERSION}  # cut short by a full disk
    return header if isinstance(header, dict) else {}


def _remove_those_of_gone_workspaces(folder: Path) -> None:
    for path in folder.iterdir():
        with contextlib.suppress(OSError), open(path, "rb") as file:
            workspace = _header(file.readline()).get("workspace")
            if isinstance(workspace, str) and not os.path.lexists(workspace):
                path.unlink()
