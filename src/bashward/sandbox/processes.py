"""A sandbox's processes, on any back end: whose they are, what they are doing, and killing them."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence

from bashward.errors import SandboxError
from bashward.sandbox.protocol import ProcessInfo, Sandbox
from bashward.sandbox.scripts import load_script

PROGRAM_TAGS = range(1 << 29, 1 << 30)
"""The tags of the application's own programs. The shell's lie above them."""
SCRIPTS = ("sandbox/proc_stat.bash", "sandbox/processes.bash")
# Linux's numbers, which the host's own may not be.
INT, KILL, TERM, CONT = 2, 9, 15, 18

_MOST_SWEEPS = 200
_MAX_ANSWER = 4 << 20


def with_descendants(table: Sequence[ProcessInfo], chosen: Callable[[ProcessInfo], bool]) -> list[int]:
    """The ids of the chosen processes, and then those of all that descend from them."""
    children: dict[int, list[int]] = {}
    found: list[int] = []
    for process in table:
        (found if chosen(process) else children.setdefault(process.parent, [])).append(process.pid)
    for pid in found:
        found += children.pop(pid, ())
    return found


async def shell_processes(sandbox: Sandbox) -> list[ProcessInfo]:
    """All of its processes but those that the application's own programs led to."""
    async with sandbox.own_programs.spawn_lock:
        pids = set(sandbox.own_programs.pids)
        table = await sandbox.processes()
    spared = set(with_descendants(table, lambda each: (each.tag or 0) in PROGRAM_TAGS or each.pid in pids))
    return [process for process in table if process.pid not in spared]


async def end_shell_processes(sandbox: Sandbox) -> None:
    async def find() -> list[int]:
        return [process.pid for process in await shell_processes(sandbox)]

    await kill_all(sandbox, find)


async def kill_all(sandbox: Sandbox, find: Callable[[], Awaitable[list[int]]]) -> None:
    """Kill what `find` finds until it finds nothing, since a process may fork as it is killed."""
    for sweep in range(_MOST_SWEEPS):
        if not (pids := await find()):
            return
        await sandbox.signal(pids, KILL)
        await asyncio.sleep(0.0002 * sweep)
    raise SandboxError("processes in the sandbox do not end when killed")


def parse_processes(rows: Iterable[Sequence[str]]) -> list[ProcessInfo]:
    """`rows` are the words of the lines of `print_processes`, without the prefix."""
    try:
        return [
            ProcessInfo(
                int(pid),
                int(parent),
                max(0, int(age)) / 100,
                None if tag == "-" else int(tag),
                about[1:],
                about[0] == "T",
            )
            for pid, parent, age, tag, about in rows
        ]
    except ValueError:
        raise SandboxError("the sandbox's list of processes is garbled") from None


async def writers_by_reader(sandbox: Sandbox, pids: Iterable[int], timeout: float) -> dict[int, set[int]]:
    """For each of `pids` that reads a pipe, those of them that write to it."""
    found: dict[int, set[int]] = {}
    for line in (await _ask(sandbox, "pipes", pids, timeout)).splitlines():
        reader, _, writer = line.partition(b" ")
        if reader.isdigit() and writer.isdigit():
            found.setdefault(int(reader), set()).add(int(writer))
    return found


async def commands_of(sandbox: Sandbox, pids: Iterable[int], timeout: float) -> list[tuple[str, list[str]]]:
    """The directory and the first arguments of each process that still runs."""
    fields = (await _ask(sandbox, "commands", pids, timeout)).decode(errors="replace").split("\0")
    pairs = zip(fields[::2], fields[1::2], strict=False)
    return [(folder, words.split("\x1f")[:-1]) for folder, words in pairs]


async def files_written_by(sandbox: Sandbox, pids: Iterable[int], timeout: float) -> set[str]:
    """The paths, as commands see them, of the files that these processes have open for writing."""
    return set(map(os.fsdecode, (await _ask(sandbox, "written_files", pids, timeout)).split(b"\0")[:-1]))


async def _ask(sandbox: Sandbox, verb: str, pids: Iterable[int], timeout: float) -> bytes:
    """This takes a process of its own, so at the limit on processes it raises SandboxError."""
    script = f"{load_script(*SCRIPTS)}\n{verb} {' '.join(map(str, pids))} 2>/dev/null"
    argv = ["bash", "--norc", "-pc", script]
    return (await sandbox.execute(argv, max_output=_MAX_ANSWER, timeout=timeout))[1]
