"""Exec sessions: a byte stream each way, and no more, since engines agree on nothing else."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

_MOST_SPARES = 2
_IDLE_SECONDS = 30


class ExecStream(Protocol):
    """The host's end of an exec session."""

    def write(self, data: bytes) -> None:
        """Queue bytes for its stdin. Never blocks or raises; bytes for an ended stream are dropped."""

    def close(self) -> None:
        """Drop the connection. Safe to repeat."""


class Receiver(Protocol):
    """Where a stream delivers. It may do so before the call that opened it returns."""

    def output(self, data: bytes) -> None:
        """Bytes from stdout."""

    def stderr(self, data: bytes) -> None:
        """Bytes from stderr, or the engine's own words on why the session failed."""

    def ended(self) -> None:
        """Nothing more will come, for whatever reason. Safe to repeat, and after `ExecStream.close`."""


Opener = Callable[[Sequence[str], Receiver], Awaitable[ExecStream]]


class PooledStream:
    """A stream whose receiver can change."""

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
    """Sessions that have finished one program and wait for the next. All run `LOADER`, so any one serves.

    An engine takes tenths of a second to open a session, where bash takes a millisecond to fork.
    """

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
