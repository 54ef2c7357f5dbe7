"""Working for a caller that blocks: one event loop for the process, on a thread of its own."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import inspect
import os
import queue
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from bashward.errors import BashwardError
from bashward.host import fork
from bashward.session.approval import ApprovalRequest, Approver
from bashward.session.call import Call
from bashward.session.session import Session

_T = TypeVar("_T")

_EXIT_SECONDS = 30
_MAX_BACKLOG = 4 << 20
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_loops_lock = fork.process_lock()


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


class BlockingRunner:
    """Works on one session for any thread. When it is dropped, or at exit, the session is closed."""

    def __init__(self, session: Session, approver: Approver | None) -> None:
        self.session = session
        self.approver = approver
        self._loop: asyncio.AbstractEventLoop | None = None
        self._waiting_threads: set[int] = set()

    def perform(
        self,
        work: Callable[[Call], Coroutine[Any, Any, _T]],
        call_id: str | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> _T:
        loop, thread = shared_loop(), threading.get_ident()
        if self._loop is None:
            self._adopt(loop)
        elif self._loop is not loop:
            raise BashwardError("this tool was started by another process; make a new one after a fork")
        blocking_call: BlockingCall[_T] = BlockingCall(loop, call_id, self.approver, on_output)
        if thread in self._waiting_threads:
            blocking_call.call.is_nested = True
            return blocking_call.run(work)
        try:
            self._waiting_threads.add(thread)
            return blocking_call.run(work)
        finally:
            self._waiting_threads.discard(thread)

    def interrupt(self) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self.session.interrupt)

    def close(self) -> None:
        if self._loop is None:
            self.session.closed = True
        elif self._loop is shared_loop():  # a forked child leaves its parent's sandbox alone
            BlockingCall[None](self._loop).run(lambda call: self.session.close())
            _unclosed.pop(self.session, None)

    def _adopt(self, loop: asyncio.AbstractEventLoop) -> None:
        """Safe to repeat, and the last step marks it done, since Ctrl-C can strike between any two."""
        _unclosed[self.session] = loop
        weakref.finalize(self, _close_soon, self.session).atexit = False
        try:
            atexit.unregister(_close_all)
        finally:
            atexit.register(_close_all)
        self._loop = loop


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
        self.call = Call(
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
        try:
            self._loop.call_soon_threadsafe(self._begin, work)
            while letter := self._mail.get():
                letter()
        except BaseException:
            self._loop.call_soon_threadsafe(self._abandon)
            while not self._done and self._mail.get():
                pass
            raise
        if self._error:
            raise self._error
        return self._value

    def _begin(self, work: Callable[[Call], Coroutine[Any, Any, _T]]) -> None:
        self._task = self._loop.create_task(self._work(work))

    def _abandon(self) -> None:
        """The caller cannot know whether Ctrl-C struck before or after the work was handed over."""
        if self._task:
            self.call.abandon()
        else:
            self._mail.put(None)

    async def _work(self, work: Callable[[Call], Coroutine[Any, Any, _T]]) -> None:
        try:
            self._value = await work(self.call)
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

        def deliver(method: Callable[[Any], None], value: object) -> None:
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
                self._loop.call_soon_threadsafe(deliver, answered.set_exception, failure)
            else:
                self._loop.call_soon_threadsafe(deliver, answered.set_result, answer)

        self._mail.put(ask)
        return await answered


# A tool that is dropped, or still open at exit, is closed for its owner.
_unclosed: dict[Session, asyncio.AbstractEventLoop] = {}


def _close_soon(session: Session) -> concurrent.futures.Future[None] | None:
    if (loop := _unclosed.get(session)) is None or loop is not shared_loop():
        return None
    closing = asyncio.run_coroutine_threadsafe(session.close(), loop)
    closing.add_done_callback(lambda _: _unclosed.pop(session, None))
    return closing


def _close_all() -> None:
    concurrent.futures.wait(list(filter(None, map(_close_soon, list(_unclosed)))), _EXIT_SECONDS)
