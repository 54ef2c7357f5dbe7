"""One text in a bash, from when it is sent until it has ended or been stopped."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from bashward.errors import SandboxError
from bashward.output.printable import printable
from bashward.sandbox import ProcessInfo, Sandbox
from bashward.sandbox.processes import shell_processes
from bashward.shell import script
from bashward.shell.pipes import BashPipes, Sink
from bashward.shell.sweep import CallMarks, processes_of_call, stop_call, terminate
from bashward.shell.vetting import Text

_LINGER_SECONDS = 0.5
_TRAP_SECONDS = 1.5
"""How long the EXIT trap of a text that was stopped may take."""
_STOPPED = 130
_FULL_SCREEN = {
    "vi vim view vimdiff nvim nano pico emacs micro joe hx mcedit": "sed, a here-document or the editor tool",
    "top htop btop atop": "ps or `top -bn1`",
    "watch": "the command itself, or `job wait N --for TEXT`",
    "tig lazygit gitui": "git",
    "mc ranger nnn ncdu fzf": "ls, du or find",
}


def why_it_hangs(processes: Sequence[ProcessInfo]) -> str:
    """For a call whose time ran out. Empty if its processes show no reason."""
    for process in processes:
        name = printable(process.name, keep_newlines=False)
        if process.is_stopped:
            return f"`{name}` was stopped by a signal, and waits for `kill -CONT`, not for more time"
        for names, instead in _FULL_SCREEN.items():
            if name.partition(".")[0] in names.split():
                return (
                    f"`{name}` is a full-screen program, and does not end by itself: use {instead}, or "
                    "run it with `job start --terminal 'TEXT'` and type with `job send`"
                )
    return ""


class RunningText:
    def __init__(self, sandbox: Sandbox, pipes: BashPipes, marks: CallMarks, text: Text, sink: Sink) -> None:
        self.pipes = pipes
        self.marks = marks
        self.status: int | None = None
        self.left_orphans = False
        self.began_at: float | None = time.monotonic()
        """None once other texts run beside it, when a process's age no longer says whose it is."""
        self.first_listed: list[ProcessInfo] | None = None
        """Its processes as `stop` found them."""
        self._sandbox = sandbox
        self._text = text
        self._sink = sink
        self._lingers = text.outline.pipes_to_substitution
        self._in_trap = False

    def send(self, last_status: int, prelude: bytes) -> None:
        marker = self.pipes.open(self._sink, lingers=self._lingers)
        source, outline = self._text.source, self._text.outline
        call = script.call(marker, self.marks.tag, source, outline, last_status)
        self.pipes.send_text(prelude + call, None if prelude else outline)

    async def ended(self, leave: Callable[[], bool]) -> bool:
        """Wait for the text and its EXIT trap, or for the shell's death. False as soon as `leave()` holds."""
        pipes = self.pipes
        while True:
            while not pipes.answered:
                if leave():
                    return False
                await pipes.changed()
            if (report := pipes.report) is None:
                return True
            self.left_orphans |= report.orphans_changed
            if not self._in_trap or report.exited:
                self.status = report.status
            if self._in_trap or not report.exit_trap_is_due:
                return True
            self._start_trap(report.status)

    async def stop(self, *, drains: bool) -> None:
        """End the text and its processes, then run its EXIT trap. Raises SandboxError if they stay."""
        pipes, self.status = self.pipes, _STOPPED
        await stop_call(self._sandbox, pipes, self.marks.shell, self.processes, drains=drains)
        if pipes.report and pipes.report.exit_trap_is_due and not self._in_trap and not pipes.dead:
            self._start_trap(_STOPPED)
            await pipes.answer(_TRAP_SECONDS)
            await stop_call(self._sandbox, pipes, self.marks.shell, self.processes, drains=False)

    async def await_substitutions(self) -> None:
        """Bash does not wait for `>(tee log)`, yet what that prints is this text's output."""
        if not (self._lingers and self.pipes.report):
            return
        deadline = time.monotonic() + _LINGER_SECONDS
        while time.monotonic() < deadline and await self.processes():
            await asyncio.sleep(0.005)
        await self.pipes.catch_up()

    async def processes(self) -> list[ProcessInfo]:
        table = await shell_processes(self._sandbox)
        elapsed = None if self.began_at is None else time.monotonic() - self.began_at
        found = processes_of_call(table, self.marks, elapsed)
        self.first_listed = found if self.first_listed is None else self.first_listed
        return found

    def _start_trap(self, status: int) -> None:
        self._in_trap = True
        marker = self.pipes.open(self._sink, lingers=self._lingers)
        self.pipes.send_text(script.exit_trap(marker, self.marks.tag, status))


class MovedText:
    """A text that goes on as a job, in the bash that was the shell. That bash ends with it."""

    def __init__(self, sandbox: Sandbox, text: RunningText, release: Callable[[], None]) -> None:
        text.began_at = None
        self._sandbox = sandbox
        self._text = text
        self._ended = asyncio.Event()
        self._release = release
        self._stop_asked = False

    async def wait(self) -> int | None:
        """Its status, or None if it was stopped or lost. Call this once, since it drives the text."""
        text, pipes = self._text, self._text.pipes
        try:
            if await text.ended(lambda: self._stop_asked):
                await text.await_substitutions()
                return text.status if pipes.report else pipes.exit_status
            await text.stop(drains=True)
        except SandboxError:
            pass
        finally:
            pipes.dismiss()
            self._release()
            text.marks = replace(text.marks, shell=-1)  # That id may be reused now.
            self._ended.set()
        return None

    async def kill(self) -> None:
        """End it, and whatever it left running. Raises SandboxError."""
        self._stop_asked = True
        self._text.pipes.wake()
        await self._ended.wait()
        await terminate(self._sandbox, self._text.processes)
