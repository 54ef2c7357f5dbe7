"""Who made a change. The kernel does not say, so this goes by what could have been running at the time.

Where that leaves a doubt, the answer is one that only a forced undo takes back.
"""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from bashward.checkpoints.heartbeat import ToolStatus
from bashward.checkpoints.history import Author, Step, has_news
from bashward.errors import SandboxError
from bashward.files.entries import Delta, Entry, parents
from bashward.sandbox import ProcessInfo, Sandbox
from bashward.sandbox.processes import files_written_by, shell_processes, with_descendants

_LONGEST_SILENCE = 1.5
"""Seconds after a killed tool's last sign of life in which its commands may still have written."""
_MOST_PROCESSES = 200


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the tool that scans knows of its own commands."""

    open_files: Collection[str] = ()
    """The files that the tool's jobs have open for writing."""
    is_named: Callable[[str], bool] = lambda path: False
    """Whether the tool's running call plainly writes or removes a path."""
    unseen_before: float = 0.0
    """The start of the running call, if the scan before it failed. Older changes are not that call's."""


def busy_since(looked: float, statuses: Mapping[str, ToolStatus]) -> dict[str, ToolStatus]:
    """The tools whose commands may have run since a time."""
    return {
        name: status
        for name, status in statuses.items()
        if (status.jobs or status.call is not None)
        and (status.alive or status.time + _LONGEST_SILENCE > looked)
    }


def attribute(
    delta: Delta, busy: Mapping[str, ToolStatus], tool: str, evidence: Evidence, doubtful: Collection[str]
) -> list[Step]:
    """The steps for the changes that `tool` found. What none of the `busy` tools can have made is left out.

    `doubtful` are paths that programs outside the workspace change too.
    """
    shares: dict[tuple[Author, tuple[str, ...]], Delta] = {}
    verdicts: dict[str, tuple[Author, tuple[str, ...]]] = {}
    for path, (_, after) in delta.items():
        suspects = tuple(name for name, status in busy.items() if _could_write(status, after, evidence))
        if not suspects:
            continue
        in_call = [name for name in suspects if busy[name].call is not None]
        if path in evidence.open_files:
            verdicts[path] = Author.JOB, (tool,)
        elif tool in in_call and len(suspects) > 1 and evidence.is_named(path):
            verdicts[path] = Author.CALL, (tool,)
        else:
            is_sure = len(in_call) == len(suspects) == 1 and path not in doubtful
            verdicts[path] = Author.CALL if is_sure else Author.UNSURE, suspects
    # A new folder goes with a file in it whose author is known.
    for path, verdict in [*verdicts.items()]:
        if verdict[0] is not Author.UNSURE:
            verdicts |= {
                folder: verdict for folder in parents(path) if folder in delta and not delta[folder][0]
            }
    for path, verdict in verdicts.items():
        shares.setdefault(verdict, {})[path] = delta[path]
    return [
        _step(author, {name: busy[name] for name in names}, part) for (author, names), part in shares.items()
    ]


def _could_write(status: ToolStatus, entry: Entry | None, evidence: Evidence) -> bool:
    if entry is None or entry.is_folder or entry.omitted or not entry.mtime:
        return True
    changed = entry.ctime / 1e9 or time.time()
    if changed < evidence.unseen_before - 0.05 and status.call_began == evidence.unseen_before:
        return False
    if status.alive and not status.call_ended:
        return True
    # The earlier of both times, since a change of owner moves the ctime.
    return min(changed, entry.mtime / 1e9) <= status.time + (0.05 if status.alive else _LONGEST_SILENCE)


def _step(author: Author, suspects: Mapping[str, ToolStatus], delta: Delta) -> Step:
    if author is Author.JOB:
        step = Step(author, "what jobs wrote", time.time(), dict.fromkeys(suspects, 0.0))
    else:
        latest = max(suspects.values(), key=lambda status: status.call_began)
        tools = {name: status.call_began for name, status in suspects.items()}
        step = Step(author, latest.call or "", latest.call_began or time.time(), tools)
    step.delta, step.has_changes = delta, has_news(delta)
    return step


class Survivors:
    """The processes that outlived a call."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._tags: dict[int, int | None] = {}

    def __bool__(self) -> bool:
        return bool(self._tags)

    async def after_call(self, is_shell: Callable[[ProcessInfo], bool], may_have_left_some: bool) -> bool:
        """Whether the call left new processes running. `is_shell` recognises the shell's own."""
        if not (self._tags or may_have_left_some):
            return False
        known, tags = self._tags, set(self._tags.values()) - {None}
        self._tags = {each.pid: each.tag for each in await self._processes() if not is_shell(each)}
        return any(pid not in known and tag not in tags for pid, tag in self._tags.items())

    async def open_files(self) -> set[str]:
        """The workspace's files that these processes have open for writing."""
        tags = set(self._tags.values()) - {None}
        pids = with_descendants(
            await self._processes(), lambda each: each.pid in self._tags or each.tag in tags
        )
        try:
            paths = await files_written_by(self._sandbox, pids[:_MOST_PROCESSES], timeout=10) if pids else ()
        except SandboxError:
            return set()
        top = self._sandbox.workspace.rstrip("/") + "/"
        return {path.removeprefix(top) for path in paths if path.startswith(top)}

    async def _processes(self) -> list[ProcessInfo]:
        try:
            return await shell_processes(self._sandbox) if self._sandbox.alive else []
        except SandboxError:
            return []
