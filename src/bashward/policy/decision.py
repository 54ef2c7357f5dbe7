"""What the policy answers."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


@dataclass(frozen=True, slots=True)
class Part:
    """One judged piece of a command: a program's call, a write, or a variable that is set."""

    text: str
    start: int
    end: int
    """`command[start:end]` is `text`."""
    verdict: Verdict
    rule: str
    reason: str


class _WithNotes:
    """Room for the policy's own notes, outside the fields that are compared, printed and stored."""

    __slots__ = ("_notes",)


@dataclass(frozen=True, slots=True)
class Decision(_WithNotes):
    """The strictest verdict among the parts, with the reasons for it and the first rule behind it."""

    verdict: Verdict
    reason: str
    rule: str
    parts: tuple[Part, ...] = ()


def altered(decision: Decision, **changes: Any) -> Decision:
    """Like `dataclasses.replace`, but it keeps the notes from which the policy suggests rules."""
    copy = replace(decision, **changes)
    object.__setattr__(copy, "_notes", getattr(decision, "_notes", None))
    return copy


def revised(decision: Decision, reason: str, allowed_by: str = "") -> Decision:
    """A copy with `reason` appended. With `allowed_by`, that rule turns its verdict into allow."""
    verdict, rule = (Verdict.ALLOW, allowed_by) if allowed_by else (decision.verdict, decision.rule)
    return altered(decision, verdict=verdict, reason=f"{decision.reason}; {reason}", rule=rule)


def reason_without_secrets(decision: Decision, on_masked_text: Decision) -> str:
    """A reason may quote half of a secret, which no redactor finds. So take the masked text's reason."""
    same = on_masked_text.verdict is decision.verdict
    return on_masked_text.reason if same else f"the rule is {decision.rule}"
