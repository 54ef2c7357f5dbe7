"""Lets a long computation share the process with the event loop, and stop once nobody waits for it.

Loops whose length a command or its output decides call `give_way`. Outside `threads.py` it does nothing.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")

LOOP_SECONDS = 0.004
"""How long a computation may hold the event loop."""
_THREAD_SECONDS = 0.0005
"""How long it may hold the interpreter on a thread. Python's own 5 ms would be paid at each system call."""
_PAUSE = 1e-5


class Stopped(BaseException):
    """The computation took too long for the event loop, or was abandoned. No `except Exception` hides it."""


class _Pace(threading.local):
    due = math.inf
    abandoned: threading.Event | None = None


_pace = _Pace()


def give_way() -> None:
    """Let other threads run, if it is time to. Raises Stopped."""
    if time.monotonic() < _pace.due:
        return
    if _pace.abandoned is None or _pace.abandoned.is_set():
        raise Stopped
    time.sleep(_PAUSE)
    _pace.due = time.monotonic() + _THREAD_SECONDS


def leave_loop() -> None:
    """Before a step that blocks. Raises Stopped on the event loop, so that a thread does the work."""
    if _pace.abandoned is None and _pace.due != math.inf:
        raise Stopped


def briefly(work: Callable[[], _T]) -> _T:
    """`work()`, or Stopped if it takes too long for the event loop."""
    _pace.due = time.monotonic() + LOOP_SECONDS
    try:
        return work()
    finally:
        _pace.due = math.inf


def until(abandoned: threading.Event, work: Callable[[], _T]) -> _T:
    """`work()` on a thread of its own, or Stopped soon after it is `abandoned`."""
    _pace.due, _pace.abandoned = time.monotonic() + _THREAD_SECONDS, abandoned
    return work()
