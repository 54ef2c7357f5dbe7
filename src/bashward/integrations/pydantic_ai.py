"""Bash, the editor and the searches as a toolset for Pydantic AI."""

import base64
from datetime import UTC, datetime
from functools import partial
from typing import Any

from bashward.integrations._extras import needs_extra
from bashward.integrations._toolkit import NO_ANSWER, SHELL_GONE, Toolkit
from bashward.session.approval import Approval, ApprovalRequest, ask_later
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.result import Result, model_content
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
        self._toolkit = Toolkit(bash)
        self._made_at = datetime.now(UTC)
        self._deferred: list[str | None] = []
        """The calls that were put off since the open question was last asked, beginning with its own."""
        tools = [self._tool(definition) for definition in self._toolkit.definitions]
        super().__init__(tools, id=id, instructions=bash.system_prompt())

    def _tool(self, definition: dict[str, Any]) -> Tool[Any]:
        name, description, schema = (definition[key] for key in ("name", "description", "input_schema"))
        return Tool.from_schema(partial(self._call, name), name, description, schema, True, sequential=True)

    async def _call(self, name: str, context: RunContext[Any], /, **input: Any) -> Any:
        result = await self._execute(name, input, context)
        if request := result.request:
            is_own = request.call_id == context.tool_call_id
            self._deferred = [*([] if is_own else self._deferred), context.tool_call_id]
            raise ApprovalRequired(_as_shown(request) if is_own else {"waits_for": request.call_id})
        if result.is_error:
            raise ToolFailed(result.content)
        if isinstance(blocks := model_content(result), str):
            return blocks
        sources = (block["source"] for block in blocks if block["type"] == "image")
        images = (
            BinaryContent(base64.b64decode(each["data"]), media_type=each["media_type"]) for each in sources
        )
        return [result.content, *images]

    async def _execute(self, name: str, input: dict[str, Any], context: RunContext[Any]) -> Result:
        toolkit, call_id = self._toolkit, context.tool_call_id
        session = toolkit.runner.session
        turn = next((each for each in reversed(context.messages) if isinstance(each, ModelResponse)), None)
        if turn and turn.finish_reason in ("length", "content_filter"):
            reason = f"the reply was cut off ({turn.finish_reason}), so this call may be incomplete"
            return await toolkit.reject(name, input, call_id, reason)
        request = await toolkit.pending()
        is_unknown = turn and turn.timestamp < self._made_at and not session.ledger.is_on
        if context.tool_call_approved and toolkit.runner.approver is ask_later and is_unknown:
            return await toolkit.reject(name, input, call_id, SHELL_GONE)
        if request is None:
            return await toolkit.execute(name, input, call_id)

        is_own = request.call_id == call_id and toolkit.knows(name, input, call_id)
        if is_own and context.tool_call_approved:
            return await toolkit.resolve(request, Approval(True, by="Pydantic AI"))
        # A toolset is not told of a no. It shows in that the calls after it come, or come again.
        is_in_turn = turn and any(call.tool_call_id == request.call_id for call in turn.tool_calls)
        is_just_asked = (
            is_in_turn and self._deferred[:1] == [request.call_id] and call_id not in self._deferred
        )
        if not (is_own or is_just_asked):
            await toolkit.resolve(request, NO_ANSWER)
        return await toolkit.execute(name, input, call_id)


def _as_shown(request: ApprovalRequest) -> dict[str, str]:
    return {"command": request.command, "directory": request.directory, "reason": request.decision.reason}
