"""Growth: a large case over a small one, in turns. 10 is linear in a tenfold size, and 1 is flat."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from bashward import BashTool, Config
from benchmarks.measuring import in_turns, ms, own_status, print_table, runner

LINES = "yes 'the quick brown fox jumps over the lazy dog' | head -c"


def heredoc(size: int) -> str:
    return (
        "wc -c <<'E'\n" + "total = sum(values) / len(values)  # the mean, as a float\n" * (size // 58) + "E"
    )


def script(size: int) -> str:
    return 'x="$PWD/a b"; [ -e "$x" ] && echo "$x" || true\n' * (size // 47)


def measure(workspace: Path) -> None:
    rows = []

    def compare(label: str, small: Callable[[], object], large: Callable[[], object], rounds: int) -> None:
        times = in_turns({"small": small, "large": large}, rounds)
        rows.append([label, ms(times["small"]), ms(times["large"]), f"{times['large'] / times['small']:.2f}"])

    with contextlib.ExitStack() as stack:

        def tool(name: str) -> BashTool:
            (workspace / name).mkdir(exist_ok=True)
            config = Config(audit={"path": workspace / f"{name}.jsonl"})
            bash = stack.enter_context(BashTool(workspace / name, config=config))
            runner(bash, "echo waits-for-what-loads-in-the-background")()
            return bash

        bash = tool("plain")
        before = own_status("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
        runner(bash, f"{LINES} 1G")()
        runner(bash, "true")()  # waits for the kept file
        added = (own_status("VmHWM") - before) / 1024

        compare("output, 100 MB and 1 GB", runner(bash, f"{LINES} 100M"), runner(bash, f"{LINES} 1000M"), 3)
        for name, text in ("heredoc", heredoc), ("script", script):
            small, large = runner(bash, text(30_000)), runner(bash, text(300_000))
            compare(f"{name}, 30 KB and 300 KB", small, large, 7)

        old, echo = runner(tool("old"), "echo hi"), runner(tool("new"), "echo hi")
        for _ in range(10_000):
            old()
        compare("echo hi, early and after 10,000 calls", echo, old, 100)

        holder = tool("holder")
        runner(holder, f"large=$({LINES} 10M)")()
        compare("echo hi, beside a variable of 10 MB", echo, runner(holder, "echo hi"), 100)

        for number in range(50_000):
            (folder := workspace / "full" / str(number // 100)).mkdir(parents=True, exist_ok=True)
            (folder / str(number)).touch()
        compare("echo hi, among 0 and 50,000 files", echo, runner(tool("full"), "echo hi"), 300)

        alone = in_turns({"": echo}, 500)[""]
        for _ in range(100):
            tool("crowd")
        crowded = in_turns({"": echo}, 500)[""]
        rows.append(["echo hi, then with 100 more shells", ms(alone), ms(crowded), f"{crowded / alone:.2f}"])
    print_table(["", "small", "large", "ratio"], rows)
    print(f"\n1 GB of output added {added:.0f} MB to this process at its peak.")
