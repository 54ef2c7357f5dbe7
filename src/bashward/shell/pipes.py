"""The pipes to and from bash. Routes each byte of output to the running call or to the background."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Sequence

from bashward.sandbox import Process, ProcessInfo, Sandbox
from bashward.sandbox.protocol import Remote
from bashward.shell import script
from bashward.shell.framing import Began, EndRecord, Framer, JobEnded, report_sign
from bashward.shell.outline import Outline

Sink = Callable[[bytes], None]
BackgroundSink = Callable[[bytes, str], None]
"""Takes late output, and the command that started its writer if that is known."""

_MAX_PIPES = 32
_MAX_ENDED_JOBS = 32
_MAX_ORIGIN = 32 << 10
_HOLDER = ("bash", "-pc", "echo $$; read")
_HOLDER_SECONDS = 10
_QUIET_SECONDS = 0.05
_AHEAD_SECONDS = 0.001


def _discard(data: bytes) -> None:
    """The sink of an exchange that has no output of its own."""


class _Pipe:
    """An output pipe. Jobs go on writing to the one that was the shell's when they started."""

    def __init__(self, owner: "BashPipes", first_tag: int) -> None:
        self.owner = owner
        self.origin: str | None = None
        """The command whose jobs write to this pipe; empty if there are several such commands."""
        self.has_no_jobs = False
        """Its jobs have ended. What comes before the next exchange begins is still theirs."""
        self.framer = Framer()
        self.process: Process | None = None
        self.first_tag = first_tag


class BashPipes:
    """Owns the shell's process and its pipes. One exchange at a time: `open`, `send`, then a report."""

    def __init__(self, sandbox: Sandbox, background: BackgroundSink) -> None:
        self._sandbox = sandbox
        self.remote = sandbox if isinstance(sandbox, Remote) else None
        self._background = background
        self._pipes: list[_Pipe] = []
        """All output pipes, oldest first. The list is shared with each `successor`."""
        self._newest: _Pipe | None = None
        self._last_outline: Outline | None = None
        self._bash: Process | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._foreground: _Pipe | None = None
        self.lingers = False
        """Whether the output of this exchange goes on past its report."""
        self._owes_ahead = False
        self._ahead_timer: asyncio.TimerHandle | None = None
        self.sink: Sink = _discard
        self.sign = b""
        """What the report of this exchange begins with."""
        self.began = False
        self.report: EndRecord | None = None
        self.ended_jobs: list[JobEnded] = []
        """The `&` jobs whose end bash has reported. The caller empties the list."""
        self.dead = True
        self.exit_status: int | None = None
        """The status of the dead shell; None if the whole sandbox was lost."""

    @property
    def answered(self) -> bool:
        return self.report is not None or self.dead

    def successor(self) -> "BashPipes":
        """The pipes for a new bash, while this bash goes on with its text as a job."""
        successor = BashPipes(self._sandbox, self._background)
        successor._pipes = self._pipes
        return successor

    async def spawn(self, tag: int) -> None:
        """Start a new bash. The pipes of the last one stay open for its jobs."""
        self._forget_bash()
        pipe = _Pipe(self, tag)
        pipe.process = self._bash = await self._sandbox.spawn(
            script.ARGV, lambda data: self._route(pipe, data)
        )
        self._add(pipe)
        self.dead, self.exit_status = False, None
        self._watcher = asyncio.create_task(self._watch(self._bash))

    def open(self, sink: Sink, *, lingers: bool = False) -> str:
        """Begin an exchange, and return its marker. If it `lingers`, its output goes on past its report."""
        marker = os.urandom(8).hex()
        for pipe in self._pipes:
            if pipe.owner is self:
                pipe.framer.expect(marker)
        self.sink, self.lingers, self.began, self.report = sink, lingers, False, None
        self.sign = report_sign(marker)
        self._expect(self.sign)
        return marker

    def send(self, data: bytes) -> None:
        assert self._bash is not None
        if self._ahead_timer:
            self._ahead_timer.cancel()
        owed, self._owes_ahead, self._ahead_timer = self._owes_ahead, False, None
        self._bash.write(script.ahead(self._last_outline) + data if owed else data)

    def send_text(self, data: bytes, outline: Outline | None = None) -> None:
        """Send a text, which uses up the line that was sent ahead. With no `outline`, state is saved."""
        self.send(data)
        self._owes_ahead, self._last_outline = True, outline

    def note_jobs(self, command: str) -> None:
        """`command` may have left jobs, which write to the present pipe."""
        if pipe := self._newest:
            pipe.origin = command[:_MAX_ORIGIN] if pipe.origin is None else ""
            pipe.has_no_jobs = False

    def note_no_jobs(self) -> None:
        if self._newest and self._newest.origin:
            self._newest.has_no_jobs = True

    def dismiss(self) -> None:
        """Let this bash end. Its pipes stay open for its jobs."""
        if self._bash:
            self._bash.close_input()
        self._forget_bash()

    def discard(self) -> None:
        """Let this bash end, which has run no text, and forget its pipe."""
        self.dismiss()
        if (pipe := self._newest) and pipe.process:
            pipe.process.release()
            self._pipes[:] = [each for each in self._pipes if each is not pipe]

    def finish(self) -> None:
        """All further output is from the background."""
        self._foreground, self.sink = None, _discard
        self._expect(None)
        if self._owes_ahead and not self._ahead_timer:
            # That line makes bash save its state, often on our core, which would delay this call's result.
            self._ahead_timer = asyncio.get_running_loop().call_later(_AHEAD_SECONDS, self.send, b"")

    async def changed(self, seconds: float | None = None) -> None:
        """Wait for a report, the shell's death, `wake`, or that long."""
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = None if seconds is None else loop.call_later(seconds, self.wake)
        try:
            await self._waiter
        finally:
            if timer:
                timer.cancel()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def answer(self, seconds: float) -> EndRecord | None:
        """The report of this exchange, or None if the shell died or took longer."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.answered:
                    await self.changed()
        return self.report

    async def catch_up(self) -> None:
        """After the report of an exchange that lingers: wait for what has been written since."""
        if (report := self.report) and not self.dead:
            self.send(script.ping(self.open(self.sink)))
            await self.answer(_HOLDER_SECONDS)
            self.report, self.began = report, True

    async def take_new_pipe(self, tag: int, others: Sequence[ProcessInfo]) -> None:
        """Leave the present pipe to the jobs that hold it, so that they cannot write into later calls.

        Bash cannot make a pipe to the host, so a short-lived process is started for the sake of its pipe.
        """
        self.release_unused(others)
        if len(self._pipes) >= _MAX_PIPES:
            return
        pipe, greeting = _Pipe(self, tag), bytearray()
        greeted = asyncio.Event()

        def on_output(data: bytes) -> None:
            if greeted.is_set():
                self._route(pipe, data)
                return
            greeting.extend(data)
            if b"\n" in greeting:
                greeted.set()

        holder = pipe.process = await self._sandbox.spawn(_HOLDER, on_output)
        self._add(pipe)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HOLDER_SECONDS):
                    await greeted.wait()
                    if re.fullmatch(rb"\d+\n", greeting):
                        move = script.move_output(f"/proc/{int(greeting)}/fd/1")
                        self.send(move + script.ping(self.open(_discard)))
                        await self.answer(_HOLDER_SECONDS)
                    holder.close_input()
                    await holder.wait()
        finally:
            holder.close_input()

    def take_remote_pipe(self, tag: int, remote: Remote) -> None:
        """As `take_new_pipe`, but it awaits no answer, so that it all travels with the next text."""
        self._pipes[:] = [each for each in self._pipes if each.process and remote.is_open(each.process)]
        if len(self._pipes) < _MAX_PIPES:
            pipe = _Pipe(self, tag)
            pipe.process, path = remote.make_pipe(lambda data: self._route(pipe, data))
            self._add(pipe)
            self.send(script.move_output(path))

    def close(self) -> None:
        """Let go of every pipe. Ending the processes is the sandbox's job."""
        self._forget_bash()
        for pipe in self._pipes:
            assert pipe.process is not None
            pipe.process.release()
        self._pipes.clear()

    def release_unused(self, others: Sequence[ProcessInfo]) -> None:
        tags = [process.tag for process in others]
        for pipe, successor in list(zip(self._pipes, self._pipes[1:], strict=False)):
            if pipe.process is None or pipe.process is pipe.owner._bash or successor is self._pipes[-1]:
                continue
            if not any(tag is None or pipe.first_tag <= tag < successor.first_tag for tag in tags):
                pipe.process.release()
                self._pipes.remove(pipe)

    def _expect(self, sign: bytes | None) -> None:
        if self.remote and self._bash:
            self.remote.expect(self._bash, sign)

    def _add(self, pipe: _Pipe) -> None:
        self._pipes.append(pipe)
        self._newest = pipe

    def _forget_bash(self) -> None:
        self._expect(None)
        if self._watcher:
            self._watcher.cancel()
        if self._ahead_timer:
            self._ahead_timer.cancel()
        self._watcher = self._bash = self._ahead_timer = None
        self._owes_ahead = False
        self.dead = True
        self.finish()
        self.wake()

    def _route(self, pipe: _Pipe, data: bytes) -> None:
        for piece in pipe.framer.feed(data):
            if isinstance(piece, bytes):
                if pipe is self._foreground:
                    self.sink(piece)
                else:
                    self._background(piece, pipe.origin or "")
            elif isinstance(piece, Began):
                self._foreground, self.began = pipe, True
                if pipe.has_no_jobs:
                    pipe.origin, pipe.has_no_jobs = None, False
            elif isinstance(piece, JobEnded):
                self.ended_jobs = [*self.ended_jobs[-_MAX_ENDED_JOBS + 1 :], piece]
            else:
                self.report = piece
                self._expect(None)
                if not self.lingers:
                    self._foreground = None
                self.wake()

    async def _watch(self, bash: Process) -> None:
        status = await bash.wait()
        if self._newest and self._newest.process is not bash:
            # `wait` has drained only the pipe that bash started with, and bash has since moved to another.
            await asyncio.sleep(_QUIET_SECONDS)
        if self._foreground and (held := self._foreground.framer.flush()):
            self.sink(held)
        self.dead, self.exit_status = True, status
        self.wake()
