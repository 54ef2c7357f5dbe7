"""The path of every call of every tool: validate, judge, approve, log, checkpoint, perform, log, save."""

import asyncio
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from bashward.audit.log import ToolName
from bashward.errors import AuditError, BashwardError, BashwardWarning, SandboxError
from bashward.host.workers import file_worker
from bashward.policy import Decision, Verdict
from bashward.policy.decision import altered, revised
from bashward.session.answer import brief
from bashward.session.approval import LATER, Approval
from bashward.session.blocks import InvalidInput
from bashward.session.call import Call, Interrupted
from bashward.session.gate import Terms
from bashward.session.journal import JournalError
from bashward.session.ledger import UNFINISHED, Entry, Question, plain_input, waiting
from bashward.session.saving import SavedSession
from bashward.session.session import Session
from bashward.tool.result import Result, Status, not_run

_R = TypeVar("_R", bound=Result)

ABANDONED = "interrupted: the host abandoned the call, which may have run in part or in full"
_UNDER_WAY = "the host stopped during an earlier call, which may have run in part or in full"
_NEVER_APPROVED = "the host stopped before an earlier call was approved, so it was not run"
_MOST_QUESTIONS = 3
_LAST_OUTPUT_CHARS = 300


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


class _Outdated(Exception):
    """A call was approved, but no longer stands as it was shown."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal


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


async def answer(operation: Operation[_R]) -> _R:
    try:
        return await operation.session.in_turn(operation.call, lambda: _answer_in_turn(operation))
    except Interrupted:
        return await operation.reject(Status.INTERRUPTED, "the call was interrupted")


async def resolve(
    session: Session,
    call: Call,
    question_id: object,
    approval: object,
    operation_for: Callable[[Question], Operation[Any]],
) -> Result:
    """Answer the open question, or give the result that an earlier answer led to."""
    if not isinstance(approval, bool | Approval) or approval is LATER:
        raise BashwardError(f"an answer is True, False or an Approval, not {approval!r:.80}")
    given = approval if isinstance(approval, Approval) else Approval(approval)

    async def in_turn() -> Result:
        await session.start(call)
        entry = session.ledger.enter_question(question_id)
        if (question := entry.question) is None:
            known = session.ledger.recall(entry)
            assert known is not None
            return known
        if question.request.id != question_id:
            return waiting(question.request, "the shell has changed, so this call is asked about again")
        call.id, operation = question.request.call_id, operation_for(question)
        operation.validate()
        return await _Passage[Result](operation, entry, given).answer()

    try:
        return await session.in_turn(call, in_turn)
    except Interrupted:
        raise BashwardError("interrupted before the question was answered") from None


async def _answer_in_turn(operation: Operation[_R]) -> _R:
    try:
        operation.validate()
    except InvalidInput as error:
        return await operation.reject(Status.INVALID, f"invalid input: {error}", operation.given)
    session = operation.session
    await session.start(operation.call)
    entry = session.ledger.enter(operation.call.id, operation.given)
    if known := session.ledger.recall(entry):
        return operation.not_run(known)
    return await _Passage(operation, entry).answer()


class _Passage(Generic[_R]):
    """A valid call that has its turn, and has not run before."""

    def __init__(self, operation: Operation[_R], entry: Entry, approval: Approval | None = None) -> None:
        """`approval` answers the entry's open question."""
        self._operation = operation
        self._session = operation.session
        self._call = operation.call
        self._entry = entry
        self._approval = approval
        self._has_begun = False

    async def answer(self) -> _R:
        operation = self._operation
        try:
            result = await self._judge_and_perform()
        except Interrupted:
            result = await operation.reject(Status.INTERRUPTED, "the call was interrupted")
        except Unusable as error:
            result = await operation.reject(Status.INVALID, str(error), operation.given)
        except OutOfTime as error:
            result = await operation.reject(Status.TIMED_OUT, str(error))
        except SandboxError as error:
            result = await operation.reject(Status.SHELL_LOST, f"there is no {operation.runs_in}: {error}")
        except (AuditError, JournalError) as error:
            result = await operation.reject(Status.REFUSED, str(error))
        if self._session.ledger.is_on and result.status is not Status.PENDING:
            await self._save(result)
        return result

    async def _judge_and_perform(self) -> _R:
        operation, session, call = self._operation, self._session, self._call
        if (proposal := await operation.judge()) is None:
            self._begin("restart")
            return (await operation.perform(None)).result
        for attempt in range(1, _MOST_QUESTIONS + 1):
            try:
                proposal = await self._reconsidered(proposal)
                if refusal := await self._admit(proposal):
                    return operation.not_run(refusal)
                break
            except _Outdated as outdated:
                if attempt == _MOST_QUESTIONS:
                    return await operation.reject(Status.REFUSED, "the shell changed after each approval")
                proposal = _asked_again(outdated.proposal)
        shown = session.gate.last_admitted
        try:
            if session.config.network.ask:
                async with session.hosts.during(call, proposal.command, proposal.directory):
                    performed = await self._perform(proposal, shown)
            else:
                performed = await self._perform(proposal, shown)
        except (Exception, asyncio.CancelledError, KeyboardInterrupt, SystemExit):
            # Such as the cancellation of every task as the event loop ends. The log has the call already.
            # Not GeneratorExit: a task is collected only after the exit handler has written this record.
            _log_result(session, call, Performed(not_run(Status.INTERRUPTED, ABANDONED)))
            raise
        _log_result(session, call, performed)
        if self._has_begun:
            call.when_abandoned(partial(_tell_of_lost_result, session, shown, performed.result))
        return performed.result

    async def _reconsidered(self, proposal: Proposal) -> Proposal:
        decision, question = proposal.decision, self._entry.question
        for extension in self._session.extensions:
            if self._operation.tool == "bash" and decision.verdict is Verdict.ASK:
                decision = await extension.reconsider(self._call, decision)
        if question and decision.verdict is Verdict.ALLOW:
            # A person has been asked, and their no counts even if the policy would now let it pass.
            asked = question.request.decision
            decision = altered(decision, verdict=Verdict.ASK, reason=asked.reason, rule=asked.rule)
        return proposal if decision is proposal.decision else replace(proposal, decision=decision)

    async def _admit(self, proposal: Proposal) -> Result | None:
        """None if it may run. Raises _Outdated."""
        operation, session, call, earlier = self._operation, self._session, self._call, self._entry.question
        admit = partial(session.gate.admit, call, operation.tool, proposal.command, proposal.directory)
        if proposal.decision.verdict is not Verdict.ASK or not (call.approver or earlier):
            return await admit(proposal.decision)
        shown = proposal.command, proposal.directory, await operation.state()
        summary = await self._summary(proposal.command)

        async def confirm() -> None:
            again = await operation.judge()
            assert again is not None
            is_same = (again.command, again.directory, await operation.state()) == shown
            if not is_same or again.decision.verdict is Verdict.DENY:
                raise _Outdated(again)

        terms = Terms(shown[2], confirm)
        if earlier:
            request, approval = earlier.request, self._approval
            is_refused = approval is not None and approval.approved is not True
            if is_refused or (request.command, request.directory, request.state) == shown:
                terms = replace(terms, asked=request, answer=approval or (None if call.approver else LATER))
            else:
                proposal = _asked_again(proposal)
                terms = replace(terms, answer=LATER if approval or not call.approver else None)
        elif session.name:
            session.journal.write({UNFINISHED: f"{_NEVER_APPROVED}: {summary}"})
        refusal = await admit(proposal.decision, terms)
        if refusal is None:
            session.shell.pin()
        elif refusal.request and refusal.request is not terms.asked:
            question = Question(
                refusal.request, operation.tool, plain_input(operation.given), operation.options
            )
            try:
                session.ledger.put_off(self._entry, question, summary)
                await self._flush()
            except JournalError as error:
                warnings.warn(
                    f"the question will not outlast this tool: {error}", BashwardWarning, stacklevel=1
                )
        return refusal

    async def _perform(self, proposal: Proposal, shown: str) -> Performed[_R]:
        operation, extensions = self._operation, self._session.extensions
        try:
            self._begin(shown)
            if proposal.decision.verdict is Verdict.ASK:
                await self._flush()
        except JournalError as error:
            return Performed(operation.not_run(not_run(Status.REFUSED, f"not run: {error}")))
        for extension in extensions:
            if obstacle := await extension.begin_call(proposal.command, proposal.decision):
                return Performed(operation.not_run(not_run(Status.REFUSED, f"not run: {obstacle}")))
        performed = await operation.perform(proposal)
        for extension in extensions:
            changes, logged = await extension.finish_call()
            if logged:
                performed = replace(
                    performed, result=replace(performed.result, changes=changes), changes=logged
                )
        return performed

    def _begin(self, shown: str) -> None:
        session = self._session
        if session.before_run:
            session.before_run(self._call.id)
        if session.ledger.is_on:
            session.ledger.begin(self._entry, f"{_UNDER_WAY}: {brief(shown)}")
        self._has_begun = True

    async def _save(self, result: Result) -> None:
        session = self._session
        saved = session.find(SavedSession)
        changes = await saved.changes() if saved and self._has_begun else {}
        is_final = self._has_begun or result.status is not Status.INTERRUPTED
        try:
            session.ledger.finish(self._entry, result if is_final else None, changes)
        except JournalError as error:
            warnings.warn(str(error), BashwardWarning, stacklevel=1)

    async def _flush(self) -> None:
        """What a person was asked, or has approved, is worth the wait for the disk."""
        if self._session.name:
            await file_worker.run(self._session.journal.flush)

    async def _summary(self, command: str) -> str:
        return brief(await self._call.wait(lambda: self._session.gate.redact(command)))


def _asked_again(proposal: Proposal) -> Proposal:
    if proposal.decision.verdict is Verdict.DENY:
        return proposal
    decision = revised(proposal.decision, "it is asked about again, since the shell has changed")
    return replace(proposal, decision=altered(decision, verdict=Verdict.ASK))


def _tell_of_lost_result(session: Session, shown: str, result: Result) -> None:
    """Its caller has stopped waiting, so the model will read the next result without having seen this one."""
    was_ended = result.status is Status.INTERRUPTED
    fate = "it was ended, and may be half done" if was_ended else "it had run by then"
    session.notices.add(f"an earlier call was cancelled by its caller; {fate}: {brief(shown)}")
    if output := result.output.strip():
        cut = "..." if len(output) > _LAST_OUTPUT_CHARS else ""
        session.notices.add(f"the cancelled call had printed: {cut}{output[-_LAST_OUTPUT_CHARS:]}")
    for notice in result.notices[was_ended:]:
        session.notices.add(f"with the cancelled call: {notice}")


def _log_result(session: Session, call: Call, performed: Performed[_R]) -> None:
    result = performed.result
    try:
        session.log.result(
            call_id=call.id,
            status=result.status.value,
            exit_code=result.exit_code,
            duration=result.duration,
            content=result.content,
            output_size=performed.output_size,
            output_sha256=performed.output_sha256,
            changes=performed.changes,
        )
    except AuditError as error:
        warnings.warn(f"a result is missing from the audit log: {error}", BashwardWarning, stacklevel=1)
