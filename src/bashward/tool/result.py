"""The answer to one call."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from bashward.checkpoints.values import Change
from bashward.session.approval import ApprovalRequest


class Status(StrEnum):
    EXITED = "exited"
    RUNNING = "running"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"
    REFUSED = "refused"
    INVALID = "invalid"
    SHELL_LOST = "shell_lost"
    PENDING = "pending"


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    content: str
    """What the model reads: the output, then one bracketed line for each notice. Never empty."""
    is_error: bool
    status: Status
    output: str = ""
    """The command's own output as the model got it, without the notices."""
    notices: tuple[str, ...] = ()
    """The facts that follow the output, without their brackets."""
    exit_code: int | None = None
    duration: float = 0.0
    """Seconds, not counting the wait for a turn or an approval."""
    changes: tuple[Change, ...] = ()
    """The files that this call changed. Empty unless checkpoints are on."""
    request: ApprovalRequest | None = None
    """With the status `pending`: the question that waits for `resolve`."""

    @property
    def timed_out(self) -> bool:
        return self.status is Status.TIMED_OUT


@dataclass(frozen=True, slots=True, kw_only=True)
class BlocksResult(Result):
    blocks: list[dict[str, Any]] = field(default_factory=list, repr=False, hash=False)
    """If there are any, the model gets these content blocks, and `content` is their text."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EditorResult(BlocksResult):
    diff: str = ""
    """The change as a redacted unified diff, for people to read. Empty if nothing changed."""


def model_content(result: Result, *, text_only: bool = False) -> str | list[dict[str, Any]]:
    """The `content` of a `tool_result`. The API takes only text for a call that code execution made."""
    if isinstance(result, BlocksResult) and result.blocks and not text_only:
        return result.blocks
    return result.content


def not_run(status: Status, reason: str) -> Result:
    """The result of a call that never reached the shell."""
    return Result(content=f"[{reason}]", is_error=True, status=status, notices=(reason,))


def tool_result(call_id: str, result: Result, *, text_only: bool = False) -> dict[str, Any]:
    return {
        "type": "tool_result",
        "tool_use_id": call_id,
        "content": model_content(result, text_only=text_only),
        "is_error": result.is_error,
    }
