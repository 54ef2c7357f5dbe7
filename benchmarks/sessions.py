"""Named sessions: the median time in one, and its ratio to the same outside."""

from collections.abc import Callable
from pathlib import Path

from bashward import BashTool
from benchmarks.measuring import in_turns, ms, print_table, succeeded

SET_UP = "mkdir -p src; cd src; export STAGE=test; count=0; greet() { echo hello $1; }"
CALLS = ("true", "echo hello", "ls", "cd . && ls", "count=$((count + 1))")
"""After the last two, the shell has to give its state."""


def measure(workspace: Path) -> None:
    rows = []
    with BashTool(workspace) as outside, BashTool(workspace, session="calls") as inside:
        for tool in (outside, inside):
            succeeded(tool.run(SET_UP))
            tool.run("echo waits-for-what-loads-in-the-background")
        for command in CALLS:
            times = in_turns({"outside": caller(outside, command), "inside": caller(inside, command)}, 300)
            rows.append(row(command, times))

    opened: list[BashTool] = []
    names = [f"session-{number}" for number in range(20)]
    for name in names:
        with BashTool(workspace, session=name) as tool:
            succeeded(tool.run(SET_UP))

    def first_result(session: str | None, command: str) -> None:
        opened.append(BashTool(workspace, session=session))
        succeeded(opened[-1].run(command))

    starts = {
        "outside": lambda: first_result(None, "echo hello you"),
        "inside": lambda: first_result(names.pop(), "greet you"),
    }
    rows.append(row("reopening, to the first result", in_turns(starts, len(names))))
    for tool in opened:
        tool.close()
    print_table(["", "outside", "in a session", "ratio"], rows)


def caller(tool: BashTool, command: str) -> Callable[[], object]:
    """Each call has an id, as a model's has, so that a session keeps its result."""
    ids = (f"toolu_{command}_{number}" for number in range(1 << 30))
    return lambda: succeeded(tool.execute({"command": command}, call_id=next(ids)))


def row(label: str, times: dict[str, float]) -> list[str]:
    ratio = times["inside"] / times["outside"]
    return [label, ms(times["outside"]), ms(times["inside"]), f"{ratio:.2f}"]
