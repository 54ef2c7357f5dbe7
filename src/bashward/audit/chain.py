"""How a record becomes a line, and how lines are chained. No I/O.

Every line ends with its `seq`, `prev` and `hash`, in that order, and `hash` covers all the bytes before it.
So a writer finds its place from the last few bytes of the file, however long the last record is, and a
reader checks the very bytes that were written, with no canonical form of JSON to agree on.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

VERSION = 1
MAX_LINE_BYTES = 256 << 20
ENDING_BYTES = 200
"""More than the longest ending of a line, with its line break."""

_OPENING = b'{"version":%d,"time":"' % VERSION
_SEQ = b',"seq":'
_ENDING = re.compile(rb',"seq":(\d{1,19}),"prev":"[0-9a-f]{64}","hash":"([0-9a-f]{64})"\}(?=\r?\n|\r?\Z)')
_HASH_FIELD_BYTES = len(b',"hash":""}') + 64
_SURROGATE = re.compile("[\ud800-\udfff]")
# ASCII only, so that `cat` and `tail -f` cannot pass a command's escape sequences to a terminal.
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


class ChainPosition(NamedTuple):
    """A record's place in the chain."""

    seq: int
    hash: str


ORIGIN = ChainPosition(0, "0" * 64)


def new_record(kind: str) -> dict[str, Any]:
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    return {"version": VERSION, "time": now.replace("+00:00", "Z"), "kind": kind}


def encode(record: Mapping[str, Any]) -> bytes:
    """The part of a line that does not depend on its place, and so is made before any lock is taken."""
    text = _to_json(record)
    if "\\ud" in text:
        # Strict readers stop at half a surrogate pair, and would lose every record after it.
        text = _to_json(json.loads(_SURROGATE.sub("\ufffd", json.dumps(record, ensure_ascii=False))))
    if len(text) > MAX_LINE_BYTES - ENDING_BYTES:
        raise ValueError("a record may have 256 MB at most")
    return text[:-1].encode()


def seal(body: bytes, previous: ChainPosition) -> tuple[bytes, ChainPosition]:
    """The whole line for an encoded record that follows `previous`, and its own link."""
    seq = previous.seq + 1
    covered = b'%b,"seq":%d,"prev":"%b"' % (body, seq, previous.hash.encode())
    digest = hashlib.sha256(covered).hexdigest()
    return b'%b,"hash":"%b"}\n' % (covered, digest.encode()), ChainPosition(seq, digest)


def last_link(data: bytes, before: int) -> tuple[ChainPosition, int] | None:
    """The last record whose ending starts before that index of `data`, and the index at which it stops."""
    start = before + len(_SEQ) - 1
    while (start := data.rfind(_SEQ, 0, start)) >= 0:
        if match := _ENDING.match(data, start):
            return ChainPosition(int(match[1]), match[2].decode()), match.end()
    return None


def has_ending(line: bytes) -> bool:
    """Whether a line, given without its break, ends as a whole record does."""
    return last_link(line[-ENDING_BYTES:], ENDING_BYTES) is not None


def is_intact(line: bytes) -> bool:
    """Whether a line, given without its break, matches the hash that it ends with."""
    digest = hashlib.sha256(line[:-_HASH_FIELD_BYTES]).hexdigest()
    return line.endswith(b',"hash":"%b"}' % digest.encode())


def begins_like_a_record(data: bytes) -> bool:
    # After a power cut, some file systems hold zeros in place of the blocks that were on their way.
    return _OPENING.startswith(data[: len(_OPENING)].rstrip(b"\0"))


class Fragment:
    """What an unfinished write left behind. The record after it vouches for these bytes."""

    def __init__(self) -> None:
        self.size = 0
        self._digest = hashlib.sha256()

    def add(self, data: bytes) -> None:
        data = data.translate(None, b"\r\n")
        self.size += len(data)
        self._digest.update(data)

    def fields(self) -> dict[str, Any]:
        return {"torn_size": self.size, "torn_sha256": self._digest.hexdigest()} if self.size else {}
