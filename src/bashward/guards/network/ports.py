"""Ports of the host's loopback that lead to servers in the sandbox."""

import errno
from collections.abc import Awaitable, Callable

from bashward.guards.network.connections import Connections
from bashward.guards.network.inside import LOCALHOST, SocketListener, host_socket
from bashward.guards.network.wire import Wire, join

Connect = Callable[[int], Awaitable[Wire | None]]
"""Reaches that port of the sandbox's localhost. None if no server is there."""

_ATTEMPTS = 20


def open_port(connections: Connections, connect: Connect, port: int, *, host_port: int) -> int:
    """Lead `host_port`, or with 0 a free port, to `port` until `connections` closes. Raises OSError."""

    async def pass_in(client: Wire) -> None:
        if (server := await connect(port)) is None:
            raise ConnectionRefusedError
        try:
            await join(client, server)
            server.close()
        finally:
            server.close(reset=True)

    listeners = _listen(host_port)
    for listener in listeners:
        connections.accept_from(listener, pass_in)
    return listeners[0].port


def _listen(port: int) -> list[SocketListener]:
    """On both families: a browser tries ::1 first, so another program there would get its requests."""
    ipv4, ipv6 = LOCALHOST
    for _ in range(1 if port else _ATTEMPTS):
        first = SocketListener.bind(host_socket(ipv4), ipv4, port)
        try:
            return [first, SocketListener.bind(host_socket(ipv6), ipv6, first.port)]
        except OSError as error:
            if error.errno != errno.EADDRINUSE:  # The host has no IPv6.
                return [first]
            first.close()
    raise OSError(errno.EADDRINUSE, "the port is taken")
