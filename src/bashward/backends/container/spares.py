"""Exec sessions that cost no exec: forks of the first one, which talk through the host's named pipes.

An exec costs Podman a third as much as a whole container, and a shell with a grader needs four. Where pipes
do not cross into the container, as in a virtual machine, no spare reports, and the engine's execs serve.
"""

import asyncio
import contextlib
import os
import secrets
from pathlib import Path

from bashward.host import fork
from bashward.host.folder import SHARED
from bashward.sandbox.exec import ExecStream, Receiver
from bashward.sandbox.exec.framing import for_loader
from bashward.sandbox.scripts import load_script

COUNT = 3
"""One for the shell, and two for `run_process`. They are made before any command, and only then."""
_READ = 1 << 18


class Spares:
    def __init__(self) -> None:
        self._all: list[_Spare] = []

    @property
    def pids(self) -> set[int]:
        return {spare.pid for spare in self._all if spare.pid}

    def fork_from(self, session: ExecStream, shared: Path) -> None:
        """`session` is a loader that has run nothing yet. `shared` is seen in the container as SHARED."""
        names = []
        with contextlib.suppress(OSError):  # such as on a file system that has no named pipes
            for name in (f".spare-{secrets.token_hex(8)}" for _ in range(COUNT)):
                self._all.append(spare := _Spare(shared / name))
                spare.listen()
                names.append(bytes(SHARED / name))
        session.write(for_loader(load_script("backends/container/spares.bash"), *names))

    def take(self, receiver: Receiver) -> ExecStream | None:
        for spare in self._all:
            if spare.pid and not spare.is_taken:
                spare.receiver, spare.is_taken = receiver, True
                return spare
        return None

    def close(self) -> None:
        while self._all:
            self._all.pop().discard()


class _Spare:
    """An ExecStream, whose stdout and stderr are one. It owns the host's ends of its two pipes."""

    def __init__(self, stem: Path) -> None:
        self.pid = 0
        """From its report until its end."""
        self.is_taken = False
        self.receiver: Receiver | None = None
        self._loop = asyncio.get_running_loop()
        self._paths = stem.with_suffix(".in"), stem.with_suffix(".out")
        self._input = self._output = -1
        self._unsent = bytearray()

    def listen(self) -> None:
        for path in self._paths:
            os.mkfifo(path)
            path.chmod(0o666)  # The folders above it are ours alone.
        # For reading too, since a pipe cannot be opened for writing alone until it has a reader.
        self._input = fork.private(lambda: os.open(self._paths[0], os.O_RDWR | os.O_NONBLOCK))
        self._output = fork.private(lambda: os.open(self._paths[1], os.O_RDONLY | os.O_NONBLOCK))
        self._loop.add_reader(self._output, self._read)
        self.write(b"\n")

    def write(self, data: bytes) -> None:
        if self._input >= 0:
            was_idle = not self._unsent
            self._unsent += data
            if was_idle:
                self._send()
                if self._unsent:
                    self._loop.add_writer(self._input, self._send)

    def close(self) -> None:
        """Its output is read and dropped until it ends, as an engine does, so that jobs can go on writing."""
        self.receiver, self.is_taken = None, True
        if self._input >= 0:
            self._loop.remove_writer(self._input)
            fork.close(self._input)
            self._input = -1

    def discard(self) -> None:
        receiver, self.pid = self.receiver, 0
        self.close()
        self._unlink()
        if self._output >= 0:
            self._loop.remove_reader(self._output)
            fork.close(self._output)
            self._output = -1
        if receiver:
            receiver.ended()

    def _send(self) -> None:
        with contextlib.suppress(BlockingIOError):
            del self._unsent[: os.write(self._input, self._unsent[:_READ])]
        if not self._unsent:
            self._loop.remove_writer(self._input)

    def _read(self) -> None:
        try:
            data = os.read(self._output, _READ)
        except BlockingIOError:
            return
        if not data:
            self.discard()
        elif self.receiver:
            self.receiver.output(data)
        elif not self.pid and data.strip().isdigit():
            self.pid = int(data)
            self._unlink()

    def _unlink(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)
