"""Git and hidden files: the time with a guard on over the time with it off, in turns."""

import contextlib
import subprocess
from pathlib import Path
from typing import Any

from bashward import BashTool, Config
from benchmarks.measuring import in_turns, ms, print_table, runner

REPOSITORY = """git init -q; git config user.name t; git config user.email t@example.com; git config gc.auto 0
mkdir -p src/{1..50}/{1..100}; for d in src/*/*; do echo >$d/f; done; git add -A; git commit -qm one
printf 'create refs/remotes/origin/%s HEAD\\n' {1..200} | git update-ref --stdin"""


def measure(workspace: Path) -> None:
    rows = []

    def tool(name: str, **sandbox: Any) -> BashTool:
        config = Config(sandbox=sandbox, policy={"preset": "sandbox-only"}, audit={"enabled": False})
        return BashTool(workspace / name, config=config)

    def start(name: str, **sandbox: Any) -> None:
        with tool(name, **sandbox):
            pass

    def add(label: str, times: dict[str, float]) -> None:
        rows.append([label, ms(times["off"]), ms(times["on"]), f"{times['on'] / times['off']:.2f}"])

    for name, script in {"off": REPOSITORY, "on": REPOSITORY, "keys": "touch {1..4000}.pem"}.items():
        (workspace / name).mkdir()
        subprocess.run(["bash", "-ec", script], cwd=workspace / name, check=True)
    for key, commands in [
        ("protect_git", {"true": 300, "git commit -q --allow-empty -m x": 15}),
    ]:
        sides = {"off": {key: False}, "on": {key: True}}
        starts = {name: lambda name=name, sides=sides: start(name, **sides[name]) for name in sides}
        add(f"{key}: start and close", in_turns(starts, 5))
        with contextlib.ExitStack() as stack:
            tools = {name: stack.enter_context(tool(name, **sides[name])) for name in sides}
            for command, rounds in commands.items():
                calls = {name: runner(bash, command) for name, bash in tools.items()}
                add(f"{key}: {' '.join(command.split()[:2])}", in_turns(calls, rounds))
    hiding = {"off": lambda: start("keys"), "on": lambda: start("keys", hide=["*.pem"])}
    add("hide, 4,000 matches: start and close", in_turns(hiding, 1))
    print_table(["5,000 folders, 200 loose refs", "Off", "On", "Ratio"], rows)
