"""Blocking work on checkpoints, done beside the event loop."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from bashward.files.tree import Tree
from bashward.guards.mounts.ownership import UnlentTree
from bashward.host.cancelling import to_the_end
from bashward.host.threads import on_thread
from bashward.sandbox import Sandbox

_T = TypeVar("_T")

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 5.0
_logger = logging.getLogger("bashward.checkpoints")


def is_on_host(sandbox: Sandbox) -> bool:
    return sandbox.traits.files in ("host", "mounted")


def tree_of(sandbox: Sandbox) -> Tree:
    """The files of an open tool. While root lends them, their owner is no account's id."""
    if is_on_host(sandbox):
        return UnlentTree(sandbox.spec.workspace, watched=True, keep_owners=True)
    from bashward.files.sandbox_tree import SandboxTree

    return SandboxTree(sandbox, asyncio.get_running_loop())


async def aside(work: Callable[[], _T]) -> _T:
    """Do `work` to its end, even if cancelled. It may wait for the loop, so it gets a thread of its own."""
    return await to_the_end(on_thread("checkpoints", work))


class Progress:
    """Shows how far a slow first checkpoint has got: on the terminal if there is one, and in the log."""

    def __init__(self) -> None:
        self._terminal = sys.stderr if sys.stderr and sys.stderr.isatty() else None
        self._next = self._next_log = time.monotonic() + _QUIET_SECONDS
        self._drawn = False

    def show(self, done: int, found: int) -> None:
        if (now := time.monotonic()) < self._next:
            return
        self._next = now + _REDRAW_SECONDS
        line = (
            f"first checkpoint: {done:,} of {found:,} files"
            if done
            else f"first checkpoint: {found:,} files found"
        )
        self._draw(line)
        if now >= self._next_log:
            self._next_log = now + _LOG_SECONDS
            _logger.info("%s", line)

    def close(self) -> None:
        if self._drawn:
            self._draw("")

    def _draw(self, line: str) -> None:
        if self._terminal:
            self._drawn = True
            with contextlib.suppress(OSError):
                print(f"\r{line}\x1b[K", end="", file=self._terminal, flush=True)
