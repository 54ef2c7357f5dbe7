"""The first and the last bytes of a stream of any length, in bounded memory."""

from collections import deque
from collections.abc import Iterable

from bashward.output.clean import clean

_SMALL_CHUNK = 16 << 10


class Store:
    """Holds at least `each_end` bytes of each end. Large chunks are held as they came, never copied."""

    __slots__ = ("_dropped_a_line", "_each_end", "_head", "_tail", "dropped", "head_size", "tail_size")

    def __init__(self, each_end: int) -> None:
        self._each_end = each_end
        self._head: list[bytes | bytearray] = []
        self._tail: deque[bytes | bytearray] | None = None
        self._dropped_a_line = False
        self.head_size = self.dropped = self.tail_size = 0

    def add(self, data: bytes) -> None:
        if self.head_size < self._each_end:
            _append(self._head, data)
            self.head_size += len(data)
            return
        if self._tail is None:
            self._tail = deque()
        _append(self._tail, data)
        self.tail_size += len(data)
        while self.tail_size - len(self._tail[0]) >= self._each_end:
            oldest = self._tail.popleft()
            self.tail_size -= len(oldest)
            self.dropped += len(oldest)
            self._dropped_a_line = self._dropped_a_line or b"\n" in oldest

    @property
    def size(self) -> int:
        return self.head_size + self.dropped + self.tail_size

    def head_chunks(self) -> Iterable[bytes | bytearray]:
        return self._head

    def tail_chunks(self) -> Iterable[bytes | bytearray]:
        return self._tail or ()

    def is_whole(self) -> bool:
        """Whether no text was lost: nothing was dropped, or only frames of a line that is drawn again."""
        if not self.dropped:
            return True
        line = b"".join(_take(self.tail_chunks(), _SMALL_CHUNK))[:_SMALL_CHUNK].partition(b"\n")[0]
        frames = line[max(line.find(b"\r"), 0) :].rstrip(b"\r")
        # Without the first CR, since to start with one is itself a sign of redrawing.
        is_redrawn = frames.startswith(b"\r") and "\n" not in clean(frames[1 : frames.rfind(b"\r") + 1])
        return not self._dropped_a_line and is_redrawn

    def first(self, size: int) -> bytes:
        *chunks, last = _take((*self._head, *self.tail_chunks()), size) or [b""]
        return b"".join([*chunks, last[: size - sum(map(len, chunks))]])

    def last(self, size: int) -> bytes:
        *chunks, first = _take(reversed((*self._head, *self.tail_chunks())), size) or [b""]
        return b"".join([first[max(len(first) + sum(map(len, chunks)) - size, 0) :], *reversed(chunks)])


def _append(chunks: list[bytes | bytearray] | deque[bytes | bytearray], data: bytes) -> None:
    # A million one-byte writes must not cost a million objects.
    if chunks and len(data) < _SMALL_CHUNK and len(last := chunks[-1]) < _SMALL_CHUNK:
        chunks[-1] = last = last if isinstance(last, bytearray) else bytearray(last)
        last += data
    else:
        chunks.append(data)


def _take(chunks: Iterable[bytes | bytearray], size: int) -> list[bytes | bytearray]:
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        size -= len(chunk)
        if size <= 0:
            break
    return taken
