"""Keeping long computations off the event loop, which every shell of a process shares."""

import asyncio
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")

_QUICK_CHARS = 16_000


@functools.cache
def _pool(name: str, pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(2, thread_name_prefix=f"bashward-{name}")


async def on_thread(name: str, work: Callable[[], _T]) -> _T:
    """Do pure `work` on one of the two threads that go by `name`. A forked child gets its own."""
    return await asyncio.get_running_loop().run_in_executor(_pool(name, os.getpid()), work)


async def examine(work: Callable[[str], _T], text: str) -> _T:
    """`work(text)`, which must be pure: at once for a text of the usual size, or else on a thread."""
    return work(text) if len(text) <= _QUICK_CHARS else await on_thread("text", lambda: work(text))
