"""Pipes that stay open, made of execs that do not. The *.bash files here are the other end.

An exec costs up to seconds, so nothing is sent until somebody waits for an answer. Then one exec carries
all that is queued, and waits in the sandbox until the answer is there.
"""

import asyncio
import base64
import contextlib
import gzip
import itertools
import os
import random
import re
import secrets
import shlex
import warnings
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from bashward.errors import BashwardWarning, SandboxError
from bashward.sandbox.exec.framing import ReportSplitter
from bashward.sandbox.oneshot.answers import Answer, Exec, call, read_answer, unpack
from bashward.sandbox.processes import SCRIPTS
from bashward.sandbox.scripts import load_script, quote

Request = Sequence[object]

_MOST_OUTPUT = 4 << 20
_LEAST_OUTPUT = 4 << 10
_RESERVED_CHARS = 4000
_PIECES_AT_ONCE = 4
_FIRST_HOLD_SECONDS = 2
_REPLY_SECONDS = 0.005
"""How long the reader of one answer gets to write its next request, before an exec is spent on waiting."""
_OVERDUE_SECONDS = 120
"""Past the longest wait in the sandbox. An exec that takes longer is taken to be lost."""
_RETRY_SECONDS = (0.1, 0.5, 2)
_SCRIPTS = (*SCRIPTS, "sandbox/oneshot/streams.bash", "sandbox/oneshot/main.bash")
_INSTALL = (
    'for t in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm; do h=$t/.bashward-$1; mkdir -pm700 "$h" && '
    'base64 -d <<<"$2" >"$h/run" && exec bash --norc -p "$h/run" "${@:3}"; done'
)


def encode(data: bytes) -> str:
    """One word that any shell leaves alone, even for no data."""
    return "-" + base64.b64encode(data).decode()


class LinkProcess:
    """Implements `Process`."""

    def __init__(self, link: "Link", number: int, on_output: Callable[[bytes], None]) -> None:
        self.number = number
        self.offset = 0
        self.eager = True
        """Somebody waits for whatever it prints. Not so the shell, which says when it is owed an answer."""
        self.sign: bytes | None = None
        """What that answer begins with."""
        self._link = link
        self._on_output = on_output
        self._splitter = ReportSplitter(link.token)
        self._pieces = itertools.count()
        self._input_open = True
        self._status: int | None = None
        self._finished = asyncio.Event()

    @property
    def awaited(self) -> bool:
        return (self.eager or self.sign is not None) and not self._finished.is_set()

    def write(self, data: bytes) -> None:
        if self._input_open:
            for form, piece in self._link.pack(data):
                self._link.queue(("input", self.number, next(self._pieces), form, encode(piece)))

    def close_input(self) -> None:
        if self._input_open:
            self._input_open = False
            self._link.queue(("input", self.number, next(self._pieces), "plain", encode(b"")))

    async def wait(self) -> int | None:
        await self._finished.wait()
        return self._status

    def release(self) -> None:
        self._input_open = False
        self._finished.set()
        self._link.forget(self)

    def receive(self, offset: int, data: bytes) -> None:
        """Execs that overlap may bring the same bytes."""
        if offset <= self.offset and (new := data[self.offset - offset :]):
            self.offset += len(new)
            for piece in self._splitter.feed(new):
                if isinstance(piece, bytes):
                    self._on_output(piece)
                elif piece and not self._finished.is_set():
                    self._status, self._input_open = piece[0], False
                    self._finished.set()


class Link:
    """One installation in the sandbox. When it breaks, every process's waiter is told."""

    def __init__(self, function: Exec, max_command: int, max_wait: float) -> None:
        self.token = secrets.token_hex(16)
        self.home = ""
        self.loss: str | None = "the sandbox is not running"
        self.lost_files = ""
        """Set once the execs have come to run in another sandbox than at first."""
        self.on_older: Callable[[frozenset[int]], None] = lambda pids: None
        """Takes the answer to a queued `note`."""
        self._function = function
        self._room = max_command - _RESERVED_CHARS
        self._max_wait = max_wait
        self._owner = random.SystemRandom().randrange(3_000_000_000, 4_000_000_000)
        self._budget = _MOST_OUTPUT
        self._has_gzip = False
        self._machine = b""
        self._installer = ""
        """The start of a command that installs our script and runs it. Empty while nothing is installed."""
        self._numbers = itertools.count(1)
        self._processes: dict[int, LinkProcess] = {}
        self._queue: deque[str] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sending = self._polling = 0
        self._timer: asyncio.Handle | None = None

    async def install(self, folder: str) -> bytes:
        """Returns what `Image.parse` reads."""
        settings = b"token=%s owner=%d folder=%s\n" % (
            self.token.encode(),
            self._owner,
            quote(os.fsencode(folder)),
        )
        script = base64.b64encode(settings + load_script(*_SCRIPTS).encode()).decode()
        words = shlex.join(["bash", "--norc", "-pc", _INSTALL, "bashward", self.token, script])
        try:
            answer = await self._exec(f"{words} {_join([('identify',), ('hello',)])}")
        except SandboxError as error:
            raise SandboxError(
                f"cannot start a shell in the sandbox: {error}. It needs bash, coreutils, grep and a "
                "writable /tmp, and exec must return what the command wrote to stdout"
            ) from None
        facts = {name: base64.b64decode("".join(value)) for name, *value in answer}
        # Neither sign is enough: a restart keeps the files, and a command may delete our folder.
        if self._machine not in (b"", facts["machine"]) and "installed" not in facts:
            self.lost_files = "exec now runs in a new sandbox"
        self._machine, self._installer = facts["machine"], words
        self.home, self._has_gzip, self.loss = os.fsdecode(facts["home"]), "gzip" in facts, None
        return facts["image"]

    def spawn(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> LinkProcess:
        self._check()
        number = next(self._numbers)
        process = self._processes[number] = LinkProcess(self, number, on_output)
        self.queue(("spawn", number))
        text = b"set -- " + b" ".join(quote(os.fsencode(word)) for word in argv)
        process.write(b"%d\n%s" % (len(text), text))
        return process

    def make_pipe(self, on_output: Callable[[bytes], None]) -> LinkProcess:
        self._check()
        number = next(self._numbers)
        pipe = self._processes[number] = LinkProcess(self, number, on_output)
        pipe.eager = False
        self.queue(("spawn", number, "bare"))
        return pipe

    def carries(self, process: LinkProcess) -> bool:
        return process.number in self._processes

    def forget(self, process: LinkProcess) -> None:
        if self._processes.pop(process.number, None):
            self.queue(("drop", process.number))

    def pack(self, data: bytes) -> list[tuple[str, bytes]]:
        """Pieces that each fit into a command, compressed where that makes them fewer."""
        size, pieces, at = (self._room - 100) * 3 // 4, [], 0
        factor = 8
        while at < len(data):
            piece = data[at : at + size * factor] if self._has_gzip else b""
            if len(piece) <= size:
                piece = data[at : at + size]
                pieces.append(("plain", piece))
            elif len(packed := gzip.compress(piece, 1, mtime=0)) <= size:
                pieces.append(("gzip", packed))
            else:
                factor //= 2
                continue
            at += len(piece)
        return pieces

    def queue(self, request: Request) -> None:
        if not self.loss:
            self._queue.append(_join([request]))
            self.attend()

    def attend(self, delay: float = 0) -> None:
        """Send what is queued, if anybody waits. Not at once, so that what belongs together goes together."""
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, self._send)

    async def ask(self, *requests: Request) -> Answer:
        """An exec of its own. If no other is fetching output, it brings that too."""
        self._check()
        fetch = [] if self._polling else [*self._streams(), ("send", self._budget)]
        return await self._exchange(_join([*requests, *fetch]))

    async def close(self, *requests: Request) -> None:
        """After `requests`, remove the installation, even if the link broke earlier. Safe to repeat."""
        installer, self._installer = self._installer, ""
        self._lose("the sandbox was closed")
        try:
            if installer:
                await self._uninstall(installer, requests)
            # Those that wait in the sandbox return by themselves now. Not every exec takes cancelling well.
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=2)
        finally:
            for task in self._tasks:
                task.cancel()

    async def _uninstall(self, installer: str, requests: Sequence[Request]) -> None:
        try:
            # By the installer, since a command may have deleted the script while our processes run on.
            await self._exec(f"{installer} {_join([*requests, ('leave',)])}")
        except SandboxError as error:
            problem = f"the shell's processes and {self.home} may be left in the sandbox: {error}"
            warnings.warn(problem, BashwardWarning, stacklevel=1)

    def _check(self) -> None:
        if self.loss:
            raise SandboxError(self.loss)

    def _lose(self, why: str) -> None:
        self.loss = self.loss or why
        self._queue.clear()
        for process in list(self._processes.values()):
            process.release()

    def _send(self) -> None:
        if self.loss or not any(process.awaited for process in self._processes.values()):
            return
        if not self._queue and not self._polling and not self._sending:
            self._begin(self._poll([], self._max_wait))
        while self._queue and self._sending < _PIECES_AT_ONCE:
            batch = [self._queue.popleft()]
            while self._queue and sum(map(len, batch)) + 3 * len(batch) + len(self._queue[0]) <= self._room:
                batch.append(self._queue.popleft())
            self._begin(self._deliver(batch) if self._queue else self._poll(batch, _FIRST_HOLD_SECONDS))

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _deliver(self, batch: list[str]) -> Coroutine[Any, Any, None]:
        async def deliver() -> None:
            with contextlib.suppress(SandboxError):
                await self._exchange(" + ".join(batch))
            self._sending -= 1
            self.attend()

        self._sending += 1
        return deliver()

    def _poll(self, batch: list[str], hold: float) -> Coroutine[Any, Any, None]:
        # Most commands end within the first hold. After that, output is fetched as it comes.
        times = [round(seconds * 100) for seconds in (self._max_wait, hold)]
        signs = b"\n".join(each.sign for each in self._processes.values() if each.sign and each.awaited)
        wait = ("await", next(self._numbers), *times, self._budget, encode(signs))
        requests = " + ".join([*batch, _join([*self._streams(), wait, ("send", self._budget)])])

        async def poll() -> None:
            with contextlib.suppress(SandboxError):
                await self._exchange(requests)
            self._polling -= 1
            self.attend(0 if self._queue else _REPLY_SECONDS)

        self._polling += 1
        return poll()

    def _streams(self) -> list[Request]:
        # The newest first, so that an old job's backlog does not hold up the running call.
        processes = reversed(self._processes.values())
        return [("stream", each.number, each.offset, int(each.eager and each.awaited)) for each in processes]

    def _command(self, requests: str) -> str:
        return f"bash --norc -p {shlex.quote(self.home + '/run')} {requests}"

    async def _exchange(self, requests: str) -> Answer:
        try:
            answer = await self._exec(self._command(requests))
            for kind, *words in answer:
                if kind == "older":
                    self.on_older(frozenset(map(int, words)))
                elif kind in ("output", "packed", "ended"):
                    await self._receive(kind, words)
        except (SandboxError, ValueError, IndexError) as error:
            cause = error if isinstance(error, SandboxError) else "its answer is garbled"
            self._lose(f"the connection to the sandbox broke: {cause}")
            raise SandboxError(self.loss) from None
        return answer

    async def _receive(self, kind: str, words: list[str]) -> None:
        process, offset = self._processes.get(int(words[0])), int(words[1])
        if not process:
            return
        if kind == "output":
            process.receive(offset, base64.b64decode(words[3], validate=True))
        elif kind == "packed":
            for piece in unpack(base64.b64decode(words[3], validate=True)):
                process.receive(offset, piece)
                offset += len(piece)
                await asyncio.sleep(0)
        elif process.offset >= offset:
            process.release()

    async def _exec(self, command: str, retries: Sequence[float] = _RETRY_SECONDS) -> Answer:
        """The lines of a whole answer, as words. Every request can be repeated, so a failed exec is."""
        for pause in (*retries, None):
            try:
                async with asyncio.timeout(seconds := self._max_wait + _OVERDUE_SECONDS) as limit:
                    printed = await call(self._function, command)
            except Exception as error:
                cause = f"exec raised {type(error).__name__}: {str(error).replace(command, '...')[:300]}"
                if limit.expired():
                    cause = f"exec did not return within {seconds:g} s"
            else:
                if (answer := read_answer(printed, self.token)) is not None:
                    return answer
                if len(printed) > _LEAST_OUTPUT:  # the exec cuts long output, and would do so again
                    self._budget = min(self._budget, len(printed) // 2)
                    command = re.sub(r" send \d+$", f" send {self._budget}", command)
                cause = f"exec printed {printed[-200:]!r}" if printed.strip() else "exec printed nothing"
            if pause is not None:
                await asyncio.sleep(pause)
        raise SandboxError(cause)


def _join(requests: Sequence[Request]) -> str:
    return " + ".join(" ".join(map(str, request)) for request in requests)
