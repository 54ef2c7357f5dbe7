"""The path of every call of every tool: validate, judge, approve, log, checkpoint, perform, log."""

import asyncio
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from bashward.audit.log import ToolName
from bashward.errors import AuditError, BashwardWarning, SandboxError
from bashward.policy import Decision, Verdict
from bashward.session.blocks import InvalidInput
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session
from bashward.tool.result import Result, Status, not_run

_R = TypeVar("_R", bound=Result)

ABANDONED = "interrupted: the host abandoned the call, which may have run in part or in full"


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

    @abstractmethod
    def validate(self) -> None:
        """Read `given`. Raises InvalidInput."""

    @abstractmethod
    async def judge(self) -> Proposal | None:
        """Ask the policy, and change nothing. None for a call that runs nothing of the model's."""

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


async def _answer_in_turn(operation: Operation[_R]) -> _R:
    try:
        operation.validate()
    except InvalidInput as error:
        return await operation.reject(Status.INVALID, f"invalid input: {error}", operation.given)
    await operation.session.start(operation.call)
    try:
        return await _judge_and_perform(operation)
    except Unusable as error:
        return await operation.reject(Status.INVALID, str(error), operation.given)
    except OutOfTime as error:
        return await operation.reject(Status.TIMED_OUT, str(error))
    except SandboxError as error:
        return await operation.reject(Status.SHELL_LOST, f"there is no {operation.runs_in}: {error}")
    except AuditError as error:
        return await operation.reject(Status.REFUSED, str(error))


async def _judge_and_perform(operation: Operation[_R]) -> _R:
    session, call = operation.session, operation.call
    if (proposal := await operation.judge()) is None:
        return (await operation.perform(None)).result
    for extension in session.extensions:
        if operation.tool == "bash" and proposal.decision.verdict is Verdict.ASK:
            proposal = replace(proposal, decision=await extension.reconsider(call, proposal.decision))
    refusal = await session.gate.admit(
        call, operation.tool, proposal.command, proposal.directory, proposal.decision
    )
    if refusal:
        return operation.not_run(refusal)
    try:
        if session.config.network.ask:
            async with session.hosts.during(call, proposal.command, proposal.directory):
                performed = await _perform(operation, proposal)
        else:
            performed = await _perform(operation, proposal)
    except (Exception, asyncio.CancelledError, KeyboardInterrupt, SystemExit):
        # Such as the cancellation of every task as the event loop ends. The log has the call already.
        # Not GeneratorExit: a task is collected only after the exit handler has written this record.
        _log_result(session, call, Performed(not_run(Status.INTERRUPTED, ABANDONED)))
        raise
    _log_result(session, call, performed)
    return performed.result


async def _perform(operation: Operation[_R], proposal: Proposal) -> Performed[_R]:
    session = operation.session
    extensions = session.extensions
    if session.before_run:
        session.before_run(operation.call.id)
    for extension in extensions:
        if obstacle := await extension.begin_call(proposal.command, proposal.decision):
            return Performed(operation.not_run(not_run(Status.REFUSED, f"not run: {obstacle}")))
    performed = await operation.perform(proposal)
    for extension in extensions:
        changes, logged = await extension.finish_call()
        if logged:
            performed = replace(performed, result=replace(performed.result, changes=changes), changes=logged)
    return performed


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
