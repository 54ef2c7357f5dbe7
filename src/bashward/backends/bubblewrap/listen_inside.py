"""A script: `listen_inside.py PID PORT` listens in PID's network, and sends the socket to its own stdin.

It is a process of its own because one with threads cannot join a user namespace. It imports little, since
a sandbox's start waits for it.
"""

import _socket
import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701


def main(pid: str, port: str) -> None:
    setns = ctypes.CDLL(None, use_errno=True).setns
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    if os.path.samestat(os.fstat(network), os.stat("/proc/self/ns/net")):
        sys.exit("the sandbox shares the host's network")
    # Root may join at once. Others first join the user namespace that owns the network, which is not
    # always the one that PID is in.
    if setns(network, 0) and (setns(fcntl.ioctl(network, _NS_GET_USERNS), 0) or setns(network, 0)):
        sys.exit(f"setns: {os.strerror(ctypes.get_errno())}")
    listener = _socket.socket()
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(1024)
    rights = listener.fileno().to_bytes(4, sys.byteorder)
    _socket.socket(fileno=0).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    os._exit(0)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
