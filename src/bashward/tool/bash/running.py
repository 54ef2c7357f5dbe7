"""One command in the shell, and what becomes of it when its time is up."""

import time
from typing import TYPE_CHECKING

from bashward.jobs.service import Jobs
from bashward.output import Capture
from bashward.policy import Decision, Verdict
from bashward.session.call import Call
from bashward.session.session import Session
from bashward.shell import Outcome
from bashward.shell.outline import Outline
from bashward.shell.pipes import Sink
from bashward.tool.result import Status

if TYPE_CHECKING:
    from bashward.jobs.output import JobOutput

_AFTER_WAIT_SECONDS = 2
"""For a call to end in, after its `job wait` has failed for lack of time."""
_IS_A_FUNCTION = (
    "`job` is a function of the shell, so no program can run it; `job wait` has its own --timeout"
)
_NOT_FOUND = 127
_HOW_TO_GO_ON = "to give it more time, run it as a job: `job start 'COMMAND'`, and then `job wait N`"


class RunningCommand:
    def __init__(self, session: Session, call: Call, command: str, timeout: float) -> None:
        self.stopped_by: Status | None = None
        """Why it is being ended: its time, its caller, or (EXITED) a limit."""
        self.notices: list[str] = []
        self.outline = Outline()
        """Empty until the command has been read."""
        self._session = session
        self._call = call
        self._command = command
        self._timeout = timeout
        self._is_waiting = False
        self._advice: str | None = None

    async def run(self, capture: Capture, decision: Decision) -> Outcome:
        session, command = self._session, self._command
        before, began = session.gate.policy, time.monotonic()
        session.gate.policy = before.after(decision)
        output = self._job_output()
        is_call = True

        def feed_both(data: bytes) -> None:
            assert output is not None
            output.add(data)
            if is_call:
                capture.feed(data)

        sink = feed_both if output else capture.feed
        self._call.on_interrupt(lambda: self._stop(Status.INTERRUPTED))
        try:
            session.timer.start(self._timeout, self._on_timeout)
            session.on_limit = lambda: self._stop(Status.EXITED)
            with session.secrets.watching():
                outcome = await self._run_in_shell(sink, decision)
        finally:
            session.on_limit, is_call = None, False
            session.timer.cancel()
            self._call.on_interrupt(None)

        if outcome.moved:
            assert output is not None
            # The new shell has nothing that this command set.
            session.gate.policy = before
            table = session.use(Jobs).table
            job = await table.adopt(command, outcome.moved, output, time.monotonic() - began)
            self.notices.append(
                f"still running after {self._timeout:g} s, so it goes on as job {job.number}: `job wait "
                f"{job.number}` waits for it and prints the rest, `job kill {job.number}` ends it. The shell "
                "is as it was before this call; the call's cd and variables, open descriptors and the table "
                "of `&` jobs stay with the job"
            )
        elif jobs := session.find(Jobs):
            if outcome.stopped:
                jobs.abandon_call()
            await jobs.rest()
        if outcome.exit_code == _NOT_FOUND and "job" in self.outline.launched:
            self.notices.append(_IS_A_FUNCTION)
        if outcome.hang and (outcome.moved or self.stopped_by is Status.TIMED_OUT):
            self.notices.append(outcome.hang)
        elif outcome.stopped and self._advice:
            self.notices.append(self._advice)
        if outcome.stopped and self.stopped_by is None:
            self.stopped_by = Status.TIMED_OUT  # It could not be moved, and the shell says why.
        return outcome

    async def _run_in_shell(self, sink: Sink, decision: Decision) -> Outcome:
        session = self._session
        if (text := await session.shell.read(self._command)) is None:
            return Outcome(None, stopped=True)
        self.outline = text.outline
        if not (text.outline.may_use_job or session.find(Jobs)):
            return await session.shell.run_text(text, sink)
        with session.timer.paused():
            await session.use(Jobs).connect(text.outline)
        asked = [part.reason for part in decision.parts if part.verdict is Verdict.ASK]
        with session.use(Jobs).during(self._call, asked):
            return await session.shell.run_text(text, sink)

    def _job_output(self) -> "JobOutput | None":
        if self._session.config.limits.on_timeout == "kill":
            return None
        from bashward.jobs.output import JobOutput

        return JobOutput(self._session.redactor)

    def _on_timeout(self) -> None:
        session = self._session
        only_waits = self.outline.lone_command in (["job", "wait"], ["job", "send"])
        jobs = session.find(Jobs)
        if jobs and jobs.has_timed_wait and not self._is_waiting:
            jobs.end_waits()
            session.timer.start(_AFTER_WAIT_SECONDS, self._on_timeout)
        elif jobs and not self._is_waiting and (jobs.end_waits() or only_waits):
            self._is_waiting = True
            session.timer.start(_AFTER_WAIT_SECONDS, self._on_timeout)
        elif self._is_waiting and (only_waits or session.use(Jobs).keeps_waiting):
            self._stop(Status.TIMED_OUT)
        elif session.config.limits.on_timeout == "kill":
            self._stop(Status.TIMED_OUT, _HOW_TO_GO_ON)
        elif reason := session.use(Jobs).table.why_full:
            self._stop(Status.TIMED_OUT, f"it could not go on as a job: {reason}")
        elif self.stopped_by is None:
            session.shell.move()

    def _stop(self, why: Status, advice: str | None = None) -> None:
        if self.stopped_by is None:
            self.stopped_by, self._advice = why, advice
            # What has passed a limit gets no more time to print in.
            self._session.shell.stop(drains=why is not Status.EXITED)
