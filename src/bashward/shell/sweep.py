"""Ending the processes of one call or job, while the shell and other jobs live on.

They get SIGTERM and then SIGKILL, the head of a pipeline before its tail. This is the only such sweep, for
every back end, so it must work where each question takes microseconds and where it takes seconds.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from bashward.errors import SandboxError
from bashward.sandbox import ProcessInfo, Sandbox
from bashward.sandbox.processes import CONT, KILL, TERM, writers_by_reader
from bashward.sandbox.protocol import Remote
from bashward.shell import script
from bashward.shell.pipes import BashPipes

FindVictims = Callable[[], Awaitable[list[ProcessInfo]]]

_TICK_SECONDS = 0.01
_GIVE_UP_SECONDS = 10.0
_LEAST_ROUNDS = 12
"""Of listing and signalling, however long they take."""
_AGE_SLACK_SECONDS = 0.05
"""The kernel records start times in ticks of 10 ms."""
_CALL_GRACE_SECONDS = 0.5
"""For processes to clean up in (git's lock files, say) before they are killed."""
_JOB_GRACE_SECONDS = 1.0
_SHELL_GRACE_SECONDS = 1.5
"""For a shell with nothing to wait for to unwind; then as long again to save its state."""
_SHELL_GRACE_ROUNDS = 3
_FETCH_SECONDS = 120.0
"""For the output that lies between us and a remote shell's answer."""
_DRAIN_SECONDS = 0.5
"""For a reader to print, once nothing writes to it any more."""
_LONGEST_DRAIN_SECONDS = 2.5
_FIND_PIPES_SECONDS, _FIND_REMOTE_PIPES_SECONDS = 2, 30
_MOST_PIPED = 200
_MAX_LATE_BYTES = 1 << 20
# How bash reports the processes that we killed: that is our doing, not the command's output.
_KILL_REPORT = re.compile(
    rb"(?:Terminated|Killed)(?: {2,}.*)?\n\Z"
    rb"|(?:bash|main|environment): line \d+: +\d+ (?:Killed|Terminated|Done|Exit|Broken)"
    rb"|\[\d+\][-+ ] +(?:Terminated|Killed|Broken pipe|Stopped)",
    re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class CallMarks:
    shell: int
    """The process that runs the text."""
    tag: int
    tags: range
    """The tags of jobs, and of every call so far."""
    older: Collection[int] = ()
    """Processes that were seen before the text began."""
    spared: Collection[int] = ()
    """The first processes of other jobs."""


def processes_of_call(
    table: Sequence[ProcessInfo], call: CallMarks, elapsed: float | None
) -> list[ProcessInfo]:
    """The processes that the text led to, in the order to end them in.

    Parents come before their children, and the later parts of a pipeline before the earlier ones. Otherwise
    one could see the other end, and go on to its next command.

    The tag decides, so a detached daemon is the call's and an older server's new worker is not. A process
    without one of our tags (it changed the limit, or the kernel does not show it) goes with its parent,
    and if it has none, by its age. A job runs beside other texts, so there `elapsed` is None.
    """
    others = {process.pid: process for process in table if process.pid != call.shell}
    children: dict[int | None, list[ProcessInfo]] = {}
    for process in sorted(others.values(), key=lambda process: (process.age, -process.pid)):
        children.setdefault(process.parent if process.parent in others else None, []).append(process)

    def is_presumed(root: ProcessInfo) -> bool:
        if root.pid in call.older or root.pid in call.spared:
            return False
        return root.parent == call.shell if elapsed is None else root.age <= elapsed + _AGE_SLACK_SECONDS

    found = []
    queue = [(root, is_presumed(root)) for root in children.get(None, ())]
    for process, presumed in queue:
        tagged = process.tag is not None and process.tag in call.tags
        belongs = process.tag == call.tag if tagged else presumed
        if belongs:
            found.append(process)
        queue += [(child, belongs) for child in children.get(process.pid, ())]
    return found


async def stop_call(
    sandbox: Sandbox, pipes: BashPipes, shell: int, find: FindVictims, *, drains: bool
) -> None:
    """Return once the call's processes are gone and the shell has answered or died. Raises SandboxError."""
    late = _LateOutput(pipes)
    # The shell answers when its own children are gone. The tail of a pipeline in a script prints after that.
    pipes.sink, pipes.lingers = late.feed, pipes.lingers or drains
    terminator = _Terminator(sandbox, _CALL_GRACE_SECONDS, drains=drains)
    last_busy, idle_rounds, shell_was_asked = time.monotonic(), 0, False
    fetch_until = last_busy + _FETCH_SECONDS if isinstance(sandbox, Remote) else 0

    def is_fetching() -> bool:
        """A remote shell is not stuck while it waits for us to take its output."""
        return not pipes.answered and late.arrived_at > last_round and time.monotonic() < fetch_until

    try:
        rounds = _rounds()
        while True:
            last_round = time.monotonic()
            if not pipes.answered:
                await sandbox.signal([shell], script.INTERRUPT)
            if not pipes.answered:
                await sandbox.signal([shell], CONT)
            if not pipes.answered:
                await pipes.changed(_TICK_SECONDS)
            answered = pipes.answered
            victims = await find()
            if answered and not victims:
                break
            if victims:
                # Interrupt the shell before its children die, or it would go on to its next command. The
                # signal above may have come before the text began; with children in sight, this one cannot.
                if not pipes.answered:
                    await sandbox.signal([shell], script.INTERRUPT)
                await terminator.step(victims)
            if is_fetching():
                rounds = _rounds()
            if victims or is_fetching():
                last_busy, idle_rounds = time.monotonic(), 0
            elif not pipes.answered:
                idle_rounds += 1
                stuck = min(
                    (time.monotonic() - last_busy) / _SHELL_GRACE_SECONDS, idle_rounds / _SHELL_GRACE_ROUNDS
                )
                if stuck > 2:
                    await sandbox.signal([shell], KILL)
                elif stuck > 1 and not shell_was_asked:
                    shell_was_asked = True
                    await sandbox.signal([shell], TERM)
            if not next(rounds, False):
                raise SandboxError("the command's processes did not end when killed")
            if answered:
                await asyncio.sleep(_TICK_SECONDS)
    finally:
        late.release()
    if drains:
        await pipes.catch_up()


async def terminate(sandbox: Sandbox, find: FindVictims) -> None:
    """End a job: return once `find` finds nothing. Raises SandboxError if its processes stay."""
    terminator = _Terminator(sandbox, _JOB_GRACE_SECONDS, drains=True)
    for _ in _rounds():
        if not (victims := await find()):
            return
        await terminator.step(victims)
        await asyncio.sleep(_TICK_SECONDS)
    raise SandboxError("its processes did not end when killed")


def _rounds() -> Iterator[bool]:
    deadline = time.monotonic() + _GIVE_UP_SECONDS
    yield from [True] * _LEAST_ROUNDS
    while time.monotonic() < deadline:
        yield True


class _LateOutput:
    """Holds back what is printed between our first signal and the shell's answer, to drop bash's "Killed"."""

    def __init__(self, pipes: BashPipes) -> None:
        self.arrived_at = 0.0
        self._pipes = pipes
        self._sink = pipes.sink
        self._held = bytearray()

    def feed(self, data: bytes) -> None:
        self.arrived_at = time.monotonic()
        if self._pipes.report:
            self.release()
            self._sink(data)
            return
        self._held += data
        if len(self._held) > _MAX_LATE_BYTES:
            self._sink(bytes(self._held[:-4096]))
            del self._held[:-4096]

    def release(self) -> None:
        self._pipes.sink, held, self._held = self._sink, bytes(self._held), bytearray()
        self._sink(without_kill_report(held))


def without_kill_report(late: bytes) -> bytes:
    if report := _KILL_REPORT.search(late):
        return late[: report.start()]
    # Bash can also get in ahead of a reader that it does not wait for.
    return late.removeprefix(b"Terminated\n")


class _Terminator:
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
            if self._drains and 1 < len(victims) <= _MOST_PIPED:
                await self._find_pipes(victims)
            self._began = time.monotonic()
        now, alive = time.monotonic(), {each.pid for each in victims}
        due: dict[int, ProcessInfo] = {}
        overdue = []
        for each in victims:
            if alive & self._writers.get(each.pid, set()):
                self._spared_until[each.pid] = min(now + _DRAIN_SECONDS, self._began + _LONGEST_DRAIN_SECONDS)
            elif each.pid not in self._writers and each.parent in self._spared_until:
                self._spared_until[each.pid] = self._spared_until[each.parent]
            waited = now - self._spared_until.get(each.pid, self._began)
            if waited > self._grace:
                overdue.append(each.pid)
            elif waited >= 0:
                due[each.pid] = each
        if overdue:
            await self._sandbox.signal(overdue, KILL)
        # SIGTERM goes only to the top of each tree. A parent that ignored it and saw its child end would
        # go on to its next command.
        if eldest := [pid for pid, each in due.items() if each.parent not in due and pid not in self._asked]:
            self._asked.update(eldest)
            await self._sandbox.signal(eldest, TERM)
            await self._sandbox.signal(eldest, CONT)

    async def _find_pipes(self, victims: Sequence[ProcessInfo]) -> None:
        seconds = _FIND_REMOTE_PIPES_SECONDS if isinstance(self._sandbox, Remote) else _FIND_PIPES_SECONDS
        # At the process limit we cannot find them, and all are ended at once.
        with contextlib.suppress(SandboxError, TimeoutError):
            async with asyncio.timeout(seconds):
                self._writers = await writers_by_reader(
                    self._sandbox, [each.pid for each in victims], seconds
                )
