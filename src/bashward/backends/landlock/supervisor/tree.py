"""The processes beneath the supervisor, which are the sandbox's."""

import errno
import os

from bashward.backends.landlock.supervisor.kernel import Call, read, refusal

_SIGKILL = 9
_PARENT, _GROUP = 1, 2


def descendants() -> list[int]:
    found = [os.getpid()]
    for pid in found:
        for thread in _entries(f"/proc/{pid}/task"):
            found += map(int, read(f"/proc/{pid}/task/{thread}/children").split())
    return found[1:]


def open_inodes() -> set[int]:
    inodes = set()
    for pid in descendants():
        for name in _entries(f"/proc/{pid}/fd"):
            try:
                inodes.add(os.stat(f"/proc/{pid}/fd/{name}").st_ino)
            except OSError:
                continue
    return inodes


def end_all() -> None:
    """Kill every command. As a subreaper we inherit all orphans, so none is left once we have no child."""
    while True:
        for pid in descendants():
            try:
                os.kill(pid, _SIGKILL)
            except ProcessLookupError:
                continue
        try:
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return


def allow_on_own(call: Call, pid: int) -> None:
    """Let a call through if it is aimed at the caller, at one of our processes or at one of our groups."""
    if pid < 0:
        if pid == -1:
            raise refusal(errno.EPERM)
        if not any(_field(member, _GROUP) == -pid for member in descendants()):
            raise refusal(errno.ESRCH)
    elif pid and not (_is_ours(pid) or _is_ours(pid)):  # Twice, since a parent may end during the walk.
        raise refusal(errno.EPERM if _field(pid, _GROUP) is not None else errno.ESRCH)
    call.let_through()


def _is_ours(pid: int) -> bool:
    while parent := _field(pid, _PARENT):
        if (pid := parent) == os.getpid():
            return True
    return False


def _field(pid: int, index: int) -> int | None:
    fields = read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    return int(fields[index]) if fields else None


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
