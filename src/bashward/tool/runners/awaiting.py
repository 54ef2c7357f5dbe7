"""Working for a caller that awaits, on the caller's own event loop."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from bashward.errors import BashwardError
from bashward.host.cancelling import shielded
from bashward.session.approval import ApprovalRequest, AsyncApprover
from bashward.session.call import Call
from bashward.session.session import Session
from bashward.tool.runners.lifetime import Lifetime

_T = TypeVar("_T")

_asking: "contextvars.ContextVar[list[AsyncRunner]]" = contextvars.ContextVar("asking")


class AsyncRunner:
    """Works on one session for any task of the loop that first uses it.

    When it is dropped, or that loop ends, the session is closed.
    """

    _lifetime: Lifetime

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
