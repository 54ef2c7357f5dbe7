"""What one job has printed: its start and its latest part, read back in pieces.

A piece goes into the sandbox and comes out as a call's output, which redacts and cuts it. Only a secret
that the piece's edge cuts through has to be masked here, since nothing later could recognise it.
"""

import asyncio
import re
from collections.abc import Callable

from bashward.host.threads import on_thread
from bashward.output import Redactor
from bashward.output.clean import clean
from bashward.output.spans import mask, merge
from bashward.output.store import Store
from bashward.session.gate import scanner_ready

_EACH_END = 512 << 10
# The start of a character or of an escape sequence.
_UNFINISHED = re.compile(
    rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2}|\x1b(?:\[[0-?]*|[ -/]*))\Z"
)
_LONGEST_UNFINISHED = 64


class JobOutput:
    def __init__(self, redactor: Redactor) -> None:
        self.read_to = 0
        """How many bytes `job` has received."""
        self.offered_to = 0
        """How many bytes were sent to `job`. A result may be made before their receipt arrives."""
        self.changed = asyncio.Event()
        """Set, and replaced, when there is more output or the job's state changes."""
        self.watchers: list[Callable[[bytes], None]] = []
        self._redactor = redactor
        self._store = Store(_EACH_END)

    @property
    def size(self) -> int:
        return self._store.size

    def add(self, data: bytes) -> None:
        if data:
            self._store.add(data)
            for watcher in self.watchers:
                watcher(data)
            self.wake()

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def mark_read(self, end: int) -> None:
        self.read_to = max(self.read_to, end)

    def last_line_start(self, start: int) -> int:
        """Where the unfinished line begins, but not before `start`."""
        raw = self._store.last(min(self.size - start, _EACH_END))
        return self.size - len(raw) + raw.rfind(b"\n") + 1 if b"\n" in raw else start

    async def text(self, start: int, end: int, *, is_last: bool) -> str:
        """Bytes `start` to `end`, cleaned. `is_last` says that no more will follow."""
        store, reach = self._store, self._redactor.reach
        if start >= end:
            return ""
        # After a gap, the first bytes serve only to recognise a secret that goes on past them.
        resumes = store.head_size + store.dropped + min(reach, store.tail_size // 2)
        if not store.dropped or start >= resumes:
            return await self._clean_and_mask(*self._slice(start, end), is_last)
        head = self._slice(min(start, store.head_size), min(end, store.head_size))
        tail = self._slice(resumes, max(resumes, end))
        gap = min(resumes, end) - max(start, store.head_size)
        first, last = await self._clean_and_mask(*head, False), await self._clean_and_mask(*tail, is_last)
        line_end = "\n" if first and not first.endswith("\n") else ""
        return (
            f"{first}{line_end}[{gap} bytes of the job's output were not kept]\n{last}" if gap > 0 else first
        )

    def _slice(self, start: int, end: int) -> tuple[bytes, bytes]:
        """Some bytes before `start`, and those from there to `end`."""
        store, context = self._store, max(start - self._redactor.reach, 0)
        if end <= store.head_size:
            raw = store.first(end)[context:]
        else:
            context = max(context, store.head_size + store.dropped) if store.dropped else context
            raw = store.last(self.size - context)[: end - context]
        return raw[: start - context], raw[start - context :]

    async def _clean_and_mask(self, before: bytes, raw: bytes, is_last: bool) -> str:
        if not raw:
            return ""
        # A character or an escape that an edge cuts in two belongs to the piece that completes it.
        cut = _finished_size(before)
        before, raw = before[:cut], before[cut:] + raw
        raw = raw if is_last else raw[: _finished_size(raw)]
        await scanner_ready()
        return await on_thread(
            "text", lambda: _mask_edges(self._redactor, clean(before), clean(raw), is_last)
        )


def _finished_size(data: bytes) -> int:
    found = _UNFINISHED.search(data, max(len(data) - _LONGEST_UNFINISHED, 0))
    return found.start() if found else len(data)


def _mask_edges(redactor: Redactor, before: str, text: str, is_last: bool) -> str:
    whole, edge, spans = before + text, len(before), []
    if before:
        spans += [span for span in redactor.find(whole[: edge + redactor.reach]) if span.start < edge]
    if not is_last:
        shift = max(len(whole) - 2 * redactor.reach, 0)
        if (sure := redactor.sure_until(end := whole[shift:])) < len(end):
            found = redactor.find_in_output(end, at_start=False)
            spans += [
                span._replace(start=span.start + shift, end=span.end + shift)
                for span in found
                if span.end > sure
            ]
    return mask(whole, merge(spans), edge, len(whole))[0]
