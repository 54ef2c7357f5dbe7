"""What an approver is asked, and what it may answer."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bashward.policy import Decision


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


@dataclass(frozen=True, slots=True)
class Approval:
    approved: bool
    reason: str = ""
    """Shown to the model."""
    by: str = ""
    """Who decided, for the audit log."""
    remember: tuple[str, ...] = ()
    """Allow rules to add for the rest of this tool's life. Storing them is up to the approver."""


Approver = Callable[[ApprovalRequest], bool | Approval]
AsyncApprover = Callable[[ApprovalRequest], bool | Approval | Awaitable[bool | Approval]]
