"""Many containers at once in one process: what each costs, while it runs and while it waits."""

import asyncio
import os
import statistics
import time
from pathlib import Path

from bashward import AsyncBashTool, Config
from benchmarks.measuring import ms, own_status, print_table, succeeded
from benchmarks.shells import ROUNDS, available_memory, converse

CONTAINERS = int(os.environ.get("BENCH_CONTAINERS", "200"))
IMAGE = os.environ.get("BENCH_IMAGE", "docker.io/library/debian:12")
IDLE_SECONDS = 20


def busy_seconds() -> float:
    """Of all the machine's cores."""
    user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


def descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))


async def grade(bash: AsyncBashTool, number: int) -> None:
    if (await bash.run_process(["cat", "/tmp/own"])).stdout != b"%d\n" % number:
        raise SystemExit(f"crosstalk: the grader of container {number} saw another's file")


async def timed(*work: object) -> float:
    began = time.perf_counter()
    await asyncio.gather(*work)
    return time.perf_counter() - began


async def hold(count: int) -> None:
    config = Config(
        sandbox={"backend": "container", "image": IMAGE, "as_built": True}, policy={"preset": "sandbox-only"}
    )
    # What all tools share is paid for by one that has run before.
    async with AsyncBashTool(None, config=config) as first:
        succeeded(await first.run("cat /proc/self/status"))
    available, resident, opened = available_memory(), own_status("VmRSS"), descriptors()
    tools = [AsyncBashTool(None, config=config) for _ in range(count)]
    try:
        starting = await timed(*(bash.__aenter__() for bash in tools))
        calling = await timed(*map(converse, tools, range(count)))
        rows = [
            ["starting all at once", f"{starting:.1f} s"],
            ["calls a second, all at once, each checked", f"{count * ROUNDS / calling:.0f}"],
            ["the machine's memory, each", f"{(available - available_memory()) / 1024 / count:.1f} MB"],
            ["this process's memory, each", f"{(own_status('VmRSS') - resident) / count:.0f} KB"],
            ["descriptors, each", f"{(descriptors() - opened) / count:.1f}"],
            ["threads, in all", str(own_status("Threads"))],
        ]
        await asyncio.sleep(IDLE_SECONDS)  # for the checks that follow a call
        machine, own = busy_seconds(), time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        share = IDLE_SECONDS * count
        rows += [
            ["the machine's CPU a second, each, idle", ms((busy_seconds() - machine) / share)],
            ["this process's share of that", ms((time.process_time() - own) / share)],
            ["echo hi", ms(statistics.median([await timed(bash.run("echo hi")) for bash in tools]))],
            ["grading all at once", f"{await timed(*map(grade, tools, range(count))):.1f} s"],
        ]
    finally:
        closing = await timed(*(bash.aclose() for bash in tools))
    print_table(["containers", str(count)], [*rows, ["closing all at once", f"{closing:.1f} s"]])


def measure(workspace: Path) -> None:
    asyncio.run(hold(CONTAINERS))
