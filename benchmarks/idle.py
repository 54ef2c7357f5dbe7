"""The CPU of a container shell that waits for its next call, in the host process and in the container."""

import contextlib
import time
import warnings
from pathlib import Path

from bashward import BashTool, BashwardWarning, Config
from benchmarks.measuring import print_table, succeeded

SHELLS = 5
SECONDS = 20
# The first field is nanoseconds on a CPU. The shell's own would include these two calls.
CPU_INSIDE = (
    "n=0; for p in /proc/[0-9]*; do [[ $p == /proc/$$ ]] || "
    "{ read -r t _ <$p/schedstat; n=$((n + t)); }; done; echo $n"
)


def measure(workspace: Path, config: Path | None) -> None:
    if config is None:
        print("Not run: it needs --config FILE, which names the container back end and an image.")
        return
    settings = Config.load(config)
    settings = settings.model_copy(update={"policy": Config(policy={"preset": "sandbox-only"}).policy})
    warnings.simplefilter("ignore", BashwardWarning)
    with contextlib.ExitStack() as stack:
        tools = [stack.enter_context(BashTool(workspace, config=settings)) for _ in range(SHELLS)]

        def inside() -> float:
            return sum(int(succeeded(bash.run(CPU_INSIDE)).output) for bash in tools) / 1e9

        before, began = inside(), time.monotonic()
        time.sleep(2)  # for the checks that follow a call
        host = time.process_time()
        time.sleep(SECONDS)
        host = (time.process_time() - host) / SECONDS / SHELLS * 1e3
        container = (inside() - before) / (time.monotonic() - began) / SHELLS * 1e3
    rows = [["the host process", f"{host:.2f}"], ["the container's own processes", f"{container:.2f}"]]
    print_table(["", "ms a second"], rows)
