"""What a tool supplies to the path of a call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from bashward.audit.log import ToolName
from bashward.policy import Decision
from bashward.session.call import Call
from bashward.session.session import Session
from bashward.tool.result import Result, Status

_R = TypeVar("_R", bound=Result)


class Unusable(Exception):
    """The input is well formed, but names something that cannot be judged."""


class OutOfTime(Exception):
    """The call's time ran out before it was judged."""


@dataclass(frozen=True, slots=True)
class Proposal:
    """What a call is about to do, as the approver and the log see it."""

    command: str
    directory: str
    decision: Decision


@dataclass(frozen=True, slots=True)
class Performed(Generic[_R]):
    result: _R
    output_size: int = 0
    output_sha256: str = ""
    changes: Mapping[str, Any] | None = None
    """For the log."""


class Operation(ABC, Generic[_R]):
    """The steps in which one tool differs from another, for one call. They run in this order, in turn."""

    tool: ToolName
    runs_in: str
    """What to say is missing when the sandbox is gone."""

    def __init__(self, session: Session, call: Call, given: object) -> None:
        self.session = session
        self.call = call
        self.given = given

    @property
    def name(self) -> str:
        """What the model calls the tool."""
        return self.tool

    @abstractmethod
    def validate(self) -> None:
        """Read `given`. Raises InvalidInput."""

    @abstractmethod
    async def judge(self) -> Proposal | None:
        """Ask the policy, and change nothing. None for a call that runs nothing of the model's."""

    async def state(self) -> str:
        """After `judge`: a digest of what else gives the proposal its meaning. An approval is bound to it."""
        return ""

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that make this operation again from its input, once its question is answered."""
        return {}

    @abstractmethod
    async def perform(self, proposal: Proposal | None) -> Performed[_R]:
        """Do it. If there was a proposal the log has it by now, so every failure must become a result."""

    @abstractmethod
    def not_run(self, refusal: Result) -> _R:
        """`refusal` as this tool's kind of result."""

    async def reject(self, status: Status, reason: str, given: object = None) -> _R:
        return self.not_run(await self.session.gate.reject(self.call, self.tool, status, reason, given))
