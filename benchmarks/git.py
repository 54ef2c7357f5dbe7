"""Git and hidden files: the time with a guard on over the time with it off, in turns."""

import contextlib
import functools
import subprocess
from pathlib import Path
from typing import Any

from bashward import BashTool, Config
from benchmarks.measuring import in_turns, ms, print_table, runner

REPOSITORY = """git init -q; git config user.name t; git config user.email t@example.com; git config gc.auto 0
mkdir -p src/{1..50}/{1..100}
for folder in src/*/*; do for name in {1..%d}; do echo >$folder/$name; done; done
git add -A; git commit -qm one
printf 'create refs/remotes/origin/%%s HEAD\\n' {1..%d} | git update-ref --stdin"""
SIZES = {"5,000 files, 200 refs": (1, 200), "100,000 files, 10,000 refs": (20, 10_000)}
CALLS = {
    "no git": ("true", 300),
    "commit": ("echo $((++turn)) >src/1/1/1; git commit -qam x", 15),
    "empty commit": ("git commit -q --allow-empty -m x", 15),
}


def tool(folder: Path, **sandbox: Any) -> BashTool:
    config = Config(sandbox=sandbox, policy={"preset": "sandbox-only"}, audit={"enabled": False})
    return BashTool(folder, config=config)


def start(folder: Path, **sandbox: Any) -> None:
    with tool(folder, **sandbox):
        pass


def measure(workspace: Path) -> None:
    rows = []

    def add(label: str, times: dict[str, float]) -> None:
        rows.append([label, ms(times["off"]), ms(times["on"]), f"{times['on'] / times['off']:.2f}"])

    for label, size in SIZES.items():
        sides = {side: workspace / f"{side}{size[0]}" for side in ("off", "on")}
        for folder in sides.values():
            folder.mkdir()
            subprocess.run(["bash", "-ec", REPOSITORY % size], cwd=folder, check=True)
        starts = {side: functools.partial(start, sides[side], protect_git=side == "on") for side in sides}
        add(f"{label}: first start and close", in_turns(starts, 1))
        if size[1] > 1000:  # The guard's first start has packed its side's refs, which speeds up checkpoints.
            subprocess.run(["git", "pack-refs", "--all"], cwd=sides["off"], check=True)
        add(f"{label}: start and close", in_turns(starts, 3))
        with contextlib.ExitStack() as stack:
            tools = {side: stack.enter_context(tool(sides[side], protect_git=side == "on")) for side in sides}
            for name, (command, rounds) in CALLS.items():
                add(
                    f"{label}: {name}",
                    in_turns({side: runner(tools[side], command) for side in sides}, rounds),
                )
    (keys := workspace / "keys").mkdir()
    subprocess.run(["bash", "-ec", "touch {1..4000}.secret"], cwd=keys, check=True)
    hiding = {"off": lambda: start(keys), "on": lambda: start(keys, hide=["*.secret"])}
    add("hide, 4,000 matches: start and close", in_turns(hiding, 1))
    print_table(["protect_git", "Off", "On", "Ratio"], rows)
