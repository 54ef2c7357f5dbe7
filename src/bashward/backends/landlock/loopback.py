"""The sandbox's share of the host's loopback, as the proxy needs it. The supervisor keeps it apart."""

import asyncio
import contextlib
import os
import socket

from bashward.config.hosts import Address
from bashward.guards.network.inside import Listener, SocketListener, host_socket
from bashward.guards.network.wire import Wire, connect_socket, ready
from bashward.host import fork

_PATIENCE_SECONDS = 30


class Loopback:
    """An `Inside`. Each request to the supervisor carries a socket, on which the answer comes."""

    def __init__(self) -> None:
        self._line, self.far_end = fork.private(_pair)
        self._line.setblocking(False)

    async def listen(self, address: Address, port: int) -> Listener:
        """No port is opened, so no other user of the machine can reach the proxy."""
        return SocketListener(await self._ask(f"divert {address} {port}"))

    async def connect(self, address: Address, port: int) -> Wire:
        (await self._ask(f"owns {address} {port}")).close()
        return await connect_socket(host_socket(address), str(address), port)

    async def close(self) -> None:
        self._line.close()
        self.far_end.close()

    def refused_ports(self) -> list[int]:
        """The ports of the host's servers that commands have tried since the last call of this."""
        ports = set()
        with contextlib.suppress(OSError):
            while news := self._line.recv(16):
                ports.add(int(news))
        return sorted(ports)

    async def _ask(self, request: str) -> socket.socket:
        ours, theirs = fork.private(_pair)
        channel = _Channel(fileno=ours.detach())
        try:
            with theirs:
                socket.send_fds(self._line, [request.encode()], [theirs.fileno()])
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await ready(channel)
            if not channel.recv(1):
                raise ConnectionRefusedError
        except BaseException:
            channel.close()
            raise
        return channel


class _Channel(socket.socket):
    """To the proxy this is a listening socket. The supervisor sends the connections down it."""

    def accept(self) -> tuple[socket.socket, None]:
        _, descriptors, _, _ = socket.recv_fds(self, 1, 1)
        if not descriptors:
            raise ConnectionAbortedError
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0]), None


def _pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(type=socket.SOCK_SEQPACKET)
