"""One client's connection to the proxy: plain HTTP requests, each judged by itself, or a tunnel.

A tunnel is opaque, unless it leads to a host that gets a credential.
"""

import asyncio
import contextlib
import functools
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import h11

from bashward.config.hosts import Address
from bashward.guards.network.credentials import Credentials, Headers
from bashward.guards.network.dial import (
    CONNECT_SECONDS,
    ONLY_HTTP1,
    Dialer,
    NoServer,
    Outbound,
    Refused,
    Unreachable,
)
from bashward.guards.network.messages import NoAnswer, Peer, end_to_end, forward
from bashward.guards.network.reports import Reports
from bashward.guards.network.rules import Destination
from bashward.guards.network.tls import TlsWire
from bashward.guards.network.wire import Use, Wire, join, speaks_first

_IDLE_SECONDS = 60
_LINGER_SECONDS = 2
_URL = re.compile(r"http://(?P<authority>[^/?#]*)(?P<rest>[^#]*)(?:#.*)?", re.IGNORECASE)
_NO_ANSWER = (b"bashward-answer", b"none")
"""See node_proxy.cjs."""
_TLS_HANDSHAKE = b"\x16"
_REQUEST_LINE = re.compile(rb"[A-Z]{3,16} (/|http://)")
_HTTP2_PREFACE = b"PRI * HTTP/2"
_HTTP2_CLIENT = f"the client speaks only HTTP/2, but {ONLY_HTTP1}"
_UNTRUSTING = (
    "the client does not trust the certificate by which the proxy adds network.credentials; "
    "give it the authorities in $SSL_CERT_FILE"
)


@dataclass(frozen=True, slots=True)
class Services:
    """What all of a sandbox's connections share."""

    dialer: Dialer
    credentials: Credentials
    reports: Reports
    context_for: Callable[[str | Address], ssl.SSLContext] | None
    """For answering as a host that gets a credential."""


class Exchange:
    """Its methods raise OSError if the connection must be reset, so that a cut body never looks whole."""

    def __init__(self, wire: Wire, services: Services) -> None:
        self._connection = wire
        self._wire = wire
        """The connection, or the TLS within it."""
        self._client = Peer(h11.SERVER, wire)
        self._services = services
        self._reports = services.reports
        self._head_only = False
        self._silent = False
        """The client expects only the server's own bytes."""

    async def serve(self, to: Destination | None = None) -> None:
        """Until the client leaves. With `to`, it is a client that believes it has connected there."""
        try:
            if to:
                self._silent, self._connection.use = True, Use.REQUEST
                await self._reach(to, None)
            else:
                while (request := await self._next_request()) and await self._serve_request(request):
                    pass
            if self._client.http.their_state is h11.SEND_BODY:
                await self._linger()
        except h11.ProtocolError as error:
            raise ConnectionAbortedError from error

    async def _next_request(self) -> h11.Request | None:
        self._client, self._head_only = Peer(h11.SERVER, self._wire), False
        self._connection.use = Use.BETWEEN_REQUESTS
        try:
            async with asyncio.timeout(_IDLE_SECONDS):
                request = await self._client.receive()
        except h11.RemoteProtocolError:
            await self._reject()
            return None
        if not isinstance(request, h11.Request):
            return None
        self._connection.use = Use.REQUEST
        self._head_only = request.method == b"HEAD"
        return request

    async def _serve_request(self, request: h11.Request) -> bool:
        """Returns whether the connection can carry another."""
        try:
            destination, _, _ = _target(request)
        except ValueError:
            await self._reject()
            return False
        self._silent = request.method == b"CONNECT" and _NO_ANSWER in request.headers
        return await self._reach(destination, request)

    async def _reach(self, destination: Destination, request: h11.Request | None) -> bool:
        tunnel = request is None or request.method == b"CONNECT"
        try:
            link = await self._services.dialer.open(destination, tunnel=tunnel)
            try:
                if not link.inside:
                    self._reports.allowed(destination)
                if request and not tunnel:
                    return await self._pass_plain(request, link)
                await self._tunnel(destination, link, asked=request is not None)
            finally:
                link.wire.close()
        except Refused as refusal:
            self._reports.refused(destination, str(refusal))
            if isinstance(refusal, NoServer):  # a status that clients retry, as they would a closed port
                text = f"{destination} is refused: {refusal}, and no server in the sandbox listens there"
                await self._fail(HTTPStatus.SERVICE_UNAVAILABLE, text)
            else:
                await self._fail(HTTPStatus.FORBIDDEN, f"{destination} is refused: {refusal}")
        except Unreachable as failure:
            self._reports.unreachable(destination, str(failure))
            await self._fail(HTTPStatus.BAD_GATEWAY, f"{destination} cannot be reached: {failure}")
        return False

    async def _pass_plain(self, request: h11.Request, link: Outbound) -> bool:
        destination, authority, path = _target(request)
        headers = end_to_end(request.headers.raw_items(), also={b"host"})
        if not link.inside:
            path, headers = await self._with_credentials(request, destination, 80, private=link.loopback)
        headers = [
            (b"Host", authority.encode()),
            *headers,
            (b"Connection", b"Upgrade" if _upgrades(request) else b"close"),
            *(link.upstream.headers if link.upstream else ()),
        ]

        def vet(status: int, answered: Headers) -> Headers:
            if link.upstream and status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
                raise Unreachable("the host's proxy answered 407")
            return self._vet(request, destination, status, answered)

        target = f"http://{authority}{path}" if link.upstream else path
        onward = h11.Request(method=request.method, target=target, headers=headers)
        return await forward(self._client, Peer(h11.CLIENT, link.wire), onward, vet, paired=False)

    async def _tunnel(self, destination: Destination, link: Outbound, *, asked: bool) -> None:
        if link.upstream:
            await _tunnel_through(link.wire, destination, link.upstream.headers)
        if asked:
            await self._client.receive()
            if not self._silent:
                await self._client.send(
                    h11.Response(status_code=200, headers=[], reason="Connection established")
                )
            self._client.release()
        self._connection.use = Use.STREAM
        gets_credentials = not link.inside and self._services.credentials.entries_for(destination)
        if gets_credentials and await speaks_first(self._wire, link.wire):
            opening = await self._wire.peek()
            if (tls := opening.startswith(_TLS_HANDSHAKE)) or _REQUEST_LINE.match(opening):
                await self._intercept(destination, link, tls=tls)
                return
            if opening.startswith(_HTTP2_PREFACE):
                for entry in gets_credentials:
                    self._reports.credential_withheld(destination, entry.env, _HTTP2_CLIENT)
        await join(self._wire, link.wire)

    async def _intercept(self, destination: Destination, link: Outbound, *, tls: bool) -> None:
        """Pass on the requests in a tunnel one by one, over the one connection that was opened for it."""
        self._silent = False
        if tls:
            await self._answer_tls(destination)
        server = None
        while request := await self._next_request():
            # TLS to the server starts only now, so that a failure can be the answer to this request.
            is_first = server is None
            if server is None:
                server = await self._services.dialer.secure(link.wire, destination.host) if tls else link.wire
            named = dict(request.headers).get(b"host", str(destination).encode())
            target, headers = await self._with_credentials(
                request, destination, 443 if tls else 80, private=tls or link.loopback
            )
            headers = [(b"Host", named), *headers, *([(b"Connection", b"Upgrade")] * _upgrades(request))]
            onward = h11.Request(method=request.method, target=target, headers=headers)
            vet = functools.partial(self._vet, request, destination)
            try:
                again = await forward(self._client, Peer(h11.CLIENT, server), onward, vet, paired=True)
            except NoAnswer as silence:
                raise Unreachable(f"{silence}; {ONLY_HTTP1}" if is_first else str(silence)) from None
            self._connection.use = Use.BETWEEN_REQUESTS
            if not (again and await speaks_first(self._wire, server)):
                break
        with contextlib.suppress(OSError):
            await self._wire.end_sending()

    async def _answer_tls(self, destination: Destination) -> None:
        assert self._services.context_for
        context = self._services.context_for(destination.host)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                self._wire = secured = await TlsWire.open(self._wire, context)
            if secured.is_http2:
                self._reports.unreachable(destination, _HTTP2_CLIENT)
                raise ConnectionAbortedError(_HTTP2_CLIENT)
            # GnuTLS's clients check the certificate after the handshake, and leave without a word.
            if not await secured.peek():
                raise ConnectionResetError
        except ssl.SSLError:
            self._reports.unreachable(destination, _UNTRUSTING)
            raise
        except ConnectionResetError:
            self._reports.suspect(destination, f"it seems that {_UNTRUSTING}")
            raise

    async def _with_credentials(
        self, request: h11.Request, destination: Destination, port: int, *, private: bool
    ) -> tuple[str, Headers]:
        """The target and headers to send, but for Host.

        `port` is what a Host header without one means. `private` is verified TLS, or the loopback.
        """
        obstacle = ""
        if not private:
            obstacle = "the request was not encrypted; use https://"
        elif not _is_addressed_to(request, destination, port):
            obstacle = "the request names another host than the one that it was sent to"
        elif request.method.upper() in (b"TRACE", b"TRACK"):
            obstacle = "the server would send a TRACE request back"
        target = request.target.decode()
        if url := _URL.fullmatch(target):
            target = _path_of(url)
        headers = end_to_end(request.headers.raw_items(), also={b"host"})
        credentials = self._services.credentials
        return await credentials.insert(destination, request.method.decode(), target, headers, obstacle)

    def _vet(self, request: h11.Request, destination: Destination, status: int, answered: Headers) -> Headers:
        credentials = self._services.credentials
        credentials.explain_answer(
            destination, status, request.target, request.headers.raw_items(), self._client.body_start
        )
        return credentials.withdraw(answered)

    async def _reject(self) -> None:
        await self._fail(
            HTTPStatus.BAD_REQUEST, "expected CONNECT host:port, or a request for an http:// URL"
        )

    async def _fail(self, status: HTTPStatus, text: str) -> None:
        if self._silent:
            # Node 20's fetch never settles if its connection is reset before it has sent anything.
            if not self._client.http.trailing_data[0]:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await self._wire.read()
            raise ConnectionAbortedError(text)
        body = f"bashward: {text}\n".encode()
        headers = [
            ("Content-Type", "text/plain"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        await self._client.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
        if not self._head_only:
            await self._client.send(h11.Data(body))
        await self._client.send(h11.EndOfMessage())
        await self._linger()

    async def _linger(self) -> None:
        """Closing over unread bytes resets the connection, and the client would lose our answer."""
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await self._wire.end_sending()
                while await self._wire.read():
                    pass


async def _tunnel_through(
    wire: Wire, destination: Destination, login: tuple[tuple[bytes, bytes], ...]
) -> None:
    """Have the host's proxy, at the end of `wire`, open a tunnel."""
    proxy = Peer(h11.CLIENT, wire)
    headers = [(b"Host", str(destination).encode()), *login]
    await proxy.send(h11.Request(method="CONNECT", target=str(destination), headers=headers))
    await proxy.send(h11.EndOfMessage())
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            while isinstance(answer := await proxy.answer(), h11.InformationalResponse):
                pass
    except TimeoutError:
        raise Unreachable(f"the host's proxy gave no answer within {CONNECT_SECONDS} s") from None
    if answer.status_code >= 300:
        raise Unreachable(f"the host's proxy answered {answer.status_code}")
    proxy.release()


def _target(request: h11.Request) -> tuple[Destination, str, str]:
    """Where a request goes, then its URL's authority and path. The Host header has no say."""
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        return Destination.parse(target), target, ""
    if not (url := _URL.fullmatch(target)):
        raise ValueError(target)
    authority = url["authority"].rpartition("@")[2]
    return Destination.parse(authority, 80), authority, _path_of(url)


def _path_of(url: re.Match[str]) -> str:
    return url["rest"] if url["rest"].startswith("/") else f"/{url['rest']}"


def _is_addressed_to(request: h11.Request, destination: Destination, default_port: int) -> bool:
    """A server that carries many sites picks one by the Host header, or by a whole URL in the first line."""
    try:
        if not request.target.startswith(b"/") and (
            request.method == b"CONNECT" or _target(request)[0] != destination
        ):
            return False
        host = dict(request.headers).get(b"host")
        return host is None or _names(Destination.parse(host.decode("ascii"), default_port), destination)
    except ValueError:
        return False


def _names(named: Destination, destination: Destination) -> bool:
    """A client that connects to the sandbox's localhost by itself may spell that in any way."""
    spellings = {str(named.host), str(destination.host)}
    same_host = len(spellings) == 1 or spellings <= {"localhost", "127.0.0.1", "::1"}
    return same_host and named.port == destination.port


def _upgrades(request: h11.Request) -> bool:
    return any(name == b"upgrade" for name, _ in request.headers)
