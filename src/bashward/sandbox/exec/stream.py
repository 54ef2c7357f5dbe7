"""One exec session: a byte stream each way, and no more, since engines agree on nothing else."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol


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
