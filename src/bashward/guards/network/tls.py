"""TLS over any wire, so also inside a tunnel that is itself TLS."""

import contextlib
import ssl
from typing import Self

from bashward.guards.network.wire import DOWNLOAD_CHUNK, Wire

_RECORD_BYTES = 1 << 14


class TlsWire(Wire):
    def __init__(self, lower: Wire, context: ssl.SSLContext, server_name: str | None) -> None:
        super().__init__()
        self._lower = lower
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)

    @classmethod
    async def open(cls, lower: Wire, context: ssl.SSLContext, server_name: str | None = None) -> Self:
        """Shake hands as the client of `server_name`, or without one as the server."""
        wire = cls(lower, context, server_name)
        while True:
            try:
                wire._tls.do_handshake()
            except ssl.SSLWantReadError:
                await wire._flush()
                if not await wire._fill():
                    raise ConnectionResetError("the connection ended during the TLS handshake") from None
            except ssl.SSLError:
                with contextlib.suppress(OSError):
                    await wire._flush()  # the alert that says why
                raise
            else:
                await wire._flush()
                return wire

    @property
    def is_http2(self) -> bool:
        return self._tls.selected_alpn_protocol() == "h2"

    async def _read(self, most: int) -> bytes:
        # Contexts forbid renegotiation, so whatever reading has to send can wait for the next write.
        records: list[bytes] = []
        while True:
            try:
                while record := self._tls.read(_RECORD_BYTES):
                    records.append(record)
            except ssl.SSLZeroReturnError:
                pass
            except ssl.SSLWantReadError:
                if not records and await self._fill():
                    continue
            return b"".join(records)

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._tls.write(rest) :]
        await self._flush()

    async def end_sending(self) -> None:
        # `unwrap` goes on to read, and would fail on data that is still to be delivered.
        held = self._incoming.read()
        with contextlib.suppress(ssl.SSLError):
            self._tls.unwrap()
        self._incoming.write(held)
        await self._flush()
        await self._lower.end_sending()

    def close(self, *, reset: bool = False) -> None:
        self._lower.close(reset=reset)

    async def _fill(self) -> bool:
        data = await self._lower.read(DOWNLOAD_CHUNK - _RECORD_BYTES)
        self._incoming.write(data)
        return bool(data)

    async def _flush(self) -> None:
        if data := self._outgoing.read():
            await self._lower.write(data)


def new_context(*, server: bool) -> ssl.SSLContext:
    """A client's verifies. Not `create_default_context`, whose strictness differs between Pythons."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.options |= ssl.OP_NO_RENEGOTIATION
    # As a server we choose HTTP/2 only for a client that offers nothing else, in order to say what is wrong.
    context.set_alpn_protocols(["http/1.1", "h2"] if server else ["http/1.1"])
    return context
