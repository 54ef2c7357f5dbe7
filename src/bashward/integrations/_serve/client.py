"""What all of a client's sessions share: its output, the bound on its waiting requests, and its questions."""

import asyncio
from dataclasses import dataclass

from bashward.integrations._lines import BadLine
from bashward.integrations._serve import protocol
from bashward.integrations._serve.protocol import Json, Options
from bashward.integrations._serve.streams import Outbox
from bashward.session.approval import Approval, ApprovalRequest

MAX_WAITING_BYTES = 64 << 20
_LEAST_SIZE = 1 << 10


@dataclass(slots=True, eq=False)
class Request:
    message: object
    """A BadLine if it could not be read."""
    size: int
    options: Options
    fault: str = ""
    """Why it gets an error in place of an answer."""
    interrupted: bool = False

    @property
    def session(self) -> str | None:
        name = self.message.get("session") if isinstance(self.message, dict) else None
        return name if isinstance(name, str) else None


class Client:
    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self._waiting_bytes = 0
        self._taken = asyncio.Event()
        self._ended = False
        self._asked = 0
        self._questions: dict[int, asyncio.Future[Approval]] = {}

    def tell(self, request: Request, line: Json) -> None:
        """Send a line that comes of `request`."""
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
        # One that comes late may have crossed the withdrawal of its question.
        if (answer := self._questions.get(number)) and not answer.done():
            self._questions.pop(number).set_result(protocol.approval_of(message))

    def _refuse_unanswerable(self) -> None:
        """While no line is read, no answer can come."""
        if self._ended:
            reason = "the client closed its input without an answer"
        elif self._waiting_bytes > MAX_WAITING_BYTES:
            reason = "too many requests were sent ahead of the answer"
        else:
            return
        for answer in self._questions.values():
            if not answer.done():
                answer.set_result(Approval(False, reason, by="bashward"))
