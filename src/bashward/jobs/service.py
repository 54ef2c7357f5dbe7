"""The host's answers to the `job` command, and what the running call needs to know of them."""

import contextlib
import time
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass

from bashward.errors import AuditError, SandboxError
from bashward.jobs.channel import Channel, Reply, Request
from bashward.jobs.following import Follower, piece
from bashward.jobs.keyboard import Refused, type_keys
from bashward.jobs.started import StartedJob
from bashward.jobs.table import JobError, JobRecord, JobTable
from bashward.policy.job_command import USAGE, JobCommand, UsageError, parse
from bashward.sandbox import Incident
from bashward.session.answer import brief
from bashward.session.call import Call
from bashward.session.extension import Extension
from bashward.session.session import Session
from bashward.shell.outline import Outline

_REFUSED = 126
_LONGEST_ECHO = 4096
_BETWEEN_WAITS_SECONDS = 0.3
_NO_TERMINAL = (
    "job: there is no terminal, since the sandbox lacks a working `script` (util-linux); "
    "the job has pipes instead, and `job send` still works\n"
)


@dataclass(slots=True)
class _RunningCall:
    asking: Call
    """A stand-in for the call, for questions about typed input, so that the call can still be interrupted."""
    approved: Collection[str]
    waits: int = 0
    timed_waits: int = 0
    """The waits with `--timeout` that began before the call's time limit, and so may outlast it."""
    last_waited: float = 0.0
    is_over: bool = False
    waited_too_long: bool = False


class Jobs(Extension):
    """Lasts from the first use of jobs until the next restart."""

    def __init__(self, session: Session) -> None:
        self.table = JobTable(session)
        self._session = session
        self._channel = Channel(session.sandbox, session.shell, self._answer)
        self._running: _RunningCall | None = None
        self._has_failed = False
        self._is_named = False
        """Whether the latest call's text runs `job`."""
        self._may_be_used_unseen = False
        """A function or a plain background job may use `job` in a call that does not name it."""

    async def connect(self, outline: Outline) -> None:
        """Start the broker if this command names `job`, or if earlier functions or jobs may use it.

        If that fails the call still runs, since it may free the space or the processes that were lacking.
        """
        self._is_named = outline.may_use_job
        self._may_be_used_unseen |= self._is_named and (outline.defines_code or outline.may_detach)
        if not self._is_named and (self._has_failed or not self._needs_channel):
            return
        try:
            await self._channel.open()
            self._has_failed = False
        except SandboxError as error:
            self._has_failed = True
            self._session.notices.add(f"`job` is not available: {error}")

    @contextlib.contextmanager
    def during(self, call: Call, approved: Collection[str]) -> Iterator[None]:
        """Around a call's command. `approved` are the reasons for which a person was asked about it."""
        asking = Call(call.id, call.approver)
        self._running = _RunningCall(asking, approved)
        try:
            yield
        finally:
            self._running = asking.approver = None
            asking.interrupt()

    def end_waits(self) -> bool:
        """At the running call's time limit, fail its waits that lack `--timeout`. True if it was waiting."""
        if (running := self._running) is None:
            return False
        running.is_over = True
        for job in self.table.jobs.values():
            job.output.wake()
        return running.waits > 0 or time.monotonic() - running.last_waited < _BETWEEN_WAITS_SECONDS

    @property
    def has_timed_wait(self) -> bool:
        """A wait that was killed, as in `job wait | head`, must not keep its call from timing out."""
        is_counted = self._running is not None and self._running.timed_waits > 0
        return is_counted and self._channel.has_listener(self._session.shell.tag)

    @property
    def keeps_waiting(self) -> bool:
        """Whether the running call has begun another wait since `end_waits`."""
        return self._running is not None and self._running.waited_too_long

    def abandon_call(self) -> None:
        self._channel.abandon(self._session.shell.tag)

    async def rest(self) -> None:
        """After a call. End the helper if no job needs it, since only an idle sandbox goes unpolled."""
        if not self._needs_channel:
            await self._channel.hang_up()
        elif self._is_named:
            await self._channel.check_broker()

    def take_news(self) -> list[str]:
        gate = self._session.gate
        gate.policy = gate.policy.with_jobs({str(n): job.is_shell for n, job in self.table.jobs.items()})
        return self.table.take_news()

    def running_jobs(self) -> list[str]:
        return [brief(job.command) for job in self.table.jobs.values() if job.ended is None]

    def on_incident(self, incident: Incident) -> None:
        # The disk limit spares every bash that we started, so a job's bash would run its next command.
        if incident.facts.get("jobs_killed"):
            for job in self.table.jobs.values():
                self.table.kill_soon(job, "at the disk limit")

    async def before_processes_end(self) -> None:
        self._session.drop(Jobs)
        await self._channel.close()
        await self.table.close()

    def after_processes_end(self) -> None:
        self.table.release()

    @property
    def _needs_channel(self) -> bool:
        return self._may_be_used_unseen or self.table.running > 0

    async def _answer(self, request: Request) -> AsyncIterator[Reply]:
        # A job may use `job` too, and has neither the call's time limit nor its approver.
        running = self._running if request.tag == self._session.shell.tag else None
        try:
            command = parse(request.words)
            if command.verb in ("wait", "send"):
                async for reply in self._follow(command, running):
                    yield reply
            else:
                yield await self._at_once(command, request)
        except UsageError as error:
            yield Reply(status=2, error=f"job: {error}\n{USAGE}")
        except (JobError, SandboxError, AuditError) as error:
            yield Reply(status=_REFUSED if isinstance(error, Refused) else 1, error=f"job: {error}\n")

    async def _at_once(self, command: JobCommand, request: Request) -> Reply:
        table = self.table
        if command.verb == "help":
            return Reply(USAGE, 0)
        if command.verb == "list":
            return Reply("".join(map(_row, table.jobs.values())) or "no jobs\n", 0)
        if command.verb == "start":
            assert command.text is not None
            terminal = "--terminal" in command.flags
            job = await table.start(command.text, request.state_file, terminal=terminal)
            return Reply(f"job {job.number} started\n", 0, _NO_TERMINAL * (terminal != job.info().terminal))
        job = table.find(command.job)
        if command.verb == "kill":
            had_ended = job.ended is not None
            await table.kill(job)
            return Reply(f"job {job.number} had ended already ({job.state})\n" * had_ended, 0)
        start, end = 0 if "--all" in command.flags else job.output.read_to, job.output.size
        return piece(job, await job.output.text(start, end, is_last=job.ended is not None), end, 0)

    async def _follow(self, command: JobCommand, running: _RunningCall | None) -> AsyncIterator[Reply]:
        job, seconds = self.table.find(command.job), command.seconds
        is_timed = command.timeout is not None and not (running and running.is_over)
        follower = Follower(
            job, command.until, seconds, lambda: bool(running and running.is_over and not is_timed)
        )
        if running:
            running.waits += 1
            running.timed_waits += is_timed
            running.waited_too_long = running.is_over
        try:
            if command.verb == "send":
                call, approved = (running.asking, running.approved) if running else (Call(), ())
                follower.typed_at = await type_keys(
                    self._session, self.table, job, command.typed, call, approved
                )
                if isinstance(job.process, StartedJob) and job.process.has_terminal:
                    follower.echo = (command.text or "")[-_LONGEST_ECHO:]
            job.output.watchers.append(follower.watch)
            async for reply in follower.replies():
                if reply.status is not None:
                    break
                yield reply
        finally:
            with contextlib.suppress(ValueError):
                job.output.watchers.remove(follower.watch)
            if running:
                running.waits -= 1
                running.timed_waits -= is_timed
                running.last_waited = time.monotonic()
        yield reply


def _row(job: JobRecord) -> str:
    info = job.info()
    minutes, seconds = divmod(int(info.age), 60)
    age = f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
    command = "(terminal) " * info.terminal + brief(job.command, 200)
    return f"job {job.number:<3} {job.state:<9}{age:>7}  {command}\n"
