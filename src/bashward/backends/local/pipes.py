"""The host's ends of one program's pipes."""

import asyncio
import contextlib
import fcntl
import os
import sys
import termios
from collections.abc import Callable

from bashward.host import fork
from bashward.host.child import ExitWatch

_USUAL_PIPE = 1 << 16
_WIDE_PIPE = 1 << 20
_LONGEST_READ = 1 << 18  # one read a turn of the loop, so this bounds how long a flood holds up others

# Once a user's pipes total 64 MB, the kernel makes every new one tiny, in all of that user's programs.
# So only pipes that have been seen to fill are widened, and only the latest few of those.
_MAX_WIDE_PIPES = 12
_wide_pipes: list[int] = []
_wide_pipes_lock = fork.process_lock()


class PipedProcess:
    """Implements `Process`. Owns both descriptors and the watch on the program's exit."""

    def __init__(self, stdin: int, stdout: int, on_output: Callable[[bytes], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._stdin: int | None = stdin
        self._stdout: int | None = stdout
        self._on_output = on_output
        self._unsent = bytearray()
        self._input_ends = False
        self._read_size = _USUAL_PIPE
        self._status: int | None = None
        self._ended = asyncio.Event()
        self.watch: ExitWatch | None = None

    def begin(self) -> None:
        """Deliver output. Only now has the pipe a writer, without which it reads as ended."""
        if self._stdout is not None:
            self._loop.add_reader(self._stdout, self._receive)

    def write(self, data: bytes) -> None:
        if self._stdin is None or self._input_ends:
            return
        if not self._unsent:
            with contextlib.suppress(BlockingIOError):
                data = data[os.write(self._stdin, data) :]
            if not data:
                return
            self._loop.add_writer(self._stdin, self._send)
        self._unsent += data

    def close_input(self) -> None:
        self._input_ends = True
        if not self._unsent:
            self._close_stdin()

    async def wait(self) -> int | None:
        await self._ended.wait()
        return self._status

    def release(self) -> None:
        self._close_stdin()
        self._close_stdout()

    def finish(self, status: int | None) -> None:
        """It has ended: deliver what is in the pipe now, but not what its children go on adding."""
        if self._ended.is_set():
            return
        self._status = status
        self._ended.set()
        if self.watch:
            self.watch.cancel()
        self._close_stdin()
        if self._stdout is not None:
            waiting = int.from_bytes(fcntl.ioctl(self._stdout, termios.FIONREAD, bytes(4)), sys.byteorder)
            while waiting > 0 and (count := self._receive()):
                waiting -= count

    @property
    def spent(self) -> bool:
        return self._ended.is_set() and self._stdout is None

    def _send(self) -> None:
        assert self._stdin is not None
        with contextlib.suppress(BlockingIOError):
            del self._unsent[: os.write(self._stdin, self._unsent)]
        if not self._unsent:
            self._loop.remove_writer(self._stdin)
            if self._input_ends:
                self._close_stdin()

    def _receive(self) -> int:
        if self._stdout is None:
            return 0
        try:
            data = os.read(self._stdout, self._read_size)
        except BlockingIOError:
            return 0
        if not data:
            self._close_stdout()
            return 0
        if len(data) < _USUAL_PIPE // 2:
            self._read_size = _USUAL_PIPE
        elif self._read_size == _USUAL_PIPE:
            self._read_size = _LONGEST_READ
            _widen(self._stdout)
        self._on_output(data)
        return len(data)

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin)
            fork.close(self._stdin)
            self._stdin = None
            self._unsent.clear()

    def _close_stdout(self) -> None:
        if self._stdout is not None:
            self._loop.remove_reader(self._stdout)
            with _wide_pipes_lock, contextlib.suppress(ValueError):
                _wide_pipes.remove(self._stdout)
            fork.close(self._stdout)
            self._stdout = None


def _widen(pipe: int) -> None:
    # Narrowing fails while a pipe is busy, and widening past the quota. Either way the pipe still works.
    with _wide_pipes_lock, contextlib.suppress(OSError):
        if pipe in _wide_pipes:
            return
        if len(_wide_pipes) == _MAX_WIDE_PIPES:
            fcntl.fcntl(_wide_pipes[0], fcntl.F_SETPIPE_SZ, _USUAL_PIPE)
            del _wide_pipes[0]
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _WIDE_PIPE)
        _wide_pipes.append(pipe)
