"""One call: how it is interrupted at each stage, and its time limit."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import TypeVar

from bashward.errors import BashwardError
from bashward.session.approval import AsyncApprover

_T = TypeVar("_T")


class Interrupted(Exception):
    """The call was interrupted while it waited, before anything ran."""


class Call:
    """Belongs to the event loop. Its task is cancelled only where nothing is half done."""

    __slots__ = (
        "_is_abandoned",
        "_on_abandon",
        "_on_interrupt",
        "approval_wait",
        "approver",
        "id",
        "interrupted",
        "is_nested",
        "judged",
        "on_output",
    )

    def __init__(
        self,
        call_id: str | None = None,
        approver: AsyncApprover | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> None:
        self.id = call_id
        self.approver = approver
        self.on_output = on_output
        """Must not raise."""
        self.is_nested = False
        """An approver or `on_output` made it, and so it can never get a turn."""
        self.judged: Mapping[str, str] = {}
        """Once the policy has spoken: the redacted fields of its record in the log."""
        self.approval_wait = 0.0
        """Seconds, counted only for a trace."""
        self.interrupted = False
        self._on_interrupt: Callable[[], object] | None = None
        self._is_abandoned = False
        self._on_abandon: Callable[[], None] | None = None

    def refuse_if_nested(self) -> None:
        if self.is_nested:
            raise BashwardError(
                "an approver or on_output cannot use the tool that is waiting for it, except to look at it"
            )

    def interrupt(self) -> None:
        if not self.interrupted:
            self.interrupted = True
            if self._on_interrupt:
                self._on_interrupt()

    def abandon(self) -> None:
        """Interrupt it, for a caller who will never see its result."""
        self._is_abandoned = True
        self.interrupt()
        tell, self._on_abandon = self._on_abandon, None
        if tell:
            tell()

    def when_abandoned(self, tell: Callable[[], None]) -> None:
        """`tell` is called once: now, or if the caller leaves between the result and its delivery."""
        self._on_abandon = tell
        if self._is_abandoned:
            self.abandon()

    def on_interrupt(self, stop: Callable[[], object] | None) -> None:
        """Until it is set to None, an interruption calls `stop`. Raises Interrupted if there has been one."""
        if stop and self.interrupted:
            raise Interrupted
        self._on_interrupt = stop

    async def wait(self, for_what: Callable[[], Awaitable[_T]]) -> _T:
        """Await something that is safe to cancel. Raises Interrupted."""
        task = asyncio.current_task()
        assert task is not None
        self.on_interrupt(task.cancel)
        try:
            return await for_what()
        except asyncio.CancelledError:
            if self.interrupted and task.uncancel() == 0:
                raise Interrupted from None
            raise
        finally:
            self.on_interrupt(None)


class CallTimer:
    """The time limit of the running command. It does not count the time in which a person is being asked."""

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
