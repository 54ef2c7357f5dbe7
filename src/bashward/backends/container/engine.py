"""A client for the part of the Docker Engine API that we use, which Podman serves too.

Each request has a connection of its own: they are few and local, and an exec session keeps its own anyway.
"""

import asyncio
import contextlib
import io
import json
import math
import os
import ssl
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, MutableMapping, Sequence
from typing import Any
from urllib.parse import urlencode

import h11

from bashward.backends.container.address import Address
from bashward.errors import SandboxError
from bashward.host import fork
from bashward.host.child import make_room_for_descriptors
from bashward.sandbox.exec import ExecStream, Receiver

_OLDEST_API = (1, 40)
_NEWEST_API = (1, 44)
_HELLO_SECONDS = 20
_REQUEST_SECONDS = 120
_MAX_REPLY = 64 << 20
_READ = 1 << 18
_FRAME_HEADER = 8
_STDOUT = 1
_AT_ONCE = max(8, 2 * (os.cpu_count() or 1))
_turns: MutableMapping[asyncio.AbstractEventLoop, MutableMapping[Address, asyncio.Semaphore]] = (
    weakref.WeakKeyDictionary()
)
_LISTING_PAUSES = (0.05, 0.2, 0.5, 1)
_DESCRIPTION_SECONDS = 60
_descriptions: dict[tuple[Address, str], tuple[float, Any]] = {}


class EngineError(SandboxError):
    """The engine answered, with a refusal."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)  # as pickle needs them, to pass it from a worker to its trainer
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return f"the container engine says: {self.message}"


class Engine:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.name = ""
        """Such as "Podman 4.3.1". Known after `hello`."""
        self._prefix = ""

    @property
    def is_podman(self) -> bool:
        return self.name.startswith("Podman")

    async def hello(self) -> None:
        """Agree on a version: new engines refuse old ones, and old engines new ones."""
        self._prefix = ""
        try:
            about = await self.describe_itself("/version", _HELLO_SECONDS)
            offered, oldest = (
                tuple(map(int, text.split(".")))
                for text in (about["ApiVersion"], about.get("MinAPIVersion", "1.0"))
            )
            podman = any("Podman" in part["Name"] for part in about.get("Components") or ())
            self.name = f"{'Podman' if podman else 'Docker'} {about['Version']}"
        except EngineError as error:
            raise (self._stranger() if error.status == 404 else error) from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise self._stranger() from None
        if offered < _OLDEST_API:
            raise SandboxError(f"{self.name} is too old: Docker 19.03 or Podman 4 is needed")
        self._prefix = "/v" + ".".join(map(str, max(oldest, min(offered, _NEWEST_API))))

    async def describe_itself(self, path: str, seconds: float = _REQUEST_SECONDS) -> Any:
        """/version or /info. Remembered for a minute, since Podman runs several programs for each."""
        async with self.turns:
            asked_at, reply = _descriptions.get(key := (self.address, path), (-math.inf, None))
            if time.monotonic() > asked_at + _DESCRIPTION_SECONDS:
                reply = await self.request("GET", path, seconds=seconds)
                _descriptions[key] = time.monotonic(), reply
            return reply

    @property
    def turns(self) -> asyncio.Semaphore:
        """For costly requests. Of hundreds at once, each would take as long as all, and pass its deadline."""
        of_loop = _turns.setdefault(asyncio.get_running_loop(), weakref.WeakValueDictionary())
        return of_loop.setdefault(self.address, asyncio.Semaphore(_AT_ONCE))

    async def request(
        self, method: str, path: str, body: object = None, *, seconds: float = _REQUEST_SECONDS, **query: str
    ) -> Any:
        """The reply's JSON, or None if it is empty."""
        async with self._deadline(seconds), self._exchange(method, path, query, body) as exchange:
            return self._decode(await exchange.read_all())

    async def list_all(self, kind: str, **query: str) -> Any:
        """All "images" or "containers". Podman fails if another client removes one meanwhile."""
        for pause in _LISTING_PAUSES:
            with contextlib.suppress(EngineError):
                return await self.request("GET", f"/{kind}/json", None, seconds=_REQUEST_SECONDS, **query)
            await asyncio.sleep(pause)
        return await self.request("GET", f"/{kind}/json", None, seconds=_REQUEST_SECONDS, **query)

    async def download(self, path: str, file: str) -> bytes:
        """A reply that is not JSON, about a `file` in a container."""
        async with (
            self._deadline(_REQUEST_SECONDS),
            self._exchange("GET", path, {"path": file}, None) as reply,
        ):
            return await reply.read_all()

    async def events(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: object = None,
        **query: str,
    ) -> AsyncGenerator[Any]:
        """A reply that comes as JSON Lines, for as long as it takes."""
        async with self._exchange(method, path, query, body, headers=headers) as exchange:
            pending = b""
            while chunk := await exchange.read():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in filter(bytes.strip, lines):
                    yield self._decode(line)
            if pending.strip():
                yield self._decode(pending)

    async def exec(
        self, container: str, argv: Sequence[str], receiver: Receiver, user: str = ""
    ) -> ExecStream:
        attached = dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True)
        made = await self.request(
            "POST", f"/containers/{container}/exec", {"Cmd": list(argv), "User": user, **attached}
        )
        path, body = f"/exec/{made['Id']}/start", {"Detach": False, "Tty": False}
        async with (
            self._deadline(_REQUEST_SECONDS),
            self._exchange("POST", path, {}, body, upgrade=True) as exchange,
        ):
            return _AttachedStream(*exchange.take_over(), receiver)

    @contextlib.asynccontextmanager
    async def _deadline(self, seconds: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise SandboxError(
                f"the container engine at {self.address} did not answer within {seconds:g} s"
            ) from None

    @contextlib.asynccontextmanager
    async def _exchange(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: object,
        *,
        upgrade: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator["_Exchange"]:
        target = self._prefix + path + (f"?{urlencode(query)}" if query else "")
        reader, writer = await self._connect()
        fork.private(writer.get_extra_info("socket").fileno)
        exchange = _Exchange(reader, writer)
        try:
            status = await exchange.ask(method, target, body, upgrade, headers or {})
            if status >= 400:
                raise EngineError(status, _message(await exchange.read_all()) or f"HTTP status {status}")
            yield exchange
        except (OSError, EOFError):
            raise SandboxError(f"the container engine at {self.address} closed the connection") from None
        except h11.RemoteProtocolError:
            raise self._stranger() from None
        finally:
            exchange.close()

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        address = self.address
        try:
            # The usual limit of 1,024 open files would stop a process at some 300 shells.
            with open(os.devnull, "rb") as lowest_free:
                make_room_for_descriptors(lowest_free.fileno())
            if address.port is None:
                return await asyncio.open_unix_connection(address.host)
            context = None
            if folder := address.certificates:
                context = ssl.create_default_context(cafile=folder / "ca.pem")
                # From 3.13 on, Python refuses an authority without keyUsage, as Docker's own guide makes it.
                context.verify_flags &= ~ssl.VERIFY_X509_STRICT
                context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
            return await asyncio.open_connection(address.host, address.port, ssl=context)
        except PermissionError:
            raise SandboxError(
                f"no permission to use the container engine at {address}. Join the group that owns its "
                "socket, or use a rootless engine"
            ) from None
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            files = f", and are the certificates in {address.certificates}" if address.certificates else ""
            raise SandboxError(
                f"cannot reach the container engine at {address}: {cause}. Is it running{files}?"
            ) from None

    def _decode(self, data: bytes) -> Any:
        try:
            return json.loads(data) if data.strip() else None
        except (ValueError, RecursionError):
            raise self._stranger() from None

    def _stranger(self) -> SandboxError:
        return SandboxError(f"what answers at {self.address} does not speak the Docker Engine API")


async def remove_container(engine: Engine, name: str) -> None:
    path = f"/containers/{name}"
    # Podman's forced removal asks nicely first, and waits.
    with contextlib.suppress(EngineError):
        async with engine.turns:
            await engine.request("POST", f"{path}/kill")
    # The engine is by now removing it too, and refuses to do that twice at once.
    for pause in (0.05, 0.1, 0.2, 0.5, 1, 2, 4, None):
        try:
            await engine.request("DELETE", path, force="true", v="true")
            return
        except EngineError as error:
            if error.status == 404:
                return
            if pause is None:
                raise
            await asyncio.sleep(pause)


def _message(body: bytes) -> str:
    text = body.decode(errors="replace")
    with contextlib.suppress(ValueError, LookupError, TypeError):
        text = str(json.loads(text)["message"])
    return " ".join(text.split())[:600]


class _Exchange:
    """One request and its reply."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.CLIENT)
        self._owned = True

    async def ask(
        self, method: str, target: str, body: object, upgrade: bool, more: Mapping[str, str]
    ) -> int:
        """`body` is a tar file, or else is sent as JSON."""
        kind, source = "application/x-tar", body
        if not isinstance(source, io.BufferedIOBase):
            kind, source = "application/json", io.BytesIO(b"" if body is None else json.dumps(body).encode())
        headers = {
            "Host": "localhost",
            "Content-Type": kind,
            "Content-Length": str(source.seek(0, os.SEEK_END)),
        }
        headers |= {"Connection": "Upgrade", "Upgrade": "tcp"} if upgrade else {"Connection": "close"}
        source.seek(0)
        unsent = self._http.send(
            h11.Request(method=method, target=target, headers=[*headers.items(), *more.items()])
        )
        while piece := source.read(_READ):
            self._writer.write(unsent + (self._http.send(h11.Data(piece)) or b""))
            unsent = b""
            await self._writer.drain()
        self._writer.write(unsent + (self._http.send(h11.EndOfMessage()) or b""))
        reply = await self._next()
        assert isinstance(reply, h11.Response | h11.InformationalResponse)
        return reply.status_code

    async def read(self) -> bytes:
        """The next piece of the body; empty at its end."""
        event = await self._next()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def read_all(self) -> bytes:
        body = bytearray()
        while len(body) < _MAX_REPLY and (chunk := await self.read()):
            body += chunk
        return bytes(body)

    def take_over(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, bytes]:
        """The connection, and what was read of it beyond the reply's head."""
        self._owned = False
        return self._reader, self._writer, self._http.trailing_data[0]

    def close(self) -> None:
        if self._owned:
            self._writer.transport.abort()

    async def _next(self) -> object:
        while True:
            try:
                event = self._http.next_event()
            except h11.RemoteProtocolError:
                if self._reader.at_eof():
                    raise EOFError from None
                raise
            if event is not h11.NEED_DATA:
                return event
            self._http.receive_data(await self._reader.read(_READ))


class StreamSplitter:
    """Parts the frames in which an engine sends stdout and stderr: a stream's number, a length, the bytes."""

    def __init__(self) -> None:
        self._header = b""
        self._stream = self._left = 0

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        at = 0
        while at < len(data):
            piece = data[at : at + (self._left or _FRAME_HEADER - len(self._header))]
            at += len(piece)
            if self._left:
                self._left -= len(piece)
                yield self._stream, piece
            else:
                self._header += piece
                if len(self._header) == _FRAME_HEADER:
                    self._stream, self._left = self._header[0], int.from_bytes(self._header[4:])
                    self._header = b""


class _AttachedStream:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, first: bytes, receiver: Receiver
    ) -> None:
        self._writer = writer
        self._pump = asyncio.create_task(self._deliver(reader, first, receiver))

    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    def close(self) -> None:
        self._writer.transport.abort()
        self._pump.cancel()

    async def _deliver(self, reader: asyncio.StreamReader, data: bytes, receiver: Receiver) -> None:
        splitter = StreamSplitter()
        try:
            with contextlib.suppress(OSError):
                while data := data or await reader.read(_READ):
                    for stream, piece in splitter.feed(data):
                        (receiver.output if stream == _STDOUT else receiver.stderr)(piece)
                    data = b""
        finally:
            self._writer.transport.abort()
            receiver.ended()
