"""One call, and how it is interrupted at each stage."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from bashward.tool.approval.request import AsyncApprover

_T = TypeVar("_T")


class Interrupted(Exception):
    """The call was interrupted while it waited, before anything ran."""


class Call:
    """Belongs to the event loop. Its task is cancelled only where nothing is half done."""

    __slots__ = ("_on_interrupt", "approver", "id", "interrupted", "on_output")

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
        self.interrupted = False
        self._on_interrupt: Callable[[], object] | None = None

    def interrupt(self) -> None:
        if not self.interrupted:
            self.interrupted = True
            if self._on_interrupt:
                self._on_interrupt()

    @contextlib.contextmanager
    def interruptible(self, stop: Callable[[], object]) -> Iterator[None]:
        """Inside, an interruption calls `stop`. Raises Interrupted if there has been one."""
        if self.interrupted:
            raise Interrupted
        self._on_interrupt = stop
        try:
            yield
        finally:
            self._on_interrupt = None

    async def wait(self, for_what: Callable[[], Awaitable[_T]]) -> _T:
        """Await something that is safe to cancel. Raises Interrupted."""
        task = asyncio.current_task()
        assert task is not None
        with self.interruptible(task.cancel):
            try:
                return await for_what()
            except asyncio.CancelledError:
                if self.interrupted and task.uncancel() == 0:
                    raise Interrupted from None
                raise
