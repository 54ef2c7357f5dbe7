"""A framework's tool call on its way through a bash tool, with the question that may hold it up."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

from bashward.editor.operation import EditorOperation
from bashward.errors import BashwardError
from bashward.integrations._file_tools import SEARCHES, editor_input
from bashward.session.approval import Approval, ApprovalRequest
from bashward.session.call import Call
from bashward.session.journal import JournalError
from bashward.session.ledger import waiting
from bashward.session.operation import Operation
from bashward.session.path import answer
from bashward.session.session import Session
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import BashToolBase, runner_of
from bashward.tool.bash.operation import BashOperation
from bashward.tool.editor import AsyncTextEditorTool, TextEditorTool
from bashward.tool.result import Result, Status
from bashward.tool.sync_tool import BashTool

_T = TypeVar("_T")
Work = Callable[["ToolCall"], Awaitable[_T]]

SHELL_GONE = "in a shell that is gone, with its directory and variables"
_NO_ANSWER = Approval(False, "the conversation went on without an answer", by="bashward")
_ASKED_IN = "asked in"
_caller_left: ContextVar[Future[None]] = ContextVar("caller_left")


class ToolCall:
    """Use it only in the work that `perform` runs, which is on the session's event loop."""

    def __init__(
        self, bash: BashToolBase[Any], call: Call, name: str, input: Any, options: dict[str, Any]
    ) -> None:
        self.call, self.id = call, call.id
        self.session: Session = runner_of(bash).session
        self.is_command = name == bash.name
        is_search = any(name == search["name"] for search in SEARCHES)
        self._input = editor_input(name, input) if is_search else input
        self._bash, self._options = bash, options

    def operation(self) -> Operation[Result]:
        kind: Callable[..., Operation[Any]] = BashOperation if self.is_command else EditorOperation
        return kind(self.session, self.call, self._input, **self._options)

    async def refuse(self, reason: str) -> Result:
        return await self.operation().reject(Status.REFUSED, reason, self._input)

    async def open_question(self) -> ApprovalRequest | None:
        """Also opens a named session, so await it before reading `is_known`."""
        return await self._bash._pending(self.call)

    @property
    def is_known(self) -> bool:
        """Whether the session has had this call before, with this input."""
        return self.session.ledger.knows(self.id or "", self._input)

    def owns(self, request: ApprovalRequest) -> bool:
        return request.call_id == self.id and (self.id is None or self.is_known)

    def run_that_asked(self, request: ApprovalRequest) -> str | None:
        question, run = self.session.journal.get(_ASKED_IN, (None, None))
        return str(run) if run and question == request.id else None

    def note_asked(self, request: ApprovalRequest, run: str | None) -> None:
        # If the note is lost, another call takes the question for abandoned and refuses it, which is safe.
        with contextlib.suppress(JournalError):
            self.session.journal.write({_ASKED_IN: [request.id, run]})

    async def answer(
        self, run: str, answer_to: Callable[[ApprovalRequest], Awaitable[Approval | None]]
    ) -> Result:
        """Make the call, and resolve each question in its way for which `answer_to` has an answer.

        The result is `pending` if the call's own question is open, or another that was asked in the same
        `run` of the framework. No framework tells us that a question was abandoned, so one from any other
        run is refused.
        """
        request = await self.open_question()
        result = waiting(request) if request and self.owns(request) else await answer(self.operation())
        while request := result.request:
            is_own = self.owns(request)
            if (approval := await answer_to(request)) is None and is_own:
                self.note_asked(request, run)
            if approval is None and self.run_that_asked(request) == run:
                break
            result = await self._bash._resolve(self.call, request.id, approval or _NO_ANSWER)
            if not is_own:
                self.call.id, self.call.approval_wait, self.call.judged = self.id, 0, {}
                result = await answer(self.operation())
        return result


def perform(
    bash: BashToolBase[Any], work: Work[Any], name: str, input: object, call_id: str | None, **options: Any
) -> Any:
    """The value of `work` for a call of the tool `name`. Awaitable if `bash` is async."""

    async def on_loop(call: Call) -> Any:
        if left := _caller_left.get(None):
            loop = asyncio.get_running_loop()
            left.add_done_callback(lambda _: loop.call_soon_threadsafe(call.abandon))
            if left.done():
                call.abandon()
        return await work(ToolCall(bash, call, name, input, options))

    return runner_of(bash).perform(on_loop, call_id)


async def perform_async(
    bash: BashTool | AsyncBashTool, work: Work[_T], name: str, input: object, call_id: str | None
) -> _T:
    arguments = bash, work, name, input, call_id
    value: _T = await (in_thread(perform, *arguments) if isinstance(bash, BashTool) else perform(*arguments))
    return value


async def in_thread(function: Callable[..., _T], /, *arguments: Any, **options: Any) -> _T:
    """Await blocking code. Cancelling ends what that code `perform`s, and no other caller's command."""
    token = _caller_left.set(left := Future[None]())
    try:
        return await asyncio.to_thread(function, *arguments, **options)
    except asyncio.CancelledError:
        left.set_result(None)
        raise
    finally:
        _caller_left.reset(token)


def as_shown(request: ApprovalRequest) -> dict[str, str]:
    """What a framework passes on to the person who decides."""
    return {"command": request.command, "directory": request.directory, "reason": request.decision.reason}


def tool_definitions(bash: BashTool | AsyncBashTool) -> list[dict[str, Any]]:
    """Of bash, the editor and the searches, each with a JSON Schema."""
    if not isinstance(bash, BashTool | AsyncBashTool):
        raise BashwardError(f"expected a BashTool or an AsyncBashTool, not {bash!r:.80}")
    editor = TextEditorTool(bash) if isinstance(bash, BashTool) else AsyncTextEditorTool(bash)
    return [*(tool.to_dict(explicit_schema=True) for tool in (bash, editor)), *SEARCHES]
