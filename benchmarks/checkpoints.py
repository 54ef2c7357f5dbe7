"""Checkpoints among 50,000 files of 4 KB in 1,000 folders, beside the same work without them."""

import os
import random
import shutil
import statistics
import subprocess
from pathlib import Path

from bashward import BashTool, Config
from bashward.checkpoints.store import stores_folder
from benchmarks.measuring import in_turns, ms, print_table, runner, seconds

FILES = 50_000
ON = Config(checkpoints={"enabled": True})
GIT = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]


def fill(workspace: Path) -> None:
    data = random.Random(0)
    for number in range(FILES):
        folder = workspace / f"part{number // 1000}" / f"package{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module{number}.py").write_text(data.randbytes(2048).hex())
    (workspace / ".gitignore").write_text("".join(f"*.ending{n}\nfolder{n}/\n" for n in range(30)))


def opening(workspace: Path, config: Config) -> float:
    """Until the first call is answered, so that no work can hide behind the start."""
    os.sync()
    bash = BashTool(workspace, config=config)
    try:
        return seconds(runner(bash, "true"))
    finally:
        bash.close()


def measure(workspace: Path) -> None:
    fill(workspace)
    rows = []

    def row(label: str, ours: float, against: str, theirs: float, aim: int) -> None:
        rows.append([label, ms(ours), against, ms(theirs), f"{ours / theirs:.2f}", str(aim)])

    (empty := workspace.with_name("empty")).mkdir()
    opening(empty, ON)  # pays for the imports
    firsts, copies = [], []
    for number in range(3):
        os.sync()
        # Each copy stays, since ext4 is slow to use inodes again that it has just freed.
        argv = ["cp", "-a", workspace, workspace.with_name(f"copy{number}")]
        copies.append(seconds(lambda argv=argv: subprocess.run(argv, check=True)))
        shutil.rmtree(stores_folder())
        firsts.append(opening(workspace, ON))
    row("the first checkpoint", statistics.median(firsts), "cp -a", statistics.median(copies), 3)

    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"], ["status", "-s"]):
        subprocess.run([*GIT, *words], cwd=workspace, check=True)
    laters, statuses = [], []
    for _ in range(7):
        laters.append(opening(workspace, ON))
        statuses.append(seconds(lambda: subprocess.run([*GIT, "status", "-s"], cwd=workspace, check=True)))
    row("a later tool's start", statistics.median(laters), "git status", statistics.median(statuses), 3)

    # Each has a copy of its own, or the one would have to record what the other wrote.
    with (
        BashTool(workspace.with_name("copy0"), config=ON) as on,
        BashTool(workspace.with_name("copy1")) as off,
    ):
        for label, command in [
            ("a call that changes nothing", "echo hi"),
            ("a call that changes one file", "echo $RANDOM$RANDOM >>part17/package350/module17500.py"),
        ]:
            times = in_turns({"on": runner(on, command), "off": runner(off, command)}, 300)
            row(label, times["on"], "checkpoints off", times["off"], 2)
        undo = seconds(on.undo)
    print_table(["", "bashward", "beside", "", "ratio", "aim"], rows)
    print(f"\nAn undo of one call, with its look at every file, took {ms(undo)}.")
