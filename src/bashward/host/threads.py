"""Keeping long computations off the event loop, which every shell of a process shares."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from bashward.host import pacing

_T = TypeVar("_T")

_QUICK_CHARS = 16_000


async def on_thread(name: str, work: Callable[[], _T]) -> _T:
    """Do pure `work` on a new thread, so that it queues behind nobody's. A cancellation abandons it."""
    done: Future[_T] = Future()
    done.set_running_or_notify_cancel()
    abandoned = threading.Event()

    def run() -> None:
        try:
            done.set_result(pacing.until(abandoned, work))
        except BaseException as error:
            done.set_exception(error)

    result = asyncio.wrap_future(done)
    try:
        threading.Thread(target=run, name=f"bashward-{name}", daemon=True).start()
    except RuntimeError:  # The interpreter is exiting, or the process may have no more threads.
        return work()
    try:
        return await result
    finally:
        abandoned.set()


async def compute(work: Callable[[], _T], size: int, seconds: float | None = None) -> _T:
    """Pure `work` on `size` characters: at once if that is quick, or else from the start on a thread.

    Raises TimeoutError after `seconds`.
    """
    if size <= _QUICK_CHARS:
        try:
            return pacing.briefly(work)
        except pacing.Stopped:
            pass
    async with asyncio.timeout(seconds):
        return await on_thread("text", work)


async def examine(work: Callable[[str], _T], text: str, seconds: float | None = None) -> _T:
    """`compute` for `work(text)`."""
    return await compute(lambda: work(text), len(text), seconds)
