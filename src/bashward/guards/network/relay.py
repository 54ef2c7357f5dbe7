"""The host's end of the relay, which carries any number of connections over one exec stream.

A frame is a letter, a channel's number, a length and that many bytes. The host numbers its channels evenly.

    L, C  to the relay: listen on, or connect to, "address port". Answered by K, or by R with the reason.
    A     from the relay: a new channel, accepted by the listener whose number follows.
    D, E  data, and the end of it.
    W     room for that many more bytes of data. Nothing is sent on a channel without room.
    X, R  close after delivering all data; reset.
    P     from the host, with random bytes that the relay sends back: it has read this far.
    H     from the relay: it runs.

Commands can tamper with the relay, so it is trusted with nothing: all that the host holds for it is bounded.
"""

import asyncio
import itertools
import os
import struct
import time
from collections import deque

from bashward.config.hosts import Address
from bashward.guards.network.wire import CHUNK, Wire
from bashward.sandbox.exec import ExecStream

_HEADER = struct.Struct("!cII")
_WINDOW = 1 << 20
_MOST_CHANNELS = 1024
_MOST_UNREAD = 8 << 20
_PING_BYTES = 1 << 20
_MOST_COMPLAINT = 500


class _Channel(Wire):
    def __init__(self, relay: "Relay", number: int) -> None:
        super().__init__()
        self._relay, self.number = relay, number
        self._received: deque[bytes] = deque()
        self._room = 0
        """How much the host may still send."""
        self._granted = 0
        """How much the relay may still send."""
        self._to_grant = _WINDOW
        self._ended = False
        self._error: OSError | None = None
        self._opened = False
        self._changed = asyncio.Event()
        self.accepted: deque[_Channel] | None = None
        """For a listener."""

    def deliver(self, kind: bytes, data: bytes) -> bool:
        """Returns whether the relay had the right to send it."""
        if kind == b"D" and 0 < len(data) <= self._granted:
            self._granted -= len(data)
            self._received.append(data)
        elif kind == b"W" and len(data) == 4:
            self._room += int.from_bytes(data)
        elif kind == b"K":
            self._opened = True
        elif kind == b"E":
            self._ended = True
        elif kind == b"R":
            self._error = ConnectionResetError(data[:_MOST_COMPLAINT].decode(errors="replace").lower())
        else:
            return False
        self.active_at = time.monotonic()
        self.wake()
        return True

    def wake(self) -> None:
        self._changed.set()

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._changed.clear()
        await self._changed.wait()

    async def opened(self) -> None:
        while not self._opened:
            await self._wait()

    async def accept(self) -> Wire:
        while not self.accepted:
            self._changed.clear()
            await self._changed.wait()
        return self.accepted.popleft()

    async def _read(self, most: int) -> bytes:
        if self._to_grant >= _WINDOW // 4:
            self._relay.send(b"W", self.number, self._to_grant.to_bytes(4))
            self._granted, self._to_grant = self._granted + self._to_grant, 0
        while not (self._received or self._ended):
            await self._wait()
        data = self._received.popleft() if self._received else b""
        self._to_grant += len(data)
        return data

    async def write(self, data: bytes) -> None:
        while data:
            while self._error or not self._room or self._relay.congested:
                await self._wait()
            size = min(len(data), self._room, CHUNK)
            self._relay.send(b"D", self.number, data[:size])
            self._room, data, self.active_at = self._room - size, data[size:], time.monotonic()

    async def end_sending(self) -> None:
        self._relay.send(b"E", self.number)

    def close(self, *, reset: bool = False) -> None:
        while self.accepted:
            self.accepted.pop().close(reset=True)
        if self._relay.channels.pop(self.number, None):
            self._relay.send(b"R" if reset else b"X", self.number)

    @property
    def peer_ended(self) -> bool:
        return self._ended or self._error is not None


class Relay:
    """An `Inside`, and the `Receiver` of the exec stream that the relay runs on."""

    def __init__(self) -> None:
        self.stream: ExecStream | None = None
        self.channels: dict[int, _Channel] = {}
        self.running = False
        self.start_ended = asyncio.Event()
        """Set once it runs, or has failed to."""
        self.complaint = b""
        self._numbers = itertools.count(2, 2)
        self._buffer = bytearray()
        self._sent = self._pinged = self._confirmed = 0
        self._pings: dict[bytes, int] = {}

    @property
    def congested(self) -> bool:
        """An exec stream queues without bound, so writers wait until the relay proves that it reads."""
        return self._sent - self._confirmed > _MOST_UNREAD

    async def listen(self, address: Address, port: int) -> _Channel:
        return await self._open(b"L", address, port)

    async def connect(self, address: Address, port: int) -> _Channel:
        return await self._open(b"C", address, port)

    async def close(self) -> None:
        self.ended()

    def send(self, kind: bytes, number: int, data: bytes = b"") -> None:
        if not (self.running and self.stream):
            return
        self.stream.write(_HEADER.pack(kind, number, len(data)) + data)
        self._sent += _HEADER.size + len(data)
        if self._sent - self._confirmed > 2 * _MOST_UNREAD:
            self.ended()
        elif self._sent - self._pinged > _PING_BYTES:
            self._pings[proof := os.urandom(8)] = self._pinged = self._sent
            self.send(b"P", 0, proof)

    def output(self, data: bytes) -> None:
        if self.start_ended.is_set() and not self.running:
            return
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            kind, number, size = _HEADER.unpack_from(self._buffer)
            end = _HEADER.size + size
            if size <= CHUNK and len(self._buffer) < end:
                return
            payload = bytes(self._buffer[_HEADER.size : end])
            if size > CHUNK or not self._handle(kind, number, payload):
                self.stderr(b"" if self.running else bytes(self._buffer))
                self.ended()
                return
            del self._buffer[:end]

    def stderr(self, data: bytes) -> None:
        self.complaint = (self.complaint + data)[:_MOST_COMPLAINT]

    def ended(self) -> None:
        self.running = False
        self.start_ended.set()
        if stream := self.stream:
            self.stream = None
            stream.close()
        for channel in self.channels.values():
            channel.deliver(b"R", b"the relay in the sandbox has ended")

    def _handle(self, kind: bytes, number: int, data: bytes) -> bool:
        if kind == b"H" and not self.start_ended.is_set():
            self.running = True
            self.start_ended.set()
        elif kind == b"P" and data in self._pings:
            self._confirmed = max(self._confirmed, self._pings.pop(data))
            for each in self.channels.values():
                each.wake()
        elif kind == b"A":
            if number % 2 == 0 or number in self.channels or len(self.channels) >= _MOST_CHANNELS:
                return False
            listener = self.channels.get(int.from_bytes(data))
            if listener is None or listener.accepted is None:
                self.send(b"R", number)
            else:
                listener.accepted.append(self.channels.setdefault(number, _Channel(self, number)))
                listener.wake()
        elif channel := self.channels.get(number):  # otherwise it crossed with our closing
            return channel.deliver(kind, data)
        return self.running

    async def _open(self, kind: bytes, address: Address, port: int) -> _Channel:
        if not self.running:
            raise ConnectionResetError("the relay in the sandbox has ended")
        channel = _Channel(self, next(self._numbers))
        channel.accepted = deque() if kind == b"L" else None
        self.channels[channel.number] = channel
        self.send(kind, channel.number, f"{address} {port}".encode())
        try:
            await channel.opened()
        except BaseException:
            channel.close(reset=True)
            raise
        return channel
