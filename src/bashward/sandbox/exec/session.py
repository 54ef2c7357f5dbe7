"""The two kinds of exec session: a launched program, and the helper that lists and signals processes."""

import asyncio
import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import quote as quote_url

from bashward.errors import SandboxError
from bashward.sandbox.exec.framing import BULK, END_OF_INPUT, LOADER, ReportSplitter, for_loader, frame_input
from bashward.sandbox.exec.stream import ExecStream, Opener, PooledStream, StreamPool
from bashward.sandbox.processes import SCRIPTS, parse_processes
from bashward.sandbox.protocol import ProcessInfo
from bashward.sandbox.scripts import load_script

_GREETING_SECONDS = 60
_ANSWER_SECONDS = 20
_LINGER_SECONDS = 2
_DRAIN_SECONDS = 0.2
_MAX_COMPLAINT = 2000
_MAX_ANSWER = 16 << 20


class _Session:
    """A script at the far end of a link. `on_break` is called if the link ends while it is needed."""

    def __init__(self, on_break: Callable[[], None]) -> None:
        self._on_break = on_break
        self._link: ExecStream | None = None
        self._complaints = b""
        self._greeted_or_closed = asyncio.Event()
        self._greeted = False
        self.closed = False

    async def _open(self, opener: Opener, script: bytes) -> None:
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                self._link = await opener(LOADER, self)
                self._send(script)
                await self._greeted_or_closed.wait()
            if not self._greeted:
                words = " ".join(self._complaints.decode(errors="replace").split())
                raise SandboxError(words or "the sandbox closed the connection")
        except TimeoutError:
            self.release()
            raise SandboxError(f"the sandbox did not answer within {_GREETING_SECONDS} s") from None
        except BaseException:
            self.release()
            raise

    def _greet(self) -> None:
        self._greeted = True
        self._greeted_or_closed.set()

    def _send(self, data: bytes) -> None:
        if self._link and not self.closed:
            self._link.write(data)

    def output(self, data: bytes) -> None:
        raise NotImplementedError

    def stderr(self, data: bytes) -> None:
        self._complaints = (self._complaints + data)[:_MAX_COMPLAINT]

    def ended(self) -> None:
        broke = self._greeted and not self.closed
        self.release()
        if broke:
            self._on_break()

    def release(self) -> None:
        self.closed = True
        self._greeted_or_closed.set()
        if link := self._link:
            self._link = None
            link.close()


class ExecProcess(_Session):
    """A program under launch.bash. After a break, `wait` returns once its owner calls `release`."""

    def __init__(
        self, pool: StreamPool, on_output: Callable[[bytes], None], on_break: Callable[[], None]
    ) -> None:
        super().__init__(on_break)
        self._pool = pool
        self._on_output = on_output
        self._loop = asyncio.get_running_loop()
        self._splitter = ReportSplitter()
        self._input_open = True
        self._reusable = True
        self._released = False
        self._status: int | None = None
        self._finished = asyncio.Event()
        self._finished_at = math.inf
        self._hung_up = asyncio.Event()
        self._hung_up_at = math.inf
        self._plumbing: Sequence[int] = ()

    async def launch(self, argv: Sequence[str], directories: tuple[str, str], file_size: int) -> None:
        words = map(os.fsencode, (*directories, str(file_size >> 10), *argv))
        await self._open(
            self._pool.open, for_loader(load_script("sandbox/exec/launch.bash"), self._splitter.mark, *words)
        )

    @property
    def finished(self) -> bool:
        return self._finished.is_set()

    @property
    def plumbing(self) -> Sequence[int]:
        """The launcher's own processes, until a moment after their end; then their ids are free.

        The first carries the output, and lasts as long as the pipe. The others last as long as the program.
        """
        past = time.monotonic() - _LINGER_SECONDS
        if past > self._hung_up_at:
            return ()
        return self._plumbing[:1] if past > self._finished_at else self._plumbing

    def write(self, data: bytes) -> None:
        if data and self._input_open and not self.finished:
            # Bulk data has a reader of its own, which may outlive the program and take the next one's input.
            self._reusable &= len(data) < BULK
            self._send(frame_input(data))

    def close_input(self) -> None:
        if self._input_open:
            self._input_open = False
            self._send(END_OF_INPUT)

    async def wait(self) -> int | None:
        await self._finished.wait()
        return self._status

    async def await_session(self) -> None:
        """If the program has only just ended, give its session the moment that it needs to become free."""
        if not self.closed and self.finished:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._finished_at + _DRAIN_SECONDS - time.monotonic()):
                    await self._hung_up.wait()

    def release(self) -> None:
        if self._greeted and not self.closed and not self._released:
            self.close_input()
            self._loop.call_later(_DRAIN_SECONDS, self._hang_up)
        elif not self._greeted:
            self._hang_up()
        self._released = True
        self._finish()

    def _finish(self) -> None:
        self._finished_at = min(self._finished_at, time.monotonic())
        self._finished.set()

    def _hang_up(self) -> None:
        super().release()
        self._hung_up_at = min(self._hung_up_at, time.monotonic())
        self._hung_up.set()

    def output(self, data: bytes) -> None:
        for piece in self._splitter.feed(data):
            if self.closed:
                return
            if isinstance(piece, bytes):
                if not self._released:
                    (self._on_output if self._greeted else self.stderr)(piece)
            elif not self._greeted:
                self._plumbing = piece
                self._greet()
            elif not piece:
                self._drained()
            elif self._status is None:
                self._status = piece[0]
                self._finish()

    def _drained(self) -> None:
        if self._status is None:
            self.ended()
            return
        if self._reusable and isinstance(line := self._link, PooledStream):
            self._link = None
            line.write(b"\n%s\n" % self._splitter.mark)
            self._pool.keep(line)
        self._hang_up()

    def ended(self) -> None:
        if self.closed:
            return
        needed = self._greeted and not self._released
        if needed and (held := self._splitter.flush()):
            self._on_output(held)
        self._hang_up()
        if needed:
            self._on_break()


@dataclass(frozen=True, slots=True)
class Greeting:
    """What control.bash found in the image."""

    pid: int
    resets_signals: bool
    locale: str
    path: str


class Control(_Session):
    """control.bash. Requests are answered in order, so any number may be under way."""

    greeting: Greeting

    def __init__(self, on_break: Callable[[], None]) -> None:
        super().__init__(on_break)
        self._buffer = bytearray(b"\n")
        self._waiting: deque[asyncio.Future[list[str] | None]] = deque()

    async def attach(self, opener: Opener, lease: int) -> None:
        script = load_script(*SCRIPTS, "sandbox/exec/control.bash")
        await self._open(opener, for_loader(script, b"%d" % lease))

    async def processes(self) -> list[ProcessInfo]:
        """Every live process but init and the sessions themselves, whose parents are outside."""
        rows = await self._ask("list")
        try:
            return [process for process in parse_processes(map(str.split, rows)) if process.parent]
        except SandboxError:
            self.ended()
            raise

    async def signal(self, pids: Iterable[int], number: int) -> None:
        if targets := " ".join(str(pid) for pid in pids if pid > 1):
            await self._ask(f"signal {number:d} {targets}")

    async def show(self, paths: Sequence[str]) -> list[str]:
        words = (quote_url(os.fsencode(path)).replace("%", "\\x") for path in paths)
        return [line[2:] for line in await self._ask(f"show {' '.join(words)}")]

    async def ping(self) -> None:
        await self._ask("ping")

    async def _ask(self, request: str) -> list[str]:
        answer = None
        if not self.closed:
            future = asyncio.get_running_loop().create_future()
            self._waiting.append(future)
            self._send(f"{request}\n".encode())
            try:
                answer = await asyncio.wait_for(future, _ANSWER_SECONDS)
            except TimeoutError:
                self.ended()
        if answer is None:
            raise SandboxError("the connection to the sandbox was lost")
        lines: list[str] = answer
        return lines

    def output(self, data: bytes) -> None:
        self._buffer += data
        while (end := self._buffer.find(b"\n.\n")) >= 0:
            lines = self._buffer[:end].decode(errors="replace").split("\n")[1:]
            del self._buffer[: end + 2]
            if not self._greeted and len(lines) >= 4 and lines[-4].isdecimal():
                self.greeting = Greeting(int(lines[-4]), lines[-3] == "yes", lines[-2], lines[-1])
                self._greet()
            elif self._waiting and not (future := self._waiting.popleft()).done():
                future.set_result(lines)
        if len(self._buffer) > _MAX_ANSWER:
            self.ended()

    def ended(self) -> None:
        # Docker reports a program that it cannot start on stdout.
        self.stderr(bytes(self._buffer))
        super().ended()

    def release(self) -> None:
        super().release()
        self._buffer.clear()
        while self._waiting:
            if not (future := self._waiting.popleft()).done():
                future.set_result(None)
