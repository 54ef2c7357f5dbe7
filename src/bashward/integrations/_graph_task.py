"""The LangGraph task that is calling, for code that is handed nothing but a tool's arguments.

LangGraph has no public way to ask, so this reads what its runner puts in a task's config.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import ensure_config

from bashward.errors import BashwardError


@dataclass(frozen=True, slots=True)
class GraphTask:
    conversation: object
    """The `thread_id`, with the place in the graph if this is a subagent."""
    call: dict[str, Any] | None
    """The tool call that it answers. None for other work, such as loading skills."""
    turn: AIMessage | None
    is_replay: bool = False
    """The graph was invoked with None, and hands out again the answer with which it was last resumed."""
    _earlier: Sequence[tuple[Any, dict[str, Any]]] = ()

    def waits_for(self, tools: Collection[str]) -> bool:
        """Whether an earlier call of this turn, to one of those tools, is still under way."""
        return any(call["name"] in tools and not future.done() for future, call in self._earlier)


def current_task() -> GraphTask | None:
    settings = ensure_config().get("configurable", {})
    if "__pregel_task_id" not in settings:
        return None
    thread, graph = settings.get("thread_id"), settings["checkpoint_ns"].rpartition("|")[0]
    conversation = (thread, graph) if graph else thread
    try:
        scheduler = settings["__pregel_call"]
        task, running = scheduler.args[0](), dict(scheduler.keywords["futures"]() or {})
        if (call := _call_of(task)) is None:
            return GraphTask(conversation, None, None)
        messages = settings["__pregel_read"]("messages")
        is_replay = scheduler.keywords["schedule_task"].__self__.input is None
        earlier = [
            (future, other)
            for future, sibling in running.items()
            if sibling and (other := _call_of(sibling)) and sibling.path[1] < task.path[1]
        ]
    except (AttributeError, LookupError, TypeError) as error:
        raise BashwardError(f"this release of LangGraph does not show a turn's calls ({error!r})") from None
    turn = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
    return GraphTask(conversation, call, turn, is_replay, earlier)


def _call_of(task: Any) -> dict[str, Any] | None:
    if task.name != "tools":
        return None
    call: dict[str, Any] = task.input[0] if isinstance(task.input, list) else task.input["tool_call"]
    return call
