"""The time limit of the running command. It does not count the time in which a person is being asked."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator


class CallTimer:
    def __init__(self) -> None:
        self._on_expiry: Callable[[], None] | None = None
        self._handle: asyncio.TimerHandle | None = None
        self._left = 0.0
        self._pauses = 0

    def start(self, seconds: float, on_expiry: Callable[[], None]) -> None:
        self.cancel()
        self._on_expiry, self._left = on_expiry, seconds
        self._resume()

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
        self._on_expiry = self._handle = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Pauses may overlap, and may outlast a call."""
        if self._handle:
            self._left = self._handle.when() - asyncio.get_running_loop().time()
            self._handle.cancel()
            self._handle = None
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self._resume()

    def _resume(self) -> None:
        if self._on_expiry and not self._pauses:
            self._handle = asyncio.get_running_loop().call_later(self._left, self._expire)

    def _expire(self) -> None:
        on_expiry, self._on_expiry, self._handle = self._on_expiry, None, None
        assert on_expiry is not None
        on_expiry()
