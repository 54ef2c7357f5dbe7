"""Finds the stretches of output that are not UTF-8 text, so that a short note can stand in for each."""

import re
from typing import NamedTuple

from bashward.host.pacing import give_way

# Controls that neither text nor a terminal program prints, but as a separator of fields.
_CONTROLS = bytes([*range(7), *range(16, 27), *range(28, 32)])
_CLASSES = bytes(0 if byte in _CONTROLS else 1 for byte in range(256))
"""Turns each of those into 0, and any other byte into 1."""
_ASCII_TEXT = bytes(set(range(128)) - set(_CONTROLS))
# The lengths keep `find -print0`, with names of one letter, from passing for UTF-16.
_UTF16 = re.compile(
    rb"\0(?:(?:[\t -~]\0){15}|(?:[\t\r -~]\0){2}\n)|\xff\xfe[\t\n\r -~]\0|\xfe\xff\0[\t\n\r -~]"
)
_CELL = 256
_LEAST_NOISE = 24
"""Bytes of one cell that are not UTF-8, or are controls in a row."""
_LONGEST_GAP = 4 * _CELL
"""Less text than this between two stretches is taken for the strings that a binary file holds."""
_LONGEST_LEAD = 16
"""Text before the first odd byte of a line that belongs to the data, as `PK` does to a zip file's."""


class Binary(NamedTuple):
    start: int
    end: int
    encoding: str
    """As `iconv` spells it, if the stretch is UTF-16 text."""

    @property
    def kind(self) -> str:
        return "UTF-16 text" if self.encoding else "binary data"

    @property
    def hint(self) -> str:
        if self.encoding:
            return f"read it with `iconv -f {self.encoding} -t UTF-8`"
        return "look at it with `file`, `strings` or `od -c | head`"


def without_binary(data: bytes) -> bytes:
    """`data` with a line that says what was left out in the place of each stretch."""
    pieces: list[bytes] = []
    position = 0
    for found in find_binary(data):
        line_end = "\n" if found.start and data[found.start - 1] != 10 else ""
        note = f"{line_end}[{found.end - found.start} bytes of {found.kind} left out; {found.hint}]\n"
        pieces += data[position : found.start], note.encode()
        position = found.end
    return b"".join([*pieces, data[position:]]) if pieces else data


def find_binary(data: bytes) -> list[Binary]:
    classes = data.translate(_CLASSES)
    stretches: list[list[int]] = []
    # A run of cells that all hold controls is binary as a whole, or not at all.
    end = 0
    while (start := classes.find(0, end)) >= 0:
        end, is_binary = start, False
        while classes.find(0, end, end + _CELL) >= 0:
            give_way()
            is_binary = is_binary or _is_noise(data, classes, end)
            end += _CELL
        end = classes.rfind(0, start, end) + 1
        if is_binary and stretches and start - stretches[-1][1] < _LONGEST_GAP:
            stretches[-1][1] = end
        elif is_binary:
            stretches.append([start, end])
    return [_with_edges(data, start, end) for start, end in stretches]


def _is_noise(data: bytes, classes: bytes, start: int) -> bool:
    end = start + _CELL
    noise = data[start:end].decode(errors="replace").count("\ufffd") + 2 * classes.count(b"\0\0", start, end)
    return noise >= _LEAST_NOISE or _UTF16.search(data, max(start - 3, 0), end) is not None


def _with_edges(data: bytes, start: int, end: int) -> Binary:
    """From the first and last control, outwards over the bytes near them that are not UTF-8."""
    floor = max(start - _CELL, 0)
    while floor < start and data[floor] & 0xC0 == 0x80 and floor:
        floor += 1
    try:
        data[floor:start].decode()
    except UnicodeDecodeError as error:
        start = floor + error.start
    line_start = data.rfind(b"\n", 0, start) + 1
    has_mark = data.startswith((b"\xff\xfe", b"\xfe\xff"), start)
    if not has_mark and start - line_start <= _LONGEST_LEAD:
        start = line_start
    encoding = (
        "UTF-16" if has_mark and data[start + 2 : start + 4] != b"\0\0" else _byte_order(data, start, end)
    )
    if encoding:
        return Binary(start, min(end + (end - start) % 2, len(data)), encoding)
    after = data[end : end + _CELL].decode(errors="surrogateescape")
    # The last three may be a character that the cell's end has cut.
    odd = re.match("(?s).*[\udc80-\udcff]", after[:-3] if len(data) > end + _CELL else after)
    return Binary(start, end + (len(odd[0].encode(errors="surrogateescape")) if odd else 0), "")


def _byte_order(data: bytes, start: int, end: int) -> str:
    sample = data[start : min(end, start + _CELL)]
    for encoding, letters, zeros in (
        ("UTF-16LE", sample[::2], sample[1::2]),
        ("UTF-16BE", sample[1::2], sample[::2]),
    ):
        if 2 * zeros.count(0) > len(zeros) and 2 * len(letters.translate(None, _ASCII_TEXT)) < len(letters):
            return encoding
    return ""
