"""From a destination to an open connection: check it, resolve it once, connect to what was checked."""

import asyncio
import functools
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bashward.config.hosts import Address, parse_host
from bashward.egress.rules import Allowlist, Destination, address_kind
from bashward.egress.upstream import Routes, Upstream

Resolver = Callable[[str], Awaitable[Sequence[Address]]]
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CONNECT_SECONDS = 30
_STAGGER_SECONDS = 0.25
_MOST_ADDRESSES = 8


class Refused(Exception):
    """The rules do not allow it. The text says why."""


class Unreachable(Exception):
    """The rules allow it, but no connection came about. The text says why."""


@dataclass(frozen=True, slots=True)
class Outbound:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    upstream: Upstream | None
    """If set, the streams lead to the host's proxy, not to the destination."""


@functools.cache
def _resolver_threads() -> ThreadPoolExecutor:
    # The loop's default pool is the application's, and grows with the machine.
    return ThreadPoolExecutor(3, thread_name_prefix="bashward-resolve")


os.register_at_fork(after_in_child=_resolver_threads.cache_clear)


async def system_resolver(name: str) -> Sequence[Address]:
    look_up = functools.partial(socket.getaddrinfo, name, None, type=socket.SOCK_STREAM)
    found = await asyncio.get_running_loop().run_in_executor(_resolver_threads(), look_up)
    hosts = dict.fromkeys(parse_host(str(entry[4][0]).partition("%")[0]) for entry in found)
    return [host for host in hosts if not isinstance(host, str)]


class Dialer:
    def __init__(self, allowlist: Allowlist, routes: Routes, resolver: Resolver) -> None:
        self._allowlist = allowlist
        self._routes = routes
        self._resolver = resolver

    async def open(self, destination: Destination, *, tunnel: bool) -> Outbound:
        if not self._allowlist.lists(destination):
            raise Refused("it is not in network.allow")
        upstream = self._routes.upstream(destination, tunnel=tunnel)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if upstream is None:
                    connection = await _connect(await self._admitted(destination), destination.port)
                    return Outbound(*await asyncio.open_connection(sock=connection), None)
                # Behind a proxy the host often has no DNS of its own, so a name goes to the proxy as it is.
                if not isinstance(destination.host, str):
                    await self._admitted(destination)
                return Outbound(*await self._open_upstream(upstream), upstream)
        except OSError as error:
            raise Unreachable(f"the host's proxy: {_cause(error)}" if upstream else _cause(error)) from None

    async def _addresses(self, host: str | Address) -> Sequence[Address]:
        return await self._resolver(host) if isinstance(host, str) else [host]

    async def _admitted(self, destination: Destination) -> Sequence[Address]:
        found = await self._addresses(destination.host)
        admitted = [address for address in found if self._allowlist.admits(destination, address)]
        if found and not admitted:
            raise Refused(
                f"{found[0]} is a {address_kind(found[0])} address that network.allow does not name"
            )
        return admitted

    async def _open_upstream(self, upstream: Upstream) -> Streams:
        connection = await _connect(await self._addresses(upstream.host), upstream.port)
        if not upstream.tls:
            return await asyncio.open_connection(sock=connection)
        return await asyncio.open_connection(
            sock=connection, ssl=self._tls, server_hostname=str(upstream.host)
        )

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()


async def _connect(addresses: Sequence[Address], port: int) -> socket.socket:
    """The first address to answer. A silent one, as on a host with broken IPv6, only delays the next."""
    families = [[address for address in addresses if address.version == version] for version in (4, 6)]
    waiting = sorted(addresses, key=lambda address: families[address.version == 6].index(address))
    del waiting[_MOST_ADDRESSES:]
    attempts: list[asyncio.Task[socket.socket]] = []
    failure: BaseException = OSError("its name has no address")
    try:
        while waiting or attempts:
            if waiting:
                attempts.append(asyncio.create_task(_attempt(waiting.pop(0), port)))
            patience = _STAGGER_SECONDS if waiting else None
            done, _ = await asyncio.wait(attempts, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for attempt in done:
                attempts.remove(attempt)
                if (error := attempt.exception()) is None:
                    return attempt.result()
                failure = error
        raise failure
    finally:
        for attempt in attempts:
            if not attempt.cancel() and attempt.exception() is None:
                attempt.result().close()


async def _attempt(address: Address, port: int) -> socket.socket:
    connection = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        await asyncio.get_running_loop().sock_connect(connection, (str(address), port))
    except BaseException:
        connection.close()
        raise
    return connection


def _cause(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "its name does not resolve"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, TimeoutError):
        return f"no answer within {CONNECT_SECONDS} s"
    return os.strerror(error.errno).lower() if error.errno else str(error)
