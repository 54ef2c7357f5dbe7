"""The one way in which a call flows: validate, policy, approval, audit, shell, clean, redact, cut, audit."""

import asyncio
import hashlib
import os
import time
import warnings
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar

from bashward.audit import AuditLog, AuditSink
from bashward.config import Config, config_directory, guarded_files, state_directory
from bashward.errors import AuditError, BashwardError, BashwardWarning, ConfigError, SandboxError
from bashward.host.threads import examine
from bashward.output import Capture, Redactor, find_placeholder, host_credentials, preload
from bashward.policy import Decision, Policy, Verdict
from bashward.sandbox import Incident, SandboxSpec, create_sandbox
from bashward.shell import Outcome, Shell, shell_environment
from bashward.tool.messages.blocks import BashInput, InvalidInput, check_command, read_input
from bashward.tool.result import Result, Status
from bashward.tool.session.answer import Stream, compose
from bashward.tool.session.call import Call, Interrupted
from bashward.tool.session.gate import Gate, scanner_ready
from bashward.tool.session.kept import KeptOutput
from bashward.tool.session.notices import Notices

_T = TypeVar("_T")

_RESTARTED = "the shell was restarted: its directory, variables and processes are gone, and files are kept"
_TAIL_CHARS = 4000
_SHORTEST_COMPLAINT = 10
_KILLED = 137


class Pipeline:
    """One tool's state. Making one starts nothing; all else but `check` happens on one event loop."""

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        config: Config,
        labels: Mapping[str, str],
        audit_sink: AuditSink | None,
    ) -> None:
        folder = _workspace_folder(workspace)
        self.config = config
        self.redactor = Redactor(_secrets(config), config.redaction.patterns)
        self.log = AuditLog(config.audit, shell=os.urandom(6).hex(), labels=labels, sink=audit_sink)
        if config.sandbox.backend != "none":
            self.log.check_out_of_sight([folder, *config.sandbox.read, *config.sandbox.write])
        self._notices = Notices(self.log, self.redactor)
        private = (config_directory(), state_directory(), *guarded_files(config), *self.log.paths_to_guard)
        self.sandbox = create_sandbox(SandboxSpec(config, folder, private, self._on_incident))
        policy = Policy(config.policy, self.sandbox.workspace)
        self.gate = Gate(policy, self.log, self.redactor, self.sandbox.workspace)
        self.closed = False
        self._shell = Shell(self.sandbox, self._environment, self._on_background)
        self._kept = KeptOutput(self.sandbox, config.output, self._notices.add)
        self._turn = asyncio.Lock()
        self._calls: list[Call] = []
        """The running call, then those that wait."""
        self._started = False
        self._number = 0
        self._background: Capture | None = None
        self._running = False
        self._stopped_by: Status | None = None
        """Why the running command is being ended: its time, its caller, or (EXITED) a limit."""

    @property
    def directory(self) -> str:
        return self._shell.directory

    def check(self, command: str) -> Decision:
        try:
            return self.gate.policy.check(check_command(command), self.directory)
        except InvalidInput as error:
            return Decision(Verdict.DENY, str(error), "invalid input")

    async def in_turn(self, call: Call, work: Callable[[], Awaitable[_T]]) -> _T:
        """Do `work` after every earlier call. Raises Interrupted if the call was, before its turn."""
        self._refuse_if_closed()
        self._calls.append(call)
        try:
            if len(self._calls) > 1:
                await call.wait(self._turn.acquire)
            else:
                await self._turn.acquire()
            try:
                return await work()
            finally:
                self._turn.release()
        finally:
            self._calls.remove(call)

    async def start(self, call: Call) -> None:
        """In turn: start the sandbox and the shell, unless that is done. Raises if it cannot be."""
        if self._started:
            return
        try:
            self.log.open()
            await call.wait(self._shell.restart)
            self.log.opened(workspace=self.sandbox.spec.workspace, backend=self.config.sandbox.backend)
        except BaseException:
            self.log.close()
            self._shell.close()
            await self.sandbox.close()
            raise
        preload()
        self._started = True

    async def prepare(self, call: Call) -> None:
        """In turn: have a live sandbox whose protection is intact. Raises SandboxError."""
        await self.start(call)
        await self._kept.settled()
        await self._shell.prepare()

    async def execute(self, call: Call, given: object, timeout: float | None) -> Result:
        """Answer one input of the bash tool."""
        try:
            return await self.in_turn(call, lambda: self._execute(call, given, timeout))
        except Interrupted:
            return await self.gate.reject(call, "bash", Status.INTERRUPTED, "the call was interrupted")

    async def take_notices(self) -> list[str]:
        """What the guards have seen since the last result, fit to show."""
        return await self._notices.take([])

    def interrupt(self) -> None:
        if self._calls:
            self._calls[0].interrupt()

    async def close(self) -> None:
        was_closed, self.closed = self.closed, True
        for call in self._calls:
            call.interrupt()
        async with self._turn:
            if was_closed and not self._started:
                return
            try:
                await self._kept.settled()
                self._shell.close()
                await self.sandbox.close()
                await self._notices.logged()
                if self._started:
                    self._started = False
                    self.log.closed()
            except AuditError as error:
                warnings.warn(f"the audit log lacks its last record: {error}", BashwardWarning, stacklevel=1)
            finally:
                self.log.close()

    async def _execute(self, call: Call, given: object, timeout: float | None) -> Result:
        try:
            request = read_input(given)
        except InvalidInput as error:
            return await self.gate.reject(call, "bash", Status.INVALID, f"invalid input: {error}", given)
        await self.start(call)
        if call.on_output:
            await call.wait(scanner_ready)
        try:
            if request.command is None:
                return await self._restart_only(call)
            return await self._judge_and_run(call, request, request.command, timeout)
        except SandboxError as error:
            return await self.gate.reject(call, "bash", Status.SHELL_LOST, f"there is no shell: {error}")
        except AuditError as error:
            return await self.gate.reject(call, "bash", Status.REFUSED, str(error))

    async def _restart(self, call: Call) -> None:
        self.log.restart(call_id=call.id)
        self.gate.policy = self.gate.fresh_policy
        await self._kept.settled()
        await self._shell.restart()

    async def _restart_only(self, call: Call) -> Result:
        began_at = time.perf_counter()
        await self._restart(call)
        return (await self._answer(None, Status.EXITED, None, [_RESTARTED], began_at))[0]

    async def _judge_and_run(
        self, call: Call, request: BashInput, command: str, timeout: float | None
    ) -> Result:
        if request.restart:
            policy, directory = self.gate.fresh_policy, self.sandbox.workspace
        else:
            # First, since a shell that had to be replaced may stand in another directory.
            await self.prepare(call)
            policy, directory = self.gate.policy, self.directory
        decision = await call.wait(lambda: examine(lambda text: policy.check(text, directory), command))
        if refusal := await self.gate.admit(call, "bash", command, directory, decision):
            return refusal

        began_at = time.perf_counter()
        limit = self.config.limits.timeout if timeout is None else timeout
        capture = self._new_capture(call.on_output)
        notices: list[str] = []
        try:
            if request.restart:
                await self._restart(call)
                notices.append(_RESTARTED)
            if request.restart or decision.verdict is not Verdict.ALLOW:
                # An approval can take minutes, in which a mask may have come off or the shell ended.
                await self.prepare(call)
            self.gate.policy = self.gate.policy.after(decision)
            outcome = await self._run(call, command, capture, limit)
        except Interrupted:
            self._stopped_by, outcome = Status.INTERRUPTED, Outcome(None, stopped=True)
        except (SandboxError, AuditError) as error:
            outcome = Outcome(None, shell_lost=True)
            self._notices.add(f"not run: {error}")
        status, exit_code = self._ending(outcome, limit, notices)
        if placeholder := find_placeholder(command):
            notices.append(f"the command holds {placeholder}, a redaction placeholder and not the real value")

        result, size, digest = await self._answer(capture, status, exit_code, notices, began_at)
        try:
            self.log.result(
                call_id=call.id,
                status=status.value,
                exit_code=exit_code,
                duration=result.duration,
                content=result.content,
                output_size=size,
                output_sha256=digest,
            )
        except AuditError as error:
            warnings.warn(f"a result is missing from the audit log: {error}", BashwardWarning, stacklevel=1)
        return result

    async def _run(self, call: Call, command: str, capture: Capture, limit: float) -> Outcome:
        self._stopped_by = None
        with call.interruptible(lambda: self._stop(Status.INTERRUPTED)):
            timer = asyncio.get_running_loop().call_later(limit, self._stop, Status.TIMED_OUT)
            self._running = True
            try:
                return await self._shell.run(command, capture.feed)
            finally:
                self._running = False
                timer.cancel()

    def _stop(self, why: Status) -> None:
        if self._stopped_by is None:
            self._stopped_by = why
            self._shell.stop()

    def _ending(self, outcome: Outcome, limit: float, notices: list[str]) -> tuple[Status, int | None]:
        """The status and exit code, with their notice put first."""
        if outcome.stopped and self._stopped_by is not Status.EXITED:
            timed_out = self._stopped_by is Status.TIMED_OUT
            cause = f"timed out after {limit:g} s" if timed_out else "interrupted"
            kept = "" if outcome.shell_lost else "; the shell and older jobs are kept"
            notices.insert(0, f"{cause}; the command and its processes were ended{kept}")
            return Status.TIMED_OUT if timed_out else Status.INTERRUPTED, None
        exit_code = _KILLED if outcome.stopped else outcome.exit_code
        if exit_code:
            notices.insert(0, f"exit code {exit_code}")
        return Status.SHELL_LOST if outcome.shell_lost else Status.EXITED, exit_code

    async def _answer(
        self, capture: Capture | None, status: Status, exit_code: int | None, notices: list[str], began: float
    ) -> tuple[Result, int, str]:
        """The result, and the size and hash of the output. Takes the waiting notices and job output."""
        self._number += 1
        names = f"{self._number}.txt", f"{self._number}-background.txt"
        is_error = exit_code != 0 if capture else False
        own = await self._stream(capture, names[0])
        if own and self.sandbox.alive:
            tail = own.captured.excerpt(_TAIL_CHARS).text if own.captured.size >= _SHORTEST_COMPLAINT else ""
            await self.sandbox.after_call(is_error, tail)
        jobs, self._background = self._background, None
        background = await self._stream(jobs, names[1])
        notices += await self._notices.take(self._shell.notices)

        answer = compose(own, background, notices, self.config.output.max_chars)
        for name, stream, excerpt in (names[0], own, answer.own), (names[1], background, answer.background):
            if stream and excerpt.cut:
                self._kept.keep(name, stream.captured)
        result = Result(
            content=answer.content,
            is_error=is_error,
            status=status,
            output=answer.own.text,
            notices=answer.notices,
            exit_code=exit_code,
            duration=time.perf_counter() - began,
        )
        if own is None:
            return result, 0, ""
        # Beside the rest of the text, the true hash would let a reader of the log test guesses at a secret.
        if answer.own.masked and not answer.own.cut:
            return result, own.captured.size, hashlib.sha256(answer.own.text.encode()).hexdigest()
        return result, own.captured.size, own.captured.sha256

    async def _stream(self, capture: Capture | None, name: str) -> Stream | None:
        if capture is None:
            return None
        captured = capture.finish()
        if captured.needs_scanner:
            await scanner_ready()
        return Stream(captured, self._kept.path_of(name))

    def _new_capture(self, on_text: Callable[[str], None] | None = None) -> Capture:
        max_chars, keep_bytes = self.config.output.max_chars, self._kept.bytes_per_call
        return Capture(self.redactor, max_chars=max_chars, keep_bytes=keep_bytes, on_text=on_text)

    def _on_background(self, data: bytes) -> None:
        if self._background is None:
            self._background = self._new_capture()
        self._background.feed(data)

    def _on_incident(self, incident: Incident) -> None:
        if incident.stop and self._running:
            self._stop(Status.EXITED)
        self._notices.record(incident)

    def _environment(self) -> dict[str, str]:
        return shell_environment(self.config, os.environ, self.sandbox.environment())

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise BashwardError("this tool is closed")


def _workspace_folder(workspace: str | os.PathLike[str]) -> Path:
    try:
        folder = Path(workspace).expanduser().resolve(strict=True)
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"cannot use the workspace {os.fspath(workspace)!r}: {cause}") from None
    if not folder.is_dir():
        raise ConfigError(f"the workspace {folder} is not a directory")
    return folder


def _secrets(config: Config) -> dict[str, str]:
    values = {**os.environ, **config.env.set}
    if missing := [name for name in config.env.secrets if name not in values]:
        warnings.warn(
            f"env.secrets names {', '.join(missing)}, which is not set", BashwardWarning, stacklevel=5
        )
    return host_credentials(os.environ) | {
        name: values[name] for name in config.env.secrets if name in values
    }
