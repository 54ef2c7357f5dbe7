"""Reading a log and its rotated files, a line at a time, while others may be writing to it."""

import codecs
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from bashward.audit import chain, files
from bashward.errors import AuditError

_ATTEMPTS = 1000


class Line(NamedTuple):
    file: Path
    number: int
    text: bytes
    """The line without its line break."""
    finished: bool
    """Whether the line had a line break."""

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.number}"

    def record(self) -> dict[str, Any] | None:
        """None if it is not a record. Raises AuditError if it is one of a later format."""
        try:
            record = json.loads(self.text.decode())
        except (ValueError, RecursionError):
            return None
        if not isinstance(record, dict) or not isinstance(record.get("version"), int):
            return None
        if record["version"] > chain.VERSION and chain.is_intact(self.text):
            raise AuditError(f"{self.place} has format version {record['version']}; upgrade bashward")
        return record


def read_lines(path: Path) -> Iterator[Line]:
    """Every line that is not blank, oldest first."""
    try:
        rotated, live = _snapshot(path)
        with live:
            for file in rotated:
                with file.open("rb") as stream:
                    yield from _lines(file, stream)
            yield from _lines(path, live)
    except OSError as error:
        raise AuditError(f"cannot read the audit log {error.filename or path}: {error.strerror}") from None


def _snapshot(path: Path) -> tuple[list[Path], BinaryIO]:
    """The rotated files and the open log, with no rotation between finding the one and the other."""
    for _ in range(_ATTEMPTS):
        rotated = files.rotated_files(path)
        live: BinaryIO
        try:
            live = path.open("rb")
        except FileNotFoundError:
            if not files.rotated_files(path):
                raise
            live = io.BytesIO()  # A rotation has moved it, and no record has followed yet.
        if files.rotated_files(path) == rotated:
            return rotated, live
        live.close()
    raise AuditError(f"cannot read the audit log {path}: it is rotated too often; raise audit.rotate_size")


def _lines(file: Path, stream: BinaryIO) -> Iterator[Line]:
    for number, data in enumerate(iter(lambda: stream.readline(chain.MAX_LINE_BYTES), b""), 1):
        if number == 1:
            if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise AuditError(f"{file} is UTF-16 text; an audit log is UTF-8")
            data = data.removeprefix(codecs.BOM_UTF8)
        finished = data.endswith(b"\n")
        if not finished and len(data) >= chain.MAX_LINE_BYTES:
            raise AuditError(f"{file}, line {number} is longer than a record can be")
        if text := data.rstrip(b"\r\n"):
            yield Line(file, number, text, finished)
        if not finished:
            # Reading on would take the rest of a write in progress for a line of its own.
            return
