"""What stands between a request and the sandbox: the policy, the approver and the first audit record."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from bashward.audit import AuditLog
from bashward.audit.log import ToolName
from bashward.errors import AuditError, ConfigError
from bashward.host.threads import examine
from bashward.output import Redactor, needs_scanner, printable, ready
from bashward.policy import Decision, Policy, Verdict
from bashward.policy.decision import reason_without_secrets
from bashward.session.answer import shorten
from bashward.session.approval import LATER, Approval, ApprovalRequest, AsyncApprover
from bashward.session.call import Call, Interrupted
from bashward.session.ledger import waiting
from bashward.tool.result import Result, Status, not_run

_MAX_REASON = 700
_MAX_INPUT = 1000
_MAX_LABELS = 200


async def scanner_ready() -> None:
    """Wait for the secret patterns to load, which would otherwise block the loop."""
    if not (loading := ready()).done():
        await asyncio.wrap_future(loading)


@dataclass(frozen=True, slots=True)
class Terms:
    """What binds an answer to one state of the shell. Only a question that has them can be put off."""

    state: str
    confirm: Callable[[], Awaitable[None]]
    """Awaited after an approver's yes. It raises if the call no longer stands as it was shown."""
    asked: ApprovalRequest | None = None
    """The same question, if it is in the log already."""
    answer: Approval | None = None
    """In place of the approver's."""


class Gate:
    def __init__(self, policy: Policy, log: AuditLog, redactor: Redactor, workspace: str) -> None:
        self.policy = policy
        """With what it has learnt of the running shell."""
        self.fresh_policy = policy
        """For a new shell."""
        self.remembered: list[str] = []
        """The allow rules that approvals have added."""
        self.last_admitted = ""
        """The redacted command of the latest call that was let through."""
        self._log = log
        self._redactor = redactor
        self._workspace = workspace
        self._labels: dict[str, str] = {}

    async def redact(self, text: str) -> str:
        if needs_scanner(text):
            await scanner_ready()
        return (await examine(self._redactor.redact, text))[0]

    def remember(self, rules: Iterable[str]) -> None:
        """Raises ConfigError for a bad rule."""
        if new := [rule for rule in rules if rule not in self.remembered]:
            self.fresh_policy, self.policy = self.fresh_policy.allowing(new), self.policy.allowing(new)
            self.remembered += new

    async def admit(
        self,
        call: Call,
        tool: ToolName,
        command: str,
        directory: str,
        decision: Decision,
        terms: Terms | None = None,
    ) -> Result | None:
        """None if it may run, which the log then says. Otherwise the refusal or the open question."""
        is_short = not needs_scanner(command)
        shown = await (self.redact(command) if is_short else call.wait(lambda: self.redact(command)))
        rule, reason = decision.rule, decision.reason
        if shown != command and tool == "bash":
            again = await call.wait(lambda: examine(lambda text: self.policy.check(text, directory), shown))
            reason = reason_without_secrets(decision, again)
        if decision.verdict is not Verdict.ALLOW or not is_short:
            rule = await self._redact_label(rule)
            # Only a reason that quotes something differs from call to call.
            reason = await (self.redact if "`" in reason else self._redact_label)(reason)

        record = call.judged = {
            "directory": directory if directory == self._workspace else await self.redact(directory),
            "command": shown,
            "verdict": decision.verdict.value,
            "rule": rule,
            "reason": reason,
        }

        status, refusal, by = Status.REFUSED, None, None
        try:
            if decision.verdict is Verdict.DENY:
                refusal = f"denied by policy: {reason}"
            elif decision.verdict is not Verdict.ALLOW and not (call.approver or terms):
                refusal = f"this needs approval, and there is nobody to ask: {reason}"
            elif decision.verdict is not Verdict.ALLOW:
                if (request := terms.asked if terms else None) is None:
                    request = await self._request(call, command, directory, decision, terms)
                    self._log.asked(call_id=call.id, question=request.id, tool=tool, **record)
                answer, refusal, by = await self._ask(call, request, reason, terms)
                if terms and answer is LATER:
                    return waiting(request)
        except Interrupted:
            status, refusal = Status.INTERRUPTED, "interrupted while waiting for approval"
        except AuditError as error:
            return await self._not_run(status, str(error))

        try:
            if refusal is None:
                self._log.call(call_id=call.id, tool=tool, approved_by=by, **record)
                self.last_admitted = shown
                return None
            result = await self._not_run(status, refusal)
            self._log.refused(call_id=call.id, tool=tool, approved_by=by, content=result.content, **record)
            return result
        except AuditError as error:
            return await self._not_run(status, refusal or str(error))

    async def log_host_question(self, request: ApprovalRequest) -> None:
        """Raises AuditError."""
        decision = request.decision
        self._log.asked(
            call_id=request.call_id,
            question=request.id,
            tool="bash",
            directory=await self.redact(request.directory),
            command=await self.redact(request.command),
            verdict=decision.verdict.value,
            rule=decision.rule,
            reason=await self.redact(decision.reason),
        )

    async def reject(
        self, call: Call, tool: ToolName, status: Status, reason: str, given: object = None
    ) -> Result:
        """Answer and log a call that never reached the policy. `given` is its input, if that is at fault."""
        result = await self._not_run(status, reason)
        shown = "" if given is None else await self._describe(given)
        try:
            self._log.refused(
                call_id=call.id,
                tool=tool,
                directory="",
                command=shown,
                verdict=None,
                rule=None,
                reason=status.value,
                approved_by=None,
                content=result.content,
            )
        except AuditError as error:
            return await self._not_run(status, f"{reason}; and {error}")
        return result

    async def _redact_label(self, label: str) -> str:
        if (known := self._labels.get(label)) is None:
            known = await self.redact(label)
            if len(self._labels) < _MAX_LABELS:
                self._labels[label] = known
        return known

    async def _describe(self, given: object) -> str:
        try:
            text = json.dumps(given, default=repr, skipkeys=True)
        except (ValueError, RecursionError):
            return "(an input that cannot be written as JSON)"
        # Masked before the last cut, which could leave a part of a secret that is too short to recognise.
        return shorten(await self.redact(text[: 64 * _MAX_INPUT]), _MAX_INPUT)

    async def _not_run(self, status: Status, reason: str) -> Result:
        reason = printable(await self.redact(reason), keep_newlines=False)
        return not_run(status, f"not run: {shorten(reason, _MAX_REASON)}")

    async def _request(
        self, call: Call, command: str, directory: str, decision: Decision, terms: Terms | None
    ) -> ApprovalRequest:
        await call.wait(scanner_ready)
        rules = await call.wait(lambda: examine(lambda text: self.policy.suggest(decision), command))
        if await examine(self._redactor.find, "\n".join(rules)):
            rules = ()
        return ApprovalRequest(
            command, decision, directory, call.id, rules, state=terms.state if terms else ""
        )

    async def _ask(
        self, call: Call, request: ApprovalRequest, reason: str, terms: Terms | None
    ) -> tuple[object, str | None, str | None]:
        """The answer; why the call may not run, or None; and who decided."""
        answer: object = terms and terms.answer
        try:
            if answer is None and (approver := call.approver):
                answer = await call.wait(lambda: _answer_of(approver, request))
            approval = answer if isinstance(answer, Approval) else Approval(answer is True)
            by = await self.redact(str(approval.by)) or "approver"
            if approval.approved is not True:
                said = f"{approval.reason}; " if approval.reason else ""
                return answer, f"approval was refused: {said}it was needed because: {reason}", by
            self.remember(approval.remember)
        except Interrupted:
            raise
        except Exception as error:
            detail = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
            return None, f"this needs approval ({reason}), and the approver failed: {detail}", None
        if terms and terms.answer is None:
            await terms.confirm()
        return answer, None, by


async def _answer_of(approver: AsyncApprover, request: ApprovalRequest) -> object:
    answer = approver(request)
    return await answer if inspect.isawaitable(answer) else answer
