"""One persistent bash: runs a text, stops it, and replaces the shell when it dies."""

import asyncio
import contextlib
import random
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bashward.errors import SandboxError
from bashward.sandbox import Sandbox
from bashward.shell import script
from bashward.shell.framing import EndRecord
from bashward.shell.pipes import BashPipes, Sink
from bashward.shell.stopping import stop_call
from bashward.shell.vetting import vetted
from bashward.shell.victims import CallMarks, processes_of_call

_BOOT_SECONDS = 30
_RESTORE_SECONDS = 10
_LINGER_SECONDS = 0.5
_NOT_CARRIED_OVER = (
    "but not the job table, open descriptors or ulimit settings; any jobs that outlived it still run"
)
# `$!` shows most jobs, and the kernel's list of orphans the rest, if it was built to keep one.
_MAY_DETACH = re.compile(r"&(?<![&>|<]&)(?![&>])|setsid|nohup")


@dataclass(frozen=True, slots=True)
class Outcome:
    exit_code: int | None
    stopped: bool = False
    """It was ended by `Shell.stop`."""
    shell_lost: bool = False


class Shell:
    """Not for concurrent use, but `stop` may be called while `run` waits."""

    def __init__(
        self, sandbox: Sandbox, environment: Callable[[], Mapping[str, str]], background: Sink
    ) -> None:
        self.directory = sandbox.workspace
        self.notices: list[str] = []
        """Facts about the shell that the model has not been told. The caller takes them away."""
        self._sandbox = sandbox
        self._environment = environment
        self._background = background
        self._pipes = BashPipes(sandbox, background)
        # A random start, so that the tags of a bashward inside the sandbox are not taken for ours.
        self._first_tag = self._tag = random.SystemRandom().randrange(1 << 30, 3 << 29)
        self._pid = 0
        self._status = 0
        self._last_job = 0
        self._older: frozenset[int] = frozenset()
        self._left_jobs = False
        self._stop_asked = False
        self._told_of_directory: str | None = None
        self._may_have_limits = False
        self._has_run = False
        self._told_loss: str | None = None
        self._in_step = True
        """False while an exchange is under way, and so after one was cancelled."""

    async def prepare(self) -> None:
        """Have a shell ready for `run`, in a sandbox whose protection is intact. Raises SandboxError."""
        self._stop_asked = False
        if self._sandbox.alive:
            await self._sandbox.before_call()
        if not self._in_step:
            await self.restart()
            self.notices.append("the shell was restarted after a call was abandoned; its state is gone")
        elif self._pipes.dead or not self._sandbox.alive:
            await self._replace(between_calls=True)
        if self._left_jobs:
            self._left_jobs = False
            await self._part_from_jobs()

    async def run(self, command: str, sink: Sink) -> Outcome:
        """Run `command` to its end, or until `stop`. Call `prepare` first."""
        command = await vetted(self._sandbox, command)
        told = len(self.notices)
        outcome = await self._attempt(command, sink)
        if outcome is None:
            # The shell died before it read the text, so nothing ran.
            await self._replace(between_calls=True)
            outcome = await self._attempt(command, sink)
        if outcome is None:
            del self.notices[told:]
            await self.restart()
            self.notices.append("the shell's saved state was unusable, so its state is gone")
            outcome = await self._attempt(command, sink)
        if outcome is None:
            raise SandboxError("bash ends before it can run a command")
        return outcome

    def stop(self) -> None:
        """End the call that is running, or about to."""
        self._stop_asked = True
        self._pipes.wake()

    async def restart(self) -> None:
        """End every process, and start a shell with no state."""
        self._in_step = False
        if self._sandbox.alive:
            try:
                await self._sandbox.end_processes()
            except SandboxError:
                await self._sandbox.close()
        self._pipes.close()
        if not self._sandbox.alive and (loss := await self._start_sandbox()):
            self.notices.append(loss)
        self.directory, self._status, self._left_jobs = self._sandbox.workspace, 0, False
        await self._boot()

    def close(self) -> None:
        self._pipes.close()

    async def _attempt(self, command: str, sink: Sink) -> Outcome | None:
        pipes, began_at = self._pipes, time.monotonic()
        self._tag += 1
        self._in_step = False
        lingers = ">(" in command
        self._may_have_limits |= "ulimit" in command
        pipes.send_text(script.call(pipes.open(sink, lingers=lingers), self._tag, command, self._status))
        report = await self._answer_or_stop()
        if report is None and pipes.dead and not pipes.began and pipes.exit_status is not None:
            return None
        status = report.status if report else None
        orphans = bool(report and report.orphans_changed)
        if report and report.exit_trap_is_due:
            pipes.send_text(script.exit_trap(pipes.open(sink, lingers=lingers), self._tag, report.status))
            report = await self._answer_or_stop()
            status = report.status if report and report.exited else status

        stopped = report is None and not pipes.dead
        try:
            if stopped:
                if not await stop_call(self._sandbox, pipes, self._marks(), began_at):
                    raise SandboxError("the command's processes did not end when killed")
                report, status = pipes.report, 130
            elif report and lingers:
                await self._await_substitutions(sink, began_at)
        except SandboxError as error:
            report = None
            if self._sandbox.alive:
                self.notices.append(f"{error}, so the sandbox was ended")
                await self._sandbox.close()
        pipes.finish()

        if report is None:
            return await self._after_death(stopped)
        assert status is not None
        new_jobs = orphans or report.orphans_changed or report.last_job != self._last_job
        self._left_jobs = new_jobs or bool(_MAY_DETACH.search(command))
        self._status = status
        self._note(report)
        return Outcome(None if stopped else status, stopped)

    async def _answer_or_stop(self) -> EndRecord | None:
        while not (self._pipes.answered or self._stop_asked):
            await self._pipes.changed()
        return self._pipes.report

    async def _await_substitutions(self, sink: Sink, began_at: float) -> None:
        """Bash does not wait for `>(tee log)`, yet what that prints is this call's output."""
        deadline = time.monotonic() + _LINGER_SECONDS
        while time.monotonic() < deadline:
            table = await self._sandbox.shell_processes()
            if not processes_of_call(table, self._marks(), time.monotonic() - began_at):
                break
            await asyncio.sleep(0.005)
        self._pipes.send(script.ping(self._pipes.open(sink)))
        await self._pipes.answer(_RESTORE_SECONDS)

    async def _part_from_jobs(self) -> None:
        self._in_step = False
        # At the process limit there is no new pipe, and the command that would make room must still run.
        with contextlib.suppress(SandboxError):
            others = [each for each in await self._sandbox.shell_processes() if each.pid != self._pid]
            known, self._older = self._older, frozenset(each.pid for each in others)
            if any(each.tag == self._tag or (each.tag is None and each.pid not in known) for each in others):
                await self._pipes.take_new_pipe(self._tag + 1, others)
        self._in_step = True

    async def _after_death(self, stopped: bool) -> Outcome:
        if not self._sandbox.alive:
            # A new pod can take minutes, and this call's answer must not wait for it.
            self._told_loss = self._sandbox.loss
            self.notices.append(f"{self._told_loss}; the shell's variables, functions and jobs are gone")
            self._pipes.close()
            self._in_step, self._left_jobs, self._status = True, False, 130 if stopped else 0
            return Outcome(None, stopped, shell_lost=True)
        status = self._pipes.exit_status
        try:
            whole = await self._replace(between_calls=False, status=None if stopped else status)
        except SandboxError as error:
            # The call is answered all the same; the next one tries again.
            self.notices.append(f"the shell is gone, and a new one did not start: {error}")
            self._pipes.close()
            self._in_step, whole = True, False
        self._status = 130 if stopped else status or 0
        return Outcome(None if stopped else status, stopped, shell_lost=not whole)

    async def _replace(self, *, between_calls: bool, status: int | None = None) -> bool:
        """Start a shell with as much of the last one's state as can be had. True if that was all of it."""
        self._in_step = False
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

    async def _replace_sandbox(self) -> None:
        loss: str | None
        directory = self.directory
        if self._sandbox.alive:
            # Only the link dropped, and what the old shell is doing cannot be seen.
            loss = "the connection to the shell was lost"
            await self._sandbox.end_processes()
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
        await self._sandbox.settled()
        loss = self._sandbox.loss
        await self._sandbox.start()
        told, self._told_loss = self._told_loss, None
        return loss if self._has_run and loss != told else None

    async def _restore(self) -> EndRecord | None:
        with contextlib.suppress(SandboxError):
            return await self._boot(restore=True)
        directory = self.directory
        await self.restart()
        if directory != self.directory:
            self.notices.append(f"the working directory was {directory}")
        return None

    async def _boot(self, *, restore: bool = False) -> EndRecord:
        pipes, said = self._pipes, bytearray()
        await pipes.spawn(self._tag + 1)
        marker = pipes.open(said.extend)
        scratch, pid_namespace = self._sandbox.scratch, self._sandbox.traits.pid_namespace
        pipes.send(
            script.boot(
                marker,
                scratch,
                self._environment(),
                self.directory,
                restore=restore,
                pid_namespace=pid_namespace,
            )
        )
        report = await pipes.answer(_RESTORE_SECONDS if restore else _BOOT_SECONDS)
        pipes.finish()
        if report is None:
            cause = f"it ended with status {pipes.exit_status}" if pipes.dead else "it did not answer"
            detail = said.decode(errors="replace").strip()[-300:]
            raise SandboxError(f"bash 4.4 or newer did not start in the sandbox: {detail or cause}")
        self._has_run = True
        self._told_of_directory, self._may_have_limits = None, False
        self._note(report)
        return report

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
        self._in_step = True

    def _marks(self) -> CallMarks:
        return CallMarks(self._pid, range(self._first_tag, self._tag + 1), self._older)
