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
from bashward.guards.network.inside import LOCALHOST, Inside, connect_inside, host_socket
from bashward.guards.network.rules import Allowlist, Destination, address_kind
from bashward.guards.network.tls import TlsWire
from bashward.guards.network.trust import Trust
from bashward.guards.network.upstream import Routes, Upstream
from bashward.guards.network.wire import SocketWire, Wire, connect_socket

Resolver = Callable[[str], Awaitable[Sequence[Address]]]
Asker = Callable[[str], Awaitable[str | None]]

CONNECT_SECONDS = 30
_STAGGER_SECONDS = 0.25
_MOST_ADDRESSES = 8
ONLY_HTTP1 = "network.credentials works with HTTP/1.1 alone, which rules out gRPC"
_UNLISTED = "it is not in network.allow"


class Refused(Exception):
    """The rules do not allow it. The text says why."""


class NoServer(Refused):
    """The address is also the sandbox's own, so a server may yet start there."""


class Unreachable(Exception):
    """The rules allow it, but no connection came about. The text says why."""


@dataclass(frozen=True, slots=True)
class Outbound:
    wire: Wire
    upstream: Upstream | None = None
    """If set, the wire leads to the host's proxy, not to the destination."""
    loopback: bool = False
    """It leads to the host's own loopback, so nobody on a network can read it."""
    inside: bool = False
    """It leads back to a server in the sandbox."""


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
    def __init__(
        self, allowlist: Allowlist, routes: Routes, trust: Trust, resolver: Resolver, ask: Asker | None
    ) -> None:
        self._allowlist = allowlist
        self._routes = routes
        self._trust = trust
        self._resolver = resolver
        self._ask = ask
        self.inside: Inside | None = None
        self.hostname = ""
        """The sandbox's host name."""
        self.resolve_inside: Resolver | None = None
        """The loopback addresses that the sandbox's own /etc/hosts gives to a name."""

    async def open(self, destination: Destination, *, tunnel: bool) -> Outbound:
        if not self._allowlist.singles_out(destination):
            own = await self._own_addresses(destination.host)
            if self.inside and (wire := await connect_inside(self.inside, own, destination.port)):
                return Outbound(wire, inside=True)
            await self._require_permission(destination, NoServer if own else Refused)
        upstream = self._routes.upstream(destination, tunnel=tunnel)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if upstream is None:
                    address, wire = await _connect(await self._admitted(destination), destination.port)
                    return Outbound(wire, loopback=address.is_loopback)
                # Behind a proxy the host often has no DNS of its own, so a name goes to the proxy as it is.
                if not isinstance(destination.host, str):
                    await self._admitted(destination)
                return Outbound(await self._open_upstream(upstream), upstream)
        except OSError as error:
            raise Unreachable(
                f"the host's proxy: {cause_of(error)}" if upstream else cause_of(error)
            ) from None

    async def secure(self, wire: Wire, host: str | Address) -> Wire:
        """TLS over `wire`, to a server that proves to be `host`."""
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await TlsWire.open(wire, await self._trust.context(), str(host))
        except OSError as error:
            if "no application protocol" in str(error):  # Python has no name for this alert.
                raise Unreachable(f"the server speaks only HTTP/2, but {ONLY_HTTP1}") from None
            raise Unreachable(cause_of(error)) from None

    async def _own_addresses(self, host: str | Address) -> Sequence[Address]:
        if self.inside is None:
            return ()
        if isinstance(host, str):
            if host in ("localhost", self.hostname) or host.endswith(".localhost"):
                return LOCALHOST
            return await self.resolve_inside(host) if self.resolve_inside else ()
        return [host] if host.is_loopback else LOCALHOST if host.is_unspecified else ()

    async def _require_permission(self, destination: Destination, unlisted: type[Refused]) -> None:
        host = destination.host
        kind = "public" if isinstance(host, str) else address_kind(host)
        listed = self._allowlist.lists(destination)
        # Metadata services are link-local or reserved, and one careless yes must not open them.
        if self._ask and kind not in ("link-local", "reserved") and not (listed and kind == "public"):
            if refusal := await self._ask(str(destination)):
                raise Refused(refusal)
            if not self._allowlist.singles_out(destination):
                self._allowlist.add(destination)
        elif not listed:
            raise unlisted(_UNLISTED)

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

    async def _open_upstream(self, upstream: Upstream) -> Wire:
        _, wire = await _connect(await self._addresses(upstream.host), upstream.port)
        if not upstream.tls:
            return wire
        try:
            return await TlsWire.open(wire, await self._trust.context(), str(upstream.host))
        except BaseException:
            wire.close()
            raise


async def _connect(addresses: Sequence[Address], port: int) -> tuple[Address, SocketWire]:
    """The first address to answer. A silent one, as on a host with broken IPv6, only delays the next."""
    families = [[address for address in addresses if address.version == version] for version in (4, 6)]
    waiting = sorted(addresses, key=lambda address: families[address.version == 6].index(address))
    del waiting[_MOST_ADDRESSES:]
    attempts: list[asyncio.Task[tuple[Address, SocketWire]]] = []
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
                attempt.result()[1].close()


async def _attempt(address: Address, port: int) -> tuple[Address, SocketWire]:
    return address, await connect_socket(host_socket(address), str(address), port)


def cause_of(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "its name does not resolve"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"TLS failed ({error.reason}: {error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, TimeoutError):
        return f"no answer within {CONNECT_SECONDS} s"
    return os.strerror(error.errno).lower() if error.errno else str(error)
