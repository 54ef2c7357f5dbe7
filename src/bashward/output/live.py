"""Output passed on as it comes, a line at a time, but never before it is known to hold no secret."""

import re
from collections.abc import Callable
from copy import copy
from typing import Self

from bashward.output.clean import clean
from bashward.output.redactor import Redactor
from bashward.output.spans import mask

_LONGEST_WAIT = 64 << 10  # bytes of one line, after which it goes out in pieces
_CONTEXT = 512  # characters already passed on, in which a rule may find the name of the value that follows
_UNFINISHED = re.compile(rb"(?:\x1b[^\x1b]{0,256}|[\xc0-\xff][\x80-\xbf]{0,3}|\r{1,8})\Z")


class LiveText:
    def __init__(
        self, redactor: Redactor, on_text: Callable[[str], None], *, after_gap: bool = False
    ) -> None:
        """With `after_gap` the stream starts at an arbitrary byte, perhaps in the middle of a secret."""
        self._redactor = redactor
        self._on_text = on_text
        self._line = bytearray()
        self._text = ""
        self._sent = 0
        """`_text[:_sent]` is context, and the rest is held back."""
        self._at_start = True
        self._after_gap = after_gap

    def branch(self, on_text: Callable[[str], None]) -> Self:
        """A copy to feed in its place, so that work which is stopped half way leaves this one sound."""
        other = copy(self)
        other._line, other._on_text = self._line.copy(), on_text
        return other

    def feed(self, data: bytes) -> None:
        self._line += data
        end = self._line.rfind(b"\n", len(self._line) - len(data)) + 1
        if end and self._line[end - 2 : end + 1] == b"\0\n\0":  # the other half of UTF-16's line feed
            end += 1
        if not end and len(self._line) > _LONGEST_WAIT:
            end = self._shorten_line()
        if end:
            self._text += clean(bytes(self._line[:end]))
            del self._line[:end]
            self._send(self._redactor.sure_until(self._text), at_end=False)

    def finish(self) -> None:
        self._text += clean(bytes(self._line))
        self._line.clear()
        self._send(len(self._text), at_end=True)

    def _shorten_line(self) -> int:
        """Forget the frames of a long line that were drawn over. Returns how much of it should go out."""
        frame = self._line.rfind(b"\r", 0, -_LONGEST_WAIT // 2)
        if frame > 0 and clean(bytes(self._line[frame:])):
            if "\n" in clean(bytes(self._line[: frame + 1])):  # rows, not frames
                return frame + 1
            del self._line[:frame]
        if len(self._line) <= _LONGEST_WAIT:
            return 0
        unfinished = _UNFINISHED.search(self._line, len(self._line) - 300)
        return unfinished.start() if unfinished else len(self._line)

    def _send(self, end: int, *, at_end: bool) -> None:
        if self._after_gap:
            self._sent = self._redactor.sure_from(self._text)
        if end <= self._sent:
            return
        self._after_gap = False
        spans = self._redactor.find_in_output(self._text, at_start=self._at_start, at_end=at_end)
        # A secret goes out as one placeholder, unless it is so long that holding it would have no bound.
        for span in spans:
            if (
                span.start < end < span.end
                and len(self._text) - span.start < _LONGEST_WAIT + self._redactor.reach
            ):
                end = max(span.start, self._sent)
        text, _ = mask(self._text, spans, self._sent, end)
        forgotten = max(end - _CONTEXT, 0)
        self._text, self._sent = self._text[forgotten:], end - forgotten
        self._at_start = self._at_start and not forgotten
        if text:
            self._on_text(text)
