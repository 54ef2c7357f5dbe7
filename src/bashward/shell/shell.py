"""One persistent bash: runs a text, stops it, and replaces the shell when it dies."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from bashward.errors import SandboxError
from bashward.guards.devices import check_devices
from bashward.sandbox import ProcessInfo, Reconnects, Sandbox
from bashward.sandbox.processes import end_shell_processes, shell_processes
from bashward.shell import script
from bashward.shell.environment import write_home_files
from bashward.shell.framing import EndRecord, JobEnded
from bashward.shell.pipes import BackgroundSink, BashPipes, Sink
from bashward.shell.running import MovedText, RunningText, why_it_hangs
from bashward.shell.startup import Startup, read_startup, warn
from bashward.shell.sweep import CallMarks, processes_of_call
from bashward.shell.vetting import Text, vet

_BOOT_SECONDS = 30
_MOST_CARRIED = 256 << 20
_RESTORE_SECONDS = 10
_JOB_TAGS = 1 << 16
"""The tags below the first call's are for jobs. The lowest marks the helper of `job`."""
_NOT_CARRIED_OVER = (
    "but not the job table, open descriptors or ulimit settings; any jobs that outlived it still run"
)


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


class Shell:
    """Not for concurrent use, but `stop` and `move` may be called while `run` waits."""

    def __init__(
        self,
        sandbox: Sandbox,
        environment: Callable[[Startup], Mapping[str, str]],
        background: BackgroundSink,
        home_files: Mapping[str, str],
        *,
        tells_of_jobs: bool,
    ) -> None:
        self.directory = sandbox.workspace
        self.notices: list[str] = []
        """Facts about the shell that the model has not been told. The caller takes them away."""
        self.spared: set[int] = set()
        """The first processes of jobs. Where tags cannot be read, this keeps a timeout away from them."""
        self.startup = Startup()
        self.starts = 0
        """How many bash processes this shell has started."""
        self.programs_since_print: set[str] | None = None
        """The commands that ran since `print_state`. None if a text may itself have changed the state."""
        self._is_pinned = False
        self._startup_is_outdated = False
        self._sandbox = sandbox
        self._environment = environment
        self._home_files = home_files
        self._tells_of_jobs = tells_of_jobs
        self._pipes = BashPipes(sandbox, background)
        # A random start, so that the tags of a bashward inside the sandbox are not taken for ours.
        self._first_tag = random.SystemRandom().randrange(1 << 30, 3 << 29)
        self._tag = self._first_tag + _JOB_TAGS
        self._jobs_tagged = 0
        self._job_control = script.JobControl()
        self._state_number = 0
        """The number in the names of this bash's state files. A bash that runs a moved text keeps its own."""
        self._numbers_in_use: set[int] = set()
        self._pid = 0
        self._status = 0
        self._last_job = 0
        self._older: set[int] = set()
        """The processes that were seen before the latest call."""
        self._left_jobs = False
        self._stop_asked = self._move_asked = False
        self._drains = True
        self._told_of_directory: str | None = None
        self._may_have_limits = False
        self._has_run = False
        self._told_loss: str | None = None
        self._is_idle = True
        """False during an exchange with bash. It stays false if that exchange is cancelled."""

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
        return self._first_tag + 1 + self._jobs_tagged % (_JOB_TAGS - 1)

    async def prepare(self) -> None:
        """Have a shell ready for `run`, in a sandbox whose protection is intact. Raises SandboxError."""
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

    async def run(self, command: str, sink: Sink) -> Outcome:
        """Run `command` to its end, or until `stop`. Call `prepare` first."""
        text = await self.read(command)
        return await self.run_text(text, sink) if text else Outcome(None, stopped=True)

    async def read(self, command: str) -> Text | None:
        """The first half of `run`. None after `stop`."""
        return await vet(self._sandbox, command, lambda: self._stop_asked)

    async def run_text(self, text: Text, sink: Sink) -> Outcome:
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

    def note_setup(self) -> None:
        """The application may change files. Before the first call, that includes the startup files."""
        self._startup_is_outdated = self.startup.uid is not None and self.startup.before_calls is None

    async def startup_for_programs(self) -> Startup:
        """Out of turn: the startup files as the application has set them up, without any edit by a call."""
        reading = self.startup
        if self._startup_is_outdated:
            reading = await read_startup(self._sandbox, self._environment(Startup()), warn)
        return self.startup.before_calls or reading  # The first call may have begun meanwhile.

    async def end_setup(self) -> None:
        """A call is about to run. From now on, no edit of the startup files reaches a grader."""
        if self._startup_is_outdated:
            await self.restart()
        if self.startup.before_calls is None:
            self.startup = replace(self.startup, before_calls=self.startup)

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
        report = await pipes.answer(_RESTORE_SECONDS)
        pipes.finish()
        self._is_idle, self.programs_since_print = pipes.answered, set()
        if report and self.has_jobs:
            with contextlib.suppress(SandboxError):
                _, state = await self._sandbox.execute(["cat", file], max_output=limit, timeout=_BOOT_SECONDS)
                return state
        return bytes(printed)

    def stop(self, *, drains: bool = True) -> None:
        """End the call that is running, or about to. If it `drains`, the tail of a pipeline may print."""
        self._stop_asked, self._drains = True, drains
        self._pipes.wake()

    def move(self) -> None:
        """Have `run` return while its command goes on."""
        self._move_asked = True
        self._pipes.wake()

    async def restart(self) -> None:
        """End every process, and start a shell with no state."""
        self._is_idle = False
        if self._sandbox.alive:
            try:
                await end_shell_processes(self._sandbox)
            except SandboxError:
                await self._sandbox.close()
        self._pipes.close()
        if not self._sandbox.alive and (loss := await self._start_sandbox()):
            self.notices.append(loss)
        if self._has_run or self.startup.uid is None:  # A new fork has the first tool's reading.
            await self._read_startup()
        self.directory, self._status, self._left_jobs = self._sandbox.workspace, 0, False
        self._older, self._job_control = set(), script.JobControl()
        await self._boot()

    def close(self) -> None:
        self._pipes.close()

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
            async with asyncio.timeout(_RESTORE_SECONDS):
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

    async def _replace(self, *, between_calls: bool, status: int | None = None) -> bool:
        """Start a shell with as much of the last one's state as can be had. True if that was all of it."""
        self._is_idle = False
        if not self._sandbox.alive or (self._has_run and self._pipes.exit_status is None):
            await self._replace_sandbox()
            return False
        ended = "the shell ended since the last call" if between_calls else "the shell ended"
        directory, had_limits = self.directory, self._may_have_limits
        report = await self._restore()
        if report is None or not report.restored:
            self.notices.append(f"{ended}; the new one is in {self.directory}, and all other state is gone")
            return False
        if not report.restored_whole:
            self.notices.append(
                f"{ended}; the new one has the directory, variables and functions"
                f"{'' if between_calls else ' from before this call'}, {_NOT_CARRIED_OVER}"
            )
        elif report.lost_jobs or report.lost_descriptors or had_limits or (status or 0) > 128:
            self.notices.append(
                f"{ended}; the new one has its directory, variables and functions, {_NOT_CARRIED_OVER}"
            )
        if not report.restored_whole and self.directory != directory:
            self.notices.append(f"{directory} is gone; the working directory is now {self.directory}")
        return report.restored_whole and (status or 0) <= 128

    async def _renew_sandbox(self) -> None:
        """Start the sandbox afresh, and carry over the folder in which bash saves its state."""
        sandbox, variables = self._sandbox, dict(self._sandbox.environment())
        await self.print_state(0)  # Once bash has answered, it has saved the last call's state.
        self._is_idle = False
        tar = ["bash", "-pc", 'tar -C "$0" "$@" 2>/dev/null', sandbox.scratch]
        _, packed = await sandbox.execute([*tar, "-c", "."], max_output=_MOST_CARRIED, timeout=_BOOT_SECONDS)
        await self._start_sandbox()
        await sandbox.before_call()
        failed, _ = await sandbox.execute([*tar, "-x"], packed, max_output=0, timeout=_BOOT_SECONDS)
        self._pipes.close()
        # The saved state would bring back variables that are no longer true, such as the proxy's port.
        report = await (self._boot() if failed or variables != sandbox.environment() else self._restore())
        kept = "its directory, variables and functions" if report and report.restored else "no state"
        self.notices.append(f"the user replaced a shared path, so the shell is a new one, with {kept}")

    async def _replace_sandbox(self) -> None:
        loss: str | None
        directory = self.directory
        if self._sandbox.alive:
            # Only the link dropped, and what the old shell is doing cannot be seen.
            loss = "the connection to the shell was lost"
            await end_shell_processes(self._sandbox)
        else:
            loss = await self._start_sandbox()
        self._pipes.close()
        await self._boot()
        if loss:
            self.notices.append(
                f"{loss}; the new shell is in {self.directory}, "
                "and the old one's variables, functions and jobs are gone"
            )
        elif self.directory != directory:
            self.notices.append(f"{directory} is gone; the working directory is now {self.directory}")

    async def _start_sandbox(self) -> str | None:
        """What was lost with the last one, unless the model knows that already."""
        if isinstance(self._sandbox, Reconnects):
            await self._sandbox.await_recovery()
        loss = self._sandbox.loss
        await self._sandbox.start()
        await write_home_files(self._sandbox, self._home_files)
        if not self._has_run:
            await check_devices(self._sandbox)
        told, self._told_loss = self._told_loss, None
        return loss if self._has_run and loss != told else None

    async def _read_startup(self) -> None:
        before_calls = self.startup.before_calls
        report = self.notices.append if before_calls else warn
        reading = await read_startup(self._sandbox, self._environment(Startup()), report)
        self.startup, self._startup_is_outdated = replace(reading, before_calls=before_calls), False

    async def _restore(self) -> EndRecord | None:
        with contextlib.suppress(SandboxError):
            return await self._boot(restore=True)
        directory = self.directory
        await self.restart()
        if directory != self.directory:
            self.notices.append(f"the working directory was {directory}")
        return None

    async def _boot(self, *, restore: bool = False) -> EndRecord:
        report = await self._start_bash(
            self._pipes, self._state_number, self._state_number if restore else None
        )
        self._note_new_bash(report)
        return report

    async def _start_bash(self, pipes: BashPipes, number: int, restore: int | None) -> EndRecord:
        sandbox, said = self._sandbox, bytearray()
        await pipes.spawn(self._tag + 1)
        pipes.send(
            script.boot(
                pipes.open(said.extend),
                sandbox.scratch,
                number,
                self._environment(self.startup),
                self.directory,
                definitions=self.startup.definitions,
                restore=restore,
                pid_namespace=sandbox.traits.pid_namespace,
                tells_of_jobs=self._tells_of_jobs,
            )
        )
        report = await pipes.answer(_BOOT_SECONDS if restore is None else _RESTORE_SECONDS)
        pipes.finish()
        if report is None:
            cause = f"it ended with status {pipes.exit_status}" if pipes.dead else "it did not answer"
            detail = said.decode(errors="replace").strip()[-300:]
            raise SandboxError(f"bash 4.4 or newer did not start in the sandbox: {detail or cause}")
        return report

    def _note_new_bash(self, report: EndRecord) -> None:
        self._has_run, self.starts, self.programs_since_print = True, self.starts + 1, None
        self._told_of_directory, self._may_have_limits = None, False
        self._note(report)

    def _note(self, report: EndRecord) -> None:
        self._pid, self._last_job, self.directory = report.pid, report.last_job, report.directory
        trouble = None
        if report.directory_is_gone:
            trouble = f"the working directory {self.directory} no longer exists"
        elif report.directory_was_replaced:
            trouble = f"{self.directory} is now another directory, and the shell is still in the old one"
        if trouble and trouble != self._told_of_directory:
            self.notices.append(trouble)
        self._told_of_directory = trouble
        self._is_idle = True
