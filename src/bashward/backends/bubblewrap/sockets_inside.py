"""A script: `sockets_inside.py PID INODE` joins PID's network, and makes sockets there for the host.

Each message on its stdin names an address family, and is answered with a socket or with the reason for none.
It is a process of its own because one with threads cannot join a user namespace. It imports little, since
a sandbox's start waits for it.
"""

import _socket
import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701


def main(pid: str, inode: str) -> None:
    setns = ctypes.CDLL(None, use_errno=True).setns
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    if os.fstat(network).st_ino != int(inode):
        raise OSError("the sandbox has ended")
    if os.path.samestat(os.fstat(network), os.stat("/proc/self/ns/net")):
        raise OSError("the sandbox shares the host's network")
    # Root may join at once. Others first join the user namespace that owns the network, which is not
    # always the one that PID is in.
    if setns(network, 0) and (setns(fcntl.ioctl(network, _NS_GET_USERNS), 0) or setns(network, 0)):
        raise OSError(f"setns: {os.strerror(ctypes.get_errno())}")
    host = _socket.socket(fileno=0)
    while family := host.recv(1):
        try:
            fresh = _socket.socket(family[0])
        except OSError as error:
            host.send(str(error).encode())
            continue
        rights = fresh.fileno().to_bytes(4, sys.byteorder)
        host.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
        fresh.close()
    os._exit(0)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        os.write(1, str(error).encode())
