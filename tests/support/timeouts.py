"""Calls whose time runs out, or that go on, when something has happened, however slow the machine is."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

from tests.support.waiting import eventually

ASLEEP = """(for pid in $(pgrep -f '^sleep 400$'); do
    [[ $(readlink /proc/$pid/cwd)/ == "$PWD"/* ]] && exit
done; false)"""


def await_in_sandbox(tool, condition):
    """Wait, beside any call, until a test command holds in the workspace. A function is asked on the host."""
    if callable(condition):
        eventually(condition)
    else:
        script = f"until {condition}; do sleep 0.02; done"
        assert tool.run_process(["bash", "-c", script], timeout=60).exit_code == 0


def time_out(tool, text, when=ASLEEP, timeout=0.001):
    """Run `text` with a clock that starts only `when` a condition holds; by default, `sleep 400` runs."""
    timer = tool._session.timer
    start, waits = timer.start, []

    def wait_and_start(loop, *arguments):
        try:
            await_in_sandbox(tool, when)
        finally:
            loop.call_soon_threadsafe(start, *arguments)

    def start_late(*arguments):
        if waits:
            start(*arguments)
        else:
            waits.append(pool.submit(wait_and_start, asyncio.get_running_loop(), *arguments))

    with ThreadPoolExecutor() as pool, patch.object(timer, "start", start_late):
        result = tool.run(text, timeout=timeout)
        waits[0].result()
    return result


def run_while_jobs_print(tool, before, printed, after):
    """One call: `before`, a wait until each of `printed` has come from the background, and `after`."""
    pipes, seen = tool._session.shell._pipes, bytearray()
    background = pipes._background

    def let_it_go_on():
        eventually(lambda: all(text.encode() in seen for text in printed))
        tool.run_process(["touch", "printed"])

    def watch(data, origin):
        background(data, origin)
        seen.extend(data)

    with ThreadPoolExecutor() as pool, ExitStack() as patches:
        for owner in {pipe.owner for pipe in pipes._pipes}:
            patches.enter_context(patch.object(owner, "_background", watch))
        pool.submit(let_it_go_on)
        return tool.run(f"{before}; until [ -e printed ]; do sleep 0.02; done; {after}")
