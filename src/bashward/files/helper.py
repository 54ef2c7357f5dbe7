"""The host's client of files.bash. One request is open at a time, which bounds memory."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

from bashward.errors import SandboxError
from bashward.files.tree import PIECE
from bashward.sandbox.protocol import Process, Sandbox
from bashward.sandbox.scripts import load_script

_NAMES = 250
"""Paths in one request: few enough to be one program's arguments."""
_MAX_ANSWER = 256 << 20
_PATIENCE = 120
_TIMED_OUT = 124

_T = TypeVar("_T")


class Refused(SandboxError):
    """A verb failed in the sandbox, and the helper is ready for the next. The text is its last complaint."""

    def __init__(self, complaint: str, status: int = 1) -> None:
        super().__init__(complaint)
        self.status = status

    @property
    def reason(self) -> str:
        """The system's own words for the error, such as "Permission denied"."""
        return str(self).rpartition(": ")[2]


class Helper:
    """One run of files.bash. It is no child of the shell, whose functions and PATH do not touch it."""

    _process: Process
    _ended: asyncio.Future[int | None]

    def __init__(self, sandbox: Sandbox, *, may_unlock: bool = False, stage: str = "") -> None:
        self._sandbox = sandbox
        self._boundary = secrets.token_hex(16).encode()
        settings = [self._boundary.decode(), "yes" * may_unlock, stage]
        self._argv = ["bash", "--norc", "-pc", load_script("files/files.bash"), "files", *settings]
        self._received = bytearray()
        self._answered: asyncio.Future[None] | None = None

    async def start(self) -> Self:
        self._process = await self._sandbox.spawn(self._argv, self._receive)
        self._ended = asyncio.ensure_future(self._process.wait())
        return self

    async def close(self) -> None:
        # At the end of its input the script removes what it had staged.
        self._process.close_input()
        try:
            await asyncio.wait([self._ended], timeout=5)
        finally:
            self._ended.cancel()
            self._process.release()

    async def ask(self, verb: str, *arguments: bytes, payload: bytes = b"") -> bytes:
        """After `start`: what the verb printed. Raises Refused."""
        self._answered = asyncio.get_running_loop().create_future()
        self._process.write(self._request(verb, arguments, payload))
        awaited: list[asyncio.Future[None] | asyncio.Future[int | None]] = [self._answered, self._ended]
        await asyncio.wait(awaited, timeout=_PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        if not self._answered.done():
            raise SandboxError(self._explain_silence())
        received, self._received = self._received, bytearray()
        return self._output(bytes(received))

    async def ask_once(self, verb: str, *arguments: bytes, payload: bytes, seconds: int, most: int) -> bytes:
        """In place of `start`, `ask` and `close`. The sandbox itself ends a verb that takes too long.

        Raises Refused, TimeoutError, OverflowError for `most` bytes, or EOFError if the script was cut short.
        """
        argv = ["timeout", "-k", "5", str(seconds), *self._argv]
        request = self._request(verb, arguments, payload)
        status, received = await self._sandbox.execute(argv, request, max_output=most, timeout=2 * seconds)
        if status == _TIMED_OUT:
            raise TimeoutError
        if len(received) == most:
            raise OverflowError
        if received.count(self._boundary) < 2:
            raise EOFError(status)
        return self._output(received)

    def _request(self, verb: str, arguments: tuple[bytes, ...], payload: bytes) -> bytes:
        header = b" ".join([self._boundary, verb.encode(), *(b"%d" % len(each) for each in arguments)])
        return b"".join([header, b"\n", *arguments, payload])

    def _output(self, received: bytes) -> bytes:
        parts = received.split(self._boundary)
        errors, _, status = parts[1].rpartition(b"\n") if len(parts) == 3 else (b"", b"", b"")
        if not status.isdigit():
            raise SandboxError(f"the sandbox's answer is malformed, or longer than {_MAX_ANSWER >> 20}M")
        if int(status):
            line = errors.strip().rpartition(b"\n")[2][-500:].decode(errors="replace")
            line = line if line.isprintable() else ascii(line)
            raise Refused(line or "it is not a regular file", int(status))
        return parts[0]

    def _receive(self, data: bytes) -> None:
        if len(self._received) <= _MAX_ANSWER:
            self._received += data
        complete = self._received.endswith(self._boundary) and self._received.count(self._boundary) > 1
        if (complete or len(self._received) > _MAX_ANSWER) and self._answered and not self._answered.done():
            self._answered.set_result(None)

    def _explain_silence(self) -> str:
        if not self._ended.done():
            return f"the sandbox did not answer within {_PATIENCE} s"
        if (status := self._ended.result()) is None:
            return self._sandbox.loss
        return f"the copying process in the sandbox ended with status {status}"


def batches(items: Iterable[_T], size: Callable[[_T], int] = lambda item: 0) -> Iterator[list[_T]]:
    """Runs of `items`, each fit for one request."""
    batch: list[_T] = []
    total = 0
    for item in items:
        if len(batch) == _NAMES or (batch and total + size(item) > PIECE):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch
