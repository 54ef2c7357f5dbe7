"""Calls from a LangGraph graph, whose questions are interrupts. LangChain and deepagents share this.

LangGraph's `interrupt()` cannot tell a fresh answer from a stored one: it hands an old `resume=True` to the
next question. So each pause gets an id that is a digest of its question, and an answer is taken only from
the input of the present invocation, for a pause that was open when that began. LangGraph has no public way
to read those, nor to tell a back end which call it serves, so every use of its private names is in this file.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage
from langchain_core.runnables import ensure_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from bashward.errors import BashwardError
from bashward.integrations._calls import SHELL_GONE, ToolCall, as_shown
from bashward.session.approval import LATER, Approval, ApprovalRequest, ask_later
from bashward.session.path import answer
from bashward.tool.result import Result

_pauses_at_start: WeakKeyDictionary[Any, dict[str, list[Interrupt]]] = WeakKeyDictionary()
"""For each invocation's loop, by task id. The loop's own list gains the pauses that nobody has seen yet."""


def pause_for_approval(request: ApprovalRequest) -> Approval:
    """An approver that pauses the graph with an interrupt, and leaves the shell as it is.

    Resume with `True`, or with `{"approved": bool, "reason": str, "by": str}`. Anything else refuses.
    """
    if request.call_id is None or current_task() is None:
        return Approval(False, "pause_for_approval can ask only in a call from a LangChain agent")
    return ask_later(request)


def thread_id() -> object:
    return ensure_config().get("configurable", {}).get("thread_id")


def current_task() -> "GraphTask | None":
    settings = ensure_config().get("configurable", {})
    return GraphTask(settings) if settings.get("checkpoint_map") else None


async def answer_in_graph(call: ToolCall, *, can_pause: bool = True, turn: Collection[str] = ()) -> Result:
    """Raises GraphInterrupt while a question is open. `turn` has the ids of the calls in the same reply."""
    if (task := current_task()) is None:
        return await answer(call.operation())
    can_pause = can_pause and call.id is not None
    if call.call.approver and not can_pause:
        call.call.approver = partial(_answer_now, call.call.approver)
    await call.open_question()
    if can_pause and not call.is_known and (reason := task.why_void(call)):
        return await call.refuse(reason)
    result = await call.answer(task.step, task.answer_to)
    if (request := result.request) is None or not can_pause:
        return result
    # A call that waits for another's question shows none. But a subagent that has paused before must, or
    # LangGraph would go on listing its old pause as open.
    is_shown = call.owns(request) or (request.call_id not in turn and task.has_paused_before())
    raise GraphInterrupt([_pause_for(request)] if is_shown else [])


class GraphTask:
    """The task of a graph that is running now. Methods raise BashwardError if LangGraph has changed."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self.is_subagent = settings.get("ls_agent_type") == "subagent"
        """Whether deepagents' `task` tool has started this graph."""
        self.step: str = next(iter(settings["checkpoint_map"].values()))
        """The checkpoint of the outermost graph, which stays the same when a pause is resumed."""

    def tool_call(self) -> tuple[dict[str, Any], AIMessage] | None:
        """The call that this task answers, and the model's reply. None for work such as loading skills."""
        with _private_names():
            if (call := _call_of(next(self._schedulers()).args[0]())) is None:
                return None
            messages = reversed(self._settings["__pregel_read"]("messages"))
            return call, next((each for each in messages if isinstance(each, AIMessage)), AIMessage(""))

    def waits_for(self, tools: Collection[str]) -> bool:
        """Whether an earlier call to one of `tools` is under way, in this turn or in that of a parent."""
        with _private_names():
            for scheduler in self._schedulers():
                own = scheduler.args[0]()
                for future, task in dict(scheduler.keywords["futures"]() or {}).items():
                    is_tool = task and _call_of(own) and (call := _call_of(task)) and call["name"] in tools
                    if is_tool and task.path[1] < own.path[1] and not future.done():
                        return True
        return False

    async def answer_to(self, request: ApprovalRequest) -> Approval | None:
        """A no counts for the call, but a yes only for the same command in the same shell."""
        pause, approval = self._pause_and_answer(request.call_id)
        return (
            approval if pause and approval and (pause.id == _id(request) or not approval.approved) else None
        )

    def why_void(self, call: ToolCall) -> str:
        """For a call that is new to the shell. If a lost shell had asked about it, this one might not ask."""
        pause = approval = None
        with suppress(BashwardError):  # A graph that never pauses must not depend on private names.
            pause, approval = self._pause_and_answer(call.id)
        if approval and not approval.approved:
            return f"approval was refused: {approval.reason}".rstrip(": ")
        if pause and call.is_command and (directory := pause.value["directory"]) != call.session.directory:
            return f"it was asked about in {directory}, {SHELL_GONE}"
        return ""

    def has_paused_before(self) -> bool:
        outermost_task = self._settings["checkpoint_ns"].partition("|")[0].rpartition(":")[2]
        return outermost_task in self._invocation()[1]

    def _pause_and_answer(self, call_id: str | None) -> tuple[Interrupt | None, Approval | None]:
        loop, pauses = self._invocation()
        ours = (each for of_task in pauses.values() for each in of_task if each.id[:16] == _digest(call_id))
        if not (pause := next(ours, None)):
            return None, None
        with _private_names():
            if (by_id := loop.config["configurable"].get("__pregel_resume_map")) is not None:
                given = by_id.get(pause.id)
            elif (given := getattr(loop.input, "resume", None)) is not None:
                # Use it up, or the application's next `interrupt()` would take it too.
                self._settings["__pregel_scratchpad"].get_null_resume(True)
        if given is None:
            return pause, None
        fields = given if isinstance(given, Mapping) else {"approved": given}
        reason, by = (str(fields.get(key) or "") for key in ("reason", "by"))
        return pause, Approval(fields.get("approved") is True, reason, by)

    def _invocation(self) -> tuple[Any, dict[str, list[Interrupt]]]:
        """The loop of the graph that the application invoked, and the pauses that were open then."""
        with _private_names():
            loops = [_loop_of(scheduler) for scheduler in self._schedulers()]
            loop = next(
                (each for each in loops if getattr(each.input, "resume", None) is not None), loops[-1]
            )
            writes = loop.checkpoint_pending_writes
            pauses = {task: list(value) for task, channel, value in writes if channel == "__interrupt__"}
            return loop, _pauses_at_start.setdefault(loop, pauses)

    def _schedulers(self) -> Iterator[Any]:
        """What started this task, and then what started each task of a parent graph."""
        scheduler = self._settings["__pregel_call"]
        while scheduler:
            yield scheduler
            scheduler = _loop_of(scheduler).config["configurable"].get("__pregel_call")


def _loop_of(scheduler: Any) -> Any:
    return scheduler.keywords["schedule_task"].__self__


def _call_of(task: Any) -> dict[str, Any] | None:
    if task.name != "tools":
        return None
    call: dict[str, Any] = task.input[0] if isinstance(task.input, list) else task.input["tool_call"]
    return call


@contextmanager
def _private_names() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise BashwardError(f"this release of LangGraph is not supported; 1.3.6 is ({error!r})") from None


def _id(request: ApprovalRequest) -> str:
    """32 hex digits, the only form that LangGraph takes. The first half names the call."""
    return _digest(request.call_id) + _digest(request.command, request.directory, request.state)


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _pause_for(request: ApprovalRequest) -> Interrupt:
    return Interrupt(as_shown(request) | {"tool_call_id": request.call_id}, _id(request))


async def _answer_now(approver: Any, request: ApprovalRequest) -> Any:
    """The runners wrap every approver in a coroutine function."""
    given = await approver(request)
    return Approval(False, "this call cannot wait", by="bashward") if given is LATER else given
