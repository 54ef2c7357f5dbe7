"""Starting: the median time, and its ratio to the least that the same start could cost."""

import functools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bashward import BashTool
from bashward.backends.bubblewrap.sandbox import Bubblewrap
from bashward.guards.limits import Limiter
from bashward.policy import Policy
from bashward.shell.pipes import BashPipes
from benchmarks.measuring import Probes, in_turns, ms, print_table, succeeded

BARE_SANDBOX = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"]
SANDBOX, BARE = "a new sandbox to its first result", "bwrap ... true"
EXEC, PYTHON = "bashward exec 'echo hello world'", "python -c ''"
TARGETS = {SANDBOX: 3, EXEC: 15}
BOUNDARIES = [
    (
        Bubblewrap,
        "_lay_out",
        "  the tool, its log and its folder",
        "  finding toolchains and what to protect",
    ),
    (Bubblewrap, "_run", None, "  cgroups, root's mounts, and the spawn"),
    (Limiter, "attach", "  bubblewrap, to its first process", None),
    (BashPipes, "spawn", "  limits and protection", None),
    (Policy, "check", "  starting bash", None),
]
LIBRARIES = """
import asyncio, typer, pydantic
class Settings(pydantic.BaseModel): size: int
"""
RULES = "import kingfisher_sdk; kingfisher_sdk.Rules()"


def measure(workspace: Path) -> None:
    def process(*argv: str) -> Callable[[], object]:
        return lambda: subprocess.run(argv, cwd=workspace, check=True, stdout=subprocess.DEVNULL)

    tools: list[BashTool] = []

    def first_result() -> None:
        tools.append(BashTool(workspace))
        succeeded(tools[-1].run("echo hi"))

    first_result()
    tools[0].run("echo waits-for-what-loads-in-the-background")
    probes = Probes(BOUNDARIES)
    ours = functools.partial(probes.run, first_result, "  the first call")
    sandboxes = in_turns({SANDBOX: ours, BARE: process(*BARE_SANDBOX)}, 30)
    for tool in tools:
        tool.close()
    show({SANDBOX: sandboxes[SANDBOX]} | probes.take_medians() | sandboxes, BARE)

    bashward = str(Path(sys.executable).with_name("bashward"))
    processes = {
        EXEC: process(bashward, "exec", "echo hello world"),
        "the same, with output to scan for secrets": process(bashward, "exec", "pwd"),
        "bashward --help": process(bashward, "--help"),
        "only asyncio, typer and one pydantic model": process(sys.executable, "-c", LIBRARIES),
        "only Kingfisher's rules": process(sys.executable, "-c", RULES),
        PYTHON: process(sys.executable, "-c", ""),
    }
    print()
    show(in_turns(processes, 9), PYTHON)


def show(times: dict[str, float], least: str) -> None:
    rows = []
    for label, time in times.items():
        ratio, target = time / times[least], TARGETS.get(label)
        verdict = f"{target}: {'met' if ratio <= target else 'MISSED'}" if target else ""
        rows.append([label, ms(time), f"{ratio:.1f}", verdict])
    print_table(["", "time", "ratio", "target"], rows)
