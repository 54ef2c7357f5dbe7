"""Bash, the editor and the searches as a toolset for Pydantic AI."""

import base64
from datetime import UTC, datetime
from functools import partial
from typing import Any

from bashward.integrations._calls import SHELL_GONE, ToolCall, as_shown, perform_async, tool_definitions
from bashward.integrations._extras import needs_extra
from bashward.integrations._file_tools import media_of
from bashward.session.approval import Approval, ApprovalRequest, ask_later
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import runner_of
from bashward.tool.result import Result
from bashward.tool.sync_tool import BashTool

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, FunctionToolset, ModelResponse, RunContext, Tool
    from pydantic_ai.exceptions import ToolFailed

__all__ = ["BashToolset"]


class BashToolset(FunctionToolset[Any]):
    """For an agent's `toolsets=`. All its runs share the shell, and closing `bash` stays your job.

    With the approver `ask_later`, a question ends the run with `DeferredToolRequests`.
    """

    def __init__(self, bash: BashTool | AsyncBashTool, *, id: str | None = None) -> None:
        self._bash = bash
        self._made_at = datetime.now(UTC)
        tools = [self._tool(definition) for definition in tool_definitions(bash)]
        super().__init__(tools, id=id, instructions=bash.system_prompt())

    def _tool(self, definition: dict[str, Any]) -> Tool[Any]:
        name, description, schema = (definition[key] for key in ("name", "description", "input_schema"))
        return Tool.from_schema(partial(self._call, name), name, description, schema, True, sequential=True)

    async def _call(self, name: str, context: RunContext[Any], /, **input: Any) -> Any:
        result = await perform_async(
            self._bash, partial(self._answer, context), name, input, context.tool_call_id
        )
        if request := result.request:
            is_own = request.call_id == context.tool_call_id
            raise ApprovalRequired(as_shown(request) if is_own else {"waits_for": request.call_id})
        if result.is_error:
            raise ToolFailed(result.content)
        images = [BinaryContent(base64.b64decode(data), media_type=kind) for data, kind in media_of(result)]
        return [result.content, *images] if images else result.content

    async def _answer(self, context: RunContext[Any], call: ToolCall) -> Result:
        turn = next((each for each in reversed(context.messages) if isinstance(each, ModelResponse)), None)
        if turn and turn.finish_reason in ("length", "content_filter"):
            return await call.refuse(
                f"the reply was cut off ({turn.finish_reason}), so this call may be incomplete"
            )
        asked = await call.open_question()
        is_lost = turn and turn.timestamp < self._made_at and not call.session.ledger.is_on
        if context.tool_call_approved and is_lost and runner_of(self._bash).approver is ask_later:
            return await call.refuse(f"it was asked about {SHELL_GONE}")
        is_approved = asked and call.owns(asked) and _is_approved(context, turn, call.run_that_asked(asked))

        async def answer_to(request: ApprovalRequest) -> Approval | None:
            if not (asked and is_approved):
                return None
            # Asking again would add nothing to the messages, so a repeat of the old yes would pass for a new.
            if request.id != asked.id:
                return Approval(False, "the shell has changed since the call was approved", by="bashward")
            return Approval(True, by="Pydantic AI")

        return await call.answer(context.run_id, answer_to)


def _is_approved(context: RunContext[Any], turn: Any, run_that_asked: str | None) -> bool:
    """Whether the application approved the call after seeing its question.

    It also approves the calls that only wait for an earlier one. If it sends those answers twice, as after a
    crash, such a call may have a question of its own by then.
    """
    if not (context.tool_call_approved and turn):
        return False
    requests = (message for message in context.messages if not isinstance(message, ModelResponse))
    answered = {getattr(part, "tool_call_id", None) for message in requests for part in message.parts}
    first = next((part.tool_call_id for part in turn.tool_calls if part.tool_call_id not in answered), None)
    runs = {message.run_id for message in context.messages} - {None}
    return first == context.tool_call_id or run_that_asked in runs
