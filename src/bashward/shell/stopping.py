"""Ending a call that is still running, while the shell and older jobs live on."""

import asyncio
import re
import time

from bashward.sandbox import Sandbox
from bashward.shell import script
from bashward.shell.pipes import BashPipes
from bashward.shell.victims import CallMarks, processes_of_call

# Linux's numbers, which the host's own may not be.
_KILL, _TERM, _CONT = 9, 15, 18

_TICK = 0.01
_GRACE = 0.5
"""Seconds that processes get to clean up (git's lock files, say) before they are killed."""
_SHELL_GRACE = 1.5
"""Seconds that a shell with nothing to wait for gets to unwind; then as long again to save its state."""
_GIVE_UP = 10.0
_MAX_LATE_BYTES = 1 << 20
# How bash reports the processes that we killed: that is our doing, not the command's output.
_OBITUARY = re.compile(
    rb"(?:Terminated|Killed)(?: {2,}.*)?\n\Z"
    rb"|(?:bash|main|environment): line \d+: +\d+ (?:Killed|Terminated|Done|Exit|Broken)",
    re.DOTALL,
)


async def stop_call(sandbox: Sandbox, pipes: BashPipes, call: CallMarks, began_at: float) -> bool:
    """Return once the call's processes are gone and the shell has answered or died. False if they stay."""
    sink, late = pipes.sink, bytearray()

    def hold_back(data: bytes) -> None:
        late.extend(data)
        if len(late) > _MAX_LATE_BYTES:
            sink(bytes(late[:-4096]))
            del late[:-4096]

    pipes.sink = hold_back
    try:
        return await _sweep(sandbox, pipes, call, began_at)
    finally:
        pipes.sink = sink
        obituary = _OBITUARY.search(late)
        sink(bytes(late[: obituary.start()] if obituary else late))


async def _sweep(sandbox: Sandbox, pipes: BashPipes, call: CallMarks, began_at: float) -> bool:
    start = last_busy = time.monotonic()
    asked: set[int] = set()
    while time.monotonic() - start < _GIVE_UP:
        if not pipes.answered:
            await sandbox.signal([call.shell], script.INTERRUPT)
            await sandbox.signal([call.shell], _CONT)
            if not pipes.answered:
                await pipes.changed(_TICK)
        answered = pipes.answered
        table = await sandbox.shell_processes()
        now = time.monotonic()
        victims = processes_of_call(table, call, now - began_at)
        if answered and not victims:
            return True
        pids = [process.pid for process in victims]
        if victims:
            last_busy = now
            # The shell hears first, or it would take a child's death as its cue for the next command.
            # The signal above may have come before the text began; with children in sight, this one cannot.
            if not pipes.answered:
                await sandbox.signal([call.shell], script.INTERRUPT)
        if now - start > _GRACE:
            await sandbox.signal(pids, _KILL)
        # Only the eldest are asked: one that outlives the request must not see its child end, and go on.
        elif eldest := [each.pid for each in victims if each.parent not in pids and each.pid not in asked]:
            asked.update(eldest)
            await sandbox.signal(eldest, _TERM)
            await sandbox.signal(eldest, _CONT)
        if not pipes.answered and (stuck := now - last_busy) > _SHELL_GRACE:
            if stuck > 2 * _SHELL_GRACE:
                await sandbox.signal([call.shell], _KILL)
            elif call.shell not in asked:
                asked.add(call.shell)
                await sandbox.signal([call.shell], _TERM)
        if answered:
            await asyncio.sleep(_TICK)
    return False
