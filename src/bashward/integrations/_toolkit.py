"""Bash, the editor and the searches, for a framework that awaits its tools."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

from bashward.editor.operation import EditorOperation
from bashward.errors import BashwardError
from bashward.integrations._file_tools import SEARCHES, editor_input
from bashward.session.approval import Approval, ApprovalRequest, ask_later
from bashward.session.call import Call
from bashward.session.operation import Operation
from bashward.session.path import answer, ask_ahead
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import runner_of
from bashward.tool.bash.operation import BashOperation
from bashward.tool.editor import AsyncTextEditorTool, TextEditorTool
from bashward.tool.result import Result, Status
from bashward.tool.sync_tool import BashTool

_T = TypeVar("_T")

NO_ANSWER = Approval(False, "the conversation went on without a yes", by="bashward")
SHELL_GONE = "it was asked about in a shell that is gone, with its directory and variables"


class Toolkit:
    """Takes a tool of either kind. One that blocks is used from a thread."""

    def __init__(self, bash: BashTool | AsyncBashTool) -> None:
        if not isinstance(bash, BashTool | AsyncBashTool):
            raise BashwardError(f"expected a BashTool or an AsyncBashTool, not {bash!r:.80}")
        self.bash: Any = bash
        self.runner: Any = runner_of(bash)  # type: ignore[misc]
        editor = TextEditorTool(bash) if isinstance(bash, BashTool) else AsyncTextEditorTool(bash)
        self.definitions = [*(tool.to_dict(explicit_schema=True) for tool in (bash, editor)), *SEARCHES]

    async def execute(
        self, name: str, input: Mapping[str, Any], call_id: str | None, *, put_off: bool = False
    ) -> Result:
        """With `put_off`, a question makes the call `pending`, whatever the tool's approver is."""

        async def work(call: Call) -> Result:
            call.approver = ask_later if put_off else call.approver
            return await answer(self._operation(name, input, call))

        return await self._perform(work, call_id)

    async def ask_ahead(self, name: str, input: Mapping[str, Any], call_id: str) -> ApprovalRequest | None:
        return await self._perform(lambda call: ask_ahead(self._operation(name, input, call)), call_id)

    async def reject(self, name: str, input: Mapping[str, Any], call_id: str | None, reason: str) -> Result:
        return await self._perform(
            lambda call: self._operation(name, input, call).reject(Status.REFUSED, reason, input), call_id
        )

    def knows(self, name: str, input: Mapping[str, Any], call_id: str | None) -> bool:
        """Whether the call has come before, with this input."""
        return bool(self.runner.session.ledger.knows(call_id or "", _given(name, input)))

    async def pending(self) -> ApprovalRequest | None:
        return await self._use(self.bash.pending)  # type: ignore[no-any-return]

    async def resolve(self, request: ApprovalRequest, approval: Approval) -> Result:
        return await self._use(self.bash.resolve, request.id, approval)  # type: ignore[no-any-return]

    def _operation(self, name: str, input: Mapping[str, Any], call: Call) -> Operation[Result]:
        if name == self.bash.name:
            return BashOperation(self.runner.session, call, input)
        return EditorOperation(self.runner.session, call, _given(name, input))  # type: ignore[return-value]

    async def _perform(self, work: Callable[[Call], Coroutine[Any, Any, _T]], call_id: str | None) -> _T:
        return await self._use(self.runner.perform, work, call_id)  # type: ignore[no-any-return]

    async def _use(self, method: Callable[..., Any], *arguments: object) -> Any:
        if isinstance(self.bash, AsyncBashTool):
            return await method(*arguments)
        try:
            return await asyncio.to_thread(method, *arguments)
        except asyncio.CancelledError:
            self.bash.interrupt()
            raise


def _given(name: str, input: Mapping[str, Any]) -> Mapping[str, Any]:
    return editor_input(name, input) if any(name == search["name"] for search in SEARCHES) else input
