"""Getting a judged call through the gate, so that a yes counts only for what the person was shown."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

from bashward.errors import BashwardWarning
from bashward.policy import Verdict
from bashward.policy.decision import altered, revised
from bashward.session.answer import brief
from bashward.session.approval import LATER, Approval, ApprovalRequest
from bashward.session.gate import Terms
from bashward.session.journal import JournalError
from bashward.session.ledger import UNFINISHED, Entry, Question, plain_input
from bashward.session.operation import Operation, Proposal
from bashward.tool.result import Result, Status

_MOST_QUESTIONS = 3
_NEVER_APPROVED = "the host stopped before an earlier call was approved, so it was not run"
_CANCELLED = "an earlier call was cancelled by its caller before it was approved, so it was not run"


class _Outdated(Exception):
    """A call was approved, but no longer stands as it was shown."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal


async def admit(
    operation: Operation[Any], proposal: Proposal, entry: Entry, approval: Approval | None
) -> Proposal | Result:
    """What may run, or the result that takes its place. `approval` answers the entry's open question."""
    for _ in range(_MOST_QUESTIONS):
        try:
            proposal = await reconsidered(operation, proposal, entry.question)
            return await _pass_gate(operation, proposal, entry, approval) or proposal
        except _Outdated as outdated:
            proposal = _asked_again(outdated.proposal)
    reason = "the shell changed again each time that the call was approved"
    return await operation.session.gate.reject(operation.call, operation.tool, Status.REFUSED, reason)


async def reconsidered(operation: Operation[Any], proposal: Proposal, question: Question | None) -> Proposal:
    decision = proposal.decision
    for extension in operation.session.extensions:
        decision = await extension.reconsider(operation.call, decision)
    if question and decision.verdict is Verdict.ALLOW:
        # A person has been asked, and their no counts even if the policy would now let it pass.
        asked = question.request.decision
        decision = altered(decision, verdict=Verdict.ASK, reason=asked.reason, rule=asked.rule)
    return proposal if decision is proposal.decision else replace(proposal, decision=decision)


async def _pass_gate(
    operation: Operation[Any], proposal: Proposal, entry: Entry, approval: Approval | None
) -> Result | None:
    """None if it may run. Raises _Outdated."""
    session, call = operation.session, operation.call
    to_gate = partial(session.gate.admit, call, operation.tool, proposal.command, proposal.directory)
    if proposal.decision.verdict is not Verdict.ASK or not (call.approver or entry.question):
        return await to_gate(proposal.decision)

    state = await operation.state()
    summary = brief(await call.wait(lambda: session.gate.redact(proposal.command)))
    terms = Terms(state, partial(_confirm, operation, proposal, state))
    if entry.question is None:
        session.journal.write({UNFINISHED: f"{_NEVER_APPROVED}: {summary}"})
    else:
        asked = entry.question.request
        is_refused = approval is not None and approval.approved is not True
        if is_refused or _is_same(asked, asked.state, proposal, state):
            terms = replace(terms, asked=asked, answer=approval or (None if call.approver else LATER))
        else:
            proposal = _asked_again(proposal)
            terms = replace(terms, answer=LATER if approval or not call.approver else None)

    if (refusal := await to_gate(proposal.decision, terms)) is None:
        session.shell.pin()
    elif refusal.status is Status.INTERRUPTED and entry.question is None:
        call.when_abandoned(partial(session.notices.add, f"{_CANCELLED}: {summary}"))
    elif refusal.request and refusal.request is not terms.asked:
        await _put_off(operation, entry, refusal.request, summary)
    return refusal


async def _confirm(operation: Operation[Any], shown: Proposal, state: str) -> None:
    """An approver can take minutes, in which the shell may end or a path may come to lead elsewhere."""
    now = await operation.judge()
    assert now is not None
    if now.decision.verdict is Verdict.DENY or not _is_same(shown, state, now, await operation.state()):
        raise _Outdated(now)


async def _put_off(operation: Operation[Any], entry: Entry, request: ApprovalRequest, summary: str) -> None:
    question = Question(request, operation.tool, plain_input(operation.given), operation.options)
    try:
        operation.session.ledger.put_off(entry, question, summary)
        await operation.session.journal.sync()
    except JournalError as error:
        warnings.warn(f"the question may not outlast this tool: {error}", BashwardWarning, stacklevel=1)


def _is_same(shown: Proposal | ApprovalRequest, shown_state: str, now: Proposal, state: str) -> bool:
    return (shown.command, shown.directory, shown_state) == (now.command, now.directory, state)


def _asked_again(proposal: Proposal) -> Proposal:
    if proposal.decision.verdict is Verdict.DENY:
        return proposal
    decision = revised(proposal.decision, "it is asked about again, since the shell has changed")
    return replace(proposal, decision=altered(decision, verdict=Verdict.ASK))
