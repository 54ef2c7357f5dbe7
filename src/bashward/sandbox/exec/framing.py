"""What the host sends to an exec session, and the reports that launch.bash sends back. No I/O."""

import secrets
from collections.abc import Iterator

from bashward.sandbox.scripts import quote

BASH = ("bash", "--norc", "-p", "-c")
"""-p keeps the image's BASH_ENV and exported functions out of our scripts, yet passes them on."""
LOADER = (*BASH, 'while IFS= read -r __n && IFS= read -rN "$__n" __s; do eval "$__s"; done', "bashward")
"""Runs one script after another from its stdin, so `ps` stays readable and `pkill -f` finds none of them."""
END_OF_INPUT = b"\n"
BULK = 1 << 19
_TEXT = 1 << 15
# A bash variable cannot hold NUL, and bash uses the other two bytes for its own quoting.
_ESCAPES = ((b"\\", b"\\\\"), (b"\0", b"\\x00"), (b"\x01", b"\\x01"), (b"\x7f", b"\\x7f"))
# No UTF-8 text has this byte, so text is never held back as the possible start of a mark.
_MARK_START = b"\xf5"


def for_loader(script: str, *arguments: bytes) -> bytes:
    text = b"set -- %s\n%s" % (b" ".join(map(quote, arguments)), script.encode("ascii"))
    return b"%d\n%s" % (len(text), text)


def frame_input(data: bytes) -> bytes:
    if len(data) >= BULK:
        return b"bulk %d\n%s" % (len(data), data)
    frames = []
    for start in range(0, len(data), _TEXT):
        text = data[start : start + _TEXT]
        for byte, escape in _ESCAPES:
            text = text.replace(byte, escape)
        frames.append(b"text %d\n%s" % (len(text), text))
    return b"".join(frames)


class ReportSplitter:
    """Parts the launcher's reports, each a mark and a line of numbers, from the output around them."""

    def __init__(self, token: str = "") -> None:
        self.mark = _MARK_START + (token or secrets.token_hex(16)).encode()
        self._held = b""

    def feed(self, data: bytes) -> Iterator[bytes | list[int]]:
        data, self._held = self._held + data, b""
        while (start := data.find(self.mark)) >= 0:
            line, newline, rest = data[start + len(self.mark) :].partition(b"\n")
            if not newline and len(line) < 64:
                break
            if start:
                yield data[:start]
            yield [int(word) for word in line[:64].split() if word.isdigit()]
            data = rest
        else:
            start = data.rfind(_MARK_START, -len(self.mark))
            if start < 0 or not self.mark.startswith(data[start:]):
                start = len(data)
        self._held = data[start:]
        if start:
            yield data[:start]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held
