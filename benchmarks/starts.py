"""Starting: the median time, and its ratio to the least that the same start could cost."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bashward import BashTool
from benchmarks.measuring import in_turns, ms, print_table, succeeded

BARE_SANDBOX = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"]
SANDBOX, BARE = "a new sandbox to its first result", "bwrap ... true"
EXEC, PYTHON = "bashward exec 'echo hello world'", "python -c ''"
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
    sandboxes = in_turns({SANDBOX: first_result, BARE: process(*BARE_SANDBOX)}, 30)
    for tool in tools:
        tool.close()
    show(sandboxes, BARE)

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
    rows = [[label, ms(time), f"{time / times[least]:.1f}"] for label, time in times.items()]
    print_table(["", "time", "ratio"], rows)
