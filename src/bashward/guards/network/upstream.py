"""The host's own proxy, read from its environment."""

import base64
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from bashward.config.hosts import Address, parse_host, split_port
from bashward.errors import ConfigError
from bashward.guards.network.rules import Destination, address_kind


@dataclass(frozen=True, slots=True)
class Upstream:
    host: str | Address
    port: int
    tls: bool
    headers: tuple[tuple[bytes, bytes], ...] = field(repr=False)
    """Its password, if it has one. This stays in the host process."""


class Routes:
    """For each destination, the host's proxy or none, as curl would choose on the host."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._plain = _upstream(environ, "http_proxy")
        self._tunnel = _upstream(environ, "https_proxy")
        exceptions = environ.get("no_proxy") or environ.get("NO_PROXY", "")
        self._exceptions = exceptions.lower().replace(",", " ").split()

    def upstream(self, destination: Destination, *, tunnel: bool) -> Upstream | None:
        host = destination.host
        # Another machine's loopback is not the one that a rule names.
        local = host == "localhost" if isinstance(host, str) else address_kind(host) == "loopback"
        if local or any(_excepts(entry, destination) for entry in self._exceptions):
            return None
        # Some clients tunnel plain HTTP too.
        return self._tunnel if tunnel and destination.port != 80 else self._plain


def _upstream(environ: Mapping[str, str], variable: str) -> Upstream | None:
    names = (variable, variable.upper(), "all_proxy", "ALL_PROXY")
    name = next((name for name in names if environ.get(name, "").strip()), None)
    if name is None:
        return None
    value = environ[name].strip()
    try:
        url = urlsplit(value if "://" in value else f"http://{value}")
        host, port = parse_host(url.hostname or ""), url.port
        if url.scheme not in ("http", "https"):
            raise ValueError
    except ValueError:
        # The value may hold a password, so it is not repeated.
        raise ConfigError(
            f"network.allow goes through the host's proxy, but ${name} is not an http:// or https:// URL"
        ) from None
    headers: tuple[tuple[bytes, bytes], ...] = ()
    if url.username is not None:
        login = f"{unquote(url.username)}:{unquote(url.password or '')}".encode(errors="surrogateescape")
        headers = ((b"Proxy-Authorization", b"Basic " + base64.b64encode(login)),)
    tls = url.scheme == "https"
    return Upstream(host, port or (443 if tls else 80), tls, headers)


def _excepts(entry: str, destination: Destination) -> bool:
    if entry == "*":
        return True
    pattern, port = split_port(entry)
    if port not in (None, str(destination.port)):
        return False
    if isinstance(destination.host, str):
        return f".{destination.host}".endswith(f".{pattern.strip('*.')}")
    try:
        return destination.host in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        return False
