"""The jobs of one shell: their numbers, their limits, and the news of their ends."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from bashward.errors import AuditError, BashwardError, SandboxError
from bashward.host.cancelling import shielded
from bashward.jobs.info import Job
from bashward.jobs.output import JobOutput
from bashward.jobs.started import StartedJob
from bashward.policy import Decision
from bashward.policy.job_command import may_start_shell
from bashward.session.answer import brief
from bashward.session.session import Session
from bashward.shell.running import MovedText

_T = TypeVar("_T")

_MOST_ENDED = 32
_TERMINATED = 143


class JobError(BashwardError):
    """Its message is shown to the model."""


@dataclass(slots=True, eq=False)
class JobRecord:
    number: int
    command: str
    """Redacted."""
    process: StartedJob | MovedText
    output: JobOutput
    is_shell: bool
    """Whether its command, as written, starts a shell."""
    began: float
    ended: float | None = None
    exit_code: int | None = None
    killed_for: str | None = None
    """Why it is being killed: a phrase for the notice, or empty if `job kill` asked for it."""
    typed: int = 0
    unfinished_line: str = ""
    last_decision: Decision | None = None
    """The decision on the last typed line, from which the policy knows this shell's variables."""
    done: asyncio.Event = field(default_factory=asyncio.Event)
    lifetime: asyncio.TimerHandle | None = None

    @property
    def state(self) -> str:
        if self.ended is None:
            return "running"
        if self.killed_for is not None:
            return "killed"
        return "lost" if self.exit_code is None else f"exit {self.exit_code}"

    def info(self) -> Job:
        return Job(
            number=self.number,
            command=self.command,
            running=self.ended is None,
            exit_code=self.exit_code,
            age=(self.ended or time.monotonic()) - self.began,
            terminal=isinstance(self.process, StartedJob) and self.process.has_terminal,
        )


class JobTable:
    def __init__(self, session: Session) -> None:
        self.jobs: dict[int, JobRecord] = {}
        self.keyboard = asyncio.Lock()
        """Held from when input is judged until it is typed."""
        self._session = session
        self._limits = session.config.limits
        self._last_number = 0
        self._starting = 0
        self._unannounced: list[JobRecord] = []
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def running(self) -> int:
        return sum(job.ended is None for job in self.jobs.values()) + self._starting

    @property
    def why_full(self) -> str | None:
        if self.running < self._limits.jobs:
            return None
        return f"the limit on running jobs, {self._limits.jobs}, is reached; end one with `job kill N`"

    def find(self, number: str) -> JobRecord:
        """Raises JobError."""
        if number.isascii() and number.isdigit() and len(number) < 10:
            if job := self.jobs.get(int(number)):
                return job
            if 0 < int(number) <= self._last_number:
                raise JobError(f"job {number} ended long ago, and is forgotten")
        hint = "; %N is for the jobs of `&`, with `kill` and `wait`" if number.startswith("%") else ""
        raise JobError(f"there is no job {number[:40]}{hint}; `job list` shows them")

    async def start(self, text: str, state_file: str, *, terminal: bool) -> JobRecord:
        """Raises JobError, SandboxError or AuditError."""
        # Shielded, here and in `kill`, so that a stopped call leaves no job half started or half killed.
        return await shielded(self._keep(self._start(text, state_file, terminal)))

    async def _start(self, text: str, state_file: str, terminal: bool) -> JobRecord:
        session = self._session
        if reason := self.why_full:
            raise JobError(reason)
        self._starting += 1
        self._last_number = number = self._last_number + 1
        try:
            command, output = await session.gate.redact(text), JobOutput(session.redactor)
            self.log(number, "started", command=command, terminal=terminal)
            process = StartedJob(session.sandbox, session.shell, output.add)
            await process.start(text, state_file, terminal=terminal)
        except BashwardError:
            self._last_number -= self._last_number == number
            with contextlib.suppress(AuditError):
                self.log(number, "not started")
            raise
        finally:
            self._starting -= 1
        return self._add(JobRecord(number, command, process, output, may_start_shell(text), time.monotonic()))

    async def adopt(self, command: str, process: MovedText, output: JobOutput, seconds: float) -> JobRecord:
        """Take over a call that has run for `seconds`. Its result has all of its output so far."""
        self._last_number += 1
        output.read_to = output.offered_to = output.size
        job = self._add(JobRecord(self._last_number, "", process, output, False, time.monotonic() - seconds))
        job.command = await self._session.gate.redact(command)
        self._log_or_tell(job.number, "moved", command=job.command)
        return job

    async def kill(self, job: JobRecord, reason: str = "") -> None:
        """End it with all its processes, also those that it left behind. Raises SandboxError."""
        if job.ended is None and job.killed_for is None:
            job.killed_for = reason
        await shielded(self._keep(job.process.kill()))
        await job.done.wait()

    def kill_soon(self, job: JobRecord, reason: str) -> None:
        async def kill() -> None:
            with contextlib.suppress(SandboxError):
                await self.kill(job, reason)

        self._keep(kill())

    def take_news(self) -> list[str]:
        ended, self._unannounced = self._unannounced, []
        return [_news(job) for job in ended]

    def log(self, number: int, event: str, **facts: str | int | bool) -> None:
        """Raises AuditError."""
        self._session.log.incident(kind="job", notice=None, facts={"job": number, "event": event, **facts})

    async def close(self) -> None:
        """Stop following the jobs. The caller ends their processes, and then calls `release`."""
        for job in self.jobs.values():
            if job.ended is None:
                job.killed_for = job.killed_for or ""
                self._end(job, None)
            if job.lifetime:
                job.lifetime.cancel()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def release(self) -> None:
        """Close the jobs' pipes, once their processes are gone: at the end of its input a job would go on."""
        for job in self.jobs.values():
            self._release(job)

    def _add(self, job: JobRecord) -> JobRecord:
        self.jobs[job.number] = job
        self._keep(self._watch(job))
        if seconds := self._limits.job_lifetime:
            reason = f"at the limit of {seconds:g} s on a job's lifetime"
            left = job.began + seconds - time.monotonic()
            job.lifetime = asyncio.get_running_loop().call_later(left, self.kill_soon, job, reason)
        return job

    async def _watch(self, job: JobRecord) -> None:
        status = await job.process.wait()
        if job.ended is None:
            self._end(job, status)
        for old in [each for each in self.jobs.values() if each.ended is not None][:-_MOST_ENDED]:
            if old is not job:
                self._release(self.jobs.pop(old.number))

    def _end(self, job: JobRecord, status: int | None) -> None:
        job.ended = time.monotonic()
        job.exit_code = status if job.killed_for is None else status or _TERMINATED
        self._unannounced = [*self._unannounced[-_MOST_ENDED:], job]
        facts = {} if job.exit_code is None else {"exit_code": job.exit_code}
        self._log_or_tell(job.number, "ended" if job.killed_for is None else "killed", **facts)
        job.done.set()
        job.output.wake()

    def _release(self, job: JobRecord) -> None:
        if job.lifetime:
            job.lifetime.cancel()
        if isinstance(job.process, StartedJob):
            job.process.release()

    def _log_or_tell(self, number: int, event: str, **facts: str | int | bool) -> None:
        try:
            self.log(number, event, **facts)
        except AuditError as error:
            self._session.notices.add(f"an event is missing from the audit log: {error}")

    def _keep(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task


def _news(job: JobRecord) -> str:
    if job.killed_for is not None:
        ending = f"was killed {job.killed_for}".rstrip()
    elif job.exit_code is None:
        ending = "was lost with the sandbox"
    else:
        ending = f"ended with exit code {job.exit_code}"
    has_unread = job.output.offered_to < job.output.size
    more = f"; `job output {job.number}` shows the rest of its output" if has_unread else ""
    return f"job {job.number} {ending}: {brief(job.command)}{more}"
