"""The way to the API server, chosen as kubectl chooses it."""

import contextlib
import ipaddress
import os
import ssl
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from bashward.config.hosts import split_port
from bashward.errors import SandboxError

if TYPE_CHECKING:
    from aiohttp import BaseConnector
    from kubernetes_asyncio.client import Configuration


class Connections:
    """A pool of them, with one client certificate. Unlike the client library's, it reads no ~/.netrc."""

    def __init__(self, configuration: "Configuration") -> None:
        from aiohttp import ClientError, ClientSession, TCPConnector

        self.certificate = configuration.cert_file
        self.failures: tuple[type[Exception], ...] = (ClientError, OSError, ValueError)
        """What a request raises if the server cannot be reached."""
        proxy = configuration.proxy or proxy_from_environment(str(configuration.host), os.environ)
        scheme, _, address = (proxy or "").partition("://")
        # Each shell keeps two connections for life, so there is no limit on their number.
        connector: BaseConnector
        if scheme in ("socks5", "socks5h"):
            import aiohttp_socks as socks

            try:
                connector = socks.ProxyConnector.from_url(
                    f"socks5://{address}", rdns=True, limit=0, ssl=_tls(configuration)
                )
            except ValueError:  # Its text may quote a password.
                raise SandboxError("the cluster's proxy should be socks5://HOST:PORT") from None
            self.failures += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError)
            proxy = None
        elif proxy and scheme not in ("http", "https"):
            raise SandboxError("the cluster's proxy should be an http://, https:// or socks5:// URL")
        else:
            connector = TCPConnector(limit=0, ssl=_tls(configuration))
        self.options: dict[str, Any] = {"proxy": proxy, "server_hostname": configuration.tls_server_name}
        """For each request."""
        # A watch's event is one line, and an object may have 1.5 MB.
        self.session = ClientSession(connector=connector, read_bufsize=2 << 20)


def _tls(configuration: "Configuration") -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        if configuration.cert_file:
            context.load_cert_chain(configuration.cert_file, configuration.key_file)
    except OSError as error:
        raise SandboxError(f"cannot load the kubeconfig's certificates: {error}") from None
    # From 3.13 on, Python refuses authorities that lack a key id, which kubectl and older clusters allow.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def proxy_from_environment(server: str, environ: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name, "")

    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exempt = ["localhost", "127.0.0.0/8", "::1", *variable("no_proxy").lower().replace(",", " ").split()]
    if not (proxy := variable(f"{url.scheme}_proxy")) or any(_exempts(each, host, port) for each in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, host: str, port: int) -> bool:
    """An entry is "*", an address, a range or a domain. With a leading dot it means only the subdomains."""
    pattern, only_port = split_port(entry)
    if only_port not in (None, str(port)):
        return False
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
    return pattern in ("*", host) or host.endswith("." + pattern.lstrip("*."))
