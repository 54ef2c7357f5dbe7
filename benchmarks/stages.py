"""Where the time of a small call goes, in turns with the anthropic SDK's bash session."""

import contextlib
import functools
from pathlib import Path

from bashward.audit import AuditLog
from bashward.policy import Policy
from bashward.session.session import Session
from bashward.shell.pipes import BashPipes
from benchmarks.contenders import AnthropicSdk, Bashward, Floor
from benchmarks.measuring import Probes, in_turns, print_table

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


def measure(workspace: Path) -> None:
    probes = Probes(BOUNDARIES)
    columns = []
    with contextlib.ExitStack() as stack:
        kinds = Bashward, AnthropicSdk, Floor
        bash, peer, floor = (stack.enter_context(contextlib.closing(kind(workspace))) for kind in kinds)
        bash.run("echo waits-for-what-loads-in-the-background")
        for command in COMMANDS:
            works = {
                "the whole call": functools.partial(
                    probes.run, functools.partial(bash.run, command), "back to the caller's thread"
                ),
                PEER: functools.partial(peer.run, command),
                "the floor": functools.partial(floor.run, command),
            }
            totals = in_turns(works, 500)
            columns.append(probes.take_medians() | totals)
    cells = [
        {stage: f"{value * 1e6:.0f} µs ({value / column[PEER]:.2f})" for stage, value in column.items()}
        for column in columns
    ]
    print_table(["", *COMMANDS], [[stage, *(column[stage] for column in cells)] for stage in cells[0]])
