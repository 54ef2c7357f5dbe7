"""Starting the sandbox when the host is root.

To the kernel, a user namespace made by root is still root. So bubblewrap is started as a user that owns
nothing, in a mount namespace where what it needs is in its reach and the workspace appears to be its own.
"""

import contextlib
import ctypes
import errno
import functools
import itertools
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bashward.backends.bubblewrap.view import Bind
from bashward.errors import SandboxError
from bashward.guards.mounts.plan import inside
from bashward.host import linux
from bashward.host.child import SYSTEM_PATH, find_program, start_child

_UNUSED_ID = 1_900_000_000  # above what useradd, systemd and container engines give out
_UNUSED_SMALL_ID = 65_533  # in a container that has only 16 bits of ids
_STAGE = Path("/tmp")
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MOUNT_ATTR_IDMAP = 1, 4, 0x100000
_CLONE_NEWNS, _MS_REC, _MS_SLAVE = 0x20000, 0x4000, 0x80000


class NotRemappable(SandboxError):
    """A writable path is on a file system that cannot show its files under another owner."""


@functools.cache
def unused_identity() -> tuple[int, int]:
    for number in (_UNUSED_ID, _UNUSED_SMALL_ID):
        if all(any(number in span for span in _known_ids(kind)) for kind in ("uid", "gid")):
            return number, number
    raise SandboxError("this user namespace has no user but root to run commands as")


def is_host_root() -> bool:
    """Root in name only, as under `unshare -r`, is an ordinary user who has no other id to change to."""
    if os.geteuid() != 0:
        return False
    rows = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    return len(rows) != 1 or rows[0][2] != "1" or os.stat("/proc/sys/kernel").st_uid == 0


def drop_to(identity: tuple[int, int]) -> list[str]:
    """What to put before a command line. Changing user in a child of ours would take a fork of the host."""
    return [
        _util_linux("setpriv"),
        f"--reuid={identity[0]}",
        f"--regid={identity[1]}",
        "--clear-groups",
        "--",
    ]


@contextlib.contextmanager
def staged(binds: Sequence[Bind], identity: tuple[int, int]) -> Iterator[list[Bind]]:
    """Move this thread, for a while, to a mount namespace in which `identity` can use the binds yielded."""
    libc = linux.libc()
    with contextlib.ExitStack() as stack:
        origin = os.open("/proc/thread-self/ns/mnt", os.O_RDONLY)
        stack.callback(os.close, origin)
        linux.checked(libc.unshare(_CLONE_NEWNS))
        stack.callback(lambda: linux.checked(libc.setns(origin, _CLONE_NEWNS)))
        linux.checked(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))

        trees: list[tuple[Bind, int]] = []
        result = []
        for bind in binds:
            if bind.origin == "system":
                result.append(bind)
                continue
            # A protected path is cloned from the tree that contains it, so that both show the same owners.
            holders = [
                (len(other.source.parts), index)
                for index, (other, _) in enumerate(trees)
                if other.origin == bind.origin
                and inside(bind.source, [other.source])
                and (other.writable or bind.origin == "ours")
            ]
            if not holders:
                tree = linux.syscall(
                    _OPEN_TREE, _AT_FDCWD, bytes(bind.source), _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
                )
                stack.callback(os.close, tree)
                if bind.origin in ("user", "cache"):
                    _hand_over(tree, bind, identity)
                trees.append((bind, tree))
            index = max(holders)[1] if holders else len(trees) - 1
            result.append(
                replace(bind, source=_STAGE / str(index) / bind.source.relative_to(trees[index][0].source))
            )

        linux.checked(libc.mount(b"tmpfs", bytes(_STAGE), b"tmpfs", ctypes.c_ulong(0), b"mode=755"))
        for index, (_, tree) in enumerate(trees):
            point = _STAGE / str(index)
            point.mkdir() if os.path.isdir(f"/proc/thread-self/fd/{tree}") else point.touch()
            linux.syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, bytes(point), _MOVE_MOUNT_F_EMPTY_PATH)
        yield result


def _hand_over(tree: int, bind: Bind, identity: tuple[int, int]) -> None:
    """Make the files of the tree's owner appear as `identity`'s, and the other way round."""
    status = os.fstat(tree)
    public = 0o005 if os.path.isdir(bind.source) else 0o004
    # What anyone can read is shown as it is to anyone, so that root's own files in it stay closed.
    is_only_read = bind.origin == "user" and not bind.writable
    if status.st_uid == identity[0] or (is_only_read and status.st_mode & public == public):
        return
    mapping = struct.pack("4Q", _MOUNT_ATTR_IDMAP, 0, 0, _swapping((status.st_uid, status.st_gid), identity))
    for depth in (_AT_RECURSIVE, 0):  # a mount further down may be of a kind that cannot do it
        try:
            linux.syscall(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH | depth, mapping, len(mapping))
            return
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EPERM):
                raise
    raise NotRemappable(
        f"commands never run as root, and the file system of {bind.source} cannot lend its files to another "
        "user (no idmapped mounts): run as an ordinary user, or give that path to one with `chown -R`"
    )


@functools.cache
def _swapping(first: tuple[int, int], second: tuple[int, int]) -> int:
    """A user namespace that swaps two identities and keeps all others. It stays open for later sandboxes."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        argv = [_util_linux("unshare"), "--user", "/bin/sh", "-c", "echo; read -r _"]
        pid = start_child(argv, {}, [theirs.fileno()] * 3)
        try:
            theirs.close()
            if (said := ours.recv(1024)) != b"\n":
                raise PermissionError(errno.EPERM, said.decode(errors="replace").strip())
            for kind, one, other in zip(("uid", "gid"), first, second, strict=True):
                rows = {(one, other, 1), (other, one, 1)}
                for span in _known_ids(kind):
                    cuts = [span.start - 1, *sorted(n for n in {one, other} if n in span), span.stop]
                    rows |= {(a + 1, a + 1, b - a - 1) for a, b in itertools.pairwise(cuts) if b - a > 1}
                Path(f"/proc/{pid}/{kind}_map").write_text("".join(f"{a} {b} {n}\n" for a, b, n in rows))
            return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
        finally:
            ours.shutdown(socket.SHUT_RDWR)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


def _known_ids(kind: str) -> list[range]:
    rows = [list(map(int, line.split())) for line in Path(f"/proc/self/{kind}_map").read_text().splitlines()]
    return [range(first, first + count) for first, _, count in rows]


def _util_linux(name: str) -> str:
    if (program := find_program(name, search=SYSTEM_PATH.split(":"))) is None:
        raise SandboxError(f"when root starts the sandbox it needs `{name}`: install util-linux")
    return program
