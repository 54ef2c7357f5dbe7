"""One call of the bash tool."""

import asyncio
import hashlib
import time
from typing import Any

from bashward.errors import AuditError, SandboxError
from bashward.host.threads import examine
from bashward.output import Capture
from bashward.session.answer import brief
from bashward.session.blocks import BashInput, read_input
from bashward.session.call import Call, Interrupted
from bashward.session.gate import scanner_ready
from bashward.session.live import FollowedCapture
from bashward.session.operation import Operation, OutOfTime, Performed, Proposal
from bashward.session.session import Session
from bashward.session.snapshots import ShellSnapshots
from bashward.shell import Outcome
from bashward.tool.bash.running import RunningCommand
from bashward.tool.result import Result, Status

_RESTARTED = "the shell was restarted: its directory, variables and processes are gone, and files are kept"
_TAIL_CHARS = 4000
_SHORTEST_ERROR = 10
_KILLED = 137
_LEAST_SECONDS_TO_JUDGE = 1


class BashOperation(Operation[Result]):
    tool = "bash"
    runs_in = "shell"
    _request: BashInput

    def __init__(self, session: Session, call: Call, given: object, timeout: float | None = None) -> None:
        super().__init__(session, call, given)
        self._timeout = session.config.limits.timeout if timeout is None else timeout
        self._notices: list[str] = []
        self._began_at = 0.0
        self._waited_for_all_jobs = False
        self._stopped_by: Status | None = None
        """Why the command is being ended: its time, its caller, or (EXITED) a limit."""

    def validate(self) -> None:
        self._request = read_input(self.given)

    def not_run(self, refusal: Result) -> Result:
        return refusal

    async def judge(self) -> Proposal | None:
        session, call = self.session, self.call
        if call.on_output:
            await call.wait(scanner_ready)
        if (command := self._request.command) is None:
            return None
        if self._request.restart:
            policy, directory = session.gate.fresh_policy, session.sandbox.workspace
        else:
            # First, since a shell that had to be replaced may stand in another directory.
            await session.prepare(call, command, self._timeout)
            policy, directory = session.gate.policy, session.directory
        seconds = max(self._timeout, _LEAST_SECONDS_TO_JUDGE)
        try:
            decision = await call.wait(
                lambda: examine(lambda text: session.secrets.judge(policy, text, directory), command, seconds)
            )
        except TimeoutError:
            raise OutOfTime(f"timed out after {seconds:g} s while the policy read the command") from None
        return Proposal(command, directory, decision)

    async def state(self) -> str:
        return "" if self._request.restart else await self.session.use(ShellSnapshots).digest()

    @property
    def options(self) -> dict[str, Any]:
        return {"timeout": self._timeout}

    async def perform(self, proposal: Proposal | None) -> Performed[Result]:
        session, call = self.session, self.call
        self._began_at = time.perf_counter()
        if proposal is None:
            await self._restart()
            return await self._conclude(None, Status.EXITED, None)
        capture = session.output.new_capture(call.on_output)
        running = RunningCommand(session, call, proposal.command, self._timeout)
        try:
            if self._request.restart:
                await self._restart()
                await session.prepare(call, proposal.command, self._timeout)
            outcome = await running.run(capture, proposal.decision)
            self._stopped_by = running.stopped_by
            self._notices += running.notices
            self._waited_for_all_jobs = running.outline.waits_for_all_jobs
        except Interrupted:
            self._stopped_by, outcome = Status.INTERRUPTED, Outcome(None, stopped=True)
        except asyncio.CancelledError:
            # Only a loop that ends cancels this task, and with it those that could stop the command gently.
            session.shell.close()
            await session.sandbox.close()
            self._stopped_by, outcome = Status.INTERRUPTED, Outcome(None, stopped=True, shell_lost=True)
        except (SandboxError, AuditError) as error:
            outcome = Outcome(None, shell_lost=True)
            session.notices.add(f"not run: {error}")
        status, exit_code = self._ending(outcome)
        if isinstance(capture, FollowedCapture):
            await capture.catch_up(call, self._began_at + self._timeout - time.perf_counter())
        if placeholder := session.secrets.placeholder_in(proposal.command):
            self._notices.append(
                f"the command holds {placeholder}, a redaction placeholder and not the real value"
            )
        if self._request.has_timeout:
            self._notices.append(
                f"the timeout field was ignored: this call had {self._timeout:g} s, and "
                "`job start 'COMMAND'` runs one for longer"
            )
        return await self._conclude(capture, status, exit_code)

    async def _restart(self) -> None:
        await self.session.restart(self.call)
        self._notices.append(_RESTARTED)

    def _ending(self, outcome: Outcome) -> tuple[Status, int | None]:
        """The status and exit code. Their notice is put first."""
        if outcome.moved:
            return Status.RUNNING, None
        if outcome.stopped and self._stopped_by is not Status.EXITED:
            timed_out = self._stopped_by is Status.TIMED_OUT
            cause = f"timed out after {self._timeout:g} s" if timed_out else "interrupted"
            kept = "" if outcome.shell_lost else "; the shell and older jobs are kept"
            self._notices.insert(0, f"{cause}; the command and its processes were ended{kept}")
            return Status.TIMED_OUT if timed_out else Status.INTERRUPTED, None
        exit_code = _KILLED if outcome.stopped else outcome.exit_code
        if exit_code:
            self._notices.insert(0, f"exit code {exit_code}")
        return Status.SHELL_LOST if outcome.shell_lost else Status.EXITED, exit_code

    async def _conclude(
        self, capture: Capture | None, status: Status, exit_code: int | None
    ) -> Performed[Result]:
        """Takes the waiting notices and the output of jobs."""
        session = self.session
        is_error = capture is not None and exit_code != 0 and status is not Status.RUNNING
        own = await session.output.finish(capture)
        if own and session.sandbox.alive:
            tail = own.captured.excerpt(_TAIL_CHARS).text if own.captured.size >= _SHORTEST_ERROR else ""
            session.sandbox.directory = session.directory
            await session.sandbox.after_call(is_error, tail)
        for extension in session.extensions:
            await extension.after_command()
        background = await session.output.take_background()
        session.shell.notices += session.take_news()
        for job in session.shell.take_ended_jobs():
            # Bash goes on listing the latest job after a bare `wait`.
            if job.status == 0 and self._waited_for_all_jobs:
                continue
            command = brief((await session.gate.redact(job.command)).removesuffix(" &"))
            session.shell.notices.append(f"an `&` job ended with exit code {job.status}: {command}")
        self._notices += await session.notices.take(session.shell.notices)
        answer = session.output.compose(own, background, self._notices)
        result = Result(
            content=answer.content,
            is_error=is_error,
            status=status,
            output=answer.own.text,
            notices=answer.notices,
            exit_code=exit_code,
            duration=time.perf_counter() - self._began_at,
        )
        if own is None:
            return Performed(result)
        # Beside the rest of the text, the true hash would let a reader of the log test guesses at a secret.
        if answer.own.masked and not answer.own.cut:
            return Performed(result, own.captured.size, hashlib.sha256(answer.own.text.encode()).hexdigest())
        return Performed(result, own.captured.size, own.captured.sha256)
