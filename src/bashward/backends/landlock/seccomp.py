"""What seccomp must add where there are no namespaces. It is loaded on top of the usual filter."""

import errno
import functools
import os
import socket

from bashward.backends.landlock import ruleset
from bashward.backends.local.seccomp import FCHMODAT2
from bashward.host import linux

# Other programs of the same user keep memory and queues under names that Landlock does not see.
_SHARED_WITH_THE_HOST = """
    semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink
""".split()  # noqa: SIM905
# Older and newer ways to change a file's times or attributes. Programs fall back on those that are checked.
_UNCHECKED = ("utime", "utimes", "futimesat", 463, 466, 469)  # setxattrat, removexattrat, file_setattr
_ALWAYS_ASKED = (
    "socket", "bind", "listen", "connect", "setpriority", "ioprio_set", "chmod", "fchmodat", "chown",
    "lchown", "fchownat", "setxattr", "lsetxattr", "removexattr", "lremovexattr", "shmget", "shmat",
    "shmctl",
)  # fmt: skip
# Their first argument is a process id, or 0 for the caller.
_AIMED = ("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr")
_SEND_FLAGS_ARGUMENT = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}
_MSG_FASTOPEN = 0x20000000
_TIOCGPTPEER = 0x5441
_SOCKET_TYPE = 0xF
_SET_DUMPABLE = 4


@functools.cache
def supervising_filter(version: int) -> tuple[bytes, dict[str, int]]:
    """The filter as BPF, and the numbers of the system calls that the supervisor must know."""
    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for absent in (*_SHARED_WITH_THE_HOST, *_UNCHECKED):
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), absent)
    # Fast open connects without `connect`, and Landlock does not see it.
    for name, flags in _SEND_FLAGS_ARGUMENT.items():
        fast_open = seccomp.Arg(flags, seccomp.MASKED_EQ, _MSG_FASTOPEN, _MSG_FASTOPEN)
        rules.add_rule(seccomp.ERRNO(errno.EOPNOTSUPP), name, fast_open)
    if version < ruleset.UNIX_SOCKETS:
        # Either end of such a pair can send to any path.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            datagrams = seccomp.Arg(1, seccomp.MASKED_EQ, _SOCKET_TYPE, kind)
            rules.add_rule(seccomp.ERRNO(errno.EACCES), "socketpair", datagrams)
    # The supervisor could not read an undumpable process's calls, so ssh-agent is only told that it is one.
    rules.add_rule(
        seccomp.ERRNO(0), "prctl", seccomp.Arg(0, seccomp.EQ, _SET_DUMPABLE), seccomp.Arg(1, seccomp.EQ, 0)
    )
    for name in _ALWAYS_ASKED:
        rules.add_rule(seccomp.NOTIFY, name)
    for name in _AIMED if version >= ruleset.SIGNALS else (*_AIMED, "kill"):
        rules.add_rule(seccomp.NOTIFY, name, seccomp.Arg(0, seccomp.NE, 0))
    rules.add_rule(seccomp.NOTIFY, FCHMODAT2)
    rules.add_rule(seccomp.NOTIFY, "utimensat", seccomp.Arg(1, seccomp.NE, 0))  # with a path
    rules.add_rule(seccomp.NOTIFY, "ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, _TIOCGPTPEER))

    names = (*_ALWAYS_ASKED, *_AIMED, "kill", "utimensat", "ioctl", "seccomp")
    numbers = {name: seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) for name in names}
    numbers["fchmodat2"] = FCHMODAT2
    with linux.memory_file("seccomp") as file:
        rules.export_bpf(file)
        return os.pread(file.fileno(), 1 << 20, 0), numbers
