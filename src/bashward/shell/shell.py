"""One persistent bash: runs a text, stops it, or leaves it to go on as a job."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bashward.errors import SandboxError
from bashward.sandbox import ProcessInfo, Sandbox
from bashward.sandbox.processes import shell_processes
from bashward.shell import script
from bashward.shell.framing import JobEnded
from bashward.shell.lifecycle import BOOT_SECONDS, JOB_TAGS, RESTORE_SECONDS, ShellLifecycle
from bashward.shell.pipes import BackgroundSink, Sink
from bashward.shell.running import MovedText, RunningText, why_it_hangs
from bashward.shell.startup import Startup
from bashward.shell.sweep import CallMarks, processes_of_call
from bashward.shell.vetting import Text, vet


@dataclass(frozen=True, slots=True)
class Outcome:
    exit_code: int | None
    stopped: bool = False
    """It was ended by `Shell.stop`."""
    shell_lost: bool = False
    moved: MovedText | None = None
    """It is still running, after `Shell.move`. The caller must wait for it."""
    hang: str = ""
    """Why a text that was stopped or moved had not ended, if its processes show that."""


class Shell(ShellLifecycle):
    """Not for concurrent use, but `stop` and `move` may be called while `run_text` waits."""

    def __init__(
        self,
        sandbox: Sandbox,
        environment: Callable[[Startup], Mapping[str, str]],
        background: BackgroundSink,
        home_files: Mapping[str, str],
        *,
        tells_of_jobs: bool,
    ) -> None:
        super().__init__(sandbox, environment, background, home_files, tells_of_jobs=tells_of_jobs)
        self.spared: set[int] = set()
        """The first processes of jobs. Where tags cannot be read, this keeps a timeout away from them."""
        self._is_pinned = False
        self._jobs_tagged = 0
        self._numbers_in_use: set[int] = set()
        self._stop_asked = self._move_asked = False
        self._drains = True

    @property
    def tag(self) -> int:
        """Marks the processes of the latest call."""
        return self._tag

    @property
    def tags(self) -> range:
        """Those of jobs, and of every call so far."""
        return range(self._first_tag, self._tag + 1)

    @property
    def has_jobs(self) -> bool:
        """False only if nothing is known to have run in the background since the last call."""
        return self._left_jobs or bool(self._older or self.spared)

    def is_own(self, process: ProcessInfo) -> bool:
        """Whether it is the shell or the helper of `job`, and so no background work."""
        return process.pid == self._pid or process.tag == self._first_tag

    def take_ended_jobs(self) -> list[JobEnded]:
        ended, self._pipes.ended_jobs = self._pipes.ended_jobs, []
        return ended

    def new_job_tag(self) -> int:
        self._jobs_tagged += 1
        return self._first_tag + 1 + self._jobs_tagged % (JOB_TAGS - 1)

    async def prepare(self) -> None:
        """Have a shell ready for `run_text`, in a sandbox whose protection is intact. Raises SandboxError."""
        self._stop_asked = self._move_asked = self._is_pinned = False
        if self._sandbox.alive:
            await self._sandbox.before_call()
        if not self._is_idle:
            await self.restart()
            self.notices.append("the shell was restarted after a call was abandoned; its state is gone")
        elif self._pipes.dead or not self._sandbox.alive:
            await self._replace(between_calls=True)
        elif self._sandbox.is_outdated:
            await self._renew_sandbox()
        if self._startup_is_outdated:
            await self.restart()
        if self._left_jobs:
            self._left_jobs = False
            await self._leave_pipe_to_jobs()

    async def read(self, command: str) -> Text | None:
        """Parse `command` for `run_text`. None if `stop` is called meanwhile."""
        return await vet(self._sandbox, command, lambda: self._stop_asked)

    async def run_text(self, text: Text, sink: Sink) -> Outcome:
        """Run `text` to its end, or until `stop` or `move`. Call `prepare` first."""
        told = len(self.notices)
        outcome = await self._attempt(text, sink)
        if outcome is None and self._is_pinned:
            raise SandboxError("the shell for which this call was approved has ended")
        if outcome is None:
            # The shell died before it read the text, so nothing ran.
            await self._replace(between_calls=True)
            outcome = await self._attempt(text, sink)
        if outcome is None:
            del self.notices[told:]
            await self.restart()
            self.notices.append("the shell's saved state was unusable, so its state is gone")
            outcome = await self._attempt(text, sink)
        if outcome is None:
            raise SandboxError("bash ends before it can run a command")
        return outcome

    def pin(self) -> None:
        """Until the next `prepare`, a text runs in this very bash or not at all."""
        self._is_pinned = True

    async def print_state(self, limit: int) -> bytes:
        """Between calls: up to `limit` bytes for state.py to read. Nothing if bash does not answer."""
        pipes, printed, file = self._pipes, bytearray(), f"{self._sandbox.scratch}/.bashward-state"
        if pipes.dead or not (self._is_idle and self._sandbox.alive):
            return b""
        self._is_idle = False
        marker = pipes.open(lambda data: printed.extend(data[: limit - len(printed)]))
        # Jobs may be writing to the shell's pipe, and then a process of its own has to bring the file.
        pipes.send(script.print_state(marker, file, to_pipe=not self.has_jobs))
        report = await pipes.answer(RESTORE_SECONDS)
        pipes.finish()
        self._is_idle, self.programs_since_print = pipes.answered, set()
        if report and self.has_jobs:
            with contextlib.suppress(SandboxError):
                _, state = await self._sandbox.execute(["cat", file], max_output=limit, timeout=BOOT_SECONDS)
                return state
        return bytes(printed)

    def stop(self, *, drains: bool = True) -> None:
        """End the call that is running, or about to. If it `drains`, the tail of a pipeline may print."""
        self._stop_asked, self._drains = True, drains
        self._pipes.wake()

    def move(self) -> None:
        """Have `run_text` return while its command goes on."""
        self._move_asked = True
        self._pipes.wake()

    async def _attempt(self, vetted: Text, sink: Sink) -> Outcome | None:
        pipes, command, outline = self._pipes, vetted.source, vetted.outline
        self._tag += 1
        self._is_idle = False
        self._may_have_limits |= "ulimit" in outline.programs
        if outline.changes_state or outline.may_detach:
            self.programs_since_print = None
        elif self.programs_since_print is not None:
            self.programs_since_print |= outline.programs
        marks = CallMarks(self._pid, self._tag, self.tags, self._older, self.spared)
        text = RunningText(self._sandbox, pipes, marks, vetted, sink)
        text.send(self._status, self._job_control.prelude(outline))
        while not (ended := await text.ended(lambda: self._stop_asked or self._move_asked)):
            if self._stop_asked:
                break
            if moved := await self._move_to_job(text, command):
                return Outcome(None, moved=moved, hang=why_it_hangs(text.first_listed or ()))
        if text.status is None and pipes.dead and not pipes.began and pipes.exit_status is not None:
            return None

        stopped, report = not ended, None
        try:
            await (text.stop(drains=self._drains) if stopped else text.await_substitutions())
            report = pipes.report
        except SandboxError as error:
            if self._sandbox.alive:
                self.notices.append(f"{error}, so the sandbox was ended")
                await self._sandbox.close()
        pipes.finish()

        if report is None:
            pipes.note_jobs(command)
            return await self._after_death(stopped)
        assert text.status is not None
        new_jobs = text.left_orphans or report.orphans_changed or report.last_job != self._last_job
        # `$!` shows most jobs, and the kernel's list of orphans the rest, if it was built to keep one.
        self._left_jobs = new_jobs or outline.may_detach
        if self._left_jobs:
            pipes.note_jobs(command)
        self._status = text.status
        self._note(report)
        hang = why_it_hangs(text.first_listed or ()) if stopped else ""
        return Outcome(None if stopped else text.status, stopped, hang=hang)

    async def _move_to_job(self, text: RunningText, command: str) -> MovedText | None:
        """Leave `text` to its bash, and start a new bash from the earlier state. None if that fails."""
        old, self._move_asked = self._pipes, False
        number = min(set(range(len(self._numbers_in_use) + 2)) - {self._state_number, *self._numbers_in_use})
        new = old.successor()
        try:
            # Until the text has begun, the old bash may still be saving the state that we need.
            async with asyncio.timeout(RESTORE_SECONDS):
                while not (old.began or old.dead or self._stop_asked):
                    await old.changed(0.01)
            others = await shell_processes(self._sandbox)
            old.release_unused(others)
            report = await self._start_bash(new, number, restore=self._state_number)
        except (SandboxError, TimeoutError) as error:
            new.discard()
            self.notices.append(f"it could not go on as a job: {str(error) or 'the shell did not answer'}")
            self._stop_asked = True
            return None
        if old.answered or self._stop_asked:
            new.discard()
            return None
        text.first_listed = processes_of_call(others, text.marks, None)
        old.note_jobs(command)
        left = self._pid, self._state_number
        self._pipes, self._state_number, self._status = new, number, 0
        self._older = {each.pid for each in others}
        self.spared.add(left[0])
        self._numbers_in_use.add(left[1])
        self._note_new_bash(report)
        if not report.restored:
            self.notices.append(f"the new shell is in {self.directory}, and all other state is gone")

        def release() -> None:
            self.spared.discard(left[0])
            self._numbers_in_use.discard(left[1])

        return MovedText(self._sandbox, text, release)

    async def _leave_pipe_to_jobs(self) -> None:
        if remote := self._pipes.remote:
            # Filled in place, since the answer comes only after the next text has been sent.
            self._older = set()
            remote.note_processes(self._pid, self._older.update)
            self._pipes.take_remote_pipe(self._tag + 1, remote)
            return
        self._is_idle = False
        # At the process limit there is no new pipe, and the command that would make room must still run.
        with contextlib.suppress(SandboxError):
            others = [each for each in await shell_processes(self._sandbox) if each.pid != self._pid]
            known, self._older = self._older, {each.pid for each in others}
            if any(each.tag == self._tag or (each.tag is None and each.pid not in known) for each in others):
                await self._pipes.take_new_pipe(self._tag + 1, others)
            else:
                self._pipes.note_no_jobs()
        self._is_idle = True

    async def _after_death(self, stopped: bool) -> Outcome:
        if not self._sandbox.alive:
            # A new pod can take minutes, and this call's answer must not wait for it.
            self._told_loss = self._sandbox.loss
            self.notices.append(f"{self._told_loss}; the shell's variables, functions and jobs are gone")
            self._pipes.close()
            self._is_idle, self._left_jobs, self._status = True, False, 130 if stopped else 0
            return Outcome(None, stopped, shell_lost=True)
        status = self._pipes.exit_status
        try:
            whole = await self._replace(between_calls=False, status=None if stopped else status)
        except SandboxError as error:
            # The call is answered all the same; the next one tries again.
            self.notices.append(f"the shell is gone, and a new one did not start: {error}")
            self._pipes.close()
            self._is_idle, whole = True, False
        self._status = 130 if stopped else status or 0
        return Outcome(None if stopped else status, stopped, shell_lost=not whole)
