"""Exec sessions that have finished one program and wait for the next.

An engine takes tenths of a second to open a session, where bash takes a millisecond to fork.
"""

import asyncio
from collections.abc import Sequence

from bashward.sandbox.exec.stream import ExecStream, Opener, Receiver

_MOST_SPARES = 2
_IDLE_SECONDS = 30


class PooledStream:
    """A link whose receiver can change."""

    link: ExecStream

    def __init__(self, receiver: Receiver | None) -> None:
        self.receiver = receiver
        self.is_open = True

    def write(self, data: bytes) -> None:
        self.link.write(data)

    def close(self) -> None:
        self.is_open = False
        self.link.close()

    def output(self, data: bytes) -> None:
        if self.receiver:
            self.receiver.output(data)

    def stderr(self, data: bytes) -> None:
        if self.receiver:
            self.receiver.stderr(data)

    def ended(self) -> None:
        self.is_open = False
        if self.receiver:
            self.receiver.ended()


class StreamPool:
    """Every session here runs `scripts.LOADER`, so any one serves as well as a new one."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._idle: dict[PooledStream, asyncio.TimerHandle] = {}

    def __bool__(self) -> bool:
        return any(line.is_open for line in self._idle)

    async def open(self, argv: Sequence[str], receiver: Receiver) -> PooledStream:
        while self._idle:
            line, expiry = self._idle.popitem()
            expiry.cancel()
            if line.is_open:
                line.receiver = receiver
                return line
            line.close()
        line = PooledStream(receiver)
        line.link = await self._opener(argv, line)
        return line

    def keep(self, line: PooledStream) -> None:
        line.receiver = None
        self._idle[line] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop, line)
        if len(self._idle) > _MOST_SPARES:
            self._drop(next(iter(self._idle)))

    def close(self) -> None:
        for line in list(self._idle):
            self._drop(line)

    def _drop(self, line: PooledStream) -> None:
        self._idle.pop(line).cancel()
        line.close()
