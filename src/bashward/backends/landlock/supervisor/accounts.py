"""The commands' line of /etc/passwd, where there is no mount to lay one over the host's.

ssh, whoami and Node's `os.userInfo` fail for an id that has none, and some programs take their home from it
and not from $HOME. The C library asks a cache daemon, nscd, before it reads the file, so we answer as that.
"""

import _socket as socket
import select
import struct

from bashward.backends.landlock.supervisor.kernel import Call, read

_ADDRESS = struct.pack("=H", socket.AF_UNIX) + b"/var/run/nscd/socket\0"
_REQUEST = struct.Struct("=3i")
_VERSION = 2
_FIELD_ASKED_BY = {0: 0, 1: 2}  # GETPWBYNAME and GETPWBYUID
_MOST_WAITING = 64


class Accounts:
    def __init__(self, own: list[bytes], poller: "select.poll") -> None:
        """`own` are the seven fields of the line."""
        self._own = own
        self._poller = poller
        self._waiting: dict[int, socket.socket] = {}

    def take(self, call: Call) -> bool:
        """If this `connect` is meant for nscd, connect it to us and return True."""
        if call.integer(2) < len(_ADDRESS) or call.memory(1, len(_ADDRESS)) != _ADDRESS:
            return False
        if len(self._waiting) >= _MOST_WAITING:
            self._drop(next(iter(self._waiting)))
        ours, theirs = socket.socketpair()
        try:
            call.replace(call.integer(0), theirs.fileno())
        finally:
            theirs.close()
        ours.setblocking(False)
        self._waiting[ours.fileno()] = ours
        self._poller.register(ours, select.POLLIN)
        call.finish()
        return True

    def answer(self, ready: dict[int, int]) -> None:
        for descriptor in self._waiting.keys() & ready.keys():
            client = self._waiting[descriptor]
            try:
                client.send(self._reply(client.recv(1024)))
            except OSError:  # it has left
                pass
            finally:
                self._drop(descriptor)

    def _reply(self, request: bytes) -> bytes:
        """On an empty reply, the C library reads the files itself, and does not ask again for a while."""
        version, kind, _ = _REQUEST.unpack_from(request.ljust(_REQUEST.size))
        if version != _VERSION or kind not in _FIELD_ASKED_BY:
            return b""
        key = request[_REQUEST.size :].rstrip(b"\0")
        for line in (self._own, *(line.split(b":") for line in read("/etc/passwd").splitlines())):
            if len(line) == 7 and line[_FIELD_ASKED_BY[kind]] == key:
                texts = [text + b"\0" for text in (*line[:2], *line[4:])]
                sizes = list(map(len, texts))
                try:
                    head = struct.pack("=9I", _VERSION, 1, *sizes[:2], *map(int, line[2:4]), *sizes[2:])
                except (ValueError, struct.error):
                    break
                return head + b"".join(texts)
        return b""

    def _drop(self, descriptor: int) -> None:
        self._poller.unregister(descriptor)
        self._waiting.pop(descriptor).close()
