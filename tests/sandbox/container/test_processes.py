"""What exec sessions promise beyond tests/contract."""

import asyncio

import pytest

from bashward.errors import SandboxError
from bashward.sandbox.processes import end_shell_processes
from tests.support.sandboxes import until

pytestmark = [pytest.mark.container, pytest.mark.anyio]


async def run(sandbox, script, stdin=b""):
    status, output = await sandbox.execute(["bash", "-c", script], stdin, max_output=1 << 24, timeout=60)
    return status, output.decode(errors="replace")


async def test_a_process_gets_the_images_variables(open_sandbox):
    async with open_sandbox() as sandbox:
        assert await run(sandbox, "echo $FROM_IMAGE") == (0, "yes\n")


async def test_processes_are_listed_and_killed_at_the_limit(open_sandbox):
    async with open_sandbox(limits={"processes": 12}) as sandbox:
        output = bytearray()
        process = await sandbox.spawn(["bash", "-c", "for i in {1..40}; do sleep 99 & done"], output.extend)
        await until(lambda: b"fork" in output)
        # A process that is ending may hold a place for a moment. Bash then tries again.
        async with asyncio.timeout(30):
            while (count := len(await sandbox.processes())) < 12:
                await asyncio.sleep(0.01)
        assert count == 12
        await end_shell_processes(sandbox)
        assert await process.wait() == 137
        await sandbox.after_call(True, "")
        assert [each.notice for each in sandbox.incidents] == ["the limit of 12 processes was reached"]


async def test_a_polite_kill_of_everything_spares_the_plumbing(open_sandbox):
    async with open_sandbox() as sandbox:
        assert await run(sandbox, "trap '' TERM; pkill bash; pkill cat; sleep .2; echo on") == (0, "on\n")
        assert await run(sandbox, "trap '' TERM; kill -- -1; sleep .2; echo on") == (0, "on\n")


@pytest.mark.parametrize("massacre", ["kill -9 -1", "pkill -9 bash", "pkill -9 cat"])
async def test_killing_the_plumbing_loses_processes_but_no_files(open_sandbox, massacre):
    async with open_sandbox() as sandbox:
        script = f"echo kept >/dev/shm/f; sleep 99 & {massacre}; sleep 99"
        process = await sandbox.spawn(["bash", "-c", script], lambda _: None)
        assert await asyncio.wait_for(process.wait(), 30) is None
        assert not sandbox.alive
        assert "were killed" in sandbox.loss
        await sandbox.start()
        async with asyncio.timeout(30):  # They are killed by now, but one may not have had its turn to exit.
            while await sandbox.processes():
                await asyncio.sleep(0.01)
        assert await run(sandbox, "cat /dev/shm/f") == (0, "kept\n")


async def test_a_workspace_that_cannot_be_entered_is_named(open_sandbox, workspace):
    async with open_sandbox() as sandbox:
        await run(sandbox, "chmod 0 .")
        with pytest.raises(SandboxError, match=f"{workspace}: Permission denied"):
            await run(sandbox, "true")


async def test_no_signal_from_inside_ends_the_init(open_sandbox):
    async with open_sandbox() as sandbox:
        script = "for n in {1..64}; do kill -$n 1; sleep .005; done 2>/dev/null; sleep .3; ps -o state= 1"
        assert await run(sandbox, script) in [(0, "S\n"), (0, "R\n")]


async def test_a_session_serves_one_program_after_another(open_sandbox, monkeypatch):
    monkeypatch.setattr("bashward.sandbox.exec.session._DRAIN_SECONDS", 30)
    async with open_sandbox() as sandbox:
        session = "echo $(ps -o ppid= $(ps -o ppid= $PPID))"
        first = await run(sandbox, session)
        assert await run(sandbox, "exit 4", b"text 6\nunread\n\n9\necho oops" * 9000) == (4, "")
        assert await run(sandbox, "cat", b"only this") == (0, "only this")
        assert await run(sandbox, session) == first
        assert await sandbox.processes() == []

        assert await run(sandbox, "exit 5", bytes(1 << 20)) == (5, "")
        assert await run(sandbox, "cat", b"only this") == (0, "only this")
        assert await run(sandbox, session) != first


async def test_a_start_with_no_room_for_it_is_refused_and_costs_nothing(open_sandbox, workspace):
    async with open_sandbox(limits={"processes": 20}) as sandbox:
        output = bytearray()
        script = "read; for i in {1..40}; do sleep 99 & done"
        process = await sandbox.spawn(["bash", "-c", script], output.extend)
        await run(sandbox, "true")
        process.close_input()
        await until(lambda: b"fork" in output)
        with pytest.raises(SandboxError, match="the limit on processes is reached"):
            await run(sandbox, "true")
        await end_shell_processes(sandbox)
        assert await run(sandbox, "echo on") == (0, "on\n")
