"""One HTTP request and its answer, passed on. h11 writes each head anew: a server reads what was judged."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterable
from http import HTTPStatus

import h11

from bashward.guards.network.credentials import Headers
from bashward.guards.network.dial import Unreachable
from bashward.guards.network.wire import Wire, beside, copy, join

_MOST_HEAD_BYTES = 1 << 16
_KEPT_BODY_BYTES = 1 << 12
_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
    b"proxy-authenticate",
}
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,15})[ \t]*(?:;[^\n]*)?\r?\n")
_FRAMING = {b"content-length", b"transfer-encoding"}


class NoAnswer(Unreachable):
    """The server closed the connection, or spoke something other than HTTP/1."""


class Peer:
    """One side's wire, and the state of a single request on it."""

    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], wire: Wire) -> None:
        self.http = h11.Connection(role, max_incomplete_event_size=_MOST_HEAD_BYTES)
        self.wire = wire
        self.body_start = b""

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            in_body = self.http.their_state is h11.SEND_BODY
            self.http.receive_data(await (self.wire.read() if in_body else self.wire.read(_MOST_HEAD_BYTES)))
        if isinstance(event, h11.Data):
            self.body_start += event.data[: _KEPT_BODY_BYTES - len(self.body_start)]
        return event

    async def answer(self) -> h11.Response | h11.InformationalResponse:
        try:
            event = await self.receive()
        except (OSError, h11.RemoteProtocolError):
            event = None
        if not isinstance(event, h11.Response | h11.InformationalResponse):
            raise NoAnswer("no HTTP answer came")
        return event

    async def send(self, event: h11.Event) -> None:
        await self.wire.write(self.http.send(event) or b"")

    def release(self) -> Wire:
        """Stop reading HTTP: the wire, with all that was read beyond the last event. Once only."""
        self.wire.unread(self.http.trailing_data[0])
        return self.wire


def end_to_end(headers: Iterable[tuple[bytes, bytes]], also: Iterable[bytes] = ()) -> Headers:
    headers = list(headers)
    dropped = {*_HOP_BY_HOP, *also}
    for name, value in headers:
        if name.lower() == b"connection":
            dropped |= {word.strip() for word in value.lower().split(b",")} - _FRAMING - {b"upgrade"}
        # With both, two readers could disagree on where the message ends.
        elif name.lower() == b"transfer-encoding":
            dropped.add(b"content-length")
    return [(name, value) for name, value in headers if name.lower() not in dropped]


async def forward(
    client: Peer, server: Peer, request: h11.Request, vet: Callable[[int, Headers], Headers], *, paired: bool
) -> bool:
    """Send `request` with the client's body, and pass the answer back. Returns whether another may follow.

    `vet` sees each answer's status and headers, and gives those for the client. If the two connections are
    `paired`, the client's ends when the server's does.
    """
    await server.send(request)
    # A server may answer before it has read the body, or ask for it with "100 Continue".
    async with beside(_download(client, server, request, vet, paired)) as download:
        async with beside(_upload(client, server, download.cancel)):
            await asyncio.wait([download])
        if download.cancelled():
            raise ConnectionAbortedError
        switch = download.result()
    if switch:
        await client.send(switch)
        await join(client.release(), server.release())
        return False
    client.release()
    return client.http.their_state is h11.DONE and (not paired or server.http.our_state is h11.DONE)


async def _download(
    client: Peer, server: Peer, request: h11.Request, vet: Callable[[int, Headers], Headers], paired: bool
) -> h11.InformationalResponse | None:
    """Returns the answer that switches protocols, unsent, if that is what came."""
    while isinstance(answer := await server.answer(), h11.InformationalResponse):
        status, headers = answer.status_code, vet(answer.status_code, answer.headers.raw_items())
        interim = h11.InformationalResponse(status_code=status, reason=answer.reason, headers=headers)
        if status == HTTPStatus.SWITCHING_PROTOCOLS:
            return interim
        if client.http.their_http_version != b"1.0":
            await client.send(interim)
    headers = vet(answer.status_code, end_to_end(answer.headers.raw_items()))
    framing = dict(answer.headers)
    bodiless = request.method == b"HEAD" or answer.status_code in (204, 304)
    ends_at_close = not (bodiless or _FRAMING & framing.keys())
    if paired and (ends_at_close or server.http.our_state is h11.MUST_CLOSE):
        headers.append((b"Connection", b"close"))
    await client.send(h11.Response(status_code=answer.status_code, reason=answer.reason, headers=headers))
    # h11 copies each byte several times, so it passes on only a body whose framing has to change.
    chunked = b"transfer-encoding" in framing
    if bodiless or ends_at_close or (chunked and client.http.their_http_version == b"1.0"):
        while isinstance(event := await server.receive(), h11.Data):
            await client.send(event)
        await client.send(h11.EndOfMessage())
        server.release()
    elif chunked:
        await _copy_chunks(server.release(), client.wire)
    else:
        await _copy_exactly(server.release(), client.wire, int(framing[b"content-length"]))
    return None


async def _copy_exactly(source: Wire, sink: Wire, size: int) -> None:
    if await copy(source, sink, size) < size:
        raise ConnectionResetError("the answer was cut short")


async def _copy_chunks(source: Wire, sink: Wire) -> None:
    """A chunked body as it is. Only its sizes are read, to know where it ends."""
    held, in_trailer = b"", False
    while len(held) <= _MOST_HEAD_BYTES and (more := await source.read()):
        data, at = held + more, 0
        while end := data.find(b"\n", at) + 1:
            line, at = data[at:end], end
            if in_trailer and not line.strip():
                source.unread(data[at:])
                await sink.write(data[:at])
                return
            if not in_trailer:
                if not (size := _CHUNK_SIZE.fullmatch(line)):
                    raise ConnectionResetError("the answer's chunks are malformed")
                in_trailer = not int(size[1], 16)
                at += 0 if in_trailer else int(size[1], 16) + len(b"\r\n")
        held = data[at:]
        await sink.write(data[:at])
        await _copy_exactly(source, sink, max(at - len(data), 0))
    raise ConnectionResetError("the answer was cut short")


async def _upload(client: Peer, server: Peer, give_up: Callable[[], object]) -> None:
    """Send the body on. Then pass on the client's close, or a silent server's connection would never end."""
    try:
        while True:
            event = await client.receive()
            try:
                await server.send(event if isinstance(event, h11.Data) else h11.EndOfMessage())
            except OSError:
                return  # A server that stopped reading may still have an answer on its way.
            if not isinstance(event, h11.Data):
                break
        waits = client.http.their_state in (h11.DONE, h11.MUST_CLOSE) and not client.http.trailing_data[0]
        if waits and not await client.wire.peek():
            with contextlib.suppress(OSError):
                await server.wire.end_sending()
    except (OSError, h11.ProtocolError):
        give_up()
