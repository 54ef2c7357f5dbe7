"""Timing in turns, this process's size, and tables."""

import random
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from bashward import BashTool, Result

# Lets whatever a contender does after its answer finish, so that the next one is not charged for it.
PAUSE = 0.002


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_turns(
    works: Mapping[str, Callable[[], object]], rounds: int, pause: float = PAUSE
) -> dict[str, float]:
    """The median seconds of each. Turns in a random order spread cold caches and noise evenly."""
    times: dict[str, list[float]] = {name: [] for name in works}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(works), len(works)):
            times[name].append(seconds(works[name]))
            time.sleep(max(pause, min(times[name][-1], 0.4)))
    return {name: statistics.median(each) for name, each in times.items()}


def succeeded(result: Result) -> Result:
    """A refusal or a failure would be quick, and prove nothing."""
    if result.is_error:
        raise SystemExit(f"the benchmark's command failed: {result.content[-300:]}")
    return result


def runner(bash: BashTool, command: str) -> Callable[[], Result]:
    return lambda: succeeded(bash.run(command))


def own_status(field: str) -> int:
    """A number from /proc/self/status. Sizes are in KB."""
    match = re.search(rf"^{field}:\s+(\d+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    assert match
    return int(match[1])


def ms(duration: float) -> str:
    return f"{duration * 1e3:.{2 if duration < 0.01 else 1 if duration < 0.1 else 0}f} ms"


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [head, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(head))]
    for first, *rest in lines:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="   ", flush=True)
