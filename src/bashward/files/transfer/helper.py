"""The host's end of the line to helper.bash. One request is open at a time, which bounds memory."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from importlib import resources
from typing import ParamSpec, TypeVar

from bashward.errors import SandboxError
from bashward.host.cancelling import to_the_end
from bashward.sandbox.protocol import Process, Sandbox

PIECE = 2 << 20
"""Bytes of file content in one request or answer."""
NAMES = 250
"""Paths in one request: few enough to be one program's arguments."""
MAX_PATH = 3500
"""Bytes in a path. The kernel allows 4,096, less room for one more name and the staging folder."""

_MAX_ANSWER = 64 << 20
_PATIENCE = 120

_T = TypeVar("_T")
_P = ParamSpec("_P")


class Refused(SandboxError):
    """A request failed in the sandbox, and the helper is ready for the next."""


class Helper:
    _process: Process
    _ended: asyncio.Future[int | None]

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._boundary = secrets.token_hex(16).encode()
        self._received = bytearray()
        self._answered: asyncio.Future[None] | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def running(cls, sandbox: Sandbox, functions: str = "") -> AsyncIterator["Helper"]:
        """`functions` is bash text that defines more actions."""
        self = cls(sandbox)
        script = functions + resources.files(__package__).joinpath("helper.bash").read_text()
        argv = ["bash", "--norc", "-pc", script, "transfer", self._boundary.decode()]
        self._process = await sandbox.spawn(argv, self._receive)
        self._ended = asyncio.ensure_future(self._process.wait())
        try:
            yield self
        finally:
            # At the end of its input the helper removes what it had staged.
            self._process.close_input()
            try:
                await asyncio.wait([self._ended], timeout=5)
            finally:
                self._ended.cancel()
                self._process.release()

    async def ask(self, action: str, *arguments: bytes, payload: bytes = b"") -> bytes:
        """What the helper's function `action` printed. Raises Refused with its last error if it failed."""
        self._answered = asyncio.get_running_loop().create_future()
        header = " ".join([self._boundary.decode(), action, *(str(len(argument)) for argument in arguments)])
        self._process.write(b"".join([header.encode(), b"\n", *arguments, payload]))
        awaited: list[asyncio.Future[None] | asyncio.Future[int | None]] = [self._answered, self._ended]
        await asyncio.wait(awaited, timeout=_PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        if not self._answered.done():
            raise SandboxError(self._silence())
        parts = bytes(self._received).split(self._boundary)
        self._received.clear()
        if len(parts) != 3:
            raise SandboxError(f"the sandbox's answer is malformed, or longer than {_MAX_ANSWER >> 20}M")
        errors, _, status = parts[1].rpartition(b"\n")
        if status != b"0":
            raise Refused(_last_line(errors) or "it is not a regular file")
        return parts[0]

    def _receive(self, data: bytes) -> None:
        if len(self._received) <= _MAX_ANSWER:
            self._received += data
        complete = self._received.endswith(self._boundary) and self._received.count(self._boundary) > 1
        if (complete or len(self._received) > _MAX_ANSWER) and self._answered and not self._answered.done():
            self._answered.set_result(None)

    def _silence(self) -> str:
        if not self._ended.done():
            return f"the sandbox did not answer within {_PATIENCE} s"
        if (status := self._ended.result()) is None:
            return self._sandbox.loss
        return f"the copying process in the sandbox ended with status {status}"


def _last_line(errors: bytes) -> str:
    line = errors.strip().rpartition(b"\n")[2][-300:].decode(errors="replace")
    return line if line.isprintable() else ascii(line)


def batches(items: Iterable[_T], size: Callable[[_T], int] = lambda item: 0) -> Iterator[list[_T]]:
    """Runs of `items`, each fit for one request."""
    batch: list[_T] = []
    total = 0
    for item in items:
        if len(batch) == NAMES or (batch and total + size(item) > PIECE):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch


async def off_loop(function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Do file I/O in a thread. Cancelling waits for it, since the caller will close what it is using."""
    return await to_the_end(asyncio.to_thread(function, *args, **kwargs))
