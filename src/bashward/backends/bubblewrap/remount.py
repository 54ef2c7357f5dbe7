"""Protects paths in a running sandbox. This is a program: the host runs its text in a bare interpreter.

Its input is three fields a path, each ended by NUL: the kind, the path, and what to mount on it, if
that is not what is there. An "overlay" is made of the folders that are in its path.
It joins the sandbox's mounts but not its processes, so commands cannot reach it. From then on every file
that it sees is theirs, so it imports nothing more, and follows no link.
"""

import ctypes
import fcntl
import os
import sys

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_EMPTY_PATH, _AT_RECURSIVE, _OPEN_TREE_CLONE, _MOVE_MOUNT_EMPTY_PATHS = 0x1000, 0x8000, 1, 0x44
_NS_GET_USERNS = 0xB701
_NOSUID_NODEV = 6
_LAYERS = b"lowerdir=lower,upperdir=upper,workdir=work,userxattr"


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result: int) -> int:
        if result < 0:
            sys.exit(os.strerror(ctypes.get_errno()))
        return result

    def syscall(*words: int | bytes) -> int:
        return checked(
            libc.syscall(*(ctypes.c_long(word) if isinstance(word, int) else word for word in words))
        )

    def locate(path: bytes) -> int:
        here = os.open("/", os.O_PATH)
        for name in path.split(b"/")[1:]:
            parent, here = here, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=here)
            os.close(parent)
        return here

    fields = sys.stdin.buffer.read().split(b"\0")
    mounts = os.open(f"/proc/{sys.argv[1]}/ns/mnt", os.O_RDONLY)
    if os.fstat(mounts).st_ino != int(sys.argv[2]):
        sys.exit("the sandbox is gone")
    if sys.argv[3] == "user":
        checked(libc.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), 0))
    checked(libc.setns(mounts, 0))

    def clone(path: bytes) -> int:
        source = locate(path)
        tree = syscall(_OPEN_TREE, source, b"", _OPEN_TREE_CLONE | _AT_EMPTY_PATH | _AT_RECURSIVE)
        os.close(source)
        return tree

    # What to set, and what to clear. A copy is found in a folder that commands can only read.
    attributes = {b"read-only": (1, 0), b"mirrored": (0, 1)}
    mounts_wanted = list(zip(fields[0::3], fields[1::3], fields[2::3], strict=False))
    try:
        # A folder that is borrowed may be about to be covered by its copy.
        early = {
            path: clone(source) for kind, path, source in mounts_wanted if source and kind == b"read-only"
        }
        for kind, path, source in mounts_wanted:
            if kind == b"overlay":
                os.fchdir(locate(path))
                checked(libc.mount(b"overlay", b".", b"overlay", ctypes.c_ulong(_NOSUID_NODEV), _LAYERS))
                continue
            tree = early.pop(path) if path in early else clone(source or path)
            if kind in attributes:
                change = bytes((ctypes.c_uint64 * 4)(*attributes[kind], 0, 0))
                syscall(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, change, len(change))
            target = locate(path)
            syscall(_MOVE_MOUNT, tree, b"", target, b"", _MOVE_MOUNT_EMPTY_PATHS)
            os.close(target)
            os.close(tree)
    except OSError as error:
        sys.exit(error.strerror)


if __name__ == "__main__":
    main()
