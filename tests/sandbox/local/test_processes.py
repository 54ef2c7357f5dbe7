"""What the local back ends promise beyond tests/contract."""

import asyncio
import os
import signal
import time

import pytest

from bashward.config import Config
from bashward.errors import ConfigError, SandboxError
from bashward.host import linux
from tests.support.sandboxes import Box, until

pytestmark = pytest.mark.anyio


@pytest.fixture
async def box(workspace, backend):
    async with Box(workspace, backend=backend) as started:
        yield started


async def test_a_program_starts_clean(workspace, backend, monkeypatch):
    monkeypatch.setenv("DEMO_COLOUR", "heliotrope")
    with open(os.devnull) as stray:
        os.set_inheritable(stray.fileno(), True)
        async with Box(workspace, backend=backend) as box:
            assert await box.output("ls /proc/$$/fd; true") == "0\n1\n2\n"
            assert str(os.devnull) in await box.output("ls -l /proc/$PPID/fd/2")
            assert await box.output("ls /proc/$PPID/fd") == "0\n1\n2\n255\n"
            assert "heliotrope" not in await box.output("env; cat /proc/$PPID/environ")
            pid, group, terminal, folder = (await box.output("cut -d' ' -f1,5,7 /proc/$$/stat; pwd")).split()
            assert (group, terminal, folder) == (pid, "0", str(workspace))


async def test_signals_that_the_host_ignores_are_not_ignored(workspace, backend):
    numbers = signal.SIGINT, signal.SIGQUIT, signal.SIGHUP
    before = [signal.signal(number, signal.SIG_IGN) for number in numbers]
    try:
        async with Box(workspace, backend=backend) as box:
            _, status = await box.sandbox.execute(["cat", "/proc/self/status"], max_output=9999, timeout=30)
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
    fields = dict(line.split(":\t") for line in status.decode().splitlines() if line.startswith("Sig"))
    the_c_librarys_own = 0b11 << 31
    assert (int(fields["SigIgn"], 16) & ~the_c_librarys_own, int(fields["SigBlk"], 16)) == (0, 0)


async def test_zombies_are_not_listed(box):
    output = bytearray()
    script = (
        "import os; os.fork() or os._exit(0); os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT); input('.')"
    )
    await box.sandbox.spawn(["python3", "-c", script], output.extend)
    await until(lambda: output)
    assert len(await box.sandbox.processes()) == 1


async def test_only_the_sandboxs_own_processes_are_signalled(box):
    bystander = await asyncio.create_subprocess_exec("cat", stdin=asyncio.subprocess.PIPE)
    await box.sandbox.signal([bystander.pid], signal.SIGKILL)
    await bystander.communicate(b"")
    assert bystander.returncode == 0


async def test_many_programs_at_once_each_get_their_own_answer(box):
    calls = [
        box.sandbox.execute(["bash", "-c", f"echo {n}; exit {n}"], max_output=9, timeout=60)
        for n in range(40)
    ]
    assert await asyncio.gather(*calls) == [(n, b"%d\n" % n) for n in range(40)]


async def test_exits_are_seen_on_a_kernel_without_pidfds(workspace, backend, monkeypatch):
    def missing(pid):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(linux, "pidfd_open", missing)
    async with Box(workspace, backend=backend) as box:
        assert await box.call("sleep 0.05; exit 3") == (3, "")


async def test_a_cancelled_spawn_does_not_shift_later_answers(box):
    for turns in range(1, 6):
        spawning = asyncio.ensure_future(box.sandbox.spawn(["true"], lambda data: None))
        for _ in range(turns):
            await asyncio.sleep(0)
        spawning.cancel()
        assert await box.call("exit 5") == (5, "")


async def test_a_spawn_cancelled_before_the_launcher_reads_it_does_not_block_the_launcher(box, monkeypatch):
    launcher = getattr(box.sandbox, "_init", box.sandbox._child)
    unlink = os.unlink

    def unlink_late(path, **options):
        """The launcher gets to run just before the names of the pipes go."""
        os.kill(launcher, signal.SIGCONT)
        time.sleep(0.1)
        unlink(path, **options)

    os.kill(launcher, signal.SIGSTOP)
    spawning = asyncio.ensure_future(box.sandbox.spawn(["cat"], lambda data: None))
    await asyncio.sleep(0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink_late)
        spawning.cancel()
        await asyncio.wait([spawning])
    os.kill(launcher, signal.SIGCONT)

    assert spawning.cancelled()
    assert await box.call("exit 5") == (5, "")
    assert list((box.sandbox._shared / "pipes").iterdir()) == []
    async with asyncio.timeout(20):
        while await box.sandbox.processes():  # `cat` ends once its input is closed
            await asyncio.sleep(0.01)


async def test_kept_output_can_be_read_and_removed(box):
    await box.sandbox.keep_output("1.txt", b"kept\n")
    assert await box.output('cat "$BASHWARD_OUTPUT"/1.txt') == "kept\n"
    await box.sandbox.keep_output("1.txt", None)
    assert await box.output('ls "$BASHWARD_OUTPUT"') == ""
    with pytest.raises(SandboxError, match="not a file name"):
        await box.sandbox.keep_output("../init", b"")


async def test_a_deleted_workspace_is_named(box, workspace):
    workspace.rmdir()
    with pytest.raises(SandboxError, match="workspace"):
        await box.call("true")


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"limits": {"memory": "1G"}}, "limits.memory"),
        ({"network": {"allow": ["example.com"]}}, "network.allow"),
        ({"sandbox": {"hide": ["key"]}}, "sandbox.hide"),
    ],
)
def test_none_refuses_a_guard_that_was_asked_for(workspace, settings, key):
    config = Config(**settings | {"sandbox": {"backend": "none", **settings.get("sandbox", {})}})
    with pytest.raises(ConfigError, match=key):
        Box(workspace, config=config)


async def test_none_takes_settings_that_ask_for_nothing_without_a_warning(workspace, recwarn):
    config = Config(sandbox={"backend": "none", "hide": [], "protect_git": False}, limits={"timeout": 5})
    async with Box(workspace, config=config) as box:
        assert await box.output("echo hi") == "hi\n"
    assert not recwarn.list
