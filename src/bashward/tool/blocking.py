"""Running the pipeline for a caller that blocks: one event loop for the process, on a thread of its own."""

import asyncio
import contextlib
import inspect
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from bashward.errors import BashwardError
from bashward.tool.approval.request import ApprovalRequest, Approver
from bashward.tool.session.call import Call

_T = TypeVar("_T")

_MAX_BACKLOG = 4 << 20
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_loops_lock = threading.Lock()


def shared_loop() -> asyncio.AbstractEventLoop:
    """Keyed by process, since a forked child has the loop but not its thread."""
    pid = os.getpid()
    if pid not in _loops:
        with _loops_lock:
            if pid not in _loops:
                loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="bashward", daemon=True).start()
                _loops[pid] = loop
    return _loops[pid]


class BlockingCall(Generic[_T]):
    """One piece of work on the loop. The approver and `on_output` run on the thread that waits for it."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        call_id: str | None = None,
        approver: Approver | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> None:
        self._loop = loop
        self._approver = approver
        self._on_output = on_output
        self._call = Call(
            call_id, self._post_question if approver else None, self._post_text if on_output else None
        )
        self._mail: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._task: asyncio.Task[None] | None = None
        self._value: _T
        self._error: BaseException | None = None
        self._done = False
        # Each counter has one writer: the loop posts and skips, the caller shows.
        self._posted = self._shown = self._skipped = 0

    def run(self, work: Callable[[Call], Coroutine[Any, Any, _T]]) -> _T:
        """Ctrl-C, or an error in `on_output`, interrupts the work and is raised once that has ended."""
        if asyncio._get_running_loop() is self._loop:
            raise BashwardError("an audit sink cannot use the tool")
        self._loop.call_soon_threadsafe(self._begin, work)
        try:
            while letter := self._mail.get():
                letter()
        except BaseException:
            self._loop.call_soon_threadsafe(self._call.interrupt)
            while not self._done and self._mail.get():
                pass
            raise
        if self._error:
            raise self._error
        return self._value

    def _begin(self, work: Callable[[Call], Coroutine[Any, Any, _T]]) -> None:
        self._task = self._loop.create_task(self._work(work))

    async def _work(self, work: Callable[[Call], Coroutine[Any, Any, _T]]) -> None:
        try:
            self._value = await work(self._call)
        except BaseException as error:
            self._error = error
        if self._skipped:
            self._post_gap()
        self._done = True
        self._mail.put(None)

    def _post_text(self, text: str) -> None:
        # A slow reader must hold up neither the other shells nor the host's memory.
        if self._posted - self._shown > _MAX_BACKLOG:
            self._skipped += len(text)
            return
        if self._skipped:
            self._post_gap()
        self._post(text)

    def _post_gap(self) -> None:
        self._post(f"[{self._skipped} characters came too fast to be shown live]\n")
        self._skipped = 0

    def _post(self, text: str) -> None:
        def show() -> None:
            assert self._on_output is not None
            self._on_output(text)
            self._shown += len(text)

        self._posted += len(text)
        self._mail.put(show)

    async def _post_question(self, request: ApprovalRequest) -> Any:
        answered: asyncio.Future[Any] = self._loop.create_future()

        def settle(method: Callable[[Any], None], value: object) -> None:
            with contextlib.suppress(asyncio.InvalidStateError):  # the call was interrupted meanwhile
                method(value)

        def ask() -> None:
            assert self._approver is not None
            try:
                answer: object = self._approver(request)
                if inspect.iscoroutine(answer):
                    answer.close()
                    raise BashwardError("a coroutine function can approve only for AsyncBashTool")
            except Exception as error:
                # A future refuses to carry StopIteration.
                failure = RuntimeError(repr(error)) if isinstance(error, StopIteration) else error
                self._loop.call_soon_threadsafe(settle, answered.set_exception, failure)
            else:
                self._loop.call_soon_threadsafe(settle, answered.set_result, answer)

        self._mail.put(ask)
        return await answered
