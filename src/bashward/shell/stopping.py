"""Ending a call that is still running, while the shell and older jobs live on."""

import asyncio
import re
import time

from bashward.errors import SandboxError
from bashward.sandbox import Sandbox
from bashward.sandbox.remote import Remote, TextToStop
from bashward.shell import script
from bashward.shell.pipes import BashPipes
from bashward.shell.terminating import CONT, GIVE_UP, KILL, TERM, TICK, Terminator, Victims
from bashward.shell.victims import CallMarks

_GRACE = 0.5
"""Seconds that processes get to clean up (git's lock files, say) before they are killed."""
_SHELL_GRACE = 1.5
"""Seconds that a shell with nothing to wait for gets to unwind; then as long again to save its state."""
_FETCH_SECONDS = 120.0
"""For the output that lies between us and a remote shell's answer."""
_MAX_LATE_BYTES = 1 << 20
# How bash reports the processes that we killed: that is our doing, not the command's output.
_OBITUARY = re.compile(
    rb"(?:Terminated|Killed)(?: {2,}.*)?\n\Z"
    rb"|(?:bash|main|environment): line \d+: +\d+ (?:Killed|Terminated|Done|Exit|Broken)"
    rb"|\[\d+\][-+ ] +(?:Terminated|Killed|Broken pipe|Stopped)",
    re.DOTALL,
)


def without_obituary(late: bytes) -> bytes:
    """`late` is what was printed between our first signal and the shell's answer."""
    if obituary := _OBITUARY.search(late):
        return late[: obituary.start()]
    # Bash can also get in ahead of a reader that it does not wait for.
    return late.removeprefix(b"Terminated\n")


async def stop_call(
    sandbox: Sandbox,
    pipes: BashPipes,
    marks: CallMarks,
    elapsed: float | None,
    find: Victims,
    *,
    drains: bool,
) -> None:
    """Return once the call's processes are gone and the shell has answered or died. Raises SandboxError."""
    sink, late = pipes.sink, bytearray()

    def pass_on() -> None:
        sink(without_obituary(bytes(late)))
        late.clear()

    def hold_back(data: bytes) -> None:
        if pipes.report:
            pass_on()
            pipes.sink = sink
            sink(data)
            return
        late.extend(data)
        if len(late) > _MAX_LATE_BYTES:
            sink(bytes(late[:-4096]))
            del late[:-4096]

    # The shell answers when its own children are gone. The tail of a pipeline in a script prints after that.
    pipes.sink, pipes.lingers = hold_back, pipes.lingers or drains
    try:
        if sandbox.remote:
            await _sweep_remotely(sandbox.remote, pipes, marks, elapsed, drains)
        else:
            await _sweep(sandbox, pipes, marks.shell, find, Terminator(sandbox, _GRACE, drains=drains))
    finally:
        pipes.sink = sink
        pass_on()
    if drains:
        await pipes.catch_up()


async def _sweep_remotely(
    remote: Remote, pipes: BashPipes, marks: CallMarks, elapsed: float | None, drains: bool
) -> None:
    """sandbox/oneshot/processes.bash does what `_sweep` does."""
    text = TextToStop(
        shell=marks.shell,
        tag=marks.tag,
        tags=marks.tags,
        older={*marks.older, *marks.spared},
        elapsed=elapsed,
        interrupt=script.INTERRUPT,
        sign=pipes.sign,
        drains=drains,
    )
    if await remote.stop(text):
        await pipes.answer(_FETCH_SECONDS)
        if pipes.answered:
            return
    raise SandboxError("the command's processes did not end when killed")


async def _sweep(
    sandbox: Sandbox, pipes: BashPipes, shell: int, find: Victims, terminator: Terminator
) -> None:
    start = last_busy = time.monotonic()
    shell_was_asked = False
    while time.monotonic() - start < GIVE_UP:
        if not pipes.answered:
            await sandbox.signal([shell], script.INTERRUPT)
            await sandbox.signal([shell], CONT)
            if not pipes.answered:
                await pipes.changed(TICK)
        answered = pipes.answered
        victims = await find()
        if answered and not victims:
            return
        if victims:
            # The shell hears first, or it would take a child's death as its cue for the next command.
            # The signal above may have come before the text began; with children in sight, this one cannot.
            if not pipes.answered:
                await sandbox.signal([shell], script.INTERRUPT)
            await terminator.step(victims)
            last_busy = time.monotonic()
        if not pipes.answered and (stuck := time.monotonic() - last_busy) > _SHELL_GRACE:
            if stuck > 2 * _SHELL_GRACE:
                await sandbox.signal([shell], KILL)
            elif not shell_was_asked:
                shell_was_asked = True
                await sandbox.signal([shell], TERM)
        if answered:
            await asyncio.sleep(TICK)
    raise SandboxError("the command's processes did not end when killed")
