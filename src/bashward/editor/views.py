"""Files and directories as the model reads them. Pure."""

import re
from collections.abc import Iterator, Sequence

from bashward.editor.document import Document
from bashward.editor.images import identify
from bashward.editor.report import Failure, Report, counted
from bashward.editor.stand_ins import UNDECODABLE
from bashward.output import printable
from bashward.output.diff import split_lines
from bashward.session.answer import shorten

_SNIPPET_LINES = 24
_SNIPPET_WIDTH = 200
_SNIFFED_BYTES = 8000
_FORMATS = {
    rb"%PDF-\d": "a PDF document",
    rb"PK\x03\x04": "a zip archive",
    rb"\x1f\x8b": "gzip data",
    rb"\x7fELF": "an ELF program or library",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "UTF-32 text (`iconv -f UTF-32 -t UTF-8` converts it)",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text (`iconv -f UTF-16 -t UTF-8` converts it)",
    rb"(?:[\t-~]\0){8}": "UTF-16 text (`iconv -f UTF-16LE -t UTF-8` converts it)",
    rb"(?:\0[\t-~]){8}": "UTF-16 text (`iconv -f UTF-16BE -t UTF-8` converts it)",
}


def binary_kind(data: bytes) -> str | None:
    """What the file is, unless it is text that the editor can work on."""
    if image := identify(data):
        return str(image)
    kind = next((name for magic, name in _FORMATS.items() if re.match(magic, data, re.DOTALL)), None)
    return kind or ("binary data" if b"\0" in data[:_SNIFFED_BYTES] else None)


def view_file(document: Document, wanted: tuple[int, int] | None, room: int) -> Report:
    lines = split_lines(document.shown)
    if not lines:
        return Report("", ("the file is empty",))
    first, last = wanted or (1, -1)
    if first > len(lines):
        raise Failure(f"view_range starts at line {first}, but the file has {counted(len(lines), 'line')}")
    notices = [f"the file ends at line {len(lines)}"] if last > len(lines) else []
    last = len(lines) if last == -1 else min(last, len(lines))

    numbers: Sequence[int] = range(first, last + 1)
    if images := {f"{image.placeholder}\n" for image in document.images}:
        # An SVG image can take thousands of lines.
        numbers = [number for number in numbers if number == first or lines[number - 1] not in images]
    rows = _fitting((_numbered(number, lines[number - 1]) for number in numbers), room)
    if not rows:
        rows = [_numbered(first, lines[first - 1])[:room]]
        notices.append(
            f"line {first} is truncated: it has {len(lines[first - 1].rstrip(chr(10)))} characters, and "
            "`cut -c` in bash shows any part of it"
        )
    if len(rows) < len(numbers):
        end = numbers[len(rows) - 1]
        notices.append(
            f"truncated after line {end} of {len(lines)}; view_range [{end + 1}, {last}] shows what follows"
        )
    text = "".join(rows)
    if any(placeholder in text for placeholder in {secret.placeholder for secret in document.secrets}):
        notices.append("secrets are masked in this view; the file still holds the real values")
    if any(image.rstrip() in text for image in images):
        notices.append("embedded images are left out of this view; the file still holds them")
    if "\ufffd" in text and UNDECODABLE.search(document.stored):
        notices.append("the file is not valid UTF-8: \ufffd stands for a byte that edits leave as it is")
    if (ending := document.usual_ending()) != "\n":
        notices.append(f"lines end in {'CR' if ending == chr(13) else 'CRLF'}, which edits keep")
    return Report(text, tuple(notices))


def view_directory(name: str, entries: Sequence[str], hidden: int, room: int) -> Report:
    if not entries and not hidden:
        return Report("", (f"the directory {name} is empty",))
    rows = [f"{printable(entry, keep_newlines=False)}\n" for entry in entries]
    title = f"{name}, two levels deep:\n"
    notices = []
    first_level = [row for row in rows if "/" not in row.partition(" -> ")[0].rstrip("/\n")]
    if rows != first_level and sum(map(len, rows)) > room - len(title):
        title, rows = f"{name}:\n", first_level
        notices.append("two levels are too many to show, so this is only the first")
    shown = _fitting(iter([title, *rows]), room)
    if len(shown) <= len(rows):
        notices.append(f"truncated after {len(shown) - 1} names; `ls` in bash lists the rest")
    if hidden:
        notices.append(f"not listed: {counted(hidden, 'name')} with a leading dot")
    return Report("".join(shown), tuple(notices))


def snippet(lines: Sequence[str], first: int, last: int) -> str:
    """Numbered lines, both ends included, without the middle if they are many."""
    numbers = range(max(first, 1), min(last, len(lines)) + 1)

    def rows(part: range) -> str:
        return "".join(
            _numbered(number, shorten(lines[number - 1].rstrip("\n"), _SNIPPET_WIDTH)) for number in part
        )

    if len(numbers) <= _SNIPPET_LINES:
        return rows(numbers)
    half = _SNIPPET_LINES // 2
    return f"{rows(numbers[:half])}   ...\n{rows(numbers[-half:])}"


def _numbered(number: int, line: str) -> str:
    return f"{number:6}\t{line}" if line.endswith("\n") else f"{number:6}\t{line}\n"


def _fitting(rows: Iterator[str], room: int) -> list[str]:
    taken = []
    for row in rows:
        if (room := room - len(row)) < 0:
            break
        taken.append(row)
    return taken
