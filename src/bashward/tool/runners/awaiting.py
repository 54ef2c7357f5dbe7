"""Working for a caller that awaits, on the caller's own event loop."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import inspect
import os
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

from bashward.errors import AuditError, BashwardError
from bashward.host.cancelling import shielded
from bashward.session.approval import ApprovalRequest, AsyncApprover
from bashward.session.call import Call
from bashward.session.path import ABANDONED
from bashward.session.session import Session

_T = TypeVar("_T")

# Most tools are dropped as `main` returns, and `asyncio.run` would cancel a closing that began at once.
_DROP_SECONDS = 0.05
_EXIT_SECONDS = 30

_unclosed: set["Lifetime"] = set()
_asking: "contextvars.ContextVar[list[AsyncRunner]]" = contextvars.ContextVar("asking")


class AsyncRunner:
    """Works on one session for any task of the loop that first uses it.

    When it is dropped, or that loop ends, the session is closed.
    """

    _lifetime: "Lifetime"

    def __init__(self, session: Session, approver: AsyncApprover | None) -> None:
        self.session = session
        self.approver = approver
        self._loop: asyncio.AbstractEventLoop | None = None

    def interrupt(self) -> None:
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.session.interrupt)

    async def close(self) -> None:
        if not (self.session.closed and self._loop and self._loop.is_closed()):
            await self.perform(self._close)

    async def _close(self, call: Call) -> None:
        call.refuse_if_nested()
        await self._lifetime.close()

    async def perform(
        self,
        work: Callable[[Call], Coroutine[Any, Any, _T]],
        call_id: str | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> _T:
        """Run `work` in a task of its own, which a cancellation interrupts but never leaves half done."""
        loop = asyncio.get_running_loop()
        if self._loop is None:
            self._lifetime, self._loop = Lifetime(self, self.session), loop
        elif self._loop is not loop:
            raise BashwardError("an AsyncBashTool belongs to the event loop that first used it")
        failures: list[Exception] = []

        def show(text: str) -> None:
            try:
                if on_output and not failures:
                    on_output(text)
            except Exception as error:
                failures.append(error)
                call.abandon()

        call = Call(call_id, self._ask if self.approver else None, show if on_output else None)
        call.is_nested = self in _asking.get(())
        task = loop.create_task(work(call))
        try:
            value = await shielded(task)
        except asyncio.CancelledError:
            call.abandon()
            while not task.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
            raise
        if failures:
            raise failures[0]
        return value

    async def _ask(self, request: ApprovalRequest) -> Any:
        assert self.approver is not None
        # A list that is emptied afterwards, since tasks that the approver starts inherit it.
        waiting: list[AsyncRunner] = [self]
        _asking.set(waiting)
        try:
            answer = self.approver(request)
            return await answer if inspect.isawaitable(answer) else answer
        finally:
            waiting.clear()


class Lifetime:
    """Closes the session of a tool that is dropped, whose loop ends, or that is still open at exit.

    Make it on the session's loop. It holds no reference to `owner`.
    """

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
