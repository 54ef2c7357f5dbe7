"""Checkpoints on the defaults, in a clean clone of 50,000 files of 4 KB, beside the same work without them.

BASHWARD_BENCH_FILES and BASHWARD_BENCH_TOOLS make it smaller.
"""

import asyncio
import contextlib
import os
import random
import re
import shutil
import statistics
import subprocess
from pathlib import Path

from bashward import AsyncBashTool, BashTool, Config
from bashward.checkpoints.store import folder_for, stores_folder
from benchmarks.measuring import in_turns, ms, print_table, runner, seconds

FILES = int(os.environ.get("BASHWARD_BENCH_FILES", "50000"))
TOOLS = int(os.environ.get("BASHWARD_BENCH_TOOLS", "300"))
OFF = Config(checkpoints={"enabled": False})
GIT = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
MB = 1 << 20


def fill(workspace: Path, count: int) -> None:
    data = random.Random(0)
    for number in range(count):
        folder = workspace / f"part{number // 1000}" / f"package{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module{number}.py").write_text(data.randbytes(2048).hex())


def opening(workspace: Path) -> float:
    """Until the first call is answered, so that no work can hide behind the start."""
    os.sync()
    with contextlib.closing(BashTool(workspace)) as bash:
        return seconds(runner(bash, "true"))


def size_of(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def counter(file: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[0])


async def many_tools(workspaces: list[Path]) -> list[str]:
    """This process's memory, and its inotify instances and watches, once each tool has changed a file."""
    async with contextlib.AsyncExitStack() as tools:
        for number, workspace in enumerate(workspaces):
            tool = await tools.enter_async_context(AsyncBashTool(workspace))
            assert (await tool.run(f"echo $RANDOM$RANDOM >new{number}")).changes
        links = [each for each in Path("/proc/self/fd").iterdir() if "inotify" in os.path.realpath(each)]
        watches = sum(Path("/proc/self/fdinfo", each.name).read_text().count("inotify wd") for each in links)
        return [f"{counter('status', 'VmRSS') >> 10} MB", str(len(links)), f"{watches:,}"]


def measure(workspace: Path) -> None:
    small = [workspace.with_name(f"small{number}") for number in range(TOOLS)]
    for each in small:
        fill(each, 100)
    crowds = [
        ["each with a workspace", *asyncio.run(many_tools(small))],
        ["all on one", *asyncio.run(many_tools(small[:1] * TOOLS))],
    ]
    print_table([f"{TOOLS} tools", "memory", "inotify instances", "watches"], crowds)

    fill(origin := workspace.with_name("origin"), FILES)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*GIT, *words], cwd=origin, check=True)
    subprocess.run([*GIT, "clone", "-q", "--no-local", origin, workspace], check=True)
    rows = []

    def row(label: str, ours: float, against: str, theirs: float) -> None:
        rows.append([label, ms(ours), against, ms(theirs), f"{ours / theirs:.2f}"])

    firsts, copies = [], []
    for number in range(3):
        os.sync()
        # Each copy stays, since ext4 is slow to use inodes again that it has just freed.
        argv = ["cp", "-a", workspace, workspace.with_name(f"copy{number}")]
        copies.append(seconds(lambda argv=argv: subprocess.run(argv, check=True)))
        shutil.rmtree(stores_folder())
        firsts.append(opening(workspace))
    row("the first start", statistics.median(firsts), "cp -a", statistics.median(copies))
    stored, whole = size_of(folder_for(workspace)), size_of(workspace)
    rows.append(
        ["the store", f"{stored / MB:.1f} MB", "the clone", f"{whole // MB} MB", f"{stored / whole:.2f}"]
    )

    laters, statuses = [], []
    for _ in range(5):
        laters.append(opening(workspace))
        statuses.append(seconds(lambda: subprocess.run([*GIT, "status", "-s"], cwd=workspace, check=True)))
    row("a later start", statistics.median(laters), "git status", statistics.median(statuses))

    # Each has a copy of its own, or the one would have to record what the other wrote.
    with BashTool(workspace) as on, BashTool(workspace.with_name("copy0"), config=OFF) as off:
        for label, command in [
            ("a call that changes nothing", "echo hi"),
            ("a call that changes one file", "echo $RANDOM$RANDOM >>part0/package0/module0.py"),
        ]:
            times = in_turns({"on": runner(on, command), "off": runner(off, command)}, 300)
            row(label, times["on"], "checkpoints off", times["off"])
        undo = seconds(on.undo)
        with (workspace / "huge").open("wb") as huge:
            huge.truncate(2 * Config().checkpoints.max_store_size)
        before = counter("io", "rchar")
        on.checkpoint()
        read = counter("io", "rchar") - before
    print()
    print_table(["", "bashward", "beside", "", "ratio"], rows)
    print(f"\nAn undo of one call, with its look at every file, took {ms(undo)}.")
    print(f"A checkpoint with a new file of twice the budget read {read / MB:.1f} MB in all.")
