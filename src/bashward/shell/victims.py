"""Which processes belong to a call or a job. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bashward.sandbox import ProcessInfo

# The kernel records start times in ticks of 10 ms.
_AGE_SLACK = 0.05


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
        return root.parent == call.shell if elapsed is None else root.age <= elapsed + _AGE_SLACK

    found = []
    queue = [(root, is_presumed(root)) for root in children.get(None, ())]
    for process, presumed in queue:
        tagged = process.tag is not None and process.tag in call.tags
        belongs = process.tag == call.tag if tagged else presumed
        if belongs:
            found.append(process)
        queue += [(child, belongs) for child in children.get(process.pid, ())]
    return found
