"""The output of one command, from its first byte to what the model reads.

Feeding only hashes and stores. Cleaning and redaction are spent on the parts that are shown or kept.
"""

from collections.abc import Callable
from typing import NamedTuple

from bashward.output.binary import find_binary
from bashward.output.clean import clean, effort
from bashward.output.digest import Digest
from bashward.output.kept import kept_text
from bashward.output.redactor import Redactor
from bashward.output.scanner import needs_scanner
from bashward.output.spans import TOO_SLOW
from bashward.output.store import Store
from bashward.output.window import Window, cut_marker

_LEAST_STORED = 1 << 20
_FEW_BYTES = 1000
_MOST_EFFORT = 300_000  # The result waits for its excerpt, so redraws are settled only up to a point.


class Excerpt(NamedTuple):
    text: str
    cut: bool
    masked: int
    """How many placeholders `text` has."""


class Capture:
    """Takes output in chunks of any size."""

    __slots__ = ("_hash", "_keep_bytes", "_max_chars", "_redactor", "_store", "size", "tap")

    def __init__(self, redactor: Redactor, *, max_chars: int, keep_bytes: int) -> None:
        self.size = 0
        self.tap: Callable[[bytes], None] | None = None
        """Also gets each chunk."""
        self._redactor = redactor
        self._keep_bytes = keep_bytes
        self._max_chars = max_chars
        self._hash = Digest()
        self._store = Store(max(keep_bytes // 2, 4 * max_chars, _LEAST_STORED))

    def feed(self, data: bytes) -> None:
        self.size += len(data)
        self._hash.update(data)
        self._store.add(data)
        if self.tap:
            self.tap(data)

    def finish(self) -> "Captured":
        """Ends the capture, which may not be fed again."""
        return Captured(
            self._store, self._redactor, self._hash.hexdigest(), self._max_chars, self._keep_bytes
        )


class Captured:
    """Output that has ended. `size` and `sha256` are those of its raw bytes, secrets included."""

    __slots__ = ("_binary", "_ends", "_keep_bytes", "_max_chars", "_redactor", "_store", "sha256", "size")

    def __init__(
        self, store: Store, redactor: Redactor, sha256: str, max_chars: int, keep_bytes: int
    ) -> None:
        self.size = store.size
        self.sha256 = sha256
        self._store = store
        self._redactor = redactor
        self._max_chars = max_chars
        self._keep_bytes = keep_bytes
        self._ends: tuple[Window, Window] | None = None
        self._binary = ""
        """What the marker says about the part that is cut, if that is not text."""

    @property
    def needs_scanner(self) -> bool:
        """False if `excerpt` does not wait for the rules to be `ready`."""
        return self.size > _FEW_BYTES or needs_scanner(clean(self._store.first(self.size)))

    def search_ends(self) -> None:
        """Do the slow part of `excerpt` ahead of it. Safe on another thread."""
        self._ends = self._open_ends(self._max_chars)

    def excerpt(self, max_chars: int, kept_as: str | None = None) -> Excerpt:
        """All of the text, or its head and tail around a marker, in at most `max_chars` characters."""
        if self._ends is None or max_chars > self._max_chars:
            self._max_chars = max(max_chars, self._max_chars)
            self._ends = self._open_ends(self._max_chars)
        head, tail = self._ends
        if not kept_as:
            return self._fit(head, tail, max_chars, self._binary)
        holds = "saved in" if self.size <= self._keep_bytes else "more of the start and end is saved in"
        holds = "any text among it is saved in" if self._binary else holds
        return self._fit(head, tail, max_chars, f"{self._binary}; {holds} {kept_as}")

    def kept(self) -> bytes:
        """The text for a file of at most `keep_bytes`. It is slow, and safe to make on another thread."""
        return kept_text(self._store, self._redactor, self._keep_bytes)

    def _open_ends(self, max_chars: int) -> tuple[Window, Window]:
        """Windows on the head and the tail that fill `max_chars`, or one window on everything, twice."""
        store, redactor = self._store, self._redactor
        width = max_chars + redactor.reach
        if self.size <= 2 * width and not store.dropped:
            whole = Window.of(store.first(self.size), redactor)
            return whole, whole
        held = store.head_size + store.tail_size
        is_whole = store.is_whole()
        before = self._text_beside_binary(store.first(width), is_head=True)
        after = self._text_beside_binary(store.last(width), is_head=False)
        head = before or self._widen(
            store.first, width, held // 2 if is_whole else store.head_size, max_chars, is_head=True
        )
        tail = after or self._widen(
            store.last, width, (held + 1) // 2 if is_whole else store.tail_size, max_chars, is_head=False
        )
        is_short = min(head.length(), tail.length()) < max_chars // 2
        if is_whole and is_short and not (before or after or _gave_up(head) or _gave_up(tail)):
            raw = store.first(held)
            if effort(raw) <= _MOST_EFFORT:
                head = tail = Window.of(raw, redactor)
        return head, tail

    def _text_beside_binary(self, raw: bytes, *, is_head: bool) -> Window | None:
        """If much of this end is binary, a window on the text that comes before or after all of that."""
        found = find_binary(raw)
        if 4 * sum(each.end - each.start for each in found) < len(raw):
            return None
        if is_head or not self._binary:
            self._binary = f", with {found[0].kind}; {found[0].hint}"
        return Window.of(raw[: found[0].start] if is_head else raw[found[-1].end :], self._redactor)

    def _widen(
        self, read: Callable[[int], bytes], width: int, limit: int, max_chars: int, *, is_head: bool
    ) -> Window:
        """Colours, redraws and masks shrink text, so a window grows until it holds its half."""
        raw = read(min(width, limit))
        while True:
            window = Window.of(raw, self._redactor, at_start=is_head, at_end=not is_head)
            if len(raw) >= limit or window.length() >= max_chars // 2 or _gave_up(window):
                return window
            raw = read(min(len(raw) * 8, limit))
            if effort(raw) > _MOST_EFFORT // 2:
                return window

    def _fit(self, head: Window, tail: Window, max_chars: int, remark: str) -> Excerpt:
        if head is tail:
            text, masked = head.masked(0, head.end)
            if len(text) <= max_chars:
                return Excerpt(text, False, masked)
        room = max_chars - len(f"\n{cut_marker(self.size, self.size, False, remark)}\n")
        if room < 0:
            return self._fit(head, tail, max_chars, "") if remark else Excerpt("", True, 0)
        # Each end gets half of the room, and whatever the other cannot use.
        head_end = head.head_end(room - min(tail.length(), room // 2))
        first, masked_first = head.masked(0, head_end)
        tail_start = tail.tail_start(room - len(first))
        last, masked_last = tail.masked(tail_start, tail.end)

        cut_from, exact_from = head.raw_offset(head_end)
        cut_to, exact_to = tail.raw_offset(tail_start)
        if head is not tail or cut_from <= self._store.head_size <= cut_to:
            cut_to += self.size - len(tail.raw)
        marker = cut_marker(cut_to - cut_from, self.size, exact_from and exact_to, remark)
        line_end = "\n" if first and not first.endswith("\n") else ""
        return Excerpt(f"{first}{line_end}{marker}\n{last}", True, masked_first + masked_last)


def _gave_up(window: Window) -> bool:
    """A pattern that was too slow for this much text should not be given more."""
    return any(span.placeholder == TOO_SLOW for span in window.spans)
