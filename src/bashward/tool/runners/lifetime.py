"""Closing an async tool for its owner: when it is dropped, when its event loop ends, or at exit."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import weakref
from collections.abc import AsyncGenerator

from bashward.errors import AuditError
from bashward.session.path import ABANDONED
from bashward.session.session import Session

# Most tools are dropped as `main` returns, and `asyncio.run` would cancel a closing that began at once.
_DROP_SECONDS = 0.05
_EXIT_SECONDS = 30

_unclosed: set["Lifetime"] = set()


class Lifetime:
    """Make it on the session's loop. It holds no reference to `owner`."""

    def __init__(self, owner: object, session: Session) -> None:
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._pid = os.getpid()
        self._closing: asyncio.Task[None] | None = None
        # A loop tells nobody that it is ending, but it does close the generators that were started on it.
        self._generator = self._until_the_loop_ends()
        with contextlib.suppress(StopIteration):
            self._generator.asend(None).send(None)
        self._on_drop = weakref.finalize(owner, self._dropped)
        self._on_drop.atexit = False
        _unclosed.add(self)
        atexit.unregister(_at_exit)
        atexit.register(_at_exit)

    async def close(self) -> None:
        await self._session.close()
        if self in _unclosed:
            self._forget()
            await self._generator.aclose()

    def at_exit(self) -> concurrent.futures.Future[None] | None:
        """A loop that has stopped is not run again, which would wake the application's tasks too."""
        if os.getpid() != self._pid:
            return None
        if self._loop.is_running():
            return asyncio.run_coroutine_threadsafe(self.close(), self._loop)
        self._forget()
        if self._session.started:  # Its sandbox ends with this process.
            with contextlib.suppress(AuditError):
                self._session.log.abandoned(f"[{ABANDONED}]")
        return None

    async def _until_the_loop_ends(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if self in _unclosed and os.getpid() == self._pid:
                self._forget()
                await self._session.close()

    def _forget(self) -> None:
        _unclosed.discard(self)
        self._on_drop.detach()

    def _dropped(self) -> None:
        """On any thread. A forked child leaves its parent's sandbox alone."""
        if os.getpid() != self._pid:
            return
        with contextlib.suppress(RuntimeError):  # The loop was closed without being shut down.
            self._loop.call_soon_threadsafe(self._loop.call_later, _DROP_SECONDS, self._begin_closing)

    def _begin_closing(self) -> None:
        if self in _unclosed:
            self._closing = self._loop.create_task(self.close())


def _at_exit() -> None:
    closings = [closing for lifetime in list(_unclosed) if (closing := lifetime.at_exit())]
    concurrent.futures.wait(closings, _EXIT_SECONDS)
