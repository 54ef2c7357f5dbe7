"""Bytes meant for a terminal become the plain text that they would leave on it."""

import re
from collections.abc import Iterator

from bashward.host.pacing import give_way
from bashward.output.binary import without_binary

_CONTROL = re.compile("[\0-\b\r-\x1f\x7f-\x9f]")
_PLAIN_BYTES = bytes(set(range(256)) - {*range(9), *range(13, 32), 0x7F, 0xC2})
_MOTION_TAIL = r"\[[0-9;]{0,12}+[A-HJKf]"
_DECORATION = re.compile(
    rf"""\x1b(?!{_MOTION_TAIL})(?:
        \[[0-?]*+[ -/]*+(?:[@-~]|\Z)                    # colours and modes
      | [\]PX^_][^\a\x1b\n]*+(?:\a|\x1b\\)              # titles, links and other strings
      | [ -/]*+[0-~]                                    # character sets and the like
      |
    )""",
    re.VERBOSE,
)
_MOTION = re.compile(rf"(\r++|\x08++|\x1b{_MOTION_TAIL})")
_CHANGES_ROW = re.compile(r"\x1b\[[0-9;]{0,12}+[ABEFHJf]")
_REDRAWN = re.compile(r"^.*(?:\r|\x1b\[[01]?G)(?=(?:\x1b\[[02]?K)?[^\r\n\x08\x1b])", re.MULTILINE)
# NUL and its kin separate fields, so they stay visible. A bell or a shift of character set is no text.
_VISIBLE = {
    **{chr(code): chr(0x2400 + code) for code in (*range(7), *range(16, 27), *range(28, 32))},
    **dict.fromkeys(map(chr, range(0x80, 0xA0)), "\ufffd"),
    **dict.fromkeys("\a\x0e\x0f", ""),
    "\x7f": "\u2421",
}
# A block ends after the CR that ends a frame, or before one that erases it, so that each is judged whole.
_BLOCK_END = re.compile(rb"\n|\r(?![\r\n]|\x1b\[[02]?K)|(?=\r\x1b\[[02]?K)")
_BLOCK = 64 << 10
_ROWS = 1000  # how far up the cursor can go, at least
_COLUMNS = 200  # how far right of the text it can go


def clean(data: bytes) -> str:
    """Valid text without escape sequences, in which each redrawn line has its last state."""
    # The quick test, which most output passes. 0xC2 starts letters as well as controls.
    if not data.translate(None, _PLAIN_BYTES):
        return data.decode(errors="replace")
    # Here, so that a process whose commands print plain text never compiles its patterns.
    from bashward.output.rows import keep_rows

    blocks = [
        keep_rows(text) if "\r" in text else text for text in map(_strip, _blocks(without_binary(data)))
    ]
    if not any(map(_has_motion, blocks)):
        return "".join(blocks)
    screen = _Screen(padding=len(data) + 10 * _COLUMNS)
    for text in blocks:
        give_way()
        screen.play(text)
    return screen.text()


def effort(data: bytes) -> int:
    """Roughly how many microseconds `clean` spends on the escapes in `data`."""
    escapes = data.count(b"\x1b")
    if escapes and re.search(_CHANGES_ROW.pattern.encode(), data):
        return escapes + data.count(b"\r") + data.count(b"\b")
    return escapes // 2 + data.count(b"\b")


def _blocks(data: bytes) -> Iterator[bytes]:
    """Pieces that split no character or escape. They bound memory, and let other threads run."""
    start = 0
    while end := _BLOCK_END.search(data, start + _BLOCK):
        yield data[start : end.end()]
        start = end.end()
        give_way()
    yield data[start:]


def _strip(data: bytes) -> str:
    """Text in which every control that is left moves the cursor or erases."""
    text = data.decode(errors="replace")
    if not _CONTROL.search(text):
        return text
    if "\x1b" in text:
        text = _DECORATION.sub("", text)
    for control, symbol in _VISIBLE.items():
        text = text.replace(control, symbol)
    return text.replace("\r\n", "\n")


def _has_motion(text: str) -> bool:
    return "\r" in text or "\b" in text or "\x1b" in text


class _Screen:
    """Lines and a cursor, with no width or height.

    It differs from a terminal in two ways. Writing from the first column replaces the whole line, so no
    stump of a longer frame is left. Clearing the screen erases nothing, since no one has read it yet.
    """

    def __init__(self, padding: int) -> None:
        self._scrolled: list[str] = []
        # A long line stays a list once it is edited, so that many edits to it take linear time.
        self._lines: list[str | list[str]] = [""]
        self._row = 0
        self._column = 0
        # Spaces that jumps to the right may still add. Without a bound, six bytes could each become 200.
        self._padding = padding

    def play(self, text: str) -> None:
        if _has_motion(text):
            if not _CHANGES_ROW.search(text):
                text = _REDRAWN.sub("\r", text)
            text, *rest = _MOTION.split(text)
            for motion, following in zip(rest[::2], rest[1::2], strict=True):
                give_way()
                self._write(text)
                self._move(motion)
                text = following
        self._write(text)
        if (gone := self._row - _ROWS) > 0:
            self._scrolled.append(_join(self._lines[:gone]))
            del self._lines[:gone]
            self._row -= gone

    def text(self) -> str:
        lines = self._lines
        while len(lines) > self._row + 1 and not lines[-1] and not lines[-2]:
            lines.pop()
        return "\n".join([*self._scrolled, _join(lines)])

    def _write(self, text: str) -> None:
        first, newline, rest = text.partition("\n")
        if first:
            self._put(first)
        if not newline:
            return
        if isinstance(edited := self._lines[self._row], list) and len(edited) <= 2 * _COLUMNS:
            self._lines[self._row] = "".join(edited)
        others = rest.split("\n")
        for index, line in enumerate(others):
            self._row += 1
            if self._row == len(self._lines):
                self._lines += others[index:]
                self._row = len(self._lines) - 1
                break
            if line:
                self._lines[self._row] = line
        self._column = len(others[-1])

    def _move(self, motion: str) -> None:
        if motion[0] == "\r":
            self._column = 0
            return
        if motion[0] == "\b":
            self._column = max(self._column - len(motion), 0)
            return
        action = motion[-1]
        number = int(motion[2:-1].partition(";")[0] or 0)
        count = number or 1
        if action == "K" or (action == "J" and not number):
            self._erase(0 if number else self._column)
            if action == "J":
                del self._lines[self._row + 1 :]
        elif action in "AF":
            self._go(self._row - count, self._column if action == "A" else 0)
        elif action in "BE":
            self._go(self._row + count, self._column if action == "B" else 0)
        elif action in "CDG":
            self._go(
                self._row, {"C": self._column + count, "D": self._column - count, "G": count - 1}[action]
            )
        else:  # A jump to a fixed place, or a cleared screen: what follows goes on a new line.
            if self._lines[-1]:
                self._lines.append("")
            self._go(len(self._lines), 0)

    def _go(self, row: int, column: int) -> None:
        self._row = max(min(row, len(self._lines) - 1), 0)
        self._column = max(min(column, len(self._lines[self._row]) + _COLUMNS), 0)

    def _put(self, text: str) -> None:
        if self._column == 0:
            self._lines[self._row] = text
        else:
            line = self._editable()
            if self._column > len(line):
                gap = max(min(self._column - len(line), self._padding), 1)
                self._padding -= gap
                line += " " * gap
                self._column = len(line)
            line[self._column : self._column + len(text)] = text
        self._column += len(text)

    def _erase(self, column: int) -> None:
        self._column = column
        if column == 0:
            self._lines[self._row] = ""
        elif column < len(self._lines[self._row]):
            del self._editable()[column:]

    def _editable(self) -> list[str]:
        line = self._lines[self._row]
        if isinstance(line, str):
            line = self._lines[self._row] = list(line)
        return line


def _join(lines: list[str | list[str]]) -> str:
    return "\n".join([line if isinstance(line, str) else "".join(line) for line in lines])
