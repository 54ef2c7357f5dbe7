"""A bounded set of connections, each served by a task. Each costs the host descriptors and memory."""

import asyncio
import contextlib
import resource
import time
from collections.abc import Awaitable, Callable

from bashward.guards.network.inside import Listener
from bashward.guards.network.wire import Use, Wire

Handler = Callable[[Wire], Awaitable[None]]

MOST_CONNECTIONS = 256
"""With its listeners, this must stay below the 600 sockets that a relay holds."""
_SHARE_OF_DESCRIPTORS = 8
_QUIET_SECONDS = 1
_QUIET_STREAM_SECONDS = 5
_UNANSWERED_SECONDS = 30
"""For a tunnel whose client spoke last. It may await an answer, or only have acknowledged one."""
_LOOK_SECONDS = 0.25
_PATIENCE_SECONDS = 5


class Connections:
    """`on_trouble` is told when a connection has waited long for its turn, or a stream had to make room."""

    def __init__(self, on_trouble: Callable[[str], None]) -> None:
        self._on_trouble = on_trouble
        self._listeners: dict[asyncio.Task[None], Listener] = {}
        self._open: dict[asyncio.Task[None], Wire] = {}
        self._freed = asyncio.Event()

    def accept_from(self, listener: Listener, handler: Handler) -> None:
        """Until `close`, which also closes `listener`. A handler that returns has ended its wire in order."""
        self._listeners[asyncio.create_task(self._accept(listener, handler))] = listener

    async def close(self) -> None:
        listeners, self._listeners = self._listeners, {}
        tasks = [*listeners, *self._open]
        for task in tasks:
            task.cancel()
        try:
            await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            for listener in listeners.values():
                listener.close()

    async def _accept(self, listener: Listener, handler: Handler) -> None:
        while True:
            wire = await listener.accept()
            try:
                await self._wait_for_room()
            except BaseException:
                wire.close(reset=True)
                raise
            task = asyncio.create_task(_serve(handler, wire))
            self._open[task] = wire
            task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        # Here and not in the task, which runs no clean-up if it is cancelled before its first step.
        self._open.pop(task).close(reset=True)
        self._freed.set()

    async def _wait_for_room(self) -> None:
        since = time.monotonic()
        while len(self._open) >= (most := _most_connections()):
            if idle := self._most_idle():
                idle.cancel()
                if (wire := self._open[idle]).use is Use.STREAM and not wire.peer_ended:
                    self._on_trouble(f"{most} connections are open, so the longest idle ones were closed")
            elif time.monotonic() > since + _PATIENCE_SECONDS:
                self._on_trouble(f"{most} connections are open, so new ones wait")
            self._freed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._freed.wait()

    def _most_idle(self) -> asyncio.Task[None] | None:
        """The connection to close when there is no room. None if all are at work.

        Idle connections cannot be told from slow ones, so none is closed while there is room.
        """
        now, streams = time.monotonic(), []
        for task, wire in sorted(self._open.items(), key=lambda item: item[1].active_at):
            if (quiet := now - wire.active_at) < _QUIET_SECONDS or task.cancelling():
                continue
            if wire.use is Use.BETWEEN_REQUESTS or wire.peer_ended:
                return task
            patience = _UNANSWERED_SECONDS if wire.awaits_answer else _QUIET_STREAM_SECONDS
            if wire.use is Use.STREAM and quiet > patience:
                streams.append(task)
        return min(streams, key=lambda task: self._open[task].awaits_answer, default=None)


def _most_connections() -> int:
    """Each takes two of the host's descriptors, which its other tools need too."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(MOST_CONNECTIONS, limit // _SHARE_OF_DESCRIPTORS) if limit > 0 else MOST_CONNECTIONS


async def _serve(handler: Handler, wire: Wire) -> None:
    with contextlib.suppress(OSError):
        await handler(wire)
        wire.close()
