"""How checkpoints change the policy's verdict: a loss that undo covers may run, and any other asks first."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from pathlib import Path

from bashward.checkpoints import coverage
from bashward.checkpoints.coverage import Gaps
from bashward.checkpoints.index import Index
from bashward.checkpoints.waiting import aside, is_on_host
from bashward.errors import BashwardError
from bashward.files.entries import format_paths, with_reasons
from bashward.files.repository import ignored
from bashward.host.threads import compute, on_thread
from bashward.policy import Decision, Verdict
from bashward.policy.decision import altered, revised
from bashward.policy.losses import Target
from bashward.policy.paths import within
from bashward.policy.preset import load_preset
from bashward.session.call import Call
from bashward.session.extension import Extension
from bashward.session.session import Session

Search = Callable[[Callable[[Index], Gaps]], Awaitable[Gaps]]
"""Runs a search for gaps on the store's index. Raises BashwardError."""

COVERED_RULE = "checkpoints: can be undone"
_NOT_COVERED = "the checkpoint does not cover"


async def allow_if_covered(session: Session, call: Call, decision: Decision, search: Search) -> Decision:
    if (losses := await call.wait(lambda: aside(lambda: session.gate.policy.losses(decision)))) is None:
        return decision
    sandbox = session.sandbox
    try:
        removals, gaps = await call.wait(lambda: coverage.at_risk(losses, sandbox, session.environment()))
        gaps |= await search(lambda index: coverage.find_gaps(removals, index, sandbox.workspace))
    except BashwardError as error:
        return revised(decision, f"there is no checkpoint of it: {error}")
    if gaps:
        return revised(decision, f"{_NOT_COVERED} {with_reasons(gaps)}")
    return revised(decision, "the checkpoint holds all that it could destroy", COVERED_RULE)


async def ask_if_not_covered(
    session: Session, call: Call, decision: Decision, search: Search, failure: str
) -> Decision:
    """`failure` says why there is no checkpoint at all, if so. Then no file is covered."""
    sandbox, home = session.sandbox, session.environment().get("HOME", "")
    named = await aside(lambda: session.gate.policy.targets(decision))
    if not (targets := [each for each in named if each.destroys]):
        return decision
    try:
        targets = await call.wait(lambda: coverage.following_links(targets, sandbox, home))
        if not failure:
            gaps = await search(lambda index: coverage.not_kept(targets, index, sandbox.workspace))
            is_news = gaps and _NOT_COVERED not in decision.reason
            return _asking(decision, f"{_NOT_COVERED} {with_reasons(gaps)}") if is_news else decision
    except BashwardError as error:
        failure = failure or str(error)
    if lost := sorted(await aside(lambda: coverage.existing(targets, sandbox))):
        return _asking(decision, f"there is no checkpoint of {format_paths(lost, 3)}: {failure}")
    return decision


class WithoutCheckpoints(Extension):
    """With checkpoints off, only git can bring a file back. It neither keeps nor misses one that it ignores.

    So a call that plainly destroys such a file asks first, unless it is a build's or newer than this tool.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._opened = session, time.time()

    async def reconsider(self, call: Call, decision: Decision) -> Decision:
        session, sandbox = self._session, self._session.sandbox
        is_guarded = is_on_host(sandbox) and session.config.policy.preset != "sandbox-only"
        if decision.verdict is not Verdict.ALLOW or session.is_temporary or not is_guarded:
            return decision
        named = await call.wait(lambda: compute(lambda: session.gate.policy.targets(decision), 0))
        targets = [each for each in named if each.destroys and within(each.path, sandbox.workspace)]
        if targets and (lost := await call.wait(lambda: on_thread("ignored", lambda: self._lost(targets)))):
            return _asking(decision, f"git ignores {format_paths(lost, 3)}, and checkpoints are off")
        return decision

    def _lost(self, targets: list[Target]) -> list[str]:
        sandbox, disposable = (
            self._session.sandbox,
            load_preset(self._session.config.policy.preset).disposable,
        )
        top = sandbox.spec.workspace

        def may_be_work(path: Path) -> bool:
            if any(fnmatchcase(name, glob) for name in path.relative_to(top).parts for glob in disposable):
                return False
            with contextlib.suppress(OSError):
                return path.is_dir() or path.lstat().st_mtime < self._opened
            return False

        present = filter(may_be_work, (top / path for path in coverage.existing(targets, sandbox)))
        return sorted(str(path.relative_to(top)) for path in ignored(present) if may_be_work(path))


def _asking(decision: Decision, reason: str) -> Decision:
    if decision.verdict is Verdict.ASK:
        return revised(decision, reason)
    reason = f"it removes or overwrites a file for good: {reason}"
    return altered(decision, verdict=Verdict.ASK, reason=reason, rule="checkpoints: cannot be undone")
