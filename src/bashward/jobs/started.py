"""The processes of a job that `job start` began."""

import asyncio
import contextlib
import os
import re
from typing import Self

from bashward.errors import SandboxError
from bashward.sandbox import Process, ProcessInfo, Sandbox
from bashward.sandbox.processes import INT, KILL, commands_of, shell_processes
from bashward.shell import script
from bashward.shell.pipes import Sink
from bashward.shell.shell import Shell
from bashward.shell.sweep import CallMarks, processes_of_call, terminate

_START_SECONDS = 30
_LOOK_SECONDS = 10
_RELAY_SECONDS = 1


class StartedJob:
    """Owns a new bash, which runs one text and reads what is typed."""

    def __init__(self, sandbox: Sandbox, shell: Shell, on_output: Sink) -> None:
        self.tag = shell.new_job_tag()
        self.has_terminal = False
        self._sandbox = sandbox
        self._shell = shell
        self._on_output = on_output
        self._process: Process
        self._first = self._bash = -1
        """The ids of the spawned process and of the bash that runs the text. On a terminal they differ."""
        self._ended = asyncio.Event()

    async def start(self, text: str, state_file: str, *, terminal: bool) -> Self:
        """Raises SandboxError."""
        marker, said, ready = os.urandom(8).hex(), bytearray(), asyncio.Event()
        greeting = re.compile(rb"%b (\d+) (\d+) (terminal|pipe)\." % marker.encode())

        def on_output(data: bytes) -> None:
            if ready.is_set():
                self._on_output(data)
                return
            said[:] = said[-1000:] + data
            if found := greeting.search(said):
                self._first, self._bash = int(found[1]), int(found[2])
                self.has_terminal = found[3] == b"terminal"
                self._shell.spared.add(self._first)
                ready.set()
                self._on_output(bytes(said[found.end() :]))

        process = self._process = await self._sandbox.spawn(script.ARGV, on_output)
        settings = {"state": state_file, "text": text, "tag": str(self.tag), "marker": marker}
        process.write(script.helper("jobs/starter.bash", terminal="1" * terminal, **settings))
        waits = [asyncio.ensure_future(each) for each in (ready.wait(), process.wait())]
        try:
            await asyncio.wait(waits, timeout=_START_SECONDS, return_when="FIRST_COMPLETED")
        except asyncio.CancelledError:
            process.release()
            raise
        finally:
            for wait in waits:
                wait.cancel()
        if not ready.is_set():
            process.release()
            await terminate(self._sandbox, self._processes)
            raise SandboxError(said.decode(errors="replace").strip()[-300:] or "bash did not start")
        return self

    async def wait(self) -> int | None:
        """Its status, or None if the sandbox was lost."""
        try:
            return await self._process.wait()
        finally:
            self._shell.spared.discard(self._first)
            self._first = self._bash = -1
            self._ended.set()

    async def kill(self) -> None:
        """End it, and whatever it left running. Raises SandboxError."""
        await terminate(self._sandbox, self._processes)
        # A relay ends by itself, once it has passed on the last output.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RELAY_SECONDS):
                await self._ended.wait()
        if self._first > 0:
            await self._sandbox.signal([self._first], KILL)

    def release(self) -> None:
        self._process.release()

    async def type(self, keys: str) -> None:
        """On pipes, Ctrl-C and Ctrl-D do what a terminal would make of them."""
        for piece in [keys] if self.has_terminal else re.split("([\x03\x04])", keys.replace("\r", "\n")):
            if piece == "\x03" and not self.has_terminal:
                await self._sandbox.signal([each.pid for each in await self._processes()], INT)
            elif piece == "\x04" and not self.has_terminal:
                self._process.close_input()
            elif piece:
                self._process.write(piece.encode(errors="surrogateescape"))

    async def programs(self) -> list[tuple[str, list[str]]]:
        """The directory and the first arguments of each process, parents first. Raises SandboxError."""
        return await commands_of(self._sandbox, [each.pid for each in await self._processes()], _LOOK_SECONDS)

    async def _processes(self) -> list[ProcessInfo]:
        table = await shell_processes(self._sandbox)
        found = processes_of_call(table, CallMarks(self._first, self.tag, self._shell.tags), None)
        return [each for each in table if each.pid == self._first == self._bash] + found
