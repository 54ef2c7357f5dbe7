"""The policy's verdict on a call of the editor. Pure."""

import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from bashward.editor.request import Create, Request, View
from bashward.policy import Decision, Policy, Verdict
from bashward.policy.decision import altered

_STRICTNESS = [Verdict.ALLOW, Verdict.ASK, Verdict.DENY]


def absolute(path: str, workspace: str, environment: Mapping[str, str]) -> str:
    """`..` stays, since its meaning depends on links. Notices name kept output by `$BASHWARD_OUTPUT`."""
    first, slash, rest = path.partition("/")
    variable = {"~": "HOME", "$BASHWARD_OUTPUT": "BASHWARD_OUTPUT"}.get(first, "")
    return posixpath.join(workspace, environment.get(variable, first) + slash + rest)


def judge(policy: Policy, request: Request, names: Iterable[str], workspace: str, home: str) -> Decision:
    """The strictest verdict on any of a file's names. An edit shows some lines, so it is a read too."""
    checks = [] if isinstance(request, View) else [policy.check_write]
    if not isinstance(request, Create):
        checks.append(policy.check_read)
    spellings = [_spellings(name, workspace, home) for name in dict.fromkeys(names)]
    return _strictest(_judge_name(check, name) for check in checks for name in spellings)


def pointing_at(decision: Decision, start: int, text: str) -> Decision:
    """Make the decision's parts point into the call's description, which an approver shows, not the path."""
    parts = tuple(replace(part, text=text, start=start, end=start + len(text)) for part in decision.parts)
    return altered(decision, parts=parts)


def _spellings(name: str, workspace: str, home: str) -> list[str]:
    """The ways in which a rule could spell an absolute path."""
    spellings = [name]
    if home.strip("/") and name.startswith(f"{home}/"):
        spellings.append("~" + name.removeprefix(home))
    if name.startswith(f"{workspace}/"):
        relative = name.removeprefix(f"{workspace}/")
        spellings.append(f"./{relative}" if relative.startswith(("-", "~")) else relative)
    return spellings


def _judge_name(check: Callable[[str], Decision], spellings: list[str]) -> Decision:
    """A rule for one spelling holds for all."""
    decisions = [check(spelling) for spelling in spellings]
    return _strictest([decision for decision in decisions if decision.rule != "default"] or decisions)


def _strictest(decisions: Iterable[Decision]) -> Decision:
    return max(decisions, key=lambda decision: _STRICTNESS.index(decision.verdict))
