"""Many callers, cancellation, and closing."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError, Status
from tests.support.backends import open_config
from tests.support.sandboxes import processes_named
from tests.support.waiting import eventually

LONG = "echo started; sleep 1000; touch after"
SLEEPERS = "grep -lx sleep /proc/[0-9]*/comm | wc -l"


@pytest.fixture
def bash(workspace):
    with BashTool(workspace, config=open_config()) as tool:
        yield tool


def test_each_thread_gets_its_own_answer(bash):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: bash.run(f"echo {n}; echo {n}").content, range(200)))
    assert answers == [f"{n}\n{n}\n" for n in range(200)]


@pytest.mark.anyio
async def test_tasks_run_in_the_order_in_which_they_asked(workspace):
    async with AsyncBashTool(workspace, config=open_config()) as bash:
        results = await asyncio.gather(*(bash.run("echo $((n++))") for _ in range(50)))
    assert [result.content for result in results] == [f"{n}\n" for n in range(50)]


@pytest.mark.anyio
async def test_cancelling_ends_the_command_and_keeps_the_shell(workspace):
    async with AsyncBashTool(workspace, config=open_config()) as bash:
        started = asyncio.Event()
        running = asyncio.create_task(bash.run(f"x=1; {LONG}", on_output=lambda text: started.set()))
        waiting = asyncio.create_task(bash.run("touch queued"))
        await started.wait()
        for task in waiting, running:
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        assert (await bash.run(f"echo $x; ls; {SLEEPERS}")).output == "1\n0\n"


def test_interrupt_returns_the_output_so_far(bash):
    result = bash.run(LONG, on_output=lambda text: bash.interrupt())
    assert (result.status, result.output, result.exit_code) == (Status.INTERRUPTED, "started\n", None)
    assert bash.run(f"ls; {SLEEPERS}").output == "0\n"


def test_ctrl_c_ends_the_command_and_is_raised(bash):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            bash.run(f"x=1; {LONG}", on_output=lambda text: os.kill(os.getpid(), signal.SIGINT))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert bash.run(f"echo $x; ls; {SLEEPERS}").content.startswith("1\n0\n[an earlier call was cancelled")


def test_output_is_followed_live_on_the_callers_thread(bash, workspace):
    seen = []

    def follow(text):
        seen.append((text, threading.get_ident()))
        (workspace / "seen").touch()

    result = bash.run("echo one; until [ -e seen ]; do sleep 0.01; done; echo two", on_output=follow)
    assert result.content == "one\ntwo\n"
    assert seen == [("one\n", threading.get_ident()), ("two\n", threading.get_ident())]


def test_an_error_in_on_output_ends_the_command_and_is_raised(bash):
    with pytest.raises(ZeroDivisionError):
        bash.run(LONG, on_output=lambda text: 1 / 0)
    assert bash.run(f"ls; {SLEEPERS}").output == "0\n"


def test_closing_interrupts_a_call_of_another_thread(bash):
    started = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(bash.run, LONG, on_output=lambda text: started.set())
        assert started.wait(60)
        bash.close()
        assert running.result().status is Status.INTERRUPTED
    bash.close()
    with pytest.raises(BashwardError, match="closed"):
        bash.run("true")


def test_a_job_is_drained_while_the_caller_does_something_else(bash, workspace):
    os.mkfifo(workspace / "done")
    bash.run("{ until [ -e go ]; do sleep 0.01; done; seq 1000000; echo >done; } &")
    (workspace / "go").touch()
    assert (workspace / "done").read_text() == "\n"
    result = bash.run("echo own")
    assert result.output == "own\n"
    assert result.content.startswith("own\n[background jobs printed:]\n[from: { until ")
    assert "&]\n1\n2\n" in result.content


@pytest.mark.anyio
async def test_what_an_ended_job_left_in_the_pipe_keeps_its_label_and_order(workspace, monkeypatch):
    monkeypatch.setattr("bashward.backends.local.pipes._USUAL_PIPE", 16)  # so that one read does not empty it
    monkeypatch.setattr("bashward.backends.local.pipes._LONGEST_READ", 16)
    os.mkfifo(workspace / "go")
    job = f"bash -c 'read <go; seq 1000; :' {(name := os.urandom(4).hex())} &"
    async with AsyncBashTool(workspace, config=open_config()) as bash:
        await bash.run(job)
        # The event loop is blocked meanwhile, and so reads nothing.
        (workspace / "go").write_text("\n")
        eventually(lambda: not processes_named(name))
        lines = (await bash.run("echo own")).content.splitlines()
    assert lines[2:] == [f"[from: {job}]", *map(str, range(1, 1001))]


@pytest.mark.anyio
async def test_the_sync_tool_works_inside_a_running_loop(bash):
    assert bash.run("echo hi").content == "hi\n"


def test_an_async_tool_refuses_a_second_loop(workspace):
    bash = AsyncBashTool(workspace)
    with asyncio.Runner() as first:
        first.run(bash.run("true"))
        with pytest.raises(BashwardError, match="belongs to the event loop"):
            asyncio.run(bash.run("true"))
        first.run(bash.aclose())
