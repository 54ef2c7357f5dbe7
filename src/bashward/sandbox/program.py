"""The application's own programs, on any back end: apart from the shell, with stdout and stderr apart.

A back end gives each process one pipe, so a second process is started for the sake of its pipe. All that
the program leads to carries a tag from `PROGRAM_TAGS`, by which the shell's sweeps know to pass it over.
"""

import asyncio
import contextlib
import itertools
import os
import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bashward.errors import SandboxError, with_cause
from bashward.sandbox.processes import KILL, PROGRAM_TAGS, kill_all, with_descendants
from bashward.sandbox.protocol import Process, Sandbox, SpawnsAsRoot
from bashward.sandbox.scripts import load_script, quote

MAX_OUTPUT = 128 << 20
"""Bytes that are kept of each stream."""

_ANSWER_SECONDS = 120
_MOST_UNCHECKED = 16
_MAX_LINE = 2000
_tags = itertools.count(random.SystemRandom().randrange(len(PROGRAM_TAGS)))


class UserUnavailable(SandboxError):
    """The sandbox has no such user, or cannot change to it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ProcessResult:
    stdout: bytes
    stderr: bytes
    exit_code: int | None
    """128 + N for signal N, and None after a timeout. 127 or 126 if it is missing, or cannot be run."""
    timed_out: bool = False
    truncated: bool = False
    """A stream had more than 128 MiB, and only that much of it is here."""


@dataclass(frozen=True, slots=True)
class Program:
    argv: Sequence[str]
    folder: str
    defaults: Mapping[str, str]
    """The variables of a new shell."""
    variables: Mapping[str, str] = field(default_factory=dict)
    user: str = ""
    stdin: bytes = b""
    unset: Sequence[str] = ()
    """Variables of the sandbox or of `defaults` that a new shell does not have after all."""


class _Stream:
    """What one pipe delivers: some lines of program.bash's own, then the program's output."""

    process: Process

    def __init__(self, lines: int, on_output: Callable[[bytes], None] | None = None) -> None:
        self._on_output = on_output
        self.data = bytearray()
        self.truncated = False
        self.finished = False
        self._owed = lines
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()

    def feed(self, data: bytes) -> None:
        if self.finished:
            return
        while self._owed and (b"\n" in data or len(self.data) > _MAX_LINE):
            line, _, data = data.partition(b"\n")
            self._lines.put_nowait(bytes(self.data) + line)
            self.data.clear()
            self._owed -= 1
        if self._on_output and not self._owed:
            self._on_output(data)
            return
        room = MAX_OUTPUT - len(self.data)
        self.truncated |= len(data) > room
        self.data += data[:room]

    async def line(self, sandbox: Sandbox) -> str:
        line, end = asyncio.ensure_future(self._lines.get()), asyncio.ensure_future(self.process.wait())
        try:
            await asyncio.wait([line, end], timeout=_ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if line.done() or not self._lines.empty():
                return (await line).decode(errors="replace")
            if not end.done():
                raise SandboxError(f"the sandbox did not answer within {_ANSWER_SECONDS} s")
            if end.result() is None:
                raise SandboxError(sandbox.loss)
            raise SandboxError(f"the process was ended as it started, with status {end.result()}")
        finally:
            line.cancel()
            end.cancel()

    async def pid(self, sandbox: Sandbox) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", line := await self.line(sandbox)):
            raise SandboxError(f"the process did not start: {line!r:.200}")
        return int(line)

    def take(self) -> bytes:
        """What came so far. Whatever a daemon writes later is dropped."""
        data, self.data, self.finished = bytes(self.data), bytearray(), True
        return data


class Programs:
    """Runs programs in one sandbox, any number at once. Holds the pipes of the daemons that they leave."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._held: dict[int, list[Process]] = {}
        self._check_at = _MOST_UNCHECKED

    async def run(self, program: Program, timeout: float | None) -> ProcessResult:
        """To its end; not to that of its children. A timeout or a cancellation ends them all."""
        sandbox, tag = self._sandbox, _new_tag()
        out, errors, status = _Stream(2), _Stream(1), None
        processes: list[Process] = []
        pids: list[int] = []
        await self._release_unused()
        try:
            async with sandbox.own_programs.spawn_lock:
                spawn = (
                    sandbox.spawn_as_root
                    if program.user and isinstance(sandbox, SpawnsAsRoot)
                    else sandbox.spawn
                )
                for stream, role in ((out, ()), (errors, ("stderr",))):
                    stream.process = await spawn(_supervisor(tag, *role), stream.feed)
                    processes.append(stream.process)
                for stream in (out, errors):
                    pids.append(await stream.pid(sandbox))
                sandbox.own_programs.pids.update(pids)
            out.process.write(_settings(program, pids[1]))
            out.process.write(program.stdin)
            out.process.close_input()
            _raise_refusal(await out.line(sandbox), program)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    if (status := await out.process.wait()) is None:
                        raise SandboxError(sandbox.loss)
            if status is None:
                await self._kill(tag, pids)
            elif status == 128 + KILL:  # This raises if it was the end of the sandbox that killed it.
                await sandbox.processes()
            # Each one's end vouches for all that was in its pipe.
            errors.process.close_input()
            for process in processes:
                await _ended(process)
        except BaseException as error:
            try:
                if isinstance(error, asyncio.CancelledError) and sandbox.alive:
                    with contextlib.suppress(SandboxError):
                        await self._kill(tag, pids)
            finally:
                for process in processes:
                    process.release()
            raise
        finally:
            sandbox.own_programs.pids.difference_update(pids)
        # A daemon whose pipe was closed would die at its next line of log.
        self._held[tag] = processes
        return ProcessResult(
            stdout=out.take(),
            stderr=errors.take(),
            exit_code=status,
            timed_out=status is None,
            truncated=out.truncated or errors.truncated,
        )

    async def start(self, program: Program, on_output: Callable[[bytes], None]) -> Process:
        """Leave it running, with no input, and with stdout and stderr together. The caller owns it."""
        sandbox, out = self._sandbox, _Stream(2, on_output)
        async with sandbox.own_programs.spawn_lock:
            out.process = await sandbox.spawn(_supervisor(_new_tag()), out.feed)
            try:
                out.process.write(_settings(program, await out.pid(sandbox)))
                out.process.close_input()
                _raise_refusal(await out.line(sandbox), program)
            except BaseException:
                out.process.release()
                raise
        return out.process

    def close(self) -> None:
        self._release(list(self._held))

    async def _kill(self, tag: int, pids: Sequence[int]) -> None:
        async def find() -> list[int]:
            table = await self._sandbox.processes()
            return with_descendants(table, lambda each: each.tag == tag or each.pid in pids)

        await kill_all(self._sandbox, find)

    async def _release_unused(self) -> None:
        if len(held := list(self._held)) < self._check_at:
            return
        tags = [process.tag for process in await self._sandbox.processes()]
        # A shell has none before its first call. Any other without one may be a daemon that writes.
        if tags.count(None) <= 1:
            self._release(tag for tag in held if tag not in tags)
        self._check_at = len(self._held) + _MOST_UNCHECKED

    def _release(self, tags: Iterable[int]) -> None:
        for tag in tags:
            for process in self._held.pop(tag, ()):
                process.release()


def _new_tag() -> int:
    return PROGRAM_TAGS[next(_tags) % len(PROGRAM_TAGS)]


def _supervisor(tag: int, *role: str) -> list[str]:
    return ["bash", "--norc", "-pc", load_script("sandbox/program.bash"), "bashward", str(tag), *role]


async def _ended(process: Process) -> None:
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            await process.wait()
    except TimeoutError:
        raise SandboxError(f"the sandbox did not answer within {_ANSWER_SECONDS} s") from None


def _settings(program: Program, errors: int) -> bytes:
    def words(texts: Iterable[str]) -> bytes:
        return b" ".join(quote(os.fsencode(text)) for text in texts)

    text = (
        b"__errors=%d __reads_bash_env=%s __folder=%s __user=%s __defaults=(%s) __variables=(%s); set -- %s"
        % (
            errors,
            b"1" if program.defaults.get("BASH_ENV") and "BASH_ENV" not in program.variables else b"",
            words([program.folder]),
            words([program.user]),
            words([*map("=".join, program.defaults.items()), *program.unset]),
            words(map("=".join, program.variables.items())),
            words(program.argv),
        )
    )
    return b"%d\n%s" % (len(text), text)


def _raise_refusal(line: str, program: Program) -> None:
    subject, _, reason = line.partition(" ")
    if subject == "user":
        raise UserUnavailable(f"cannot run as the user {program.user!r}: {reason}")
    if subject == "folder":
        raise with_cause(f"cannot run in {program.folder!r}: {reason}")
    if subject == "program":
        raise SandboxError(f"the image has no program {program.argv[0]!r}")
    if line:
        raise SandboxError(f"the process did not start: {reason}")
