"""The connection to the client: its two streams, the bound on its waiting requests, and its questions.

Each stream has a thread of its own, so that a slow client never holds up the event loop.
"""

import asyncio
import contextlib
import json
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import BinaryIO

from bashward.integrations._lines import BadLine, decoded, lines_of
from bashward.integrations._serve import protocol
from bashward.integrations._serve.protocol import Json, Options
from bashward.session.approval import Approval, ApprovalRequest

MAX_WAITING_BYTES = 64 << 20
MAX_UNREAD_BYTES = 16 << 20
_LEAST_SIZE = 1 << 10


@dataclass(slots=True, eq=False)
class Request:
    message: object
    """The decoded line, or a BadLine."""
    size: int
    options: Options
    fault: str = ""
    """If set, the request is answered with this error."""
    interrupted: bool = False

    @property
    def session(self) -> str | None:
        name = self.message.get("session") if isinstance(self.message, dict) else None
        return name if isinstance(name, str) else None


async def read_requests(source: BinaryIO, take: Callable[[object, int], Awaitable[None]]) -> None:
    """Await `take(message, size)` for each line, until the input ends. An unreadable line is a BadLine."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    async def take_unless_ended(message: object, size: int) -> None:
        if ended.is_set():
            raise asyncio.CancelledError
        await take(message, size)

    def read() -> None:
        # The loop may have ended first, after a signal.
        with contextlib.suppress(RuntimeError, CancelledError):
            try:
                for line in lines_of(source):
                    try:
                        message, size = decoded(line), len(line or b"")
                    except BadLine as fault:
                        # A copy, since the original's traceback holds the line.
                        message, size = BadLine(str(fault)), 0
                    asyncio.run_coroutine_threadsafe(take_unless_ended(message, size), loop).result()
            finally:
                loop.call_soon_threadsafe(ended.set)

    threading.Thread(target=read, name="bashward-input", daemon=True).start()
    try:
        await ended.wait()
    finally:
        ended.set()


class Outbox:
    """Writes lines to `descriptor` in the order given. `on_failure` is called if that fails."""

    def __init__(self, descriptor: int, on_failure: Callable[[OSError], object]) -> None:
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._unread = 0
        self._written = asyncio.Event()
        arguments = descriptor, on_failure, asyncio.get_running_loop()
        threading.Thread(target=self._write, args=arguments, name="bashward-output", daemon=True).start()

    @property
    def is_full(self) -> bool:
        return self._unread > MAX_UNREAD_BYTES

    def send(self, line: Json) -> None:
        data = f"{json.dumps(line)}\n".encode()
        self._unread += len(data)
        self._lines.put(data)

    async def drain(self, left: int = MAX_UNREAD_BYTES) -> None:
        """Wait until no more than `left` bytes are still to be written."""
        while self._unread > left:
            self._written.clear()
            await self._written.wait()

    def _write(
        self, descriptor: int, on_failure: Callable[[OSError], object], loop: asyncio.AbstractEventLoop
    ) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            try:
                while rest := memoryview(data := self._lines.get()):
                    while rest:
                        rest = rest[os.write(descriptor, rest) :]
                    loop.call_soon_threadsafe(self._count_written, len(data))
            except OSError as error:
                loop.call_soon_threadsafe(on_failure, error)

    def _count_written(self, size: int) -> None:
        self._unread -= size
        self._written.set()


class Client:
    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self._waiting_bytes = 0
        self._taken = asyncio.Event()
        self._ended = False
        self._asked = 0
        self._questions: dict[int, asyncio.Future[Approval]] = {}

    def tell(self, request: Request, line: Json) -> None:
        """Send a line, with the name of the session that `request` went to."""
        self.outbox.send(line if request.session is None else {**line, "session": request.session})

    def count_waiting(self, request: Request) -> None:
        self._waiting_bytes += max(request.size, _LEAST_SIZE)
        self._refuse_unanswerable()

    def count_taken(self, request: Request) -> None:
        self._waiting_bytes -= max(request.size, _LEAST_SIZE)
        self._taken.set()

    async def wait_for_room(self) -> None:
        while self._waiting_bytes > MAX_WAITING_BYTES:
            self._taken.clear()
            await self._taken.wait()

    def end_input(self) -> None:
        self._ended = True
        self._refuse_unanswerable()

    async def ask(self, request: Request, question: ApprovalRequest) -> Approval:
        """Put a question about `request`, and wait for the answer."""
        self._asked = number = self._asked + 1
        answer = self._questions[number] = asyncio.Future[Approval]()
        self.tell(request, {"type": "approval_request", **protocol.question(question), "id": number})
        self._refuse_unanswerable()
        try:
            return await answer
        finally:
            if self._questions.pop(number, None):
                self.tell(request, {"type": "approval_withdrawn", "id": number})

    def take_approval(self, message: Json) -> None:
        number = message.get("id")
        if type(number) is not int or not 0 < number <= self._asked:
            raise BadLine("an approval needs the id of an approval_request")
        # No error for a late answer: the client may have sent it before it read the withdrawal.
        if (answer := self._questions.get(number)) and not answer.done():
            self._questions.pop(number).set_result(protocol.approval_of(message))

    def _refuse_unanswerable(self) -> None:
        """Refuse the open questions if the client's input has ended, or is not being read."""
        if self._ended:
            reason = "the client closed its input without an answer"
        elif self._waiting_bytes > MAX_WAITING_BYTES:
            reason = "too many requests were sent ahead of the answer"
        else:
            return
        for answer in self._questions.values():
            if not answer.done():
                answer.set_result(Approval(False, reason, by="bashward"))
