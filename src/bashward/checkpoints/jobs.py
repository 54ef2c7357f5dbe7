"""What may have been running between two calls, and the signs of what it wrote."""

import os
from collections.abc import Callable, Collection

from bashward.checkpoints.authors import Signs
from bashward.errors import SandboxError
from bashward.sandbox import ProcessInfo, Sandbox
from bashward.sandbox.processes import shell_processes, with_descendants

_MOST_PROCESSES = 200
_EXAMINE = r"""
for pid; do
    while read -r name count; do
        [[ $name == wchar: ]] && printf '%s %s\0' "$pid" "$count"
    done <"/proc/$pid/io"
    for file in "/proc/$pid/fd"/*; do
        [[ -f $file ]] && { read -r _ && read -r _ flags; } <"/proc/$pid/fdinfo/${file##*/}" &&
            ((8#$flags & 3)) && readlink -z -- "$file"
    done
done 2>/dev/null
"""


class Jobs:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._commands: dict[int, str] = {}
        """Each process that outlived a call, and that call's command."""
        self._counts: dict[bytes, bytes] = {}
        """The bytes that each had written when we last looked."""

    def __bool__(self) -> bool:
        return bool(self._commands)

    async def after_call(
        self, command: str, is_shell: Callable[[ProcessInfo], bool], may_have_left_some: bool
    ) -> bool:
        """Whether the call left jobs. `is_shell` tells the processes that are none."""
        if not (self._commands or may_have_left_some):
            return False
        try:
            table = await shell_processes(self._sandbox) if self._sandbox.alive else []
        except SandboxError:
            table = []
        known = self._commands
        tags = {each.tag: known[each.pid] for each in table if each.pid in known}
        self._commands = {
            each.pid: known.get(each.pid) or tags.get(each.tag, command)
            for each in table
            if not is_shell(each)
        }
        return command in self._commands.values() and command not in known.values()

    async def signs(self) -> Signs:
        printed = b""
        pids: Collection[int] = ()
        try:
            if self._sandbox.alive:
                table = await shell_processes(self._sandbox)
                tags = {each.tag for each in table if each.pid in self._commands}
                pids = with_descendants(
                    table, lambda each: each.pid in self._commands or each.tag in tags - {None}
                )
            if pids:
                argv = ["bash", "--norc", "-pc", _EXAMINE, "jobs", *map(str, [*pids][:_MOST_PROCESSES])]
                _, printed = await self._sandbox.execute(argv, max_output=1 << 20, timeout=10)
        except SandboxError:
            pass
        top = os.fsencode(self._sandbox.workspace).rstrip(b"/") + b"/"
        records = printed.split(b"\0")[:-1]
        rows = (record.split(b" ") for record in records if not record.startswith(b"/"))
        counts = {row[0]: row[1] for row in rows if len(row) == 2}
        # One without a count has ended just now, or the kernel keeps none.
        wrote = any(counts.get(b"%d" % pid) != self._counts.get(b"%d" % pid, b"0") for pid in pids)
        self._counts = counts
        running = {command for pid, command in self._commands.items() if pid in pids}
        return Signs(
            ended=set(self._commands.values()) - running,
            running=running,
            open_files={os.fsdecode(record[len(top) :]) for record in records if record.startswith(top)},
            wrote=wrote,
        )
