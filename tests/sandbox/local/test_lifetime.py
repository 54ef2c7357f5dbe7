"""Nothing outlives a sandbox, however it or its host ends."""

import asyncio
import contextlib
import gc
import os
import secrets
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from bashward.errors import SandboxError
from bashward.guards.limits.hierarchy import find_cgroup_parents
from tests.support.sandboxes import Box, processes_named, until

pytestmark = pytest.mark.anyio

HOST = """
import asyncio, os, pathlib, resource, sys
from tests.support.sandboxes import Box

async def main(workspace, backend, script):
    box = await Box(pathlib.Path(workspace), backend=backend).__aenter__()
    await box.output(script)
    if os.fork() == 0:  # as a pool of workers would, this keeps a copy of every descriptor
        sys.stdin.read()
        os._exit(0)
    print(box.sandbox.scratch, flush=True)
    await asyncio.sleep(99)

asyncio.run(main(*sys.argv[1:]))
"""


def stubborn(word):
    """Leaves two processes that are as hard to find and to end as a command can make them."""
    sleeper = f"trap '' TERM HUP; exec -a {word} sleep 99"
    return f'(setsid bash -c "{sleeper}" &) >/dev/null 2>&1; ({sleeper}) >/dev/null 2>&1 &'


@pytest.fixture
def word():
    return f"marker-{secrets.token_hex(6)}"


async def test_closing_ends_detached_processes_and_removes_the_folder(workspace, backend, temporary, word):
    async with Box(workspace, backend=backend) as box:
        await box.output(stubborn(word))
        await until(lambda: len(processes_named(word)) == 2)
        assert list(temporary.iterdir())
    assert (processes_named(word), list(temporary.iterdir())) == ([], [])


async def test_killing_the_host_ends_everything_and_the_next_start_clears_up(
    workspace, backend, temporary, word
):
    (workspace / "script").write_text(stubborn(word))
    argv = [sys.executable, "-c", HOST, workspace, backend, ". ./script"]
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[3]
    ) as host:
        scratch = Path(host.stdout.readline().decode().strip())
        await until(lambda: len(processes_named(word)) == 2)
        [live] = temporary.glob("*/*")
        async with Box(workspace, backend=backend):
            pass
        assert live.exists()
        host.kill()
        await until(lambda: not processes_named(word))
        host.stdin.close()
        assert host.stdout.read() == b""
    async with Box(workspace, backend=backend):
        assert not live.exists()
    assert list(temporary.iterdir()) == []
    assert backend == "bubblewrap" or not scratch.exists()


async def cycle(workspace, backend, times):
    for _ in range(times):
        async with Box(workspace, backend=backend) as box:
            await box.sandbox.spawn(["cat"], lambda data: None)


def belongings():
    tasks = list(Path("/proc/self/task").iterdir())
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "children": {pid for task in tasks for pid in (task / "children").read_text().split()},
        "mounts": [
            line
            for line in Path("/proc/self/mountinfo").read_text().splitlines()
            if "bashward" in line or "pytest" in line
        ],
        "namespaces": {os.readlink(task / "ns/mnt") for task in tasks},
        "cgroups": {
            path for home in find_cgroup_parents() for path in home.directory.glob(f"*-{os.getpid()}-*")
        },
        "tasks": len(asyncio.all_tasks()),
    }


@pytest.mark.parametrize("times", [15, pytest.param(200, marks=pytest.mark.manual)])
async def test_opening_and_closing_leaves_nothing(workspace, backend, temporary, times):
    await cycle(workspace, backend, 1)
    gc.collect()  # what earlier tests dropped must not close during this one
    before, threads = belongings(), threading.active_count()
    await cycle(workspace, backend, times)
    assert belongings() == before
    assert threading.active_count() <= threads + 1
    assert list(temporary.iterdir()) == list(workspace.iterdir()) == []


async def test_a_start_cancelled_at_any_point_leaves_nothing(workspace, backend, temporary):
    await cycle(workspace, backend, 1)
    gc.collect()  # what earlier tests dropped must not close during this one
    before = belongings()
    for delay in (0, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.008, 0.012, 0.02):
        sandbox = Box(workspace, backend=backend).sandbox
        starting = asyncio.ensure_future(sandbox.start())
        await asyncio.sleep(delay)
        starting.cancel()
        await asyncio.wait([starting])
        assert starting.cancelled() or starting.exception() is None
        await sandbox.close()
    assert (belongings(), list(temporary.iterdir())) == (before, [])


async def test_a_sandbox_outlives_the_thread_that_asked_for_it(workspace, backend):
    def start_elsewhere(loop):
        thread = threading.Thread(target=loop.run_until_complete, args=(box.sandbox.start(),))
        thread.start()
        thread.join()
        try:
            return loop.run_until_complete(box.output("sleep 0.05; echo alive"))
        finally:
            loop.run_until_complete(box.sandbox.close())
            loop.close()

    box = Box(workspace, backend=backend)
    assert await asyncio.to_thread(start_elsewhere, asyncio.new_event_loop()) == "alive\n"


async def test_commands_cannot_signal_the_sandbox_away(workspace):
    async with Box(workspace) as box:
        assert await box.output("echo $PPID") == "1\n"  # so these signals stay inside
        assert (
            await box.output("for n in {1..64}; do kill -$n 1; done; kill -9 -1 2>/dev/null; echo on")
            == "on\n"
        )
        assert await box.call("exit 4") == (4, "")


async def test_tmp_and_home_outlast_the_death_of_the_sandbox(workspace, word):
    async with Box(workspace) as box:
        await box.output("echo a >/tmp/kept; echo b >~/kept")
        process = await box.sandbox.spawn(["cat"], lambda data: None)
        for pid in processes_named(f"/pipes\0{workspace}\0"):
            with contextlib.suppress(ProcessLookupError):  # The launcher dies with bubblewrap.
                os.kill(pid, signal.SIGKILL)
        assert (await process.wait(), box.sandbox.alive) == (None, False)
        assert "/tmp and home" in box.sandbox.loss
        await box.sandbox.start()
        assert await box.output("cat /tmp/kept ~/kept") == "a\nb\n"


async def test_none_starts_again_after_its_supervisor_is_killed(workspace, word):
    async with Box(workspace, backend="none") as box:
        (workspace / "script").write_text(f"(exec -a {word} sleep 99) & kill -9 $PPID; wait")
        with pytest.raises(SandboxError, match="killed"):
            await box.call(". ./script")
        await until(lambda: not processes_named(word))
        await box.sandbox.start()
        assert await box.output("echo again") == "again\n"


async def test_folders_that_commands_made_hard_to_remove_are_removed(workspace, temporary, outside):
    (outside / "kept").touch()
    deep = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')"
    async with Box(workspace) as box:
        await box.output(
            f'mkdir -p ~/a/b; ln -s {outside} ~/a/link; chmod 0 ~/a/b ~/a ~; cd /tmp; python3 -c "{deep}"'
        )
    assert (list(temporary.iterdir()), (outside / "kept").exists()) == ([], True)


async def test_a_folder_that_others_can_write_to_is_not_used(workspace, backend, temporary):
    (base := temporary / f"bashward-{os.geteuid()}").mkdir()
    base.chmod(0o777)
    with pytest.raises(SandboxError, match="not a folder of yours alone"):
        await Box(workspace, backend=backend).__aenter__()


def test_many_shells_fit_under_a_low_soft_limit_on_descriptors(workspace):
    script = """
import asyncio, pathlib, resource, sys
from tests.support.sandboxes import Box
resource.setrlimit(resource.RLIMIT_NOFILE, (48, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
async def main():
    boxes = [Box(pathlib.Path(sys.argv[1])) for _ in range(16)]
    await asyncio.gather(*(box.sandbox.start() for box in boxes))
    await asyncio.gather(*(box.sandbox.spawn(["cat"], print) for box in boxes))
    print(sum([len(await box.sandbox.processes()) for box in boxes]))
    await asyncio.gather(*(box.sandbox.close() for box in boxes))
asyncio.run(main())
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, workspace], cwd=Path(__file__).parents[3])
        == b"16\n"
    )


@pytest.mark.parametrize("name", ["none", "landlock"])
def test_a_host_whose_group_leader_is_outside_its_namespace_can_start(workspace, name):
    """As under `nsenter`, or inside another sandbox."""
    apart = ["unshare", "--pid", "--fork", "--mount-proc", *(["--map-current-user"] if os.geteuid() else [])]
    script = """
import os, sys, bashward
with bashward.BashTool(sys.argv[1], backend=sys.argv[2]) as bash:
    print(os.getpgrp(), bash.run("echo on").output, end="")
"""
    assert subprocess.check_output([*apart, sys.executable, "-c", script, workspace, name]) == b"0 on\n"
