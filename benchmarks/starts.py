"""Starting: the median time, and its ratio to the least that the same start could cost."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bashward import BashTool
from benchmarks.measuring import in_turns, ms, print_table, succeeded

BARE_SANDBOX = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"]


def measure(workspace: Path) -> None:
    def process(*argv: str) -> Callable[[], object]:
        return lambda: subprocess.run(argv, cwd=workspace, check=True, stdout=subprocess.DEVNULL)

    tools: list[BashTool] = []

    def first_result() -> None:
        tools.append(BashTool(workspace))
        succeeded(tools[-1].run("echo hi"))

    first_result()
    tools[0].run("echo waits-for-what-loads-in-the-background")
    sandboxes = in_turns({"ours": first_result, "bare": process(*BARE_SANDBOX)}, 30)
    for tool in tools:
        tool.close()
    bashward = str(Path(sys.executable).with_name("bashward"))
    commands = {"exec": process(bashward, "exec", "true"), "help": process(bashward, "--help")}
    whole = in_turns(commands | {"python": process(sys.executable, "-c", "")}, 10)
    rows = [
        ("a new sandbox to its first result", sandboxes["ours"], "bwrap ... true", sandboxes["bare"]),
        ("bashward exec true", whole["exec"], "python -c ''", whole["python"]),
        ("bashward --help", whole["help"], "python -c ''", whole["python"]),
    ]
    print_table(
        ["", "time", "beside", "time", "ratio"],
        [[label, ms(ours), name, ms(least), f"{ours / least:.1f}"] for label, ours, name, least in rows],
    )
