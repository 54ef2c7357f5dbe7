"""Text that is hidden in base64, decoded so that it can be searched like any other."""

import binascii
import string
from bisect import bisect_right

_ALPHABET = (string.ascii_letters + string.digits + "+/_-").encode()
_CLASSES = bytes(b" x"[byte in _ALPHABET] for byte in range(256))
_STANDARD = bytes.maketrans(b"-_", b"+/")
_SHORTEST = b"x" * 32


class Decoded:
    """`data` has a line for each run of base64 in the source that decodes to ASCII."""

    def __init__(self, source: bytes) -> None:
        self._runs: list[tuple[int, int]] = []
        self._offsets = [0]
        lines, end = [], 0
        classes, standard = source.translate(_CLASSES) + b" ", b""
        while (start := classes.find(_SHORTEST, end)) >= 0:
            end, standard = classes.find(b" ", start), standard or source.translate(_STANDARD)
            line = binascii.a2b_base64(standard[start : end - ((end - start) % 4 == 1)] + b"==")
            if line.isascii():
                self._runs.append((start, end + source.startswith(b"=", end) + source.startswith(b"==", end)))
                self._offsets.append(self._offsets[-1] + len(line) + 1)
                lines.append(line)
        self.data = b"\n".join(lines).replace(b"\0", b" ")

    def sources(self, start: int, end: int) -> list[tuple[int, int]]:
        """The runs that `data[start:end]` came from."""
        return self._runs[bisect_right(self._offsets, start) - 1 : bisect_right(self._offsets, end - 1)]
