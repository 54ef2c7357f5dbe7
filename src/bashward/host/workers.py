"""A few threads for the whole process, which take blocking work off the event loop.

An executor would not do: its threads end before `atexit` handlers run, and the kernel kills a sandbox when
the thread that started it ends.
"""

import asyncio
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from bashward.host.cancelling import to_the_end

_T = TypeVar("_T")


class Worker:
    def __init__(self, name: str) -> None:
        self._name = name
        self._queues: dict[int, queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]]] = {}

    def submit(self, work: Callable[[], _T]) -> Future[_T]:
        done: Future[_T] = Future()
        mine: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        # Keyed by process, since a forked child has the queue but not the thread.
        jobs = self._queues.setdefault(os.getpid(), mine)
        if jobs is mine:
            try:
                threading.Thread(target=self._serve, args=(jobs,), name=self._name, daemon=True).start()
            except RuntimeError:
                del self._queues[os.getpid()]  # or later work would wait for a thread that is not there
                raise
        jobs.put((done, work))
        return done

    async def run(self, work: Callable[[], _T]) -> _T:
        """Do `work` to its end, even if cancelled."""
        return await to_the_end(asyncio.wrap_future(self.submit(work)))

    @staticmethod
    def _serve(jobs: "queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]]") -> None:
        while True:
            done, work = jobs.get()
            try:
                done.set_result(work())
            except BaseException as error:
                done.set_exception(error)
            del done, work


starter = Worker("bashward-start")
"""Starts processes. Only quick work belongs here."""
file_worker = Worker("bashward-files")
"""Reads and writes files."""
cleaner = Worker("bashward-clean")
"""Removes folders, which may take long."""
