"""Passes output to `on_output` as it comes. The reading of the pipe never waits for the redaction."""

import asyncio
from collections import deque
from collections.abc import Callable

from bashward.host.threads import compute
from bashward.output import Capture, LiveText, Redactor
from bashward.session.call import Call, Interrupted

_MAX_BACKLOG = 32 << 20
_PIECE = 256 << 10
_LAST_WORDS = 16 << 10
"""What is still shown of the backlog when the call has no more time."""


class FollowedCapture(Capture):
    """If output comes faster than it can be redacted, the oldest that waits gives way to a note."""

    def __init__(
        self, redactor: Redactor, on_text: Callable[[str], None], *, max_chars: int, keep_bytes: int
    ) -> None:
        super().__init__(redactor, max_chars=max_chars, keep_bytes=keep_bytes)
        self._on_text = on_text
        self._stream = LiveText(redactor, on_text)
        self._backlog: deque[bytearray] = deque()
        self._backlog_size = self._skipped = 0
        self._passing: asyncio.Task[None] | None = None

    def feed(self, data: bytes) -> None:
        super().feed(data)
        if self._backlog and len(self._backlog[-1]) + len(data) <= _PIECE:
            self._backlog[-1] += data
        else:
            self._backlog += (bytearray(data[at : at + _PIECE]) for at in range(0, len(data), _PIECE))
        self._backlog_size += len(data)
        self._skip_to(_MAX_BACKLOG)
        if self._passing is None:
            self._passing = asyncio.create_task(self._pass_on())

    async def catch_up(self, call: Call, seconds: float) -> None:
        """After the last `feed`: pass on the rest, or only its end after an interruption or that long."""
        if passing := self._passing:
            try:
                async with asyncio.timeout(seconds):
                    await call.wait(lambda: asyncio.wait([passing]))
            except (TimeoutError, Interrupted):
                self._skip_to(_LAST_WORDS)
                await asyncio.wait([passing])
            if passing.cancelled():  # The loop is ending.
                return
            passing.result()
        await self._advance(LiveText.finish, 0)

    def _skip_to(self, size: int) -> None:
        while (excess := self._backlog_size - size) > 0:
            count = min(excess, len(self._backlog[0]))
            del self._backlog[0][:count]
            if not self._backlog[0]:
                self._backlog.popleft()
            self._backlog_size -= count
            self._skipped += count

    async def _pass_on(self) -> None:
        while self._backlog:
            if self._skipped:
                self._on_text(f"[{self._skipped} bytes came too fast to be shown live]\n")
                self._stream, self._skipped = LiveText(self._redactor, self._on_text, after_gap=True), 0
            piece = bytes(self._backlog.popleft())
            self._backlog_size -= len(piece)
            await self._advance(lambda stream: stream.feed(piece), len(piece))  # noqa: B023 (awaited at once)
        self._passing = None

    async def _advance(self, step: Callable[[LiveText], None], size: int) -> None:
        def work() -> tuple[LiveText, list[str]]:
            texts: list[str] = []
            stream = self._stream.branch(texts.append)
            step(stream)
            return stream, texts

        self._stream, texts = await compute(work, size)
        for text in texts:
            self._on_text(text)
