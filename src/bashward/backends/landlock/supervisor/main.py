"""The supervisor's life: give up privileges, start the confined launcher, answer its calls, end it all."""

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import ctypes
import errno
import os
import select
import struct
import sys
import time

from bashward.backends.landlock.supervisor.accounts import Accounts
from bashward.backends.landlock.supervisor.kernel import (
    Call,
    invoke,
    read,
    receive_descriptor,
    refusal,
    send_descriptor,
)
from bashward.backends.landlock.supervisor.metadata import CALLS, change
from bashward.backends.landlock.supervisor.segments import Segments
from bashward.backends.landlock.supervisor.sockets import NotYet, Sockets
from bashward.backends.landlock.supervisor.tree import allow_on_own, end_all

_RULESET, _HOST = 4, 5
_CLOSE_RANGE, _RESTRICT_SELF = 436, 446
_SET_PDEATHSIG, _SET_NAME, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 15, 36, 38
_CAPABILITY_VERSION = 0x20080522
_SET_FILTER = 1
# Once we have taken up a call, no handler may interrupt it: it would be made a second time.
_NEW_LISTENER_AND_WAIT_KILLABLE = 1 << 3 | 1 << 5
_ONE_PROCESS = {"setpriority": 0, "ioprio_set": 1}
_RETRY_MILLISECONDS = 10
_SWEEP_SECONDS = 1


def main(
    *,
    argv: list[str],
    path: str,
    identity: tuple[int, int] | None,
    groups: list[int],
    account: list[bytes],
    cores: list[int],
    filters: list[bytes],
    numbers: dict[str, int],
    writable: tuple[bytes, ...],
    landlock_has_unix_sockets: bool,
) -> None:
    try:
        _close_from(_HOST + 1)
        _give_up_privileges(identity, groups, cores)
        ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, lambda number, frame: None)
        listener = _start_launcher(argv, path, filters, numbers["seccomp"])
    except OSError as error:
        sys.exit(str(error))
    # The host learns of the launcher's end from the end of their link.
    os.closerange(0, 3)
    segments = Segments()
    try:
        names = {number: name for name, number in numbers.items()}
        sockets = Sockets(None if landlock_has_unix_sockets else writable, _HOST)
        _serve(listener, ended, names, sockets, segments, writable, account)
    finally:
        end_all()
        segments.close()
        os._exit(0)


def _close_from(first: int) -> None:
    """Not `os.closerange`, which tries each number in turn if Python was built for an old C library."""
    invoke("syscall", _CLOSE_RANGE, first, 0xFFFFFFFF, 0)


def _give_up_privileges(identity: tuple[int, int] | None, groups: list[int], cores: list[int]) -> None:
    host = os.getppid()
    os.setsid()  # A new session has no terminal.
    os.chdir("/")
    if cores:
        os.sched_setaffinity(0, cores)
    if identity:
        try:
            os.setgroups(groups)
            os.setresgid(*[identity[1]] * 3)
            os.setresuid(*[identity[0]] * 3)
        except OSError as error:
            sys.exit(f"cannot leave root: {error.strerror}")
    invoke("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    invoke("prctl", _SET_NAME, b"sandbox-guard", 0, 0, 0)
    invoke("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _adopt_orphans(host)


def _adopt_orphans(parent: int) -> None:
    invoke("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    invoke("prctl", _SET_PDEATHSIG, signal.SIGHUP, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def _start_launcher(argv: list[str], path: str, filters: list[bytes], seccomp: int) -> int:
    """Returns the descriptor on which its system calls arrive."""
    ours, theirs = socket.socketpair()
    supervisor = os.getpid()
    if not os.fork():
        try:
            _adopt_orphans(supervisor)
            invoke("syscall", _RESTRICT_SELF, _RULESET, 0)
            _load(seccomp, filters[0], 0)
            listener = _load(seccomp, filters[1], _NEW_LISTENER_AND_WAIT_KILLABLE)
            send_descriptor(theirs, listener)
            _close_from(3)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            os.execve(argv[0], ["sandbox-init", *argv[1:]], {"PATH": path})
        except OSError as error:
            os.write(2, os.fsencode(f"{error}\n"))
        finally:
            os._exit(1)
    theirs.close()
    _, received = receive_descriptor(ours)
    ours.close()
    if received is None:
        os.wait()
        os._exit(1)
    return received


def _load(seccomp: int, code: bytes, flags: int) -> int:
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    try:
        return invoke("syscall", seccomp, _SET_FILTER, flags, program)
    except OSError as error:
        raise OSError(f"seccomp refused a filter: {error.strerror}") from None


def _serve(
    listener: int,
    ended: int,
    names: dict[int, str],
    sockets: Sockets,
    segments: Segments,
    writable: tuple[bytes, ...],
    account: list[bytes],
) -> None:
    poller = select.poll()
    accounts = Accounts(account, poller)
    for descriptor in (listener, ended, _HOST):
        poller.register(descriptor, select.POLLIN)
    waiting: list[Call] = []
    swept = time.monotonic()
    while True:
        patience = _RETRY_MILLISECONDS if waiting else 1000 * _SWEEP_SECONDS if sockets.needs_sweep else None
        events = dict(poller.poll(patience))
        if ended in events or events.get(listener, 0) & select.POLLHUP:
            return
        if _HOST in events and not sockets.answer_host():
            return
        accounts.answer(events)
        calls, waiting = waiting, []
        if listener in events:
            try:
                calls.append(Call(listener))
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.EINTR):
                    raise
        for call in calls:
            try:
                call.check_waiting()
                if names[call.number].startswith("shm"):
                    segments.answer(call, names[call.number])
                elif not (names[call.number] == "connect" and accounts.take(call)):
                    _answer(call, names[call.number], sockets, writable)
            except NotYet:
                waiting.append(call)
            except OSError as error:
                call.finish(error.errno or errno.ETIMEDOUT)
        if sockets.needs_sweep and time.monotonic() >= swept + _SWEEP_SECONDS:
            sockets.sweep()
            # A socket that was open at this sweep may be closed just after it.
            sockets.needs_sweep, swept = bool(events), time.monotonic()


def _answer(call: Call, name: str, sockets: Sockets, writable: tuple[bytes, ...]) -> None:
    if name in ("socket", "bind", "listen", "connect"):
        getattr(sockets, "create" if name == "socket" else name)(call)
    elif name in CALLS:
        change(call, name, writable)
    elif name == "ioctl":
        _open_terminal(call)
    elif name not in _ONE_PROCESS:
        allow_on_own(call, call.integer(0))
    elif call.integer(0) == _ONE_PROCESS[name]:
        allow_on_own(call, call.integer(1))
    else:
        raise refusal(errno.EPERM)


def _open_terminal(call: Call) -> None:
    """The other end of a pseudo-terminal that the command made. /dev/pts has the user's own too."""
    index = read(f"/proc/{call.thread}/fdinfo/{call.integer(0)}").partition(b"\ntty-index:")[2].split()
    if not index:
        raise refusal(errno.ENOTTY)
    flags = call.integer(2)
    terminal = os.open(b"/dev/pts/" + index[0], flags & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY)
    try:
        call.give(terminal, bool(flags & os.O_CLOEXEC))
    finally:
        os.close(terminal)
