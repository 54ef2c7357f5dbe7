"""One client's connection to the proxy: plain HTTP requests, one after another, or a tunnel.

Each plain request is judged by itself and written out anew by h11, so that what the server reads is
what was judged.
"""

import asyncio
import contextlib
import re
import socket
import struct
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from http import HTTPStatus
from typing import Any

import h11

from bashward.egress.dial import CONNECT_SECONDS, Dialer, Outbound, Refused, Unreachable
from bashward.egress.rules import Destination

Outcome = Callable[[Destination, Refused | Unreachable | None], None]

_CHUNK = 1 << 16
_MOST_HEAD_BYTES = 1 << 16
_IDLE_SECONDS = 60
_LINGER_SECONDS = 2
_URL = re.compile(r"http://(?P<authority>[^/?#]*)(?P<rest>[^#]*)(?:#.*)?", re.IGNORECASE)
_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
    b"proxy-authenticate",
}
_NO_ANSWER = (b"bashward-answer", b"none")
"""See node_proxy.cjs."""
_FRAMING = {b"content-length", b"transfer-encoding"}


class _Peer:
    """One side's streams, and the state of HTTP on them."""

    def __init__(
        self,
        role: type[h11.CLIENT] | type[h11.SERVER],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.http = h11.Connection(role, max_incomplete_event_size=_MOST_HEAD_BYTES)
        self.reader = reader
        self.writer = writer

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_CHUNK))
        return event

    async def send(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()

    async def pass_body(self, other: "_Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())

    async def pass_stream(self, other: "_Peer") -> None:
        other.writer.write(self.http.trailing_data[0])
        while data := await self.reader.read(_CHUNK):
            other.writer.write(data)
            await other.writer.drain()
        other.end_sending()

    def end_sending(self) -> None:
        if self.writer.can_write_eof():
            self.writer.write_eof()
        else:
            self.writer.close()


class Exchange:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, dialer: Dialer, outcome: Outcome
    ) -> None:
        self._client = _Peer(h11.SERVER, reader, writer)
        self._dialer = dialer
        self._outcome = outcome
        self._head_only = False
        self._silent = False

    async def serve(self) -> None:
        """Until the client leaves. A connection that breaks is reset, so that a cut body is never whole."""
        writer = self._client.writer
        try:
            with contextlib.suppress(OSError, h11.ProtocolError):
                while await self._serve_request():
                    self._client.http.start_next_cycle()
                writer.close()
                await writer.wait_closed()
        finally:
            _reset(writer)

    async def _serve_request(self) -> bool:
        """Returns whether the connection can carry another."""
        self._head_only = False
        try:
            async with asyncio.timeout(_IDLE_SECONDS):
                request = await self._client.receive()
            if not isinstance(request, h11.Request):
                return False
            self._head_only = request.method == b"HEAD"
            destination, authority, path = _target(request)
        except (h11.RemoteProtocolError, ValueError):
            await self._fail(
                HTTPStatus.BAD_REQUEST, "expected CONNECT host:port, or a request for an http:// URL"
            )
            return False
        tunnel = request.method == b"CONNECT"
        self._silent = tunnel and _NO_ANSWER in request.headers
        try:
            link = await self._dialer.open(destination, tunnel=tunnel)
            try:
                self._outcome(destination, None)
                if tunnel:
                    await self._tunnel(destination, link)
                else:
                    await self._forward(request, authority, path, link)
            finally:
                link.writer.transport.abort()
        except Refused as refusal:
            self._outcome(destination, refusal)
            await self._fail(HTTPStatus.FORBIDDEN, f"{destination} is refused: {refusal}")
        except Unreachable as failure:
            self._outcome(destination, failure)
            await self._fail(HTTPStatus.BAD_GATEWAY, f"{destination} cannot be reached: {failure}")
        return self._client.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}

    async def _tunnel(self, destination: Destination, link: Outbound) -> None:
        server = _Peer(h11.CLIENT, link.reader, link.writer)
        await self._client.receive()
        if link.upstream:
            headers = [(b"Host", str(destination).encode()), *link.upstream.headers]
            await server.send(h11.Request(method="CONNECT", target=str(destination), headers=headers))
            await server.send(h11.EndOfMessage())
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    while isinstance(answer := await _answer(server), h11.InformationalResponse):
                        pass
            except TimeoutError:
                raise Unreachable(f"the host's proxy gave no answer within {CONNECT_SECONDS} s") from None
            if answer.status_code >= 300:
                raise Unreachable(f"the host's proxy answered {answer.status_code}")
        if not self._silent:
            await self._client.send(
                h11.Response(status_code=200, headers=[], reason="Connection established")
            )
        await self._splice(server)

    async def _splice(self, server: _Peer) -> None:
        client = self._client
        async with _beside(client.pass_stream(server)) as up, _beside(server.pass_stream(client)) as down:
            done, _ = await asyncio.wait([up, down], return_when=asyncio.FIRST_EXCEPTION)
            for task in done:
                task.result()
        if not server.writer.is_closing():  # in Python 3.11.2, a TLS stream breaks if it is closed twice
            server.writer.close()
        await server.writer.wait_closed()

    async def _forward(self, request: h11.Request, authority: str, path: str, link: Outbound) -> None:
        server = _Peer(h11.CLIENT, link.reader, link.writer)
        upgrade = any(name == b"upgrade" for name, _ in request.headers)
        headers = [
            (b"Host", authority.encode()),
            *_end_to_end(request.headers.raw_items(), also={b"host"}),
            (b"Connection", b"Upgrade" if upgrade else b"close"),
            *(link.upstream.headers if link.upstream else ()),
        ]
        target = f"http://{authority}{path}" if link.upstream else path
        await server.send(h11.Request(method=request.method, target=target, headers=headers))
        # A server may answer before it has read the body, or ask for it with "100 Continue".
        async with _beside(self._upload(server)):
            while isinstance(answer := await _answer(server), h11.InformationalResponse):
                if answer.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                    break
                if request.http_version != b"1.0":
                    await self._client.send(answer)
            if isinstance(answer, h11.Response):
                if link.upstream and answer.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
                    raise Unreachable("the host's proxy answered 407")
                headers = _end_to_end(answer.headers.raw_items())
                await self._client.send(
                    h11.Response(status_code=answer.status_code, reason=answer.reason, headers=headers)
                )
                await server.pass_body(self._client)
        if isinstance(answer, h11.InformationalResponse):
            await self._client.send(answer)
            await self._splice(server)
        elif self._client.http.their_state is h11.SEND_BODY:
            await self._linger()

    async def _upload(self, server: _Peer) -> None:
        """Pass the body on, and then the client's leaving, or a silent server would be held for ever."""
        client = self._client
        try:
            await client.pass_body(server)
            if client.http.their_state not in (h11.DONE, h11.MUST_CLOSE) or client.http.trailing_data[0]:
                return
            if data := await client.reader.read(_CHUNK):
                client.http.receive_data(data)
            else:
                server.end_sending()
        except (OSError, h11.ProtocolError):
            # A server that stopped reading may still have an answer on its way.
            if not server.writer.is_closing():
                server.reader.set_exception(ConnectionAbortedError())

    async def _fail(self, status: HTTPStatus, text: str) -> None:
        if self._silent:
            # Node 20's fetch never settles if its connection is reset before it has sent anything.
            if not self._client.http.trailing_data[0]:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await self._client.reader.read(_CHUNK)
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
        self._client.writer.write_eof()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._client.reader.read(_CHUNK):
                    pass


def _target(request: h11.Request) -> tuple[Destination, str, str]:
    """Where a request goes, then its URL's authority and path. The Host header has no say."""
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        return Destination.parse(target), target, ""
    if not (url := _URL.fullmatch(target)):
        raise ValueError(target)
    authority = url["authority"].rpartition("@")[2]
    path = url["rest"] if url["rest"].startswith("/") else f"/{url['rest']}"
    return Destination.parse(authority, 80), authority, path


def _end_to_end(headers: list[tuple[bytes, bytes]], also: Iterable[bytes] = ()) -> list[tuple[bytes, bytes]]:
    dropped = {*_HOP_BY_HOP, *also}
    for name, value in headers:
        if name.lower() == b"connection":
            dropped |= {word.strip() for word in value.lower().split(b",")} - _FRAMING - {b"upgrade"}
        # With both, two readers could disagree on where the message ends.
        elif name.lower() == b"transfer-encoding":
            dropped.add(b"content-length")
    return [(name, value) for name, value in headers if name.lower() not in dropped]


async def _answer(server: _Peer) -> h11.Response | h11.InformationalResponse:
    try:
        event = await server.receive()
    except ConnectionAbortedError:
        raise
    except (OSError, h11.RemoteProtocolError):
        event = None
    if not isinstance(event, h11.Response | h11.InformationalResponse):
        raise Unreachable("no HTTP answer came")
    return event


@contextlib.asynccontextmanager
async def _beside(work: Coroutine[Any, Any, None]) -> AsyncIterator[asyncio.Task[None]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _reset(writer: asyncio.StreamWriter) -> None:
    if not writer.is_closing():
        with contextlib.suppress(OSError):
            writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
    writer.transport.abort()
