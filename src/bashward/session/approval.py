"""What an approver is asked, and what it may answer."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from bashward.errors import BashwardError
from bashward.policy import Decision


def new_question_id() -> str:
    return os.urandom(12).hex()


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    command: str
    decision: Decision
    directory: str
    call_id: str | None
    rules: tuple[str, ...] = ()
    """Short allow rules, free of secrets, that would lift this question. Empty if no rule can."""
    host: str | None = None
    """As "name:port", if the running `command` wants to connect. `rules` are then for `network.allow`."""
    id: str = field(default_factory=new_question_id)
    """For `resolve`. A call that is asked about again, because its shell has changed, gets a new one."""
    state: str = ""
    """A digest of the shell's directory, variables, functions and options. Empty if the call needs none."""


@dataclass(frozen=True, slots=True)
class Approval:
    approved: bool
    reason: str = ""
    """Shown to the model."""
    by: str = ""
    """Who decided, for the audit log."""
    remember: tuple[str, ...] = ()
    """Allow rules to add for the rest of this tool's life, or its session's."""


Approver = Callable[[ApprovalRequest], bool | Approval]
AsyncApprover = Callable[[ApprovalRequest], bool | Approval | Awaitable[bool | Approval]]

LATER = Approval(False, "nobody can answer while the command waits", by="bashward")
"""Known by its identity. Where a question cannot be put off, it is an ordinary refusal."""


def ask_later(request: ApprovalRequest) -> Approval:
    """An approver that ends the call with the status `pending`. Answer it with the tool's `resolve`."""
    return LATER


class ApprovalPending(BashwardError):
    """A message has no results yet, since one of its calls waits for the tool's `resolve`."""

    def __init__(self, request: ApprovalRequest) -> None:
        super().__init__(request)
        self.request = request

    def __str__(self) -> str:
        return f"a call is waiting for approval, as the question {self.request.id}"
