"""What is sent for the next turn, and how it adapts to what the server has refused."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from bashward.agent.conversation import Conversation, Json
from bashward.agent.images import too_many
from bashward.agent.models import may_compact, most_images
from bashward.errors import ConfigError

FIRST_MAX_TOKENS = 32_000
LAST_MAX_TOKENS = 64_000
_CACHE = {"cache_control": {"type": "ephemeral"}}
_MAX_CACHE_MARKS = 4
_NOT_OPTIONS = {
    **dict.fromkeys(("model", "system", "tools", "max_tokens"), "it is an argument of its own"),
    **dict.fromkeys(("messages", "stream"), "the loop sets it"),
    "thread": "the loop keeps no history on the server",
}


@dataclass(frozen=True, slots=True)
class ContextEdit:
    type: str
    beta: str
    title: str


COMPACTION = ContextEdit("compact_20260112", "compact-2026-01-12", "compaction")
CLEARING = ContextEdit("clear_tool_uses_20250919", "context-management-2025-06-27", "clearing of old results")


@dataclass(slots=True)
class Requests:
    model: str
    system: str
    tools: list[Json]
    max_tokens: int | None
    """None lets the loop choose, and raise the limit after a reply that was cut off."""
    options: Json
    edits: list[ContextEdit] = field(default_factory=list)
    """The ways to manage context that the server has not refused, best first."""
    _raised: bool = False
    _start: int = 0

    def __post_init__(self) -> None:
        for name in self.options.keys() & _NOT_OPTIONS:
            raise ConfigError(f"{name!r} cannot be in request_options: {_NOT_OPTIONS[name]}")
        if isinstance(betas := self.options.get("betas"), str):
            raise ConfigError(f"betas in request_options must be a list, such as [{betas!r}]")

    @property
    def user_betas(self) -> list[str]:
        return list(self.options.get("betas") or ())

    @property
    def reply_limit(self) -> int:
        return self.max_tokens or (LAST_MAX_TOKENS if self._raised else FIRST_MAX_TOKENS)

    def raise_reply_limit(self) -> bool:
        before, self._raised = self.reply_limit, True
        return self.reply_limit > before

    def skip_compacted(self, conversation: Conversation) -> bool:
        """Stop sending what a summary replaces. The server ignores it, but counts its size."""
        before, self._start = self._start, conversation.latest_summary
        return self._start > before

    def next(self, conversation: Conversation) -> Json:
        """The arguments for `messages.stream`; for the beta one, if they have `betas`."""
        blocks = (block for message in conversation.messages[self._start :] for block in message["content"])
        if conversation.latest_summary > self._start and too_many(blocks, most_images(self.model)):
            self.skip_compacted(conversation)
        spare = _MAX_CACHE_MARKS - sum(bool(x.get("cache_control")) for x in (*self.tools, self.options))
        # The user's top-level mark comes last, and the API refuses a longer-lived mark after one of ours.
        spare = 0 if self.options.get("cache_control") else spare
        arguments = {
            "model": self.model,
            "max_tokens": self.reply_limit,
            "system": [{"type": "text", "text": self.system, **(_CACHE if spare > 2 else {})}],
            "tools": self.tools,
            "messages": _marked(conversation.messages[self._start :], min(spare, 2)),
            **self.options,
        }
        container = conversation.container
        if container and (conversation.server_tool_at_work or not _expired(container)):
            own = self.options.get("container")
            arguments["container"] = (
                {**own, "id": container["id"]} if isinstance(own, dict) else container["id"]
            )
        if self.edits:
            arguments["context_management"] = {"edits": [{"type": self.edits[0].type}]}
            arguments["betas"] = list(dict.fromkeys([*self.user_betas, self.edits[0].beta]))
        return arguments


def context_edits(model: str) -> list[ContextEdit]:
    return [COMPACTION, CLEARING] if may_compact(model) else [CLEARING]


def _marked(messages: list[Json], marks: int) -> list[Json]:
    """A copy with cache marks where this request ends and where the one before it did.

    The cache is searched only some 20 blocks back from a mark, and one turn can add more than that.
    Marks are on blocks because Bedrock refuses the top-level `cache_control`.
    """
    copy = list(messages)
    for index in reversed(range(len(copy))):
        ends_turn = index + 1 == len(copy) or copy[index + 1]["role"] == "assistant"
        if marks > 0 and copy[index]["role"] == "user" and ends_turn:
            *earlier, last = copy[index]["content"]
            copy[index] = {"role": "user", "content": [*earlier, last | _CACHE]}
            marks -= 1
    return copy


def _expired(container: Json) -> bool:
    try:
        return datetime.fromisoformat(container["expires_at"]) <= datetime.now(UTC)
    except (KeyError, TypeError, ValueError):
        return False
