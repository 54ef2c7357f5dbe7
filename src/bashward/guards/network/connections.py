"""A bounded set of connections, each served by a task. They are the host's descriptors and memory."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from bashward.guards.network.inside import Listener
from bashward.guards.network.wire import Wire

Handler = Callable[[Wire], Awaitable[None]]

MOST_CONNECTIONS = 128
_QUIET_SECONDS = 1
_LOOK_SECONDS = 0.25
_PATIENCE_SECONDS = 5


class Connections:
    """`on_full` is called when a connection has waited long for its turn."""

    def __init__(self, on_full: Callable[[], None]) -> None:
        self._on_full = on_full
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
        while len(self._open) >= MOST_CONNECTIONS:
            self._drop_abandoned()
            if time.monotonic() > since + _PATIENCE_SECONDS:
                self._on_full()
            self._freed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._freed.wait()

    def _drop_abandoned(self) -> None:
        """A client that has left looks like one that has only finished sending, until something is written.

        So both are served for as long as there is room, and then the one that has been quiet longest goes.
        """
        quiet_since = time.monotonic() - _QUIET_SECONDS
        for task, wire in sorted(self._open.items(), key=lambda item: item[1].active_at):
            if wire.active_at < quiet_since and not task.cancelling() and wire.peer_ended:
                task.cancel()
                return


async def _serve(handler: Handler, wire: Wire) -> None:
    with contextlib.suppress(OSError):
        await handler(wire)
        wire.close()
