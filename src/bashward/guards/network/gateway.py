"""A sandbox's network: the proxy that is its one way out, its ports, and what commands are told of them."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from bashward.config.hosts import Address
from bashward.config.network import PROXY_PORT
from bashward.errors import SandboxError
from bashward.guards.network import clients
from bashward.guards.network.clients import System
from bashward.guards.network.connections import Connections
from bashward.guards.network.credentials import Credentials, describe_scope, placeholder
from bashward.guards.network.dial import Dialer, Resolver, cause_of, system_resolver
from bashward.guards.network.inside import LOCALHOST, Inside, connect_inside
from bashward.guards.network.names import local_names
from bashward.guards.network.ports import open_port
from bashward.guards.network.reports import Reports
from bashward.guards.network.rules import Allowlist, Destination
from bashward.guards.network.trust import Trust
from bashward.guards.network.upstream import Routes
from bashward.guards.network.wire import Wire
from bashward.host.folder import publish
from bashward.host.workers import file_worker
from bashward.sandbox.backend import Guard
from bashward.sandbox.protocol import SandboxSpec

if TYPE_CHECKING:
    from bashward.guards.network.authority import Authority

PORT = PROXY_PORT
KEYS = frozenset({"network.allow", "network.ask", "network.credentials", "network.forward"})
"""For `Backend.enforces`. The last needs `Egress.attach`."""
_MOST_HOSTS_DESCRIBED = 40


class Egress:
    """With nothing set under `[network]` it opens nothing and sets no variable.

    To start it, `publish` its files, and then `attach` it to the sandbox's network. After `close` it
    can be started again. A back end that `writes_hosts` puts `names` into the sandbox's /etc/hosts.
    """

    def __init__(
        self,
        spec: SandboxSpec,
        *,
        writes_hosts: bool = False,
        environ: Mapping[str, str] = os.environ,
        resolver: Resolver = system_resolver,
    ) -> None:
        self._settings = settings = spec.config.network
        self.proxied = bool(settings.allow or settings.ask)
        """Whether there is a proxy."""
        routes = Routes(environ if self.proxied else {})
        self._allowlist = Allowlist(settings.allow)
        self.names = local_names(settings.allow) if writes_hosts else []
        self._trust = Trust(environ if self.proxied else {})
        self._authority: Authority | None = None
        self._bundled = False
        self._system: System | None = None
        self._reports = Reports(spec.report)
        self._credentials = Credentials(settings.credentials, spec.secrets, self._reports)
        ask = spec.ask_host if settings.ask else None
        self._dialer = Dialer(self._allowlist, routes, self._trust, resolver, ask)
        self._outgoing = Connections(self._reports.trouble)
        self._incoming = Connections(self._reports.trouble)

    @property
    def enabled(self) -> bool:
        return self.proxied or bool(self._settings.forward)

    @property
    def trust_paths(self) -> tuple[Path, ...]:
        """The host's certificate authorities, which commands must be able to read at the same paths."""
        return self._trust.paths

    async def publish(self, folder: Path, seen_at: PurePath) -> None:
        """Write the files that programs need. Commands see `folder` at `seen_at`."""
        if self.proxied:
            try:
                await file_worker.run(lambda: self._write_files(folder, seen_at))
            except OSError as error:
                raise SandboxError(f"cannot write the proxy's files: {error}") from None

    def environment(self, url: str = f"http://127.0.0.1:{PORT}", *, folder: str = "") -> dict[str, str]:
        if not self.proxied:
            return {}
        variables = clients.proxy_variables(url, folder, self._allowlist)
        if self._system is None or self._system.roots is None:
            variables |= {name: ":".join(map(str, paths)) for name, paths in self._trust.settings.items()}
        if self._bundled:
            variables = clients.with_bundle(variables, folder)
        return variables | {each.env: placeholder(each.env) for each in self._settings.credentials}

    def describe(self) -> list[str]:
        settings = self._settings
        if not self.proxied:
            lines = [
                "There is no network access; servers started in the sandbox can be reached on localhost."
            ]
        else:
            hosts = _listed(settings.allow)
            if settings.ask:
                hosts += f"{', and ' if hosts else ''}any host that the user approves when a command connects"
            lines = [
                f"The only network access is through the HTTP proxy in $https_proxy, to: {hosts}. "
                "There is no DNS; servers started in the sandbox can be reached on localhost."
            ]
        if settings.credentials:
            held = "; ".join(
                f"${each.env} for {_listed(each.hosts)}"
                + (f" ({describe_scope([each])})" if each.methods or each.paths else "")
                for each in settings.credentials
            )
            lines.append(
                f"Credentials: {held}. Each variable holds a placeholder that works like the real value in a "
                "request header or as the password of a URL, for those hosts only."
            )
        if settings.forward:
            ports = ", ".join(map(str, settings.forward))
            lines.append(f"The user can open these ports of localhost from the host: {ports}.")
        return lines

    def guard(self) -> Guard:
        how = "its only way out is a proxy to network.allow" if self.proxied else "loopback only"
        return Guard("network", "hard", f"a network namespace of its own; {how}")

    async def attach(self, inside: Inside) -> None:
        """Open the proxy and the ports. `close` also closes `inside`, even if this raises SandboxError."""
        self._dialer.inside = inside
        if self.proxied:
            try:
                self._outgoing.accept_from(await inside.listen(LOCALHOST[0], PORT), self._serve_client)
            except OSError as error:
                raise SandboxError(f"cannot open the proxy in the sandbox: {cause_of(error)}") from None
            await self._listen_for_allowed(inside)
        for port in dict.fromkeys(self._settings.forward):
            try:
                open_port(self._incoming, self.connect, port, host_port=port)
            except OSError as error:
                raise SandboxError(
                    f"network.forward: cannot open port {port} on the host's loopback: {cause_of(error)}"
                ) from None

    async def open_way_in(self) -> None:
        """Make `connect` work from now on. Only a relay has anything to do. Raises SandboxError."""

    async def connect(self, port: int) -> Wire | None:
        """To a server on the sandbox's localhost. None if there is none."""
        return await connect_inside(inside, LOCALHOST, port) if (inside := self._dialer.inside) else None

    async def before_call(self) -> None:
        """As a Monitor it has nothing to prepare."""

    async def after_call(self, failed: bool, tail: str) -> None:
        if tail and self.proxied:
            self._reports.explain(failed, tail, self._allowlist, self.names)
        self._reports.end_call(failed)

    async def close(self) -> None:
        inside, self._dialer.inside = self._dialer.inside, None
        try:
            await self._outgoing.close()
            await self._incoming.close()
        finally:
            if inside:
                await inside.close()

    def _write_files(self, folder: Path, seen_at: PurePath) -> None:
        system = self._system = self._system or System.of_host()
        self._dialer.hostname = system.hostname.lower()
        files = clients.client_files(system, self._settings.allow)
        # In an image, the files that the host's variables name are not there.
        if self._settings.credentials or (system.roots is not None and self._trust.paths):
            # Most sandboxes never need it, and it takes a tenth of a second to import.
            from bashward.guards.network.authority import Authority, java_truststore

            certificates = list(dict.fromkeys([*(system.roots or ()), *self._trust.certificates()]))
            if self._settings.credentials:
                self._authority = self._authority or Authority(self._credentials.hosts)
                certificates.append(self._authority.pem)
            if certificates:
                files[clients.BUNDLE] = b"".join(certificates)
                files[clients.TRUSTSTORE] = java_truststore(certificates)
                files |= clients.bundle_settings(str(seen_at))
                self._bundled = True
        (folder / clients.PROGRAMS).mkdir(exist_ok=True)
        (folder / clients.PROGRAMS).chmod(0o755)
        for name, data in files.items():
            publish(folder / name, data)
            if name.startswith(clients.PROGRAMS):
                (folder / name).chmod(0o755)

    async def _serve_client(self, wire: Wire, to: Destination | None = None) -> None:
        # Most sandboxes have no network, and h11 takes a while to import.
        from bashward.guards.network.exchange import Exchange, Services

        context_for = self._authority.context_for if self._authority else None
        await Exchange(wire, Services(self._dialer, self._credentials, self._reports, context_for)).serve(to)

    async def _listen_for_allowed(self, inside: Inside) -> None:
        """For clients that know no proxy, listen on localhost's allowed ports and for each name."""
        places: dict[tuple[Address, int], Destination] = {}
        for destination in self._allowlist.localhost_ports():
            for address in LOCALHOST if isinstance(destination.host, str) else [destination.host]:
                places.setdefault((address, destination.port), destination)
        places.pop((LOCALHOST[0], PORT), None)
        for local in self.names:
            places |= {(local.address, port): Destination(local.name, port) for port in local.ports}
        for (address, port), destination in places.items():
            try:
                handler = functools.partial(self._serve_client, to=destination)
                self._outgoing.accept_from(await inside.listen(address, port), handler)
            except OSError as error:
                # Many sandboxes have no IPv6. A client that a name's address refuses gets its own notice.
                if address == LOCALHOST[0]:
                    cause = cause_of(error)
                    self._reports.trouble(f"the host's port {port} is open only through the proxy: {cause}")


def _listed(entries: Iterable[str]) -> str:
    hosts = [entry.strip() for entry in entries]
    more = len(hosts) - _MOST_HOSTS_DESCRIBED
    return ", ".join(hosts[:_MOST_HOSTS_DESCRIBED]) + (f" and {more} more" if more > 0 else "")
