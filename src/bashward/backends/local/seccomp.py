"""The system calls that commands may not make."""

import errno
import functools
import os
import socket
import stat
import termios

from bashward.errors import SandboxError
from bashward.host import linux

# Ways to change the sandbox's mounts and namespaces, and parts of the kernel that no namespace divides.
_REFUSED = """
    mount umount2 pivot_root chroot move_mount open_tree fsopen fsconfig fsmount fspick setns
    open_by_handle_at add_key keyctl request_key bpf perf_event_open userfaultfd syslog acct quotactl
    init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff iopl ioperm
""".split()  # noqa: SIM905
# These keep their arguments in memory, where a filter cannot look. Told that the kernel is too old to
# have them, programs fall back on calls that it can check.
_ABSENT = ("clone3", "openat2", "io_uring_setup", "io_uring_enter", "io_uring_register")
_MODE_ARGUMENT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "creat": 1, "mknod": 1, "mknodat": 2}
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}  # the mode comes next
FCHMODAT2 = 452  # newer than many a libseccomp, and the same on every architecture
_CLONE_NEWUSER = 0x10000000
_TIOCLINUX = 0x541C


@functools.cache
def compiled_filter() -> bytes:
    """The filter as BPF. Programs built for another architecture, such as 32-bit x86, are killed."""
    try:
        import pyseccomp as seccomp
    except (ImportError, RuntimeError, OSError) as error:
        raise SandboxError(
            f"the seccomp filter cannot be built ({error}): install libseccomp, "
            "for example with `sudo apt-get install libseccomp2`"
        ) from error

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    refuse = seccomp.ERRNO(errno.EPERM)

    def has(argument: int, bits: int) -> object:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, bits, bits)

    for name in _REFUSED:
        rules.add_rule(refuse, name)
    for name in _ABSENT:
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
    rules.add_rule(refuse, "unshare", has(0, _CLONE_NEWUSER))
    rules.add_rule(refuse, "clone", has(int(os.uname().machine.startswith("s390")), _CLONE_NEWUSER))
    # The workspace is the host's too, and there a setuid file would run as its owner.
    for bit in (stat.S_ISUID, stat.S_ISGID):
        for call, argument in (*_MODE_ARGUMENT.items(), (FCHMODAT2, 2)):
            rules.add_rule(refuse, call, has(argument, bit))
        for name, argument in _FLAGS_ARGUMENT.items():
            for flag in (os.O_CREAT, linux.O_TMPFILE):
                rules.add_rule(refuse, name, has(argument, flag), has(argument + 1, bit))
    for request in (termios.TIOCSTI, _TIOCLINUX):
        rules.add_rule(refuse, "ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, request))
    # A network namespace does not contain every family: vsock reaches the hypervisor from inside one.
    families = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
    unsupported = seccomp.ERRNO(errno.EAFNOSUPPORT)
    for family in set(range(max(families))) - families:
        rules.add_rule(unsupported, "socket", seccomp.Arg(0, seccomp.EQ, family))
    rules.add_rule(unsupported, "socket", seccomp.Arg(0, seccomp.GT, max(families)))

    with linux.memory_file("seccomp") as file:
        rules.export_bpf(file)
        return os.pread(file.fileno(), 1 << 20, 0)
