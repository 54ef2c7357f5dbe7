"""What a run reports. Later versions may add kinds of event, and fields."""

from dataclasses import astuple, dataclass
from enum import StrEnum
from typing import Any

from bashward.session.approval import ApprovalRequest
from bashward.tool.result import Result


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    """Input that was neither read from the cache nor written to it."""
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0

    @property
    def total(self) -> int:
        return sum(astuple(self))

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Usage") -> "Usage":
        return self + Usage(*(-count for count in astuple(other)))


class Outcome(StrEnum):
    DONE = "done"
    TURN_LIMIT = "turn_limit"
    TOKEN_LIMIT = "token_limit"
    REFUSED = "refused"
    TRUNCATED = "truncated"
    CONTEXT_FULL = "context_full"
    STOPPED = "stopped"
    NEEDS_APPROVAL = "needs_approval"


@dataclass(frozen=True, slots=True)
class Text:
    """The next piece of the model's reply."""

    text: str


@dataclass(frozen=True, slots=True)
class Thinking:
    text: str


@dataclass(frozen=True, slots=True)
class ServerCall:
    """A call of a tool that runs on the API's side."""

    id: str
    name: str
    input: Any


@dataclass(frozen=True, slots=True)
class CallDrafting:
    """The model has begun to write a call, which for a long file takes a while. It may never run."""

    id: str
    name: str


@dataclass(frozen=True, slots=True)
class TurnEnded:
    """One request is over. Its calls come next."""

    stop_reason: str | None
    usage: Usage
    kept: bool
    """False if the reply is not in the history, so that the text since the last turn is void."""


@dataclass(frozen=True, slots=True)
class CallStarted:
    """The call is about to be judged and run. Leaving the loop here leaves it unrun."""

    id: str
    name: str
    input: Any


@dataclass(frozen=True, slots=True)
class CallFinished:
    id: str
    name: str
    result: Result


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the loop did by itself, such as a retry."""

    message: str


@dataclass(frozen=True, slots=True)
class Finished:
    """The last event of a run that raises nothing."""

    outcome: Outcome
    message: str
    """Why the run ended. Empty if it is done."""
    text: str
    """The text of the model's last reply."""
    turns: int
    usage: Usage
    request: ApprovalRequest | None = None
    """With `needs_approval`: the question. Resolve it on the tool, and then `run()` again."""


Event = (
    Text | Thinking | ServerCall | CallDrafting | TurnEnded | CallStarted | CallFinished | Notice | Finished
)
