"""Bash and the editor for LangChain's `create_agent`.

LangChain starts all the calls of a turn at once. Here each call but the first steps aside, and the graph is
sent back for the rest. Nothing waits on a lock, so the order also holds across a pause and its checkpoint.

A question is put off in the tool, and stored in the graph's state before the graph pauses. So the answer is
always compared with what was shown, even by a process that has lost the shell.
"""

import asyncio
import contextvars
import itertools
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NotRequired

from pydantic import PrivateAttr

from bashward.errors import BashwardError
from bashward.integrations._conversations import tool_for
from bashward.integrations._extras import needs_extra
from bashward.session.approval import Approval, ApprovalRequest, ask_later
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import runner_of
from bashward.tool.editor import AsyncTextEditorTool, TextEditorTool, bash_of, on_another
from bashward.tool.result import Result, Status, model_content, not_run
from bashward.tool.sync_tool import BashTool

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest, hook_config
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import BaseTool, ToolException
    from langgraph.errors import GraphInterrupt
    from langgraph.types import Command, interrupt

__all__ = ["BashMiddleware", "langchain_tool", "pause_for_approval", "thread_tool"]

_Blocking = BashTool | TextEditorTool
_AnyTool = _Blocking | AsyncBashTool | AsyncTextEditorTool
_Answer = ToolMessage | Command[Any]
_Shown = dict[str, Any]
"""A question as the person sees it, and the `state` of the shell that it is about."""

_MOVED = (
    "not run: it was approved for {}, but the shell has been replaced since, and stands elsewhere; "
    "its variables are gone too"
)


@dataclass(slots=True)
class _Attempt:
    """What the middleware and the tool tell each other about one call."""

    shown: _Shown | None = None
    approval: Approval | None = None
    """The answer to `shown`."""
    question: ApprovalRequest | None = None
    """What must be asked before the call is tried again."""

    def outcome(self, answer: _Answer) -> _Answer:
        if self.question is None:
            return answer
        return Command(update={"bashward_next": "tools", "bashward_shown": as_shown(self.question)})


_attempt: contextvars.ContextVar[_Attempt | None] = contextvars.ContextVar("attempt", default=None)
_can_pause = contextvars.ContextVar("can_pause", default=False)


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
    )


def thread_tool(bash: BashTool | AsyncBashTool, thread_id: object) -> Any:
    """The tool that runs a conversation's calls, as for its `diff`. Await this for an async tool."""
    return tool_for(bash, thread_id)  # type: ignore[type-var]


def pause_for_approval(request: ApprovalRequest) -> Approval:
    """An approver that pauses the graph with `interrupt`, and leaves the shell as it is.

    Resume with `True`, or with `{"approved": bool, "reason": str, "by": str}`. Anything else refuses.
    """
    if not _can_pause.get():
        return Approval(False, "pause_for_approval can ask only in a call from a LangChain agent")
    return ask_later(request)


def as_shown(request: ApprovalRequest) -> _Shown:
    question = {
        "command": request.command,
        "directory": request.directory,
        "reason": request.decision.reason,
        "tool_call_id": request.call_id,
    }
    return {"question": question, "state": request.state}


def _is_as_shown(request: ApprovalRequest, shown: _Shown) -> bool:
    then = shown["question"]["command"], shown["question"]["directory"], shown["state"]
    return (request.command, request.directory, request.state) == then


def ask(shown: _Shown) -> Approval:
    """Pauses the graph, or gives the answer with which it was resumed."""
    answer = interrupt(dict(shown["question"]))
    if not isinstance(answer, Mapping):
        answer = {"approved": answer}
    return Approval(
        answer.get("approved") is True, str(answer.get("reason") or ""), str(answer.get("by") or "")
    )


class _State(AgentState[Any]):
    bashward_next: NotRequired[Annotated[str, PrivateStateAttr, lambda old, new: new]]
    """Where the graph must go before the model is asked again: "tools", "end", or "" for nowhere."""
    bashward_shown: NotRequired[Annotated[_Shown, PrivateStateAttr, lambda old, new: new]]
    """The latest question of this turn."""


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
        with _attempting(request) as attempt:
            return attempt.outcome(handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Answer]]
    ) -> _Answer:
        if unfinished := _if_unfinished(request):
            if isinstance(target := self._target_of(request), _Blocking):
                return _turned_away(request, await asyncio.to_thread(target.handle, unfinished))
            return _turned_away(request, await target.handle(unfinished))
        if not self._is_due(request):
            return Command(update={"bashward_next": "tools"})
        with _attempting(request) as attempt:
            return attempt.outcome(await handler(request))

    @hook_config(can_jump_to=["tools", "end"])
    def before_model(self, state: _State, runtime: object) -> dict[str, Any] | None:
        return _detour(state)

    @hook_config(can_jump_to=["tools"])
    def after_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        """A structured response ends the run without another visit to the model."""
        return _detour(state) if state.get("bashward_next") == "tools" else {"bashward_next": ""}

    def _target_of(self, request: ToolCallRequest) -> _AnyTool:
        """The tool that logs the call. Any of ours will do for a call of another's."""
        return self._targets.get(request.tool_call["name"]) or next(iter(self._targets.values()))

    def _is_due(self, request: ToolCallRequest) -> bool:
        turn, since = _last_turn(request.state["messages"])
        if not any(call["name"] in self._targets for call in turn.tool_calls):
            return True
        answered = {message.tool_call_id for message in since if isinstance(message, ToolMessage)}
        waiting = [call["id"] for call in turn.tool_calls if call["id"] not in answered]
        return request.tool_call["id"] not in waiting[1:]


@contextmanager
def _attempting(request: ToolCallRequest) -> Iterator[_Attempt]:
    attempt, shown = _Attempt(), request.state.get("bashward_shown")
    if shown and shown["question"]["tool_call_id"] == request.tool_call["id"]:
        attempt = _Attempt(shown, ask(shown))
    token = _attempt.set(attempt)
    try:
        yield attempt
    finally:
        _attempt.reset(token)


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
        return {"bashward_shown": {}} if state.get("bashward_shown") else None
    # After new input from the user, what was left of the last turn is no longer wanted.
    is_current = all(isinstance(message, ToolMessage) for message in _last_turn(state["messages"])[1])
    return {"bashward_next": "", **({"jump_to": place} if is_current else {"bashward_shown": {}})}


class _Tool(BaseTool):
    target: _AnyTool
    _paused_at: dict[str, int] = PrivateAttr(default_factory=dict)
    """Without the middleware: which of its task's interrupts has shown each open question."""

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        """The input stays whole, so that no key of the model's can be taken for one of LangChain's."""
        return (tool_input, tool_call_id), {}

    def _run(self, input: object, call_id: str | None) -> Any:
        shell = tool_for(bash_of(_blocking(self.target)), _thread_id())
        return self._run_on(shell, input, call_id)

    def _run_on(self, shell: BashTool, input: object, call_id: str | None) -> Any:
        steps, value = self._steps(shell, input, call_id), None
        with _allowing_pauses():
            while not isinstance(step := steps.send(value), Result):
                value = step()
        return _content(step)

    async def _arun(self, input: object, call_id: str | None) -> Any:
        if isinstance(self.target, _Blocking):
            shell = await asyncio.to_thread(tool_for, bash_of(self.target), _thread_id())
            try:
                return await asyncio.to_thread(self._run_on, shell, input, call_id)
            except asyncio.CancelledError:
                shell.interrupt()
                raise
        steps, value = self._steps(await tool_for(bash_of(self.target), _thread_id()), input, call_id), None
        with _allowing_pauses():
            while not isinstance(step := steps.send(value), Result):
                value = await step()
        return _content(step)

    def _steps(self, shell: Any, input: object, call_id: str | None) -> Generator[Any, Any, None]:
        """Yields functions of the sync or async `shell`, is sent their values, and yields the result."""
        runner, attempt = runner_of(shell), _attempt.get()
        earlier = yield shell.pending
        if earlier and earlier.call_id != call_id and runner.approver is pause_for_approval:
            no_answer = Approval(False, "the conversation went on without an answer", by="bashward")
            yield partial(shell.resolve, earlier.id, no_answer)
        shown, approval = (attempt.shown, attempt.approval) if attempt else (None, None)
        if shown and approval and not runner.session.ledger.knows(call_id or "", input):
            # The question went with its shell. A new shell's policy might let the call pass unasked.
            if not approval.approved:
                yield not_run(
                    Status.REFUSED, f"not run: approval was refused: {approval.reason}".rstrip(": ")
                )
            if (
                self.name == shell.name
                and (place := shown["question"]["directory"]) != runner.session.directory
            ):
                yield not_run(Status.REFUSED, _MOVED.format(place))
        result = yield partial(on_another(self.target, shell).execute, input, call_id=call_id)
        while (request := result.request) and request.call_id == call_id and _can_pause.get():
            if attempt is None:
                approval = self._ask_alone(request)
            elif not (shown and approval and (_is_as_shown(request, shown) or not approval.approved)):
                attempt.question = request
                break
            result = yield partial(shell.resolve, request.id, approval)
            approval = None
        yield result

    def _ask_alone(self, request: ApprovalRequest) -> Approval:
        """A resumed task is given all its earlier answers again. Only one that this tool asked for counts."""
        for index in itertools.count():
            try:
                approval = ask(as_shown(request))
            except GraphInterrupt:
                self._paused_at[request.id] = index
                raise
            if self._paused_at.get(request.id) == index:
                del self._paused_at[request.id]
                break
        return approval


def _thread_id() -> object:
    return ensure_config().get("configurable", {}).get("thread_id")


@contextmanager
def _allowing_pauses() -> Iterator[None]:
    token = _can_pause.set("checkpoint_ns" in ensure_config().get("configurable", {}))
    try:
        yield
    finally:
        _can_pause.reset(token)


def _blocking(tool: _AnyTool) -> _Blocking:
    if not isinstance(tool, _Blocking):
        raise BashwardError(f"an {type(tool).__name__} needs ainvoke or astream; for invoke, use a BashTool")
    return tool


def _content(result: Result) -> Any:
    if result.is_error:
        raise ToolException(result.content)
    return model_content(result)
