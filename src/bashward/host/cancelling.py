"""Waiting for work that a cancellation must not cut short."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

_T = TypeVar("_T")


async def shielded(work: Awaitable[_T]) -> _T:
    """Like `asyncio.shield`, which since Python 3.14 logs an error that comes after a cancellation."""
    future = asyncio.ensure_future(work)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        future.add_done_callback(lambda _: future.cancelled() or future.exception())
        raise
    return future.result()


async def to_the_end(work: Awaitable[_T]) -> _T:
    """A cancellation is raised only once `work` has ended, so that the caller can undo what was done."""
    future = asyncio.ensure_future(work)
    try:
        return await shielded(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise
