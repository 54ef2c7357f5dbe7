"""Passing on a job's output while `job wait` or `job send` waits for something."""

import asyncio
import contextlib
import math
import re
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from bashward.jobs.channel import Reply
from bashward.jobs.table import JobRecord

OUT_OF_TIME = 124
_LOST = 125
_GATHER_SECONDS = 0.05
_SILENCE_SECONDS = 0.4
_FIRST_ANSWER_SECONDS = 1.5
_LONGEST_ANSWER_SECONDS = 5
_ECHO_SEARCHED = 8192


@dataclass(slots=True)
class Follower:
    """Waits for the job's end, for some text, or after typing for a silence."""

    job: JobRecord
    until: str | None
    seconds: float
    call_is_over: Callable[[], bool]
    """Whether the call that waits has run out of time."""
    typed_at: int | None = None
    """The size of the output when keys were typed. Only what follows is their answer."""
    echo: str = ""
    """The typed text, which a terminal repeats. It does not count as an answer."""
    _seen: str = ""
    _found: bool = False
    _raw: bytes = b""

    async def replies(self) -> AsyncIterator[Reply]:
        job, output, began = self.job, self.job.output, time.monotonic()
        position, size, last_change = output.read_to, output.size, began
        if self.typed_at is not None and position < self.typed_at:
            yield piece(job, await output.text(position, self.typed_at, is_last=False), self.typed_at)
            position = size = self.typed_at
        while True:
            changed, ended, now = output.changed, job.ended is not None, time.monotonic()
            found = self._found
            if size != output.size:
                size, last_change = output.size, now
            split = size if ended else output.last_line_start(position)
            lines = await output.text(position, split, is_last=ended)
            # A prompt ends no line. It is searched, but held back, since a progress bar may still redraw it.
            rest = await output.text(split, size, is_last=False)
            answer = self._answer(lines, rest)
            wake_at = min(began + self.seconds, self._silence_at(began, last_change, bool(answer.strip())))
            found = found or bool(self.until and self.until in answer)
            if ending := self._ending(found, ended, now >= wake_at, now - began):
                yield piece(job, lines + rest, size, *ending)
                return
            if split > position:
                yield piece(job, lines, position := split)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if wake_at == math.inf else wake_at - time.monotonic()):
                    await changed.wait()
                    if job.ended is None:
                        await asyncio.sleep(_GATHER_SECONDS)

    def watch(self, data: bytes) -> None:
        """Sees output as it comes, so that a flood cannot push the text out before it is searched."""
        if self.until and not self.echo and not self._found:
            wanted, self._raw = self.until.encode(errors="surrogateescape"), self._raw + data
            self._found, self._raw = wanted in self._raw, self._raw[-len(wanted) :]

    def _answer(self, lines: str, rest: str) -> str:
        """What there is to search: the new text, after a little of the old, without the echo."""
        self._seen += lines
        text = self._seen + rest
        if self.echo:
            # Only as a whole word that ends a line. A prompt may not echo "y", and then say "Ready".
            echo = re.search(rf"(?<!\w){re.escape(self.echo)} *$", text[: 2 * _ECHO_SEARCHED], re.MULTILINE)
            if echo and echo.end() < len(self._seen):
                self._seen, self.echo = self._seen[: echo.start()] + self._seen[echo.end() :], ""
            if echo:
                text = text[: echo.start()] + text[echo.end() :]
            elif self.echo.startswith(text):
                text = ""
        if not self.echo or len(self._seen) > 2 * _ECHO_SEARCHED:
            self._seen, self.echo = self._seen[-len(self.until or "") - _ECHO_SEARCHED :], ""
        return text

    def _silence_at(self, began: float, last_change: float, has_answered: bool) -> float:
        if self.typed_at is None or self.until:
            return math.inf
        quiet = _SILENCE_SECONDS if has_answered else _FIRST_ANSWER_SECONDS
        return min(last_change + quiet, began + _LONGEST_ANSWER_SECONDS)

    def _ending(self, found: bool, ended: bool, is_late: bool, waited: float) -> tuple[int, str] | None:
        """The status and the complaint, once there is nothing more to wait for."""
        job, until, is_late = self.job, self.until, is_late or self.call_is_over()
        if found:
            return 0, ""
        if self.typed_at is not None and not until:
            return (0, "") if ended or is_late else None
        if ended:
            status = _LOST if job.exit_code is None else job.exit_code
            complaint = f"job: job {job.number} ended before it printed that text\n" if until else ""
            return status or int(self.typed_at is not None), complaint
        if not is_late:
            return None
        missing = ", and that text is not in its new output" if until else ""
        return (
            OUT_OF_TIME,
            f"job: stopped waiting after {waited:.1f} s; job {job.number} is still running{missing}\n",
        )


def piece(job: JobRecord, text: str, end: int, status: int | None = None, complaint: str = "") -> Reply:
    """Output up to byte `end`, which counts as read once `job` has it."""
    output = job.output
    output.offered_to = max(output.offered_to, end)
    if complaint and text and not text.endswith("\n"):
        complaint = f"\n{complaint}"
    return Reply(text, status, complaint, lambda: output.mark_read(end))
