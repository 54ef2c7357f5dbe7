"""One tool's long work holds up neither another tool nor its own next call, and ends when abandoned.

The work here is held until the test lets it go, so nothing depends on the machine's speed.
"""

import asyncio
import threading
import time

import pytest

from bashward import AsyncBashTool
from bashward.host.pacing import give_way
from bashward.output import Captured, Redactor
from bashward.policy import Policy
from bashward.shell.outline import Outline
from tests.support.backends import open_config
from tests.support.output import noise


class Hold:
    """Makes a method compute without end, for arguments that hold `word`, until `released`."""

    def __init__(self, monkeypatch, kind, name, word=""):
        self.released, self.running = threading.Event(), set()
        method = getattr(kind, name)

        def held(target, *arguments):
            self.running.add(threading.current_thread())
            try:
                while word in "".join(arguments[:1]) and not self.released.wait(0.001):
                    give_way()
            finally:
                self.running.discard(threading.current_thread())
            return method(target, *arguments)

        monkeypatch.setattr(kind, name, held)

    async def until_threads(self, count):
        async with asyncio.timeout(30):
            while len(self.running) != count:
                await asyncio.sleep(0.005)


@pytest.fixture
def run(workspace):
    def with_tools(count, test, **settings):
        async def main():
            tools = [AsyncBashTool(workspace, config=open_config(**settings)) for _ in range(count)]
            try:
                await test(*tools)
            finally:
                for tool in tools:
                    await tool.aclose()

        asyncio.run(main())

    return with_tools


def test_commands_that_are_slow_to_judge_delay_nobody_and_stop_when_abandoned(run, monkeypatch):
    hold = Hold(monkeypatch, Policy, "check", "slow")

    async def test(other, *tools):
        calls = [asyncio.create_task(tool.run("echo slow")) for tool in tools]
        await hold.until_threads(3)
        assert (await other.run("echo hi #" + "x" * 20_000)).output == "hi\n"
        for tool in tools:
            tool.interrupt()
        assert [(await call).status for call in calls] == ["interrupted"] * 3
        await hold.until_threads(0)
        result = await other.run("echo slow", timeout=0.1)
        assert (result.status, "while the policy read" in result.content) == ("timed_out", True)
        await hold.until_threads(0)

    run(4, test)


def test_the_check_of_a_long_commands_syntax_heeds_the_timeout(run, monkeypatch):
    hold = Hold(monkeypatch, Outline, "read")

    async def test(tool):
        result = await tool.run("touch ran #" + "x" * 20_000, timeout=0.2)
        assert result.status == "timed_out"
        await hold.until_threads(0)
        hold.released.set()
        assert (await tool.run("ls")).output == ""

    run(1, test)


def test_the_real_policy_gives_way(run):
    async def test(tool):
        await tool.run("echo 'the rules are loaded'")
        call = asyncio.create_task(tool.run("x=$(ls | wc -l); " * 25_000))
        while not (judges := [each for each in threading.enumerate() if each.name == "bashward-text"]):
            await asyncio.sleep(0.001)
        tool.interrupt()
        assert (await call).content == "[not run: the call was interrupted]"
        began = time.process_time()
        await asyncio.to_thread(judges[0].join)
        abandoned = time.process_time() - began
        tool.check("x=$(ls | wc -l); " * 25_000)
        assert abandoned < (time.process_time() - began) / 3

    run(1, test, policy={"preset": "dev"})


def test_live_output_that_is_slow_to_redact_delays_nobody(run, monkeypatch):
    hold = Hold(monkeypatch, Redactor, "find", "slow")

    async def test(tool, other):
        live = []
        call = asyncio.create_task(tool.run("echo sl''ow; seq 3", on_output=live.append))
        while not hold.running:
            await asyncio.sleep(0.005)
        assert (await other.run("echo hi")).output == "hi\n"
        hold.released.set()
        assert (await call).output == "".join(live) == "slow\n1\n2\n3\n"

    run(2, test)


def test_a_timeout_cuts_the_live_backlog_short_and_says_so(run):
    async def test(tool):
        live = []
        result = await tool.run("yes 'some words'", timeout=1, on_output=live.append)
        assert result.status == "timed_out"
        assert any("came too fast to be shown live" in text for text in live)
        assert "some words" in "".join(live[-2:])

    run(1, test)


def test_the_wait_for_a_kept_file_heeds_timeout_interrupt_and_close(run, monkeypatch):
    hold = Hold(monkeypatch, Captured, "kept")

    async def test(tool):
        await tool.run("seq 100000")
        await hold.until_threads(1)
        assert (await tool.run("echo hi")).content == "hi\n"
        result = await tool.run("ls $BASHWARD_OUTPUT", timeout=2)
        assert result.notices == ("$BASHWARD_OUTPUT/1.txt was still being saved when this call began",)
        call = asyncio.create_task(tool.run("true"))
        await asyncio.sleep(0.05)
        tool.interrupt()
        assert (await call).status == "interrupted"
        await tool.aclose()
        await hold.until_threads(0)

    run(1, test)


def test_redaction_keep_reaches_the_result(run):
    async def test(tool):
        result = await tool.run(f"echo TOKEN={noise(20)} TOKEN={noise(21)}")
        assert result.output == f"TOKEN={noise(20)} TOKEN=[REDACTED:secret]\n"

    run(1, test, redaction={"keep": [noise(20)]})
