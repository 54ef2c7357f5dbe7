"""Sockets of a sandbox's network namespace, held by the host. Nothing extra runs inside."""

import asyncio
import contextlib
import os
import socket
from pathlib import Path

from bashward.config.hosts import Address
from bashward.guards.network.inside import Listener, SocketListener, family_of
from bashward.guards.network.wire import Wire, connect_socket, ready
from bashward.host import fork
from bashward.host.child import python_command, reap, start_child

# Read now: bashward may be installed in the workspace, where a command could change the file later.
_SCRIPT = Path(__file__).with_name("sockets_inside.py").read_text(encoding="utf-8")
_PATIENCE_SECONDS = 60
_IDLE_SECONDS = 3


class Namespace:
    """An `Inside`. A socket stays in the network that it was made in, so a helper need only make them."""

    def __init__(self, pid: int) -> None:
        self._arguments = str(pid), str(os.stat(f"/proc/{pid}/ns/net").st_ino)
        self._turn = asyncio.Lock()
        self._helper: tuple[int, socket.socket] | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._leaving: set[asyncio.Task[int | None]] = set()

    async def listen(self, address: Address, port: int) -> Listener:
        return SocketListener.bind(await self._new_socket(address), address, port)

    async def connect(self, address: Address, port: int) -> Wire:
        return await connect_socket(await self._new_socket(address), str(address), port)

    async def close(self) -> None:
        self._dismiss()
        await asyncio.gather(*self._leaving)

    async def _new_socket(self, address: Address) -> socket.socket:
        async with self._turn:
            if self._idle:
                self._idle.cancel()
            try:
                _, line = self._helper = self._helper or self._start_helper()
                with contextlib.suppress(ConnectionError):  # it has failed, and may have said why
                    line.send(bytes([family_of(address)]))
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await ready(line)
                fresh = fork.private(lambda: _receive(line))
            except BaseException:
                self._dismiss()
                raise
            self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._dismiss)
            return fresh

    def _start_helper(self) -> tuple[int, socket.socket]:
        ours, theirs = fork.private(lambda: socket.socketpair(type=socket.SOCK_SEQPACKET))
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours).setblocking(False)
            pid = start_child(python_command(_SCRIPT, *self._arguments), {}, [theirs.fileno()] * 3)
            on_failure.pop_all()
        return pid, ours

    def _dismiss(self) -> None:
        if self._idle:
            self._idle.cancel()
        if helper := self._helper:
            self._helper = None
            helper[1].close()
            self._leaving.add(task := asyncio.create_task(reap(helper[0], _IDLE_SECONDS)))
            task.add_done_callback(self._leaving.discard)


def _receive(line: socket.socket) -> socket.socket:
    try:
        text, descriptors, _, _ = socket.recv_fds(line, 4096, 1)
    except ConnectionResetError:  # told once, if the helper left our request unread; its words follow
        text, descriptors, _, _ = socket.recv_fds(line, 4096, 1)
    if not descriptors:
        raise OSError(text.decode(errors="replace").strip() or "its helper died")
    os.set_inheritable(descriptors[0], False)
    return socket.socket(fileno=descriptors[0])
