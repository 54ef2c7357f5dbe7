"""What the sync and the async tool share: everything that does not wait."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, Unpack

from bashward.audit import AuditSink
from bashward.checkpoints.questions import WithoutCheckpoints
from bashward.checkpoints.session_checkpoints import SessionCheckpoints
from bashward.config import Config, changed_keys, with_values
from bashward.errors import BashwardError, ConfigError
from bashward.guards.secrets.tool_secrets import GivenSecrets
from bashward.jobs.info import Job
from bashward.jobs.service import Jobs
from bashward.policy import Decision
from bashward.sandbox import Backend
from bashward.sandbox.backend import find_backend
from bashward.sandbox.protocol import NO_WORKSPACE
from bashward.session import definitions
from bashward.session.approval import ApprovalRequest
from bashward.session.blocks import ToolUse, unknown_tool, why_nothing_runs
from bashward.session.call import Call
from bashward.session.ledger import Question
from bashward.session.operation import Operation
from bashward.session.path import answer, resolve
from bashward.session.ports import ForwardedPorts
from bashward.session.saving import SavedSession
from bashward.session.session import Session
from bashward.tool.bash.operation import BashOperation
from bashward.tool.result import Result, Status
from bashward.tool.runners.awaiting import AsyncRunner
from bashward.tool.runners.blocking import BlockingRunner

_Runner = TypeVar("_Runner", BlockingRunner, AsyncRunner)


class BashToolBase(Generic[_Runner]):
    name = "bash"

    def __init__(self, runner: _Runner) -> None:
        self._runner: _Runner = runner
        self._session: Session = runner.session

    @property
    def config(self) -> Config:
        return self._session.config

    @property
    def workspace(self) -> Path | None:
        """The workspace on the host, resolved. None if the sandbox has only its own files."""
        sandbox = self._session.sandbox
        return None if sandbox.traits.files == "own" else sandbox.spec.workspace

    @property
    def session(self) -> str | None:
        """The name under which this tool's state outlives it."""
        return self._session.name

    def to_dict(
        self,
        *,
        type: definitions.BashType = "bash_20250124",
        explicit_schema: bool = False,
        **options: Unpack[definitions.DefinitionOptions],
    ) -> Any:
        """The entry for `tools=`: a dict, typed loosely so that every SDK client and version takes it.

        `explicit_schema` declares an ordinary custom tool, for servers that do not know the built-in one.
        """
        return definitions.bash_definition(type, explicit_schema, options)

    def system_prompt(self, *, code_execution: bool = False) -> str:
        """A few stable lines for the system prompt. Set `code_execution` if that tool is offered too."""
        sandbox = self._session.sandbox
        place = sandbox.workspace if self.workspace or self._session.started else "which `pwd` names"
        return definitions.system_prompt(self.config, place, sandbox.describe(), code_execution)

    def check(self, command: str) -> Decision:
        """The policy's verdict on `command`. Runs and starts nothing."""
        return self._session.check(command)

    def _obstacle(self, use: ToolUse, message: object, others: Mapping[str, object]) -> str | None:
        """Why this call of a turn cannot go to any tool."""
        if reason := why_nothing_runs(message):
            return reason
        return None if use.name == self.name or use.name in others else unknown_tool(use.name)

    async def _execute(self, call: Call, given: object, timeout: float | None) -> Result:
        return await answer(BashOperation(self._session, call, given, timeout))

    async def _pending(self, call: Call) -> ApprovalRequest | None:
        session = self._session
        if session.name and not session.started:
            await self._start(call)
        return session.ledger.question.request if session.ledger.question else None

    async def _resolve(self, call: Call, question_id: str, approval: object) -> Result:
        from bashward.editor.operation import EditorOperation

        def operation_for(question: Question) -> Operation[Any]:
            kind = BashOperation if question.tool == BashOperation.tool else EditorOperation
            return kind(self._session, call, question.input, **question.options)

        return await resolve(self._session, call, question_id, approval, operation_for)

    async def _reject(self, call: Call, reason: str) -> Result:
        return await self._session.gate.reject(call, "bash", Status.INVALID, reason)

    async def _jobs(self, call: Call) -> list[Job]:
        jobs = self._session.find(Jobs)
        return [job.info() for job in jobs.table.jobs.values()] if jobs else []

    async def _kill_job(self, number: int) -> Job:
        if not (jobs := self._session.find(Jobs)):
            raise BashwardError(f"there is no job {number}")
        await jobs.table.kill(job := jobs.table.find(str(number)))
        return job.info()

    async def _forward(self, call: Call, port: int) -> int:
        if self._session.closed or not self._session.started:
            await self._start(call)
        return await self._session.use(ForwardedPorts).open(port)

    async def _start(self, call: Call) -> None:
        await self._session.in_turn(call, lambda: self._session.start(call))


def runner_of(tool: BashToolBase[_Runner]) -> _Runner:
    """For the editor and the front ends, which work on a bash tool's session."""
    return tool._runner


def new_session(
    workspace: str | os.PathLike[str] | None,
    config: Config | None,
    labels: Mapping[str, str] | None,
    audit_sink: AuditSink | None,
    backend: Backend | str | None,
    secrets: GivenSecrets | None,
    name: str | None = None,
) -> Session:
    if config is not None and not isinstance(config, Config):
        raise BashwardError(f"config must be a Config, such as Config.load(path), not {config!r:.80}")
    if labels and not all(isinstance(item, str) for pair in labels.items() for item in pair):
        raise BashwardError("labels must map strings to strings")
    config = config or Config()
    config, backend = _choose_backend(config, backend)
    session = Session(workspace, config, labels or {}, audit_sink, backend, secrets, name)
    if name is not None:
        session.use(SavedSession)
    if config.checkpoints.enabled:
        session.use(SessionCheckpoints)
    else:
        session.use(WithoutCheckpoints)
    if session.sandbox.traits.files == "copied":
        from bashward.copies.own_copy import OwnCopy

        session.use(OwnCopy)
    return session


def sibling_session(session: Session, name: str | None) -> Session:
    """A new session with the same workspace and settings, and a shell of its own."""
    workspace = None if session.sandbox.spec.workspace == NO_WORKSPACE else session.sandbox.spec.workspace
    return new_session(
        workspace,
        with_values(session.config, {"network.forward": ()}),  # Those ports of the host are taken.
        session.labels,
        session.audit_sink,
        session.backend,
        session.secrets.given,
        name,
    )


def _choose_backend(config: Config, given: Backend | str | None) -> tuple[Config, Backend]:
    if given is None:
        return config, find_backend(config.sandbox.backend)
    backend = find_backend(given) if isinstance(given, str) else given
    if not (isinstance(backend, Backend) and hasattr(backend, "name")):
        raise BashwardError(f"backend must be a name, or a Backend object that has one, not {given!r:.80}")
    if "backend" in changed_keys(config.sandbox) and config.sandbox.backend != backend.name:
        raise ConfigError(
            f"sandbox.backend is {config.sandbox.backend!r}, but the tool was given {backend.name!r}"
        )
    if isinstance(given, str):
        config = config.model_copy(update={"sandbox": config.sandbox.model_copy(update={"backend": given})})
    return config, backend


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout <= sys.float_info.max):
        raise BashwardError(f"timeout must be a positive number of seconds, not {timeout!r:.80}")
