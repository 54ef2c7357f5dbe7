"""The path of every call of every tool: validate, judge, approve, log, checkpoint, perform, log, save."""

import asyncio
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from bashward.errors import AuditError, BashwardError, BashwardWarning, SandboxError
from bashward.policy import Verdict
from bashward.session import tracing
from bashward.session.admission import admit, reconsidered
from bashward.session.answer import brief
from bashward.session.approval import LATER, Approval, ApprovalRequest, ask_later
from bashward.session.blocks import InvalidInput
from bashward.session.call import Call, Interrupted
from bashward.session.journal import JournalError
from bashward.session.ledger import QUESTION, UNFINISHED, Entry, Question, waiting
from bashward.session.operation import Operation, OutOfTime, Performed, Proposal, Unusable
from bashward.session.saving import SavedSession
from bashward.session.session import Session
from bashward.tool.result import Result, Status, not_run

_R = TypeVar("_R", bound=Result)

ABANDONED = "interrupted: the host abandoned the call, which may have run in part or in full"
_UNDER_WAY = "the host stopped during an earlier call, which may have run in part or in full"
_LAST_OUTPUT_CHARS = 300


async def answer(operation: Operation[_R]) -> _R:
    if tracing.is_on():
        return await tracing.traced_call(operation.name, operation.call, partial(_answer, operation))
    return await _answer(operation)


async def _answer(operation: Operation[_R]) -> _R:
    try:
        return await operation.session.in_turn(operation.call, lambda: _answer_in_turn(operation))
    except Interrupted:
        return await operation.reject(Status.INTERRUPTED, "the call was interrupted")


async def ask_ahead(operation: Operation[Any]) -> ApprovalRequest | None:
    """The question that would hold up this call, which is put off now if it is new. Nothing is run."""
    session, call = operation.session, operation.call

    async def in_turn() -> ApprovalRequest | None:
        operation.validate()
        await session.start(call)
        entry = session.ledger.enter(call.id, operation.given)
        if known := session.ledger.recall(entry, may_ask=False):
            return known.request
        if (proposal := await operation.judge()) is None:
            return None
        if (await reconsidered(operation, proposal, None)).decision.verdict is not Verdict.ASK:
            return None
        call.approver = ask_later
        admitted = await admit(operation, proposal, entry, None)
        return admitted.request if isinstance(admitted, Result) else None

    try:
        return await session.in_turn(call, in_turn)
    except (InvalidInput, Interrupted, Unusable, OutOfTime, BashwardError):
        return None  # The call itself will meet the same trouble, and report it.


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
        passage = _Passage[Result](operation, entry, given)
        if tracing.is_on():
            call.approval_wait = (now := time.time()) - session.journal.get(QUESTION, {}).get("at", now)
            return await tracing.traced_call(operation.name, call, passage.answer)
        return await passage.answer()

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
        if isinstance(admitted := await admit(operation, proposal, self._entry, self._approval), Result):
            return operation.not_run(admitted)
        proposal = admitted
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

    async def _perform(self, proposal: Proposal, shown: str) -> Performed[_R]:
        operation, extensions = self._operation, self._session.extensions
        await self._session.shell.end_setup()
        try:
            self._begin(shown)
            if proposal.decision.verdict is Verdict.ASK:
                await self._session.journal.sync()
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
            session.ledger.begin(self._entry, {UNFINISHED: f"{_UNDER_WAY}: {brief(shown)}"})
        self._has_begun = True

    async def _save(self, result: Result) -> None:
        session = self._session
        saved = session.find(SavedSession)
        changes = await saved.changes() if saved and self._has_begun else {}
        is_final = self._has_begun or result.status is not Status.INTERRUPTED
        try:
            session.ledger.finish(self._entry, result if is_final else None, changes | {UNFINISHED: None})
        except JournalError as error:
            warnings.warn(str(error), BashwardWarning, stacklevel=1)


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
