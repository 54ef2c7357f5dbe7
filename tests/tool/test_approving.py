"""The approver's part in a call."""

import asyncio
import threading
import time

import pytest

from bashward import Approval, AsyncBashTool, BashTool, Config, Status, Verdict

ASKING = Config(policy={"ask": ["touch"], "deny": ["mkdir"]})


def fail(request):
    raise RuntimeError("the line is down")


async def coroutine(request):
    return True


@pytest.mark.parametrize(
    ("approver", "cause"),
    [
        (None, "nobody to ask"),
        (lambda request: False, "approval was refused"),
        (lambda request: "yes", "approval was refused"),
        (lambda request: 1, "approval was refused"),
        (lambda request: Approval(False, reason="use a scratch file"), "use a scratch file"),
        (fail, "the line is down"),
        (coroutine, "only for AsyncBashTool"),
    ],
)
def test_anything_but_a_clear_yes_refuses_the_whole_call(workspace, approver, cause):
    with BashTool(workspace, config=ASKING, approver=approver) as bash:
        result = bash.run("echo a >first; touch second")
    assert (result.status, result.is_error) == (Status.REFUSED, True)
    assert cause in result.content
    assert list(workspace.iterdir()) == []


def test_the_approver_is_asked_on_the_callers_thread_and_only_for_ask(workspace):
    asked = []

    def approve(request):
        asked.append((request, threading.get_ident()))
        return True

    with BashTool(workspace, config=ASKING, approver=approve) as bash:
        assert bash.run("mkdir d").status is Status.REFUSED
        bash.run("cd /tmp")
        assert bash.execute({"command": "touch f; ls f"}, call_id="toolu_1").content == "f\n"
    [(request, thread)] = asked
    assert (request.command, request.directory, request.call_id) == ("touch f; ls f", "/tmp", "toolu_1")
    assert (request.decision.verdict, thread) == (Verdict.ASK, threading.get_ident())


def test_waiting_for_an_answer_is_not_counted_against_the_timeout(workspace):
    with BashTool(workspace, config=ASKING, approver=lambda request: time.sleep(2.2) or True) as bash:
        assert bash.run("touch f", timeout=2).exit_code == 0


def test_an_approver_that_uses_the_tool_is_refused_rather_than_stuck(workspace):
    with BashTool(workspace, config=ASKING, approver=lambda request: bash.run("true")) as bash:
        assert "cannot use the tool" in bash.run("touch f").content


@pytest.mark.anyio
async def test_cancelling_while_the_approver_waits_runs_nothing(workspace):
    asked = asyncio.Event()

    async def never(request):
        asked.set()
        await asyncio.Event().wait()

    async with AsyncBashTool(workspace, config=ASKING, approver=never) as bash:
        call = asyncio.create_task(bash.run("touch f"))
        await asked.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert (await bash.run("ls")).output == ""


@pytest.mark.anyio
async def test_a_coroutine_function_can_approve(workspace):
    async with AsyncBashTool(workspace, config=ASKING, approver=coroutine) as bash:
        assert (await bash.run("touch f; ls")).content == "f\n"
