"""The commands' sockets, on a network that they share with the host.

Landlock knows ports but not addresses, and a filter cannot read an address. So Landlock refuses every TCP
`bind` and `connect`, and we do them in the command's stead: we make each socket, and keep a copy until it
is connected or listens. What is checked is then our own copy of the address, which nobody can change.
"""

import _socket as socket
import errno
import os
import struct

from bashward.backends.landlock.supervisor.kernel import Call, receive_descriptor, refusal, send_descriptor
from bashward.backends.landlock.supervisor.metadata import open_as_caller
from bashward.backends.landlock.supervisor.tree import open_inodes

_MOST_HELD = 512
_LONGEST_ADDRESS = 128
_TYPE = 0xF
_NETLINK_ROUTE, _NETLINK_SOCK_DIAG = 0, 4
_MAPPED = bytes(10) + b"\xff\xff"
# From linux/inet_diag.h.
_BY_FAMILY, _DUMP, _LISTENING, _REQUEST_SIZE, _INODE_OFFSET = 20, 0x301, 10, 72, 84


class NotYet(Exception):
    """A blocking call must go on waiting. Try it again in a moment."""


class Sockets:
    def __init__(self, folders: tuple[bytes, ...] | None, host: int) -> None:
        """`folders` hold the Unix sockets that commands may use. None if Landlock sees to that itself."""
        self._folders = folders
        self._host = socket.socket(fileno=host)
        self._diverted: dict[tuple[str, int], socket.socket] = {}
        """The addresses that lead to the host's proxy, and where their connections are sent."""
        self._held: dict[int, socket.socket] = {}
        self._servers: set[int] = set()
        self.needs_sweep = False

    def answer_host(self) -> bool:
        """One request of loopback.py's. Returns whether the host is still there."""
        request, answers = receive_descriptor(self._host)
        if answers is None:
            return bool(request)
        verb, host, port = request.decode().split()
        channel = socket.socket(fileno=answers)
        if verb == "divert":
            self._diverted[host, int(port)] = channel
        if verb == "divert" or self._owns(int(port)):
            _tell(channel, b".")
        if verb != "divert":
            channel.close()
        return True

    def create(self, call: Call) -> None:
        family, flags, protocol = map(call.integer, range(3))
        kind = flags & _TYPE
        if (family, protocol) == (socket.AF_NETLINK, _NETLINK_ROUTE) or (
            family == socket.AF_UNIX and self._folders is None
        ):
            call.let_through()
            return
        if family == socket.AF_UNIX:
            allowed = kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
        else:
            is_tcp = kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
            allowed = is_tcp and family in (socket.AF_INET, socket.AF_INET6)
        if not allowed:
            raise refusal(errno.EPROTONOSUPPORT)  # on which clients of MPTCP fall back on TCP
        if len(self._held) >= _MOST_HELD:
            self.sweep()
            if len(self._held) >= _MOST_HELD:
                raise refusal(errno.ENFILE)
        made = socket.socket(family, kind)
        if family != socket.AF_UNIX:
            # So that a server on 0.0.0.0 is not open to other machines. Undoing it takes a capability.
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        os.set_blocking(made.fileno(), not flags & socket.SOCK_NONBLOCK)
        self._held[_inode(made)] = made
        self.needs_sweep = True
        call.give(made.fileno(), bool(flags & socket.SOCK_CLOEXEC))

    def bind(self, call: Call) -> None:
        held = self._find(call)
        if held is None or held.family == socket.AF_UNIX:
            self._release(held)
            call.let_through()
            return
        if (address := _loopback(held.family, _address(call))) is None:
            raise refusal(errno.EADDRNOTAVAIL)
        try:
            held.bind(address)
        except OSError:
            # A program that looks for a free port binds it and closes it, and our copy still has it.
            self.sweep()
            held.bind(address)
        call.finish()

    def listen(self, call: Call) -> None:
        held = self._find(call)
        if held is None or held.family == socket.AF_UNIX:
            call.let_through()
            return
        # With SO_REUSEPORT it could take a share of the connections to a server of the host's.
        if (port := held.getsockname()[1]) and _listeners(port) - self._servers:
            raise refusal(errno.EADDRINUSE)
        held.listen(call.integer(1))
        self._servers.add(_inode(held))
        self._release(held)
        call.finish()

    def connect(self, call: Call) -> None:
        held, raw = self._find(call), _address(call)
        if held is None:
            if self._folders is not None or _family(raw) in (socket.AF_INET, socket.AF_INET6):
                raise refusal(errno.EISCONN)
            call.let_through()
            return
        if held.family == socket.AF_UNIX:
            outcome = self._connect_by_path(held, raw[2:].partition(b"\0")[0], call.thread)
        elif (address := _loopback(held.family, raw)) is None:
            raise refusal(errno.ENETUNREACH)
        elif proxy := self._diverted.get((_plain(address[0]), address[1])):
            outcome = _connect_to_proxy(held, address[0], proxy)
        else:
            outcome = self._connect_to_server(held, address)
        if outcome in (0, errno.EINPROGRESS):
            self._release(held)
        call.finish(outcome)

    def sweep(self) -> None:
        """Close our copies of sockets that the commands have closed."""
        self.needs_sweep = False
        if self._held:
            in_use = open_inodes()
            for inode in self._held.keys() - in_use:
                self._held.pop(inode).close()
        if len(self._servers) > _MOST_HELD:
            self._servers &= _listeners(None)

    def _owns(self, port: int) -> bool:
        try:
            return bool(found := _listeners(port)) and found <= self._servers
        except OSError:
            return False

    def _find(self, call: Call) -> socket.socket | None:
        try:
            link = os.readlink(f"/proc/{call.thread}/fd/{call.integer(0)}")
        except FileNotFoundError:
            raise refusal(errno.EBADF) from None
        if not link.startswith("socket:["):
            raise refusal(errno.ENOTSOCK)
        return self._held.get(int(link[8:-1]))

    def _release(self, held: socket.socket | None) -> None:
        if held is not None:
            self._held.pop(_inode(held)).close()

    def _connect_to_server(self, held: socket.socket, address: tuple[str, int]) -> int:
        listeners = _listeners(address[1]) if address[1] else set()
        if listeners - self._servers:
            _tell(self._host, b"%d" % address[1])
        if not listeners or listeners - self._servers:
            return errno.ECONNREFUSED
        return _connect(held, address)

    def _connect_by_path(self, held: socket.socket, path: bytes, thread: int) -> int:
        assert self._folders is not None
        if not path:  # an abstract name, which may be the desktop's
            return errno.ECONNREFUSED
        target = open_as_caller(thread, path=path)
        try:
            itself = b"/proc/self/fd/%d" % target
            if not (os.readlink(itself) + b"/").startswith(self._folders):
                return errno.EACCES
            return _connect(held, itself)
        finally:
            os.close(target)


def _tell(channel: socket.socket, news: bytes) -> None:
    try:
        channel.send(news, socket.MSG_DONTWAIT)
    except OSError:  # the host has enough to read, or has stopped waiting
        return


def _connect_to_proxy(held: socket.socket, host: str, proxy: socket.socket) -> int:
    """Connect it to a port that is open for only this moment, and send the other end to the host."""
    gate = socket.socket(socket.AF_INET6 if ":" in _plain(host) else socket.AF_INET)
    try:
        gate.bind((_plain(host), 0))
        gate.listen(8)
        address = host, gate.getsockname()[1]
        if (outcome := _start_connecting(held, address)) != errno.EINPROGRESS:
            return outcome
        gate.settimeout(1)
        accepted, peer = gate._accept()  # type: ignore[attr-defined]
    finally:
        gate.close()
    try:
        if peer[:2] != (_plain(held.getsockname()[0]), held.getsockname()[1]):
            return errno.ECONNREFUSED
        send_descriptor(proxy, accepted)
    finally:
        os.close(accepted)
    return _connect(held, address)


def _plain(host: str) -> str:
    """The address that a connection to `host` arrives at."""
    host = host.removeprefix("::ffff:")
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def _start_connecting(held: socket.socket, address: tuple[str, int] | bytes) -> int:
    """The command shares the socket's flags, so they are put back."""
    blocking = os.get_blocking(held.fileno())
    os.set_blocking(held.fileno(), False)
    try:
        return held.connect_ex(address)
    finally:
        os.set_blocking(held.fileno(), blocking)


def _connect(held: socket.socket, address: tuple[str, int] | bytes) -> int:
    if (outcome := _start_connecting(held, address)) == errno.EINPROGRESS:
        outcome = _start_connecting(held, address)  # on loopback it is usually done by now
    if outcome in (errno.EALREADY, errno.EAGAIN) and os.get_blocking(held.fileno()):
        raise NotYet
    return errno.EINPROGRESS if outcome == errno.EALREADY else outcome


def _address(call: Call) -> bytes:
    if not 2 <= (size := call.integer(2)) <= _LONGEST_ADDRESS:
        raise refusal(errno.EINVAL)
    return call.memory(1, size)


def _family(address: bytes) -> int:
    family: int = struct.unpack_from("=H", address.ljust(2))[0]
    return family


def _loopback(family: int, address: bytes) -> tuple[str, int] | None:
    """The host and port of a sockaddr, if that is on loopback or is the wildcard."""
    host = address[4:8] if family == socket.AF_INET else address[8:24]
    if _family(address) != family or len(host) != (4 if family == socket.AF_INET else 16):
        raise refusal(errno.EAFNOSUPPORT)
    plain = host.removeprefix(_MAPPED)
    if any(plain) and plain != bytes(15) + b"\1" and not (len(plain) == 4 and plain[0] == 127):
        return None
    return socket.inet_ntop(family, host), int.from_bytes(address[2:4])


def _listeners(port: int | None) -> set[int]:
    """The inodes of all that listen on a port, at any address. /proc/net/tcp would take milliseconds."""
    found = set()
    kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG)
    try:
        for family in (socket.AF_INET, socket.AF_INET6):
            header = struct.pack("=IHH8x", _REQUEST_SIZE, _BY_FAMILY, _DUMP)
            wanted = struct.pack("=BB2xI", family, socket.IPPROTO_TCP, 1 << _LISTENING)
            kernel.send((header + wanted + (port or 0).to_bytes(2)).ljust(_REQUEST_SIZE, b"\0"))
            replies = b""
            while True:
                replies = replies or kernel.recv(1 << 16)
                size, kind, outcome = struct.unpack_from("=IH10xi", replies)
                if kind != _BY_FAMILY:
                    break
                found.add(struct.unpack_from("=I", replies, _INODE_OFFSET)[0])
                replies = replies[(size + 3) & ~3 :]
            if outcome < 0:
                raise refusal(-outcome)
    finally:
        kernel.close()
    return found


def _inode(held: socket.socket) -> int:
    return os.fstat(held.fileno()).st_ino
