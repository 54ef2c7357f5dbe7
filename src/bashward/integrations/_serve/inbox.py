"""Reading the client's lines on a thread, so that approvals and interrupts overtake waiting requests."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from bashward.integrations._lines import BadLine, decoded, lines_of
from bashward.integrations._serve import protocol
from bashward.integrations._serve.protocol import Json
from bashward.session.approval import Approval

MAX_WAITING_BYTES = 64 << 20
MOST_AT_ONCE = 32
"""Further processes wait for their turn."""
_LEAST_SIZE = 1 << 10
_REPEAT_SECONDS = 0.02


@dataclass(slots=True)
class Request:
    message: object
    """A BadLine if it could not be read."""
    size: int = _LEAST_SIZE
    interrupted: bool = False


class Inbox:
    """`read` and each `answer_at_once` get a thread of their own. All else runs on the one that answers."""

    def __init__(self, interrupt: Callable[[], None], answer_at_once: Callable[[Request], None]) -> None:
        self._interrupt = interrupt
        self._answer_at_once = answer_at_once
        self._overtaking = 0
        self._changed = threading.Condition()
        self._waiting: deque[Request] = deque()
        self._waiting_bytes = 0
        self._current: Request | None = None
        self._ended = False
        self._asked = 0
        self._approval: Approval | None = None

    def read(self, stream: BinaryIO) -> None:
        try:
            for line in lines_of(stream):
                with self._changed:
                    try:
                        self._take(decoded(line), len(line or b""))
                    except BadLine as fault:
                        # A copy, since the original's traceback holds the line.
                        self._queue(Request(BadLine(str(fault))))
                    self._changed.wait_for(lambda: not self._is_full)
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def answers(self, answer: Callable[[Request], Json]) -> Iterator[Json]:
        """To each request in order, until the input has ended."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or (self._ended and not self._overtaking))
                if not self._waiting:
                    return
                request = self._current = self._waiting.popleft()
                self._waiting_bytes -= request.size
                self._changed.notify_all()
            try:
                answered = answer(request)
            finally:
                with self._changed:
                    self._current = None
                    self._changed.notify_all()
            yield answered

    def ask(self, send: Callable[[int], None], withdraw: Callable[[int], None]) -> Approval:
        """`send` puts a question of that number to the client, and `withdraw` says that it is over."""
        with self._changed:
            self._asked, self._approval = self._asked + 1, None
        send(self._asked)
        with self._changed:
            self._changed.wait_for(lambda: self._approval or self._why_no_answer())
            if self._approval:
                return self._approval
            refusal = self._approval = Approval(False, self._why_no_answer(), by="bashward")
        withdraw(self._asked)
        return refusal

    @property
    def _is_full(self) -> bool:
        return self._waiting_bytes > MAX_WAITING_BYTES

    def _why_no_answer(self) -> str:
        if self._current and self._current.interrupted:
            return "the call was interrupted"
        if self._is_full:
            return "too many requests were sent ahead of the answer"
        return "the client closed its input without an answer" if self._ended else ""

    def _take(self, message: object, size: int) -> None:
        kind = protocol.kind_of(message)
        if isinstance(message, dict) and kind == "approval":
            self._settle(message)
        elif isinstance(message, dict) and kind == "interrupt":
            self._interrupt_calls(protocol.fields_of(message).get("tool_use_id"))
        elif protocol.overtakes(message) and self._overtaking < MOST_AT_ONCE:
            self._overtaking += 1
            threading.Thread(target=self._overtake, args=[Request(message)], daemon=True).start()
        else:
            self._queue(Request(message, max(size, _LEAST_SIZE)))

    def _overtake(self, request: Request) -> None:
        try:
            # The other thread finds a client that has gone, and ends the server.
            with contextlib.suppress(BrokenPipeError):
                self._answer_at_once(request)
        finally:
            with self._changed:
                self._overtaking -= 1
                self._changed.notify_all()

    def _queue(self, request: Request) -> None:
        self._waiting.append(request)
        self._waiting_bytes += request.size
        self._changed.notify_all()

    def _settle(self, message: Json) -> None:
        number = message.get("id")
        if type(number) is not int or not 0 < number <= self._asked:
            raise BadLine("an approval needs the id of an approval_request")
        # One that comes late may have crossed the withdrawal of its question.
        if number == self._asked and not self._approval:
            self._approval = protocol.approval_of(message)
            self._changed.notify_all()

    def _interrupt_calls(self, call_id: str | None) -> None:
        def is_meant(request: Request) -> bool:
            message = request.message
            if not isinstance(message, dict) or protocol.kind_of(message):
                return False
            return call_id in (None, message.get("id"))

        for request in filter(is_meant, self._waiting):
            request.interrupted = True
        if (running := self._current) and is_meant(running):
            running.interrupted = True
            # Again and again, since it may not have reached the tool yet. The lock keeps the next one safe.
            while self._current is running:
                self._interrupt()
                self._changed.notify_all()
                self._changed.wait(_REPEAT_SECONDS)
