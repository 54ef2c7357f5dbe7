"""A sandbox's one way out: the proxy's socket, its connections, and what commands are told about it."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Mapping
from pathlib import Path

from bashward.egress.dial import Dialer, Refused, Resolver, Unreachable, system_resolver
from bashward.egress.rules import Allowlist, Destination
from bashward.egress.upstream import Routes, trust_settings
from bashward.sandbox.diagnosis import Guard
from bashward.sandbox.protocol import Incident, SandboxSpec

PORT = 43128
MOST_CONNECTIONS = 128
MOST_NOTICES = 5
MOST_RECORDS = 200
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_MOST_HOSTS_DESCRIBED = 40
_NODE_SCRIPT = "node_proxy.cjs"


class Egress:
    """With an empty `network.allow` it opens nothing and sets no variable."""

    def __init__(
        self,
        spec: SandboxSpec,
        *,
        environ: Mapping[str, str] = os.environ,
        resolver: Resolver = system_resolver,
    ) -> None:
        self._entries = spec.config.network.allow
        self._report = spec.report
        self._allowlist = Allowlist(self._entries)
        settings = environ if self._entries else {}
        self._dialer = Dialer(self._allowlist, Routes(settings), resolver)
        self._trust = trust_settings(settings)
        self._listener: socket.socket | None = None
        self._accepting: asyncio.Task[None] | None = None
        self._clients: dict[asyncio.Task[None], socket.socket] = {}
        self._told: set[tuple[Destination, str]] = set()
        self._notices = 0

    @property
    def trust_paths(self) -> tuple[Path, ...]:
        """The host's certificate authorities, which commands must be able to read at the same paths."""
        return tuple(dict.fromkeys(path for paths in self._trust.values() for path in paths))

    def files(self) -> dict[str, bytes]:
        """Files, by name, that commands must be able to read in the `folder` given to `environment`."""
        return {_NODE_SCRIPT: Path(__file__).with_name(_NODE_SCRIPT).read_bytes()} if self._entries else {}

    def environment(self, url: str = f"http://127.0.0.1:{PORT}", *, folder: str = "") -> dict[str, str]:
        if not self._entries:
            return {}
        # A loopback name that a rule gives to the host is no longer the sandbox's own.
        direct = ",".join(host for host in _LOOPBACK if not self._allowlist.names(host))
        proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
        node = {"BASHWARD_PROXY": url, "NODE_OPTIONS": f"--require {folder}/{_NODE_SCRIPT}"} if folder else {}
        return {
            **node,
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
            "NODE_USE_ENV_PROXY": "1",
            **{name: ":".join(map(str, paths)) for name, paths in self._trust.items()},
        }

    def describe(self) -> list[str]:
        if not self._entries:
            return ["There is no network access; servers started in the sandbox can be reached on localhost."]
        hosts = ", ".join(entry.strip() for entry in self._entries[:_MOST_HOSTS_DESCRIBED])
        if (more := len(self._entries) - _MOST_HOSTS_DESCRIBED) > 0:
            hosts += f" and {more} more"
        own = next((host for host in _LOOPBACK if not self._allowlist.names(host)), "localhost with no proxy")
        return [
            f"The only network access is through the HTTP proxy in $https_proxy, to: {hosts}. "
            f"There is no DNS; servers started in the sandbox can be reached on {own}."
        ]

    def guard(self) -> Guard:
        how = "its only way out is a proxy to network.allow" if self._entries else "loopback only"
        return Guard("network", "hard", f"a network namespace of its own; {how}")

    def serve(self, listener: socket.socket) -> None:
        """Serve whoever can reach `listener`, until `close`, which also closes it."""
        listener.setblocking(False)
        self._listener = listener
        self._accepting = asyncio.create_task(self._accept(listener))

    def after_call(self) -> None:
        """Each outcome is told once in a call, however often a client retries."""
        self._told.clear()
        self._notices = 0

    async def close(self) -> None:
        tasks = [*self._clients, *([self._accepting] if self._accepting else [])]
        listener, self._listener, self._accepting = self._listener, None, None
        for task in tasks:
            task.cancel()
        try:
            await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            if listener:
                listener.close()

    async def _accept(self, listener: socket.socket) -> None:
        # Connections are the host's descriptors. Those over the bound wait in the kernel's queue.
        room = asyncio.Semaphore(MOST_CONNECTIONS)

        def ended(task: asyncio.Task[None]) -> None:
            self._clients.pop(task).close()
            room.release()

        while True:
            await room.acquire()
            await _readable(listener)
            try:
                client, _ = listener.accept()
            except OSError:
                room.release()
                await asyncio.sleep(0.1)
                continue
            task = asyncio.create_task(self._serve_client(client))
            self._clients[task] = client
            task.add_done_callback(ended)

    async def _serve_client(self, client: socket.socket) -> None:
        # Most sandboxes have no network, and h11 takes a while to import.
        from bashward.egress.exchange import Exchange

        if client.family != socket.AF_UNIX:
            with contextlib.suppress(OSError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        reader, writer = await asyncio.open_connection(sock=client)
        await Exchange(reader, writer, self._dialer, self._tell).serve()

    def _tell(self, destination: Destination, problem: Refused | Unreachable | None) -> None:
        outcome = (
            "allowed" if problem is None else "refused" if isinstance(problem, Refused) else "unreachable"
        )
        if (destination, outcome) in self._told:
            return
        if len(self._told) >= MOST_RECORDS:
            if len(self._told) == MOST_RECORDS:
                self._told.add((destination, outcome))
                self._report(Incident("egress", None, {"outcome": "not recorded", "after": MOST_RECORDS}))
            return
        self._told.add((destination, outcome))
        facts: dict[str, str | int] = {
            "host": str(destination.host),
            "port": destination.port,
            "outcome": outcome,
        }
        notice = None
        if problem is not None:
            facts["reason"] = str(problem)
            self._notices += 1
            if self._notices <= MOST_NOTICES:
                verb = "was refused" if outcome == "refused" else "could not be reached"
                notice = f"network: {destination} {verb}: {problem}"
            elif self._notices == MOST_NOTICES + 1:
                notice = "network: more hosts were refused or could not be reached"
        self._report(Incident("egress", notice, facts))


async def _readable(listener: socket.socket) -> None:
    """Not `sock_accept`, which loses a connection if it is cancelled just as one arrives."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    descriptor = listener.fileno()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
