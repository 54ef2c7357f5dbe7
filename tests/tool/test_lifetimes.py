"""Ctrl-C at any moment, a fork at any moment, tools that are dropped, and loops that end."""

import asyncio
import gc
import os
import socket
import subprocess
import sys
import time

import pytest

from bashward import AsyncBashTool, BashTool
from tests.integrations.helpers import audit_records
from tests.support.backends import open_config
from tests.support.egress import ADDRESS

LONG = "echo started; sleep 1000"


def test_ctrl_c_after_any_step_of_the_handover_ends_the_command_and_keeps_the_tool(workspace):
    records = []

    def run_until_step(bash, step):
        """Python runs a signal's handler as a function begins, or a built-in one returns."""
        waited = False

        def strike(frame, event, argument):
            nonlocal step, waited
            waited = event == "c_call" and argument.__qualname__ == "SimpleQueue.get"
            step -= event in ("call", "c_return")
            if step < 0 or waited:
                sys.setprofile(None)
                raise KeyboardInterrupt

        sys.setprofile(strike)
        try:
            bash.run("sleep 1000", timeout=20)
        except KeyboardInterrupt:
            return waited

    gc.disable()  # An exception in a finalizer would be lost.
    try:
        with BashTool(workspace, config=open_config(), audit_sink=records.append) as bash:
            bash.run("x=kept")
            step = 0
            while not run_until_step(bash, step):
                assert bash.run("echo $x").output == "kept\n"
                step += 1
    finally:
        gc.enable()
    assert step > 10
    assert "timed_out" not in {record.get("status") for record in records}


FORKS = """
import os, signal, sys, threading, time
from bashward import BashTool

event, containing = sys.argv[2:]
parent, reached = os.getpid(), threading.Event()

def hook(name, arguments):
    is_moment = name == event and containing in str(arguments[0])
    if is_moment and os.getpid() == parent and not reached.is_set():
        reached.set()
        time.sleep(0.3)

def job():
    with BashTool(sys.argv[1]) as bash:
        print(bash.run("echo hi").output, end="", flush=True)

sys.addaudithook(hook)
thread = threading.Thread(target=job)
thread.start()
assert reached.wait(60)
if not os.fork():
    signal.alarm(60)
    job()
    os._exit(0)
thread.join()
os.wait()
"""


@pytest.mark.parametrize("moment", [("tempfile.mkdtemp", ""), ("import", "bubblewrap.protection")])
def test_a_child_forked_while_another_thread_starts_a_tool_can_start_its_own(workspace, moment):
    assert subprocess.check_output([sys.executable, "-c", FORKS, workspace, *moment]) == b"hi\nhi\n"


KEEPS_ITS_OWN = """
import os, socket
from bashward.host import fork

ours, far = fork.private(socket.socketpair)
reading, writing = os.pipe()
fork.private(lambda: writing)
number = fork.private(socket.socket).fileno()  # closed at once, so the next gets its number
users, answer = socket.socketpair()
assert users.fileno() == number
if not os.fork():
    users.sendall(users.recv(5))
    os._exit(0)
ours.close()
fork.close(writing)
print(far.recv(1), os.read(reading, 1))
answer.sendall(b"alive")
print(answer.recv(5))
"""


def test_a_child_holds_none_of_our_pipes_and_sockets_open_and_keeps_the_users():
    assert (
        subprocess.check_output([sys.executable, "-c", KEEPS_ITS_OWN], timeout=60) == b"b'' b''\nb'alive'\n"
    )


DOWNLOADS = """
import os, sys
from bashward import BashTool, Config

def fork(text):
    if not os.fork():
        os.close(1)
        sys.stdin.read()
        os._exit(0)
    print("forked", flush=True)

with BashTool(sys.argv[1], config=Config(network={"allow": [sys.argv[2]]})) as bash:
    result = bash.run(f"curl -sN http://{sys.argv[2]}/", on_output=fork, timeout=30)
    print(result.status.value, repr(result.output), flush=True)
    sys.stdin.read()
"""


def test_a_child_forked_during_a_download_keeps_neither_of_its_connections_open(workspace):
    with socket.create_server((ADDRESS, 0)) as server:
        argv = [sys.executable, "-c", DOWNLOADS, workspace, f"{ADDRESS}:{server.getsockname()[1]}"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as host:
            with server.accept()[0] as connection:
                connection.settimeout(30)
                connection.recv(1 << 16)
                connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nall of it\n")
                assert host.stdout.readline() == "forked\n"
                connection.shutdown(socket.SHUT_WR)
                assert connection.recv(1) == b""
            assert host.stdout.readline() == "exited 'all of it\\n'\n"


@pytest.mark.parametrize("in_with", [True, False])
def test_a_loop_that_ends_in_mid_call_logs_the_result_and_closes_the_tool(backend, workspace, in_with):
    records, tasks = [], []
    bash = AsyncBashTool(workspace, config=open_config(**backend), audit_sink=records.append)

    async def episode(on_output):
        try:
            await bash.run(LONG, on_output=on_output)
        finally:
            if in_with:
                await bash.aclose()

    async def main():
        started = asyncio.Event()
        tasks.append(asyncio.create_task(episode(lambda text: started.set())))
        await started.wait()

    asyncio.run(main())
    assert [record["kind"] for record in records] == ["opened", "call", "result", "closed"]
    assert records[2]["status"] == "interrupted"
    assert records[2]["content"].startswith("started\n[interrupted")
    asyncio.run(bash.aclose())


LEAVES_ITS_LOOP = """
import asyncio, sys, threading
from bashward import AsyncBashTool

loop, started = asyncio.new_event_loop(), threading.Event()
call = AsyncBashTool(sys.argv[1]).run("echo started; sleep 1000", on_output=lambda text: started.set())
task = loop.create_task(call)
thread = threading.Thread(target=loop.run_forever, daemon=True)
thread.start()
started.wait()
if sys.argv[2] != "running":
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
if sys.argv[2] == "closed":
    loop.close()
"""


@pytest.mark.parametrize("state", ["running", "stopped", "closed"])
def test_a_call_whose_loop_is_never_shut_down_gets_its_result_at_exit(workspace, state):
    subprocess.run([sys.executable, "-c", LEAVES_ITS_LOOP, workspace, state], check=True)
    assert [(record["call"], record["status"]) for record in audit_records("result")] == [(1, "interrupted")]
    assert len(audit_records("closed")) == 1


@pytest.mark.anyio
async def test_a_dropped_async_tool_is_closed(workspace):
    kinds = []
    os.mkfifo(workspace / "held")
    held = os.open(workspace / "held", os.O_RDONLY | os.O_NONBLOCK)
    bash = AsyncBashTool(
        workspace, config=open_config(), audit_sink=lambda record: kinds.append(record["kind"])
    )
    await bash.run("exec 3>held; sleep 1000 &")
    with pytest.raises(BlockingIOError):
        os.read(held, 1)
    del bash
    gc.collect()
    deadline = time.monotonic() + 30
    while "closed" not in kinds and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    assert (kinds[-1], os.read(held, 1)) == ("closed", b"")
    os.close(held)


def test_a_tool_that_is_dropped_as_its_loop_ends_is_closed_once(workspace):
    records = []

    async def main():
        await AsyncBashTool(workspace, config=open_config(), audit_sink=records.append).run("true")

    asyncio.run(main())
    assert [record["kind"] for record in records] == ["opened", "call", "result", "closed"]
