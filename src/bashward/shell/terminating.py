"""Ending a set of processes: SIGTERM, then SIGKILL, and the head of a pipeline before its tail."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence

from bashward.errors import SandboxError
from bashward.sandbox import ProcessInfo, Sandbox

# Linux's numbers, which the host's own may not be.
INT, KILL, TERM, CONT = 2, 9, 15, 18

Victims = Callable[[], Awaitable[list[ProcessInfo]]]
TICK = 0.01
GIVE_UP = 10.0

_JOB_GRACE = 1.0
_DRAIN_SECONDS = 0.5
"""How long a reader gets to print, once nothing writes to it any more."""
_LONGEST_DRAIN = 2.5
_LOOK_SECONDS = 2
_MOST_LOOKED_AT = 200
# Prints a reader and a writer for each pipe among the given processes. A shell is left out, since it would
# take the end of its input as its cue to run more commands.
_PIPES = r"""
for r; do
  [[ -p /proc/$r/fd/0 ]] && read -r name </proc/$r/comm || continue
  [[ $name =~ ^(ba|da|a|k|z)?sh$ ]] && continue
  for w; do
    [[ $w != $r && (/proc/$w/fd/1 -ef /proc/$r/fd/0 || /proc/$w/fd/2 -ef /proc/$r/fd/0) ]] && echo $r $w
  done
done 2>/dev/null"""


async def terminate(sandbox: Sandbox, find: Victims) -> None:
    """Return once `find` finds nothing. Raises SandboxError if they stay."""
    terminator, deadline = Terminator(sandbox, _JOB_GRACE, drains=True), time.monotonic() + GIVE_UP
    while victims := await find():
        if time.monotonic() > deadline:
            raise SandboxError("its processes did not end when killed")
        await terminator.step(victims)
        await asyncio.sleep(TICK)


class Terminator:
    """Call `step` with the processes that are left, until there are none."""

    def __init__(self, sandbox: Sandbox, grace: float, *, drains: bool) -> None:
        """`grace` is the time to clean up in. If it `drains`, what waits in `| tail` gets printed."""
        self._sandbox = sandbox
        self._grace = grace
        self._drains = drains
        self._began: float | None = None
        self._asked: set[int] = set()
        self._writers: dict[int, set[int]] = {}
        self._spared_until: dict[int, float] = {}

    async def step(self, victims: Sequence[ProcessInfo]) -> None:
        """`victims` are signalled in the order given."""
        if self._began is None:
            if self._drains and 1 < len(victims) <= _MOST_LOOKED_AT:
                await self._find_pipes(victims)
            self._began = time.monotonic()
        now, alive = time.monotonic(), {each.pid for each in victims}
        due: dict[int, ProcessInfo] = {}
        overdue = []
        for each in victims:
            if alive & self._writers.get(each.pid, set()):
                self._spared_until[each.pid] = min(now + _DRAIN_SECONDS, self._began + _LONGEST_DRAIN)
            elif each.pid not in self._writers and each.parent in self._spared_until:
                self._spared_until[each.pid] = self._spared_until[each.parent]
            waited = now - self._spared_until.get(each.pid, self._began)
            if waited > self._grace:
                overdue.append(each.pid)
            elif waited >= 0:
                due[each.pid] = each
        if overdue:
            await self._sandbox.signal(overdue, KILL)
        # Only the eldest are asked: one that outlives the request must not see its child end, and go on.
        if eldest := [pid for pid, each in due.items() if each.parent not in due and pid not in self._asked]:
            self._asked.update(eldest)
            await self._sandbox.signal(eldest, TERM)
            await self._sandbox.signal(eldest, CONT)

    async def _find_pipes(self, victims: Sequence[ProcessInfo]) -> None:
        argv = ["bash", "-pc", _PIPES, "bash", *(str(each.pid) for each in victims)]
        # At the process limit there is no look, and all are ended at once.
        with contextlib.suppress(SandboxError, TimeoutError, ValueError):
            async with asyncio.timeout(_LOOK_SECONDS):
                _, printed = await self._sandbox.execute(argv, max_output=1 << 20, timeout=_LOOK_SECONDS)
            for reader, writer in map(bytes.split, printed.splitlines()):
                self._writers.setdefault(int(reader), set()).add(int(writer))
