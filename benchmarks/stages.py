"""Where the time of a small call goes, in turns with the anthropic SDK's bash session."""

import collections
import contextlib
import functools
import statistics
import time
from pathlib import Path
from typing import Any

from bashward.audit import AuditLog
from bashward.policy import Policy
from bashward.shell.pipes import BashPipes
from bashward.tool.session.session import Session
from benchmarks.contenders import AnthropicSdk, Bashward, Floor
from benchmarks.measuring import in_turns, print_table

PEER = "the peer's whole call"
COMMANDS = ("echo hi", "ls | wc -l")
# A method, the stage that ends as it is entered, and the stage that ends as it returns.
BOUNDARIES = [
    (Session, "in_turn", "to the event loop's thread", None),
    (Policy, "check", "protection and limits, before", "policy"),
    (AuditLog, "call", None, "redact the command, first record"),
    (BashPipes, "send_text", None, "prepare and send"),
    (BashPipes, "wake", "bash, and reading its output", None),
    (AuditLog, "result", "limits, clean, redact, cut", "second record"),
]

ends: dict[str, float] = {}


def watch(kind: type, name: str, entered: str | None, returned: str | None) -> None:
    method = getattr(kind, name)

    def watched(*arguments: Any, **options: Any) -> Any:
        if entered:
            ends[entered] = time.perf_counter()
        value = method(*arguments, **options)
        if returned:
            ends[returned] = time.perf_counter()
        return value

    setattr(kind, name, watched)


def run_in_stages(bash: Bashward, command: str, stages: dict[str, list[float]]) -> None:
    ends.clear()
    last = time.perf_counter()
    bash.run(command)
    ends["back to the caller's thread"] = time.perf_counter()
    for stage, end in ends.items():
        stages[stage].append(end - last)
        last = end


def measure(workspace: Path) -> None:
    for boundary in BOUNDARIES:
        watch(*boundary)
    columns = []
    with contextlib.ExitStack() as stack:
        kinds = Bashward, AnthropicSdk, Floor
        bash, peer, floor = (stack.enter_context(contextlib.closing(kind(workspace))) for kind in kinds)
        bash.run("echo waits-for-what-loads-in-the-background")
        for command in COMMANDS:
            stages: dict[str, list[float]] = collections.defaultdict(list)
            works = {
                "the whole call": functools.partial(run_in_stages, bash, command, stages),
                PEER: functools.partial(peer.run, command),
                "the floor": functools.partial(floor.run, command),
            }
            totals = in_turns(works, 500)
            columns.append({stage: statistics.median(times) for stage, times in stages.items()} | totals)
    cells = [
        {stage: f"{value * 1e6:.0f} µs ({value / column[PEER]:.2f})" for stage, value in column.items()}
        for column in columns
    ]
    print_table(["", *COMMANDS], [[stage, *(column[stage] for column in cells)] for stage in cells[0]])
