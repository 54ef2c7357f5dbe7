"""`audit.full_output`: all that commands print goes to the audit log, redacted, while they run."""

import asyncio
import contextlib
from collections.abc import Callable

from bashward.audit import AuditLog
from bashward.config.audit import AuditConfig
from bashward.errors import BashwardError
from bashward.host.threads import compute
from bashward.output import Capture, LiveText, Redactor
from bashward.session.call import Call
from bashward.session.gate import scanner_ready

_PIECE = 256 << 10
_GATHER_SECONDS = 0.5
"""How long output waits for more, so that a command which prints line by line gets few records."""
_RESULT_SECONDS = 0.25
"""How long a result waits for its output's records, which otherwise follow it in the log."""


class OutputLog:
    """Does nothing unless `audit.full_output` is set."""

    def __init__(
        self, config: AuditConfig, log: AuditLog, redactor: Redactor, notify: Callable[[str], None]
    ) -> None:
        self.limit = config.full_output_limit if config.full_output else 0
        self.log = log
        self.redactor = redactor
        self.notify = notify
        self.unfinished: set[_Stream] = set()
        self._streams: dict[Capture, _Stream] = {}

    def follow(self, capture: Capture, *, of_call: bool) -> None:
        """It is for the call that the log was last told of, or else for what jobs print."""
        if self.limit:
            stream = self._streams[capture] = _Stream(self, self.log.latest_call if of_call else None)
            capture.tap = stream.feed

    async def finish(self, capture: Capture) -> None:
        if stream := self._streams.pop(capture, None):
            await stream.end(_RESULT_SECONDS)

    async def make_room(self, call: Call) -> None:
        """Before a call, so that the memory of unwritten output has a bound. Raises Interrupted."""
        while self.unfinished and sum(len(stream.backlog) for stream in self.unfinished) > self.limit:
            await call.wait(lambda: asyncio.sleep(_RESULT_SECONDS))

    async def close(self) -> None:
        for stream in list(self.unfinished):
            await stream.end(None)


class _Stream:
    """One command's output. Feeding it only stores, so the reading of the pipe never waits."""

    def __init__(self, owner: OutputLog, call: int | None) -> None:
        self.backlog = bytearray()
        self._owner = owner
        self._call = call
        self._text = LiveText(owner.redactor, lambda text: None)
        self._size = 0
        self._ended = asyncio.Event()
        self._finished = False
        self._writing: asyncio.Task[None] | None = None

    def feed(self, data: bytes) -> None:
        if self._finished or self._ended.is_set():
            return
        self.backlog += data[: max(self._owner.limit - self._size, 0)]
        self._size += len(data)
        if self.backlog:
            self._owner.unfinished.add(self)
            self._resume()

    async def end(self, seconds: float | None) -> None:
        """Wait that long at most for the rest to be written."""
        self._ended.set()
        # Twice, since a loop that ends cancels the task that was writing.
        for _ in range(2):
            self._resume()
            if self._writing:
                await asyncio.wait([self._writing], timeout=seconds)
            if not (self._writing and self._writing.cancelled()):
                return

    def _resume(self) -> None:
        if self._size and not self._finished and (self._writing is None or self._writing.done()):
            self._writing = asyncio.create_task(self._write_backlog())

    async def _write_backlog(self) -> None:
        try:
            await scanner_ready()
            while self.backlog:
                if len(self.backlog) < _PIECE:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_GATHER_SECONDS):
                            await self._ended.wait()
                await self._write(bytes(self.backlog[:_PIECE]))
            if not self._ended.is_set():
                return
            # At the limit, what the redactor holds back could be the start of a secret, and is left out too.
            if (excess := self._size - self._owner.limit) > 0:
                self._owner.log.output(call=self._call, text="", left_out=excess)
            else:
                await self._write(None)
        except BashwardError as error:
            self._owner.notify(f"output is missing from the audit log: {error}")
        self._finished = True
        self.backlog.clear()
        self._owner.unfinished.discard(self)

    async def _write(self, piece: bytes | None) -> None:
        def work() -> tuple[LiveText, str]:
            texts: list[str] = []
            stream = self._text.branch(texts.append)
            if piece is None:
                stream.finish()
            else:
                stream.feed(piece)
            return stream, "".join(texts)

        self._text, text = await compute(work, len(piece or b""))
        del self.backlog[: len(piece or b"")]
        if text:
            self._owner.log.output(call=self._call, text=text)
