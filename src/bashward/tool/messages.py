"""The answers to the calls of one message. If a question halts it, it goes on later and repeats no call."""

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from bashward.errors import BashwardWarning
from bashward.session import blocks
from bashward.session.approval import ApprovalPending, ApprovalRequest
from bashward.session.blocks import ToolUse
from bashward.session.call import Call
from bashward.session.journal import JournalError
from bashward.session.ledger import Entry
from bashward.session.session import Session
from bashward.tool.result import BlocksResult, Result, Status, not_run, tool_result

Answer = Result | dict[str, Any]
"""From one of our tools, or the `tool_result` block for what one of the application's gave."""


def as_answer(use: ToolUse, value: object) -> Answer:
    return value if isinstance(value, Result) else blocks.other_result(use, value)


class Answers:
    """`add` is for the caller. The coroutines are for the session's loop, which owns the ledger."""

    def __init__(self, session: Session) -> None:
        self.blocks: list[Any] = []
        self._session = session
        self._answered: list[tuple[ToolUse, Answer]] = []
        self._was_on = session.ledger.is_on
        self._other: ToolUse | None = None
        """The call of one of the application's tools that is under way, or has led to the question."""
        self._request: ApprovalRequest | None = None

    def add(self, use: ToolUse, answer: Answer) -> bool:
        """False if the call waits for approval. Then `raise_pending` must follow."""
        if isinstance(answer, Result) and answer.request:
            self._request = answer.request
            return False
        self._answered.append((use, answer))
        if isinstance(answer, Result):
            answer = tool_result(use.id, answer, text_only=use.from_code)
        self.blocks.append(answer)
        return True

    async def raise_pending(self, call: Call) -> NoReturn:
        assert self._request
        # A ledger that this question has turned on knows nothing of the calls before it.
        for use, answer in () if self._was_on else self._answered:
            self._record(use, answer)
        raise ApprovalPending(self._request)

    async def begin_other(self, call: Call, use: ToolUse, function: Callable[..., object]) -> Result | None:
        """The answer to a call of one of the application's tools, if that must not run now."""
        session, self._other = self._session, None
        if blocks.takes_call_id(function):
            return None
        if session.name and not session.started:
            await session.in_turn(call, lambda: session.start(call))
        entry = self._entry(use)
        if known := session.ledger.recall(entry, may_ask=False):
            return known
        try:
            if entry.key:
                session.ledger.begin(entry, {})
        except JournalError as error:
            return not_run(Status.REFUSED, f"not run: {error}")
        self._other = use
        return None

    async def finish_other(self, answer: Answer) -> None:
        if self._other:
            self._record(self._other, answer)

    def _record(self, use: ToolUse, answer: Answer) -> None:
        ledger, entry = self._session.ledger, self._entry(use)
        try:
            if isinstance(answer, Result) and answer.request:
                ledger.link(entry, answer.request)
            elif entry.key:
                ledger.finish(entry, answer if isinstance(answer, Result) else _as_result(answer), {})
        except JournalError as error:
            warnings.warn(str(error), BashwardWarning, stacklevel=1)

    def _entry(self, use: ToolUse) -> Entry:
        return self._session.ledger.enter(use.id, use.input)


def _as_result(block: dict[str, Any]) -> Result:
    content, is_error = block["content"], block["is_error"]
    if isinstance(content, str):
        return Result(content=content, is_error=is_error, status=Status.EXITED)
    text = "\n".join(part.get("text", f"[{part['type']}]") for part in content)
    return BlocksResult(content=text, blocks=content, is_error=is_error, status=Status.EXITED)
