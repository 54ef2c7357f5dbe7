"""Bash and the editor for LangChain's `create_agent`.

LangChain starts all the calls of a turn at once. Here each call but the first steps aside, and the graph is
sent back for the rest. Nothing waits on a lock, so the order also holds across a pause and its checkpoint.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired

from bashward.errors import BashwardError
from bashward.integrations._calls import in_thread, perform
from bashward.integrations._conversations import tool_for
from bashward.integrations._extras import needs_extra
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.editor import AsyncTextEditorTool, TextEditorTool, bash_of
from bashward.tool.result import Result, model_content
from bashward.tool.sync_tool import BashTool

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest, hook_config
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
    from langchain_core.tools import BaseTool, ToolException
    from langgraph.types import Command

    from bashward.integrations._graph import answer_in_graph, pause_for_approval, thread_id

__all__ = ["BashMiddleware", "langchain_tool", "pause_for_approval", "thread_tool"]

_Blocking = BashTool | TextEditorTool
_AnyTool = _Blocking | AsyncBashTool | AsyncTextEditorTool
_Answer = ToolMessage | Command[Any]


def langchain_tool(tool: _AnyTool, **options: Any) -> BaseTool:
    """`tool` as a LangChain tool that ChatAnthropic sends as the native one. `options` go to its `to_dict`.

    On its own it neither orders a turn's calls nor checks how the turn ended: BashMiddleware does.
    """
    if not isinstance(tool, _AnyTool):
        raise BashwardError(f"expected a bash tool or a text editor tool, not {tool!r:.80}")
    plain = tool.to_dict(explicit_schema=True)
    return _Tool(
        name=tool.name,
        description=plain["description"],
        args_schema=plain["input_schema"],
        extras={"provider_tool_definition": tool.to_dict(**options)},
        handle_tool_error=True,
        target=tool,
        settings={key: options[key] for key in options.keys() & {"max_characters"}},
    )


def thread_tool(bash: BashTool | AsyncBashTool, thread_id: object) -> Any:
    """The tool that runs a conversation's calls, as for its `diff`. Await this for an async tool."""
    return tool_for(bash, thread_id)  # type: ignore[type-var]


class _State(AgentState[Any]):
    bashward_next: NotRequired[Annotated[str, PrivateStateAttr, lambda old, new: new]]
    """Where the graph must go before the model is asked again: "tools", "end", or "" for nowhere."""


class BashMiddleware(AgentMiddleware[_State, Any, Any]):
    """Gives an agent `tools`, runs a turn's calls in order, and runs none of a refused or cut-off turn.

    List it before other middleware. It never closes the tools, so the shell outlasts a run and a pause.
    The first conversation gets their shell, and each other `thread_id` gets one of its own.
    """

    state_schema = _State

    def __init__(self, *tools: _AnyTool | BaseTool) -> None:
        if not tools:
            raise BashwardError("BashMiddleware needs a tool, as in BashMiddleware(bash)")
        self.tools = [tool if isinstance(tool, _Tool) else langchain_tool(tool) for tool in tools]  # type: ignore[arg-type]
        self._targets = {tool.name: tool.target for tool in self.tools if isinstance(tool, _Tool)}

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Answer]
    ) -> _Answer:
        if unfinished := _if_unfinished(request):
            return _turned_away(request, _blocking(self._target_of(request)).handle(unfinished))
        if not self._is_due(request):
            return Command(update={"bashward_next": "tools"})
        return handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Answer]]
    ) -> _Answer:
        if unfinished := _if_unfinished(request):
            if isinstance(target := self._target_of(request), _Blocking):
                return _turned_away(request, await asyncio.to_thread(target.handle, unfinished))
            return _turned_away(request, await target.handle(unfinished))
        if not self._is_due(request):
            return Command(update={"bashward_next": "tools"})
        return await handler(request)

    @hook_config(can_jump_to=["tools", "end"])
    def before_model(self, state: _State, runtime: object) -> dict[str, Any] | None:
        return _detour(state)

    @hook_config(can_jump_to=["tools"])
    def after_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        """A structured response ends the run without another visit to the model."""
        return _detour(state) if state.get("bashward_next") == "tools" else {"bashward_next": ""}

    def _target_of(self, request: ToolCallRequest) -> _AnyTool:
        """The tool that logs the refusal. For a call of the application's own tool, any of ours will do."""
        return self._targets.get(request.tool_call["name"]) or next(iter(self._targets.values()))

    def _is_due(self, request: ToolCallRequest) -> bool:
        turn, since = _last_turn(request.state["messages"])
        if not any(call["name"] in self._targets for call in turn.tool_calls):
            return True
        answered = {message.tool_call_id for message in since if isinstance(message, ToolMessage)}
        waiting = [call["id"] for call in turn.tool_calls if call["id"] not in answered]
        return request.tool_call["id"] not in waiting[1:]


def _last_turn(messages: list[AnyMessage]) -> tuple[AIMessage, list[AnyMessage]]:
    for index in reversed(range(len(messages))):
        if isinstance(turn := messages[index], AIMessage):
            return turn, messages[index + 1 :]
    return AIMessage(""), messages


def _if_unfinished(request: ToolCallRequest) -> dict[str, Any] | None:
    """If the turn did not end in `tool_use`: a reply with this call alone, for `handle` to turn away."""
    stop_reason = _last_turn(request.state["messages"])[0].response_metadata.get("stop_reason")
    if stop_reason == "tool_use":
        return None
    call = request.tool_call
    block = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
    return {"content": [block], "stop_reason": stop_reason}


def _turned_away(request: ToolCallRequest, results: list[Any]) -> Command[Any]:
    call = request.tool_call
    message = ToolMessage(results[0]["content"], tool_call_id=call["id"], name=call["name"], status="error")
    return Command(update={"messages": [message], "bashward_next": "end"})


def _detour(state: _State) -> dict[str, Any] | None:
    if not (place := state.get("bashward_next")):
        return None
    # After new input from the user, what was left of the last turn is no longer wanted.
    is_current = all(isinstance(message, ToolMessage) for message in _last_turn(state["messages"])[1])
    return {"bashward_next": "", **({"jump_to": place} if is_current else {})}


class _Tool(BaseTool):
    target: _AnyTool
    settings: dict[str, Any]
    """For each call's operation."""

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        """The input stays whole, so that no key of the model's can be taken for one of LangChain's."""
        return (tool_input, tool_call_id), {}

    def _run(self, input: object, call_id: str | None) -> Any:
        shell = tool_for(bash_of(_blocking(self.target)), thread_id())
        return _content(perform(shell, answer_in_graph, self.target.name, input, call_id, **self.settings))

    async def _arun(self, input: object, call_id: str | None) -> Any:
        if isinstance(self.target, _Blocking):
            return await in_thread(self._run, input, call_id)
        shell = await tool_for(bash_of(self.target), thread_id())
        return _content(
            await perform(shell, answer_in_graph, self.target.name, input, call_id, **self.settings)
        )


def _blocking(tool: _AnyTool) -> _Blocking:
    if not isinstance(tool, _Blocking):
        raise BashwardError(f"an {type(tool).__name__} needs ainvoke or astream; for invoke, use a BashTool")
    return tool


def _content(result: Result) -> Any:
    if result.is_error:
        raise ToolException(result.content)
    return model_content(result)
