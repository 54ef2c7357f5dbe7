"""What the loop asks a driver to do. The driver fills in each step before it takes the next."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from bashward.agent.conversation import Json
from bashward.agent.events import CallDrafting, Event, ServerCall, Text, Thinking, Usage
from bashward.session.ledger import Ledger
from bashward.tool.result import Result, Status


@dataclass(slots=True)
class Wait:
    seconds: float


@dataclass(slots=True)
class Call:
    id: str
    name: str
    input: Any
    begin: Callable[[], None]
    """Records that the call began. Call it after the approval, and before anything runs."""
    result: Result | None = None


@dataclass(slots=True)
class Recall:
    """What a tool knows of a call that the history has no result for."""

    id: str
    name: str
    input: Any
    known: bool = False
    """The tool has the call's question or result, so making the call again runs nothing."""
    waits: bool = False
    """The call's question is still open."""

    def carry_out(self, ledger: Ledger) -> None:
        if ledger.knows(self.id, self.input):
            outcome = ledger.recall(entry := ledger.enter(self.id, self.input), may_ask=False)
            # A call that was cut short ends its turn.
            self.known = outcome is not None and outcome.status is not Status.INTERRUPTED
            self.waits = entry.question is not None


@dataclass(slots=True)
class Forget:
    """Have the tool treat these calls as new, since some model servers reuse their ids."""

    ids: list[str]

    def carry_out(self, ledger: Ledger) -> None:
        for call_id in self.ids:
            ledger.forget(call_id)


@dataclass(slots=True)
class Exchange:
    """One request, and as much of its reply as has come."""

    arguments: Json
    stream: Any = None
    error: Exception | None = None
    whole: bool = False
    """Whether `message_stop` came. A stream that closes early raises nothing, and its calls look complete."""
    _message: Any = None

    def open(self, client: Any) -> Any:
        return (client.beta if "betas" in self.arguments else client).messages.stream(**self.arguments)

    def take(self, event: Any) -> Event | None:
        """Note one of the SDK's stream events, and give ours for it."""
        match event.type:
            case "message_start":
                self._message = self.stream.current_message_snapshot
            case "message_stop":
                self._message, self.whole = event.message, True
            case "text" if event.text:
                return Text(event.text)
            case "thinking" if event.thinking:
                return Thinking(event.thinking)
            case "content_block_start" if event.content_block.type == "tool_use":
                return CallDrafting(event.content_block.id, event.content_block.name)
            case "content_block_stop" if event.content_block.type in ("server_tool_use", "mcp_tool_use"):
                return ServerCall(event.content_block.id, event.content_block.name, event.content_block.input)
        return None

    def reply(self) -> Json:
        """The message as the API sent it, without the SDK's own additions."""
        if self._message is None:
            return {}
        message: Json = self._message.to_dict(mode="json", warnings=False)
        message["content"] = [
            {key: value for key, value in block.items() if value is not None and key != "parsed_output"}
            for block in message["content"]
        ]
        return message


Step = Wait | Call | Recall | Forget | Exchange


def usage_of(reply: Json) -> Usage:
    usage = reply.get("usage") or {}
    iterations = usage.get("iterations") or []
    # Summaries, an advisor and an attempt that declined are billed, but only `iterations` has them.
    has_the_reply = any(part.get("type") in ("message", "fallback_message") for part in iterations)
    parts = iterations if has_the_reply else [usage, *iterations]
    return Usage(
        *(
            max(sum(part.get(field.name) or 0 for part in parts), usage.get(field.name) or 0)
            for field in fields(Usage)
        )
    )
