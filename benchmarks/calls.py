"""One call, beside the peers: the median time, and its ratio to the anthropic SDK's bash session."""

import contextlib
import functools
import importlib
from pathlib import Path
from typing import Any, NamedTuple

from bashward import BashTool
from bashward.session import tracing
from benchmarks.contenders import CONTENDERS
from benchmarks.measuring import PAUSE, in_turns, ms, print_table, succeeded

PEER = "anthropic SDK"
LINE = "a quick brown fox jumps over the lazy dog, over and over again.\n"  # 64 bytes


class Work(NamedTuple):
    command: str
    prints: str
    rounds: int
    restarts: bool = False
    too_slow: tuple[str, ...] = ()
    pause: float = PAUSE


WORKS = {
    "echo hi": Work("echo hi", "hi", 300),
    "ls | wc -l": Work("ls | wc -l", "1", 200),
    "10 KB heredoc": Work(f"cat >note <<'E'\n{LINE * 160}E\necho ok", "ok", 100),
    "restart, echo hi": Work("echo hi", "hi", 30, restarts=True),
    # LangChain handles each line in Python, and passes its own time limit.
    # The pause is for bashward to store what it cut, which would slow the next contender.
    "256 MB of output": Work("cat" + " lines" * 32, "again", 7, too_slow=("LangChain",), pause=1),
}


def perform(contender: Any, work: Work) -> None:
    if work.restarts:
        contender.restart()
    if work.prints not in (answer := contender.run(work.command)):
        raise SystemExit(f"{type(contender).__name__} answered {answer[-200:]!r}")


def measure(workspace: Path) -> None:
    with contextlib.ExitStack() as stack:
        contenders = {}
        for name, kind in CONTENDERS.items():
            folder = workspace / kind.__name__
            folder.mkdir()
            (folder / "lines").write_text(LINE * (8 << 20 >> 6))
            contenders[name] = stack.enter_context(contextlib.closing(kind(folder)))
            contenders[name].run("echo waits-for-what-loads-in-the-background")
        rows = []
        for label, work in WORKS.items():
            turns = {name: each for name, each in contenders.items() if name not in work.too_slow}
            times = in_turns(
                {name: functools.partial(perform, each, work) for name, each in turns.items()},
                work.rounds,
                work.pause,
            )
            cells = {name: f"{ms(time)} ({time / times[PEER]:.2f})" for name, time in times.items()}
            rows.append([label, *(cells.get(name, "-") for name in contenders)])
    print_table(["", *contenders], rows)
    measure_tracing(workspace / "tracing")


def measure_tracing(folder: Path) -> None:
    """With the API loaded but no provider set, against a call whose check for one is taken out."""
    importlib.import_module("opentelemetry.metrics")
    importlib.import_module("opentelemetry.trace")
    folder.mkdir()
    check = tracing.is_on

    def call(is_on: Any) -> None:
        tracing.is_on = is_on
        succeeded(bash.run("echo hi"))

    with BashTool(folder) as bash:
        try:
            times = in_turns({"as shipped": lambda: call(check), "without": lambda: call(bool)}, 2000)
        finally:
            tracing.is_on = check
    ratio = times["as shipped"] / times["without"]
    row = ["echo hi, tracing with no provider", *map(ms, times.values()), f"{ratio:.3f}"]
    print()
    print_table(["", *times, "ratio"], [row])
