"""The sandbox's own network, as the host reaches it: to listen in it, and to connect to its servers."""

import asyncio
import contextlib
import ipaddress
import socket
import sys
from collections.abc import Sequence
from typing import Protocol

from bashward.config.hosts import Address
from bashward.guards.network.wire import SocketWire, Wire, ready
from bashward.host import fork

LOCALHOST: Sequence[Address] = (ipaddress.IPv4Address("127.0.0.1"), ipaddress.IPv6Address("::1"))
_BACKLOG = 1024


class Listener(Protocol):
    async def accept(self) -> Wire: ...

    def close(self) -> None: ...


class Inside(Protocol):
    """What a back end with a network of its own gives to `Egress.attach`. Failures are OSError."""

    async def listen(self, address: Address, port: int) -> Listener: ...

    async def connect(self, address: Address, port: int) -> Wire: ...

    async def close(self) -> None: ...


class SocketListener:
    def __init__(self, listening: socket.socket) -> None:
        listening.setblocking(False)
        if sys.platform == "linux":
            # The loopback has no congestion. BBR, many hosts' default, would still pace it with timers.
            with contextlib.suppress(OSError):
                listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        self._socket = listening

    @classmethod
    def bind(cls, fresh: socket.socket, address: Address, port: int) -> "SocketListener":
        """Takes `fresh` over, even if it fails."""
        try:
            fresh.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            fresh.bind((str(address), port))
            fresh.listen(_BACKLOG)
        except OSError:
            fresh.close()
            raise
        return cls(fresh)

    @property
    def port(self) -> int:
        return int(self._socket.getsockname()[1])

    async def accept(self) -> Wire:
        while True:
            await ready(self._socket)
            try:
                return SocketWire(fork.private(self._socket.accept)[0])
            except OSError:  # the client has left, or the host is out of descriptors
                await asyncio.sleep(0.1)

    def close(self) -> None:
        self._socket.close()


def family_of(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def host_socket(address: Address) -> socket.socket:
    return fork.private(lambda: socket.socket(family_of(address)))


async def connect_inside(inside: Inside, addresses: Sequence[Address], port: int) -> Wire | None:
    """The first that answers, since a server on "localhost" may have taken either family. None if none."""
    for address in addresses:
        try:
            return await inside.connect(address, port)
        except OSError:
            continue
    return None
