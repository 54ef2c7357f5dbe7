"""What every back end promises the shell."""

import asyncio
import os
import random
import signal

import pytest

from bashward import Config
from bashward.errors import SandboxError
from bashward.sandbox.processes import end_shell_processes
from tests.support.sandboxes import Box, until

pytestmark = pytest.mark.anyio


async def test_statuses_are_true(box):
    assert await box.call("echo out; echo err >&2; exit 7") == (7, "out\nerr\n")
    assert await box.call("kill -TERM $$") == (143, "")
    assert await box.call("kill -KILL $$") == (137, "")
    status, _ = await box.sandbox.execute(["no-such-program"], max_output=100, timeout=30)
    assert status == 127


async def test_arguments_arrive_byte_for_byte(box):
    words = ["", "a b", "it's", "$(x)\n\\", "é\udcff\x01", "-n", "*", "x" * 100_000]
    _, output = await box.sandbox.execute(["printf", r"%s\0", *words], max_output=1 << 20, timeout=30)
    assert output.split(b"\0")[:-1] == [os.fsencode(word) for word in words]


async def test_any_bytes_go_in_and_come_out(box):
    for size in (1, 100_000, 3_000_000):
        data = random.Random(size).randbytes(size) + b"\\\0\1\x7f\xf5"
        status, echoed = await box.sandbox.execute(["cat"], data, max_output=1 << 24, timeout=60)
        assert (status, len(echoed), hash(echoed)) == (0, len(data), hash(data))


async def test_output_can_be_reopened_by_name(box):
    script = "echo a; echo b >/dev/stderr; echo c >/dev/stdout; cat <(echo d)"
    assert await box.output(script) == "a\nb\nc\nd\n"


async def test_a_program_has_its_own_group_no_terminal_and_default_signals(box):
    assert await box.output("ls /proc/$$/fd; true") == "0\n1\n2\n"
    pid, group, terminal, folder = (await box.output("cut -d' ' -f1,5,7 /proc/$$/stat; pwd")).split()
    assert (group, terminal, folder) == (pid, "0", box.sandbox.workspace)
    _, ignored = await box.sandbox.execute(["grep", "SigIgn", "/proc/self/status"], max_output=99, timeout=60)
    the_c_librarys_own = 0b11 << 31
    assert int(ignored.split()[1], 16) & ~the_c_librarys_own == 0


async def test_wait_returns_while_a_child_holds_the_pipe_and_its_output_still_comes(box):
    output = bytearray()
    script = "(until [ -e go ]; do sleep 0.02; done; echo late) & echo early; exit 5"
    process = await box.sandbox.spawn(["bash", "-c", script], output.extend)
    assert (await process.wait(), output) == (5, b"early\n")
    await box.output(": >go")
    await until(lambda: output == b"early\nlate\n")
    process.release()


async def test_a_stopped_program_has_not_ended(box):
    output = bytearray()
    process = await box.sandbox.spawn(["bash", "-c", "echo $$; exec cat"], output.extend)
    await until(lambda: output)
    await box.sandbox.signal([int(output)], signal.SIGSTOP)
    assert await box.output("echo alive") == "alive\n"
    await box.sandbox.signal([int(output)], signal.SIGKILL)
    assert await process.wait() == 137
    process.release()


async def test_orphans_are_listed_with_their_tag_and_can_be_ended(box):
    await box.output("ulimit -S -x 77; (setsid env -i sleep 99 >/dev/null 2>&1 &)")
    [orphan] = await box.sandbox.processes()
    assert (orphan.tag, orphan.age < 60) == (77, True)
    await end_shell_processes(box.sandbox)
    assert await box.sandbox.processes() == []
    assert await box.output("echo next") == "next\n"


async def test_orphans_are_reaped(box):
    script = "pid=$(sleep .1 >/dev/null & echo $!); while [ -e /proc/$pid ]; do sleep .05; done"
    assert await box.call(script) == (0, "")


async def test_programs_at_once_each_get_their_own_answer(box):
    calls = [
        box.sandbox.execute(["bash", "-c", f"echo {n}; exit {n}"], max_output=9, timeout=60) for n in range(4)
    ]
    assert await asyncio.gather(*calls) == [(n, b"%d\n" % n) for n in range(4)]


async def test_kept_output_can_be_read_and_removed(box):
    await box.sandbox.keep_output("1.txt", b"kept\n")
    assert await box.output('cat "$BASHWARD_OUTPUT"/1.txt') == "kept\n"
    await box.sandbox.keep_output("1.txt", None)
    assert await box.output('ls "$BASHWARD_OUTPUT"') == ""


async def test_scratch_is_writable(box):
    assert await box.output(f"cd {box.sandbox.scratch} && echo a >.state && cat .state") == "a\n"


async def test_the_traits_are_true(box, tmp_path):
    traits, beside = box.sandbox.traits, tmp_path / "beside"
    beside.write_text("outside")
    assert ((await box.call(f"cat {beside}"))[1] != "outside") is traits.confined
    await box.output("echo >made")
    assert (box.sandbox.spec.workspace / "made").exists() is (traits.files != "copied")
    namespace = await box.output("readlink /proc/self/ns/pid")
    assert (namespace.strip() != os.readlink("/proc/self/ns/pid")) is traits.pid_namespace


async def test_nothing_of_the_host_is_inherited_and_closing_answers_waiters(backend, workspace, monkeypatch):
    monkeypatch.setenv("DEMO_COLOUR", "heliotrope")
    async with Box(workspace, config=Config(**backend)) as box:
        assert "heliotrope" not in await box.output("env")
        process = await box.sandbox.spawn(["cat"], lambda data: None)
    assert (await process.wait(), box.sandbox.alive) == (None, False)
    process.write(b"dropped")
    for attempt in (box.sandbox.processes(), box.sandbox.spawn(["true"], print)):
        with pytest.raises(SandboxError):
            await attempt
