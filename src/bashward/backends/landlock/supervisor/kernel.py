"""System calls by number, and a command's call that waits for our answer."""

import _socket as socket
import ctypes
import errno
import os
import struct

libc = ctypes.CDLL(None, use_errno=True)

_RECEIVE, _SEND, _IS_WAITING, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_LONGEST_PATH = 4096
_CONTINUE = 1
_IN_PLACE_OF, _AND_ANSWER = 1, 2


def invoke(function: str, *arguments: object) -> int:
    words = [ctypes.c_ulong(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(libc, function)(*words)
    if result < 0:
        raise refusal(ctypes.get_errno())
    return result


def refusal(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def read(path: str) -> bytes:
    """A file of /proc, or nothing if its process has ended."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def send_descriptor(channel: socket.socket, descriptor: int) -> None:
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor)
    channel.sendmsg([b"."], [rights], socket.MSG_DONTWAIT)


def receive_descriptor(channel: socket.socket) -> tuple[bytes, int | None]:
    data, rights, _, _ = channel.recvmsg(256, socket.CMSG_SPACE(4))
    return data, struct.unpack("i", rights[0][2])[0] if rights else None


class Call:
    """A thread is stopped in a system call. Making one raises OSError if it has given up meanwhile."""

    def __init__(self, listener: int) -> None:
        self._listener = listener
        buffer = ctypes.create_string_buffer(_NOTIFICATION.size)
        invoke("ioctl", listener, _RECEIVE, buffer)
        self._id, self.thread, _, self.number, _, _, *self._arguments = _NOTIFICATION.unpack(buffer.raw)

    def integer(self, index: int) -> int:
        """An argument of type int. The kernel ignores the register's upper half, so we must too."""
        return ctypes.c_int(self._arguments[index]).value

    def size(self, index: int) -> int:
        return int(self._arguments[index])

    def memory(self, index: int, size: int) -> bytes:
        """A copy of what an argument points to. Other threads can still change the original."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, self._arguments[index])
        except (OSError, OverflowError):
            raise refusal(errno.EFAULT) from None
        finally:
            os.close(memory)

    def text(self, index: int) -> bytes:
        """A read that runs past the end of the caller's memory is only cut short."""
        text, ended, _ = self.memory(index, _LONGEST_PATH).partition(b"\0")
        if not ended:
            raise refusal(errno.ENAMETOOLONG)
        return text

    def is_null(self, index: int) -> bool:
        return not self._arguments[index]

    def check_waiting(self) -> None:
        invoke("ioctl", self._listener, _IS_WAITING, struct.pack("=Q", self._id))

    def finish(self, error: int = 0, value: int = 0) -> None:
        self._send(error, 0, value)

    def let_through(self) -> None:
        """Only for a call that is safe whatever its pointers and descriptors have come to mean."""
        self._send(0, _CONTINUE)

    def give(self, descriptor: int, close_on_exec: bool) -> None:
        """Have the call return a copy of our descriptor."""
        flags = os.O_CLOEXEC if close_on_exec else 0
        request = struct.pack("=Q4I", self._id, _AND_ANSWER, descriptor, 0, flags)
        invoke("ioctl", self._listener, _ADD_DESCRIPTOR, request)

    def replace(self, theirs: int, descriptor: int) -> None:
        """Put a copy of our descriptor in the place of one of the caller's. The call goes on waiting."""
        request = struct.pack("=Q3Ii", self._id, _IN_PLACE_OF, descriptor, theirs & 0xFFFFFFFF, os.O_CLOEXEC)
        invoke("ioctl", self._listener, _ADD_DESCRIPTOR, request)

    def _send(self, error: int, flags: int, value: int = 0) -> None:
        # It fails only if the thread was killed.
        libc.ioctl(
            self._listener, ctypes.c_ulong(_SEND), struct.pack("=QqiI", self._id, value, -error, flags)
        )
