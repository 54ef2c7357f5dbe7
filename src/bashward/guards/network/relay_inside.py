"""A script: the relay, for an image with Python 3.6 or later and no Perl. relay.py describes its frames."""

import contextlib
import errno
import os
import select
import signal
import socket
import struct

CHUNK, WINDOW, MOST = 1 << 18, 1 << 20, 600
HEADER = struct.Struct("!cII")


def tell_host(kind: bytes, number: int, data: bytes = b"") -> None:
    frame = HEADER.pack(kind, number, len(data)) + data
    while frame:
        frame = frame[os.write(1, frame) :]


class Channel:
    accepted = 0

    def __init__(self, number: int, connection: socket.socket, state: str) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.number, self.socket, self.state = number, connection, state
        self.out = bytearray()
        self.room = self.written = 0
        self.last = b""
        channels[number] = self
        tell_host(b"W", number, struct.pack("!I", WINDOW))

    def close(self, reset: bool) -> None:
        if reset:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        channels.pop(self.number).socket.close()

    def flush(self) -> None:
        if self.state == "connecting":
            code = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if code:
                raise OSError(code, os.strerror(code))
            self.state = "open"
            tell_host(b"K", self.number)
        if self.out:
            sent = self.socket.send(self.out)
            del self.out[:sent]
            self.written += sent
            if self.written >= WINDOW // 4:
                tell_host(b"W", self.number, struct.pack("!I", self.written))
                self.written = 0
        if self.last and not self.out:
            last, self.last = self.last, b""
            if last == b"X":
                self.close(reset=False)
            else:
                self.socket.shutdown(socket.SHUT_WR)

    def receive(self) -> None:
        if self.state == "listening":
            with contextlib.suppress(OSError):
                connection, _ = self.socket.accept()
                Channel.accepted += 1
                number = (2 * Channel.accepted - 1) % (1 << 32)
                tell_host(b"A", number, struct.pack("!I", self.number))
                Channel(number, connection, "open")
            return
        data = self.socket.recv(min(self.room, CHUNK))
        self.room -= len(data)
        if not data:
            self.state = "ended"
        tell_host(b"D" if data else b"E", self.number, data)


channels: "dict[int, Channel]" = {}


def fail(number: int, error: OSError) -> None:
    if error.errno not in (errno.EAGAIN, errno.EINPROGRESS):
        tell_host(b"R", number, str(error.strerror).encode())
        if number in channels:
            channels[number].close(reset=True)


def obey(kind: bytes, number: int, data: bytes) -> None:
    channel = channels.get(number)
    if kind == b"P":
        tell_host(b"P", 0, data)
    elif kind in (b"L", b"C"):
        host, port = data.decode().split()
        fresh = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        Channel(number, fresh, "listening" if kind == b"L" else "connecting")
        if kind == b"C":
            fresh.connect((host, int(port)))
        else:
            fresh.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            fresh.bind((host, int(port)))
            fresh.listen(1024)
            tell_host(b"K", number)
    elif channel and kind == b"D":
        channel.out += data
    elif channel and kind == b"W":
        channel.room += struct.unpack("!I", data)[0]
    elif channel and kind == b"R":
        channel.close(reset=True)
    elif channel:
        channel.last = kind
        channel.flush()


def obey_all(pending: bytearray) -> None:
    while len(pending) >= HEADER.size:
        kind, number, size = HEADER.unpack_from(pending)
        if len(pending) < HEADER.size + size:
            return
        data = bytes(pending[HEADER.size : HEADER.size + size])
        del pending[: HEADER.size + size]
        try:
            obey(kind, number, data)
        except OSError as error:
            fail(number, error)


def main() -> None:
    # `pkill python` and its kind are not meant for us.
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):
        signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_IGN)
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as comm:
        comm.write("bashward-relay")
    pending = bytearray()
    tell_host(b"H", 0)
    while True:
        now = list(channels.values())
        accepting = len(now) < MOST
        readable, writable, _ = select.select(
            [0]
            + [
                c.socket
                for c in now
                if (accepting if c.state == "listening" else c.state == "open" and c.room)
            ],
            [c.socket for c in now if c.state == "connecting" or c.out],
            [],
        )
        for channel in now:
            try:
                if channel.socket in writable:
                    channel.flush()
                if channel.socket in readable and channel.number in channels:
                    channel.receive()
            except OSError as error:
                fail(channel.number, error)
        if 0 in readable:
            data = os.read(0, CHUNK)
            if not data:
                return
            pending += data
            obey_all(pending)


if __name__ == "__main__":
    main()
