"""Keeping one bash alive: starting it, restarting it, and replacing it when it or its sandbox dies."""

import contextlib
import random
from collections.abc import Callable, Mapping
from dataclasses import replace

from bashward.errors import SandboxError
from bashward.guards.devices import check_devices
from bashward.sandbox import Reconnects, Sandbox
from bashward.sandbox.processes import end_shell_processes
from bashward.shell import script
from bashward.shell.environment import write_home_files
from bashward.shell.framing import EndRecord
from bashward.shell.pipes import BackgroundSink, BashPipes
from bashward.shell.startup import Startup, read_startup, warn

BOOT_SECONDS = 30
RESTORE_SECONDS = 10
JOB_TAGS = 1 << 16
"""The tags below the first call's are for jobs. The lowest marks the helper of `job`."""
_MOST_CARRIED = 256 << 20
_NOT_CARRIED_OVER = (
    "but not the job table, open descriptors or ulimit settings; any jobs that outlived it still run"
)


class ShellLifecycle:
    """The present bash, and what is known of it. `Shell` adds the running of texts."""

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
        self.startup = Startup()
        self.starts = 0
        """How many bash processes this shell has started."""
        self.programs_since_print: set[str] | None = None
        """The commands that ran since `print_state`. None if a text may itself have changed the state."""
        self._startup_is_outdated = False
        self._sandbox = sandbox
        self._environment = environment
        self._home_files = home_files
        self._tells_of_jobs = tells_of_jobs
        self._pipes = BashPipes(sandbox, background)
        # A random start, so that the tags of a bashward inside the sandbox are not taken for ours.
        self._first_tag = random.SystemRandom().randrange(1 << 30, 3 << 29)
        self._tag = self._first_tag + JOB_TAGS
        self._job_control = script.JobControl()
        self._state_number = 0
        """The number in the names of this bash's state files. A bash that runs a moved text keeps its own."""
        self._pid = 0
        self._status = 0
        self._last_job = 0
        self._older: set[int] = set()
        """The processes that were seen before the latest call."""
        self._left_jobs = False
        self._told_of_directory: str | None = None
        self._may_have_limits = False
        self._has_run = False
        self._told_loss: str | None = None
        self._is_idle = True
        """False during an exchange with bash. It stays false if that exchange is cancelled."""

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
        self._is_idle = False
        self._pipes.send(script.ping(self._pipes.open(lambda data: None)))
        await self._pipes.answer(RESTORE_SECONDS)  # Once bash has answered, it has saved its state.
        self._pipes.finish()
        tar = ["bash", "-pc", 'tar -C "$0" "$@" 2>/dev/null', sandbox.scratch]
        _, packed = await sandbox.execute([*tar, "-c", "."], max_output=_MOST_CARRIED, timeout=BOOT_SECONDS)
        await self._start_sandbox()
        await sandbox.before_call()
        failed, _ = await sandbox.execute([*tar, "-x"], packed, max_output=0, timeout=BOOT_SECONDS)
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
                unset=self.startup.to_unset(self._sandbox.spec.config),
                definitions=self.startup.definitions,
                restore=restore,
                pid_namespace=sandbox.traits.pid_namespace,
                tells_of_jobs=self._tells_of_jobs,
            )
        )
        report = await pipes.answer(BOOT_SECONDS if restore is None else RESTORE_SECONDS)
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
