"""System V shared memory, which PostgreSQL needs. Ids are machine-wide, so commands get only theirs."""

import contextlib
import errno

from bashward.backends.landlock.supervisor.kernel import Call, invoke, refusal

_CREATE, _EXCLUSIVE, _MODE, _REMOVE = 0o1000, 0o2000, 0o600, 0
_COMMANDS = (_REMOVE, 2)  # and IPC_STAT; others take an index in place of an id, or open it to strangers
_MOST_SEGMENTS = 256


class Segments:
    def __init__(self) -> None:
        self._keys: dict[int, int] = {}
        """The key of each segment that commands have made, by its id."""

    def answer(self, call: Call, name: str) -> None:
        if name == "shmget":
            call.finish(value=self._get(call.integer(0), call.size(1), call.integer(2)))
        elif call.integer(0) not in self._keys or (name == "shmctl" and call.integer(1) not in _COMMANDS):
            raise refusal(errno.EINVAL)
        else:
            if name == "shmctl" and call.integer(1) == _REMOVE:
                del self._keys[call.integer(0)]
            call.let_through()

    def close(self) -> None:
        """Remove the segments, which would otherwise outlast the sandbox."""
        for segment in self._keys:
            with contextlib.suppress(OSError):
                invoke("shmctl", segment, _REMOVE, None)

    def _get(self, key: int, size: int, flags: int) -> int:
        if key and key in self._keys.values():
            return invoke("shmget", key, size, flags & (_CREATE | _EXCLUSIVE))
        if key and not flags & _CREATE:
            raise refusal(errno.ENOENT)
        if len(self._keys) >= _MOST_SEGMENTS:
            raise refusal(errno.ENOSPC)
        segment = invoke("shmget", key, size, _CREATE | _EXCLUSIVE | _MODE)
        self._keys[segment] = key
        return segment
