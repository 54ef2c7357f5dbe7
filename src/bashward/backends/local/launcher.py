"""The host's side of launcher.bash. What comes back is not trusted: commands can tamper with it."""

import asyncio
import collections
import contextlib
import itertools
import os
import re
import socket
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from bashward.backends.local.pipes import PipedProcess
from bashward.errors import SandboxError
from bashward.host import fork
from bashward.host.child import ExitWatch, make_room_for_descriptors
from bashward.sandbox.scripts import quote

_READY = b"ready\n"
_ANSWER_SECONDS = 30
_MAX_UNREAD = 1 << 14
# No name is used twice: a launcher that is ending can leave a plain file where its pipe was.
_names = itertools.count()


class Launcher:
    """Owns the link to one launcher, and the processes started through it."""

    def __init__(self, pipes: Path, on_loss: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._pipes = pipes
        self._on_loss = on_loss
        # A socket, unlike a pipe, cannot be opened again through /proc by a stray `grep -r`.
        self._link, self.far_end = fork.private(socket.socketpair)
        make_room_for_descriptors(self.far_end.fileno())
        self._link.setblocking(False)
        self._unread = b""
        self._unsent = bytearray()
        self._ready = asyncio.Event()
        self._awaited: collections.deque[Callable[[int | None], None]] = collections.deque()
        self._processes: set[PipedProcess] = set()
        self.connected = True
        self.prelude = ""
        """Bash that each program's process runs before it becomes the program."""
        self.running: set[int] = set()
        """The programs that have not ended, by the ids that the launcher knows them by."""
        self._loop.add_reader(self._link.fileno(), self._receive)

    async def ready(self) -> str | None:
        """Wait until it takes requests. If it never does: what was printed instead."""
        self.far_end.close()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._ready.wait()
        except TimeoutError:
            return f"no answer within {_ANSWER_SECONDS} s"
        return None if self.connected else self._unread.decode(errors="replace").strip()

    async def spawn(
        self,
        argv: Sequence[str],
        on_output: Callable[[bytes], None],
        *,
        owner: tuple[int, int] | None,
        host_pid: Callable[[int], int | None],
    ) -> PipedProcess | None:
        """None if the launcher is gone. `host_pid` translates the id of a child that has not ended."""
        name = str(next(_names))
        words = ["spawn", name, self.prelude, *argv]
        if any("\0" in word for word in words):
            raise SandboxError("an argument of a program cannot hold NUL")
        request = b" ".join(quote(os.fsencode(word)) for word in words)
        stdin, stdout, names = _make_pipes(self._pipes, name, owner)
        process = PipedProcess(stdin, stdout, on_output)
        self._processes = {known for known in self._processes if not known.spent} | {process}
        answered = asyncio.Event()
        started = abandoned = False

        def follow(pid: int | None) -> None:
            # Opening a named pipe waits for its other end. So ours stay until the answer, even if the
            # caller has left: the launcher would wait for them for ever.
            nonlocal started
            answered.set()
            names.close()
            if pid is None or abandoned:
                process.release()
            if pid is None:
                process.finish(None)
                return
            started = True
            self._watch(process, pid, host_pid(pid))

        self._ask(request, follow)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await answered.wait()
        except TimeoutError:
            self._lose()
        except asyncio.CancelledError:
            abandoned = True
            if answered.is_set():
                process.release()
            raise
        if started:
            return process
        if self.connected:
            raise SandboxError("nothing can be started, because the workspace is gone or cannot be entered")
        return None

    def disconnect(self) -> None:
        """At the end of its input the launcher ends, and takes every process with it."""
        if not self.connected:
            return
        self.connected = False
        self._loop.remove_reader(self._link.fileno())
        self._loop.remove_writer(self._link.fileno())
        with contextlib.suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)  # a fork of the host may hold a copy
        self._link.close()
        self._ready.set()
        while self._awaited:
            self._awaited.popleft()(None)
        for process in list(self._processes):
            process.finish(None)

    def close(self) -> None:
        self.disconnect()
        self.far_end.close()
        while self._processes:
            self._processes.pop().release()

    def _watch(self, process: PipedProcess, pid: int, host_pid: int | None) -> None:
        def collect() -> None:
            self.running.discard(pid)
            self._ask(b"status %d" % pid, process.finish)

        self.running.add(pid)
        process.begin()
        if host_pid is None:
            collect()
        else:
            process.watch = ExitWatch(host_pid, collect)

    def _lose(self) -> None:
        if self.connected:
            self._on_loss()
            self.disconnect()

    def _ask(self, request: bytes, on_answer: Callable[[int | None], None]) -> None:
        if not self.connected:
            on_answer(None)
            return
        self._awaited.append(on_answer)
        self._unsent += b"%9d%b" % (len(request), request)
        self._send()

    def _send(self) -> None:
        try:
            del self._unsent[: self._link.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._lose()
            return
        if self._unsent:
            self._loop.add_writer(self._link.fileno(), self._send)
        else:
            self._loop.remove_writer(self._link.fileno())

    def _receive(self) -> None:
        try:
            data = self._link.recv(4096)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._unread += data
        if not data or len(self._unread) > _MAX_UNREAD:
            self._lose()
        elif not self._ready.is_set():
            if self._unread.endswith(_READY):
                self._unread = b""
                self._ready.set()
        else:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                if not self._awaited or not re.fullmatch(rb"-|\d{1,9}", line):
                    self._lose()
                    return
                self._awaited.popleft()(None if line == b"-" else int(line))


def _make_pipes(
    folder: Path, name: str, owner: tuple[int, int] | None
) -> tuple[int, int, contextlib.ExitStack]:
    """The host's ends of a program's stdin and stdout, and what removes their names."""
    with contextlib.ExitStack() as names, contextlib.ExitStack() as on_failure:
        ends = []
        # With stdin held open both ways, opening it never waits and writing never raises SIGPIPE.
        for suffix, mode in (("in", os.O_RDWR), ("out", os.O_RDONLY)):
            path = folder / f"{name}.{suffix}"
            os.mkfifo(path, 0o600)
            names.callback(_remove, path)
            if owner:
                os.chown(path, *owner)
            ends.append(fork.private(partial(os.open, path, mode | os.O_NONBLOCK)))
            on_failure.callback(fork.close, ends[-1])
        on_failure.pop_all()
        return ends[0], ends[1], names.pop_all()


def _remove(path: Path) -> None:
    # Without a sandbox a command can remove or lock the folder. What stays goes when the tool closes.
    with contextlib.suppress(OSError):
        path.unlink()
