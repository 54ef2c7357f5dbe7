"""Questions that wait, and what a yes is good for."""

import asyncio
import os
import pickle
import signal

import pytest

from bashward import (
    Approval,
    ApprovalPending,
    AsyncBashTool,
    BashwardError,
    Config,
    Status,
    TextEditorTool,
    ask_later,
)
from tests.support.waiting import eventually

COUNTED = "rm -f nothing; echo >>runs; echo done in ${PWD##*/}"
SESSIONS = pytest.mark.parametrize("session", [None, "work"])


def message(*calls):
    blocks = [
        {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": given}
        for number, (name, given) in enumerate(calls)
    ]
    return {"content": blocks, "stop_reason": "tool_use"}


def end_sandbox(bash):
    """As the kernel does to a sandbox that is out of memory. The next shell has none of the state."""
    sandbox = bash._session.sandbox
    os.kill(sandbox._init, signal.SIGKILL)
    eventually(lambda: not sandbox.alive)


@SESSIONS
def test_a_question_waits_and_its_call_runs_once(reopen, workspace, session):
    records = []
    with reopen(session, audit_sink=records.append) as bash:
        assert bash.pending() is None
        result = bash.run(COUNTED)
        assert (result.status, result.request.command) == (Status.PENDING, COUNTED)
        assert bash.pending() == result.request
        assert (records[-1]["kind"], records[-1]["question"]) == ("asked", result.request.id)
        for later in (bash.run("touch later"), bash.restart()):
            assert (later.status, later.request) == (Status.PENDING, result.request)
        assert os.listdir(workspace) == []

        answered = bash.resolve(result.request.id, Approval(True, by="ada"))
        assert answered.content == "done in workspace\n"
        assert bash.resolve(result.request.id, False) == answered
        assert bash.pending() is None
    assert (workspace / "runs").read_text() == "\n"
    assert [record["kind"] for record in records] == ["opened", "asked", "call", "result", "closed"]
    assert records[2]["approved_by"] == "ada"


def test_a_question_is_answered_by_another_tool_in_the_state_that_was_shown(reopen, workspace):
    with reopen() as bash:
        bash.run("mkdir build; cd build; declare -A seen=([a]=1 [ab]=2 [ba]=3 [k1]=4 [k2]=5); limit=7")
        request = bash.run(f"{COUNTED} $limit", timeout=33).request
    with reopen(approver=None) as bash:
        assert bash.pending() == request
        result = bash.resolve(request.id, True)
    assert result.content == "done in build 7\n"
    with reopen() as bash:
        assert bash.resolve(request.id, True) == result
    assert (workspace / "build/runs").read_text() == "\n"


def test_a_no_holds_even_if_the_policy_has_become_lenient(reopen, workspace):
    with reopen() as bash:
        request = bash.run(COUNTED).request
    with reopen(settings={"policy": {}}) as bash:
        result = bash.resolve(request.id, Approval(False, "not today"))
        assert result.status is Status.REFUSED
        assert "not today" in result.content
        assert bash.resolve(request.id, True) == result
    assert not (workspace / "runs").exists()


def test_a_yes_does_not_beat_a_rule_that_now_denies_it(reopen, workspace):
    with reopen() as bash:
        request = bash.run(COUNTED).request
    with reopen(settings={"policy": {"deny": ["rm"]}}) as bash:
        assert "denied by policy" in bash.resolve(request.id, True).content
        assert bash.pending() is None
    assert not (workspace / "runs").exists()


@pytest.mark.parametrize("change", ["directory gone", "directory now a link", "other settings"])
def test_a_yes_for_a_state_that_cannot_be_restored_leads_to_a_new_question(reopen, workspace, change):
    (workspace / "thesis").write_text("the only copy")
    with reopen(settings={"env": {"set": {"TARGET": "old"}}}) as bash:
        bash.run("mkdir build; cd build")
        first = bash.run("rm -f ./thesis $TARGET").request
    if change != "other settings":
        (workspace / "build").rmdir()
    if change == "directory now a link":
        (workspace / "build").symlink_to(".")
    target = "../thesis" if change == "other settings" else "old"
    with reopen(settings={"env": {"set": {"TARGET": target}}}) as bash:
        second = bash.resolve(first.id, True).request
        assert second.id != first.id
        assert "asked about again" in second.decision.reason
        assert bash.resolve(first.id, True).request == bash.pending() == second
        assert (workspace / "thesis").exists()
        assert bash.resolve(second.id, True).exit_code == 0
    assert not (workspace / "thesis").exists()


def test_an_approver_is_asked_again_if_the_shell_was_lost_while_it_thought(reopen, workspace):
    asked = []

    def approve_the_first(request):
        asked.append(request)
        if len(asked) == 1:
            end_sandbox(bash)
        return len(asked) == 1

    (workspace / "thesis").write_text("the only copy")
    with reopen(None, approver=approve_the_first) as bash:
        bash.run("folder=build/")
        assert bash.run("rm -f ./${folder}thesis").status is Status.REFUSED
    assert len({request.state for request in asked}) == len(asked) == 2
    assert (workspace / "thesis").exists()


def test_two_tools_in_one_state_give_their_questions_the_same_digest(reopen):
    def digest(command):
        with reopen(None) as bash:
            bash.run(command)
            return bash.run("rm -f x").request.state

    assert digest("x=1") == digest("x=2; x=1") != digest("x=1; set -f")


@pytest.mark.parametrize(
    ("id", "answer", "complaint"), [("nope", True, "no question"), (None, "yes", "an answer")]
)
def test_an_unknown_id_or_an_unclear_answer_leaves_the_question_open(reopen, id, answer, complaint):
    with reopen() as bash:
        request = bash.run(COUNTED).request
        with pytest.raises(BashwardError, match=complaint):
            bash.resolve(id or request.id, answer)
        assert bash.pending() == request


@SESSIONS
def test_a_message_goes_on_after_each_question_and_repeats_no_call(reopen, workspace, session):
    orders = []
    others = {"order": lambda given: orders.append(given) or {"placed": len(orders)}}
    reply = message(
        ("bash", {"command": "echo first >>log"}),
        ("order", {"item": "tea"}),
        ("bash", {"command": "rm -f x; echo second >>log; echo ok"}),
        ("order", {"item": "milk"}),
        ("bash", {"command": "rm -f y; echo third >>log"}),
        ("bash", {"command": "echo last >>log"}),
    )
    bash = reopen(session)
    for call_id, answer, ordered in (("toolu_2", True, 1), ("toolu_4", False, 2)):
        for _ in range(2):
            with pytest.raises(ApprovalPending) as raised:
                bash.handle(reply, others=others)
            assert raised.value.request == bash.pending() == pickle.loads(pickle.dumps(raised.value)).request
        assert (raised.value.request.call_id, len(orders)) == (call_id, ordered)
        if session:
            bash.close()
            bash = reopen(session)
        bash.resolve(raised.value.request.id, answer)
    with bash:
        results = bash.handle(reply, others=others)
        assert bash.handle(reply, others=others) == results
    assert [result["content"] for result in results[1:4]] == ['{"placed": 1}', "ok\n", '{"placed": 2}']
    assert [result["is_error"] for result in results] == [False] * 4 + [True, False]
    assert (workspace / "log").read_text() == "first\nsecond\nlast\n"
    assert len(orders) == 2


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_edit_can_wait_too(reopen, workspace, is_wrapped):
    (workspace / "notes").write_text("a\n")
    insert = {"command": "insert", "path": "notes", "insert_line": 0, "insert_text": "new\n"}
    reply, settings = message((TextEditorTool.name, insert)), {"policy": {"ask": ["> notes"]}}

    def handle(bash):
        execute = TextEditorTool(bash).execute
        return bash.handle(
            reply, others={TextEditorTool.name: (lambda x: execute(x)) if is_wrapped else execute}
        )

    with reopen(settings=settings) as bash, pytest.raises(ApprovalPending) as raised:
        handle(bash)
    with reopen(settings=settings) as bash:
        result = bash.resolve(raised.value.request.id, True)
        assert "+new" in result.diff
        assert bash.resolve(raised.value.request.id, True) == result
        assert handle(bash)[0]["content"] == result.content
    assert (workspace / "notes").read_text() == "new\na\n"


def test_an_approver_may_look_at_the_tool_but_not_call_it(reopen, tmp_path):
    def approve(request):
        assert "+new" in bash.diff()
        assert bash.checkpoints()
        bash.download("notes", tmp_path / "copy")
        assert (tmp_path / "copy").read_text() == "new\n"
        assert bash.jobs() == []
        assert bash.run_process(["echo", "seen"]).stdout == b"seen\n"
        with pytest.raises(BashwardError, match="cannot use the tool that is waiting"):
            bash.run("true")
        return True

    with reopen(None, approver=approve) as bash:
        bash.run("echo new >notes")
        assert bash.run("rm -f x").content == "[no output]"


@pytest.mark.anyio
async def test_answers_that_race_run_the_call_once(workspace):
    config = Config(policy={"ask": ["rm"]})
    async with AsyncBashTool(workspace, config=config, session="work", approver=ask_later) as bash:
        with pytest.raises(ApprovalPending) as raised:
            await bash.handle(message(("bash", {"command": COUNTED})))
        assert await bash.pending() == raised.value.request
        results = await asyncio.gather(*(bash.resolve(raised.value.request.id, True) for _ in range(4)))
    assert results == [results[0]] * 4
    assert (workspace / "runs").read_text() == "\n"


@pytest.mark.anyio
@SESSIONS
async def test_the_next_result_tells_of_a_call_that_its_caller_gave_up(workspace, session):
    printed = asyncio.Event()
    bash = AsyncBashTool(workspace, session=session)
    call = asyncio.create_task(
        bash.run("echo step-$((0 + 1)); sleep 400", on_output=lambda text: printed.set())
    )
    await printed.wait()
    call.cancel()
    await asyncio.wait([call])
    if session:
        await bash.aclose()
        bash = AsyncBashTool(workspace, session=session)
    async with bash:
        assert (await bash.run("true")).notices == (
            "an earlier call was cancelled by its caller; it was ended, and may be half done: "
            "echo step-$((0 + 1)); sleep 400",
            "the cancelled call had printed: step-1",
        )
        assert (await bash.run("true")).notices == ()


@pytest.mark.anyio
async def test_a_call_that_was_given_up_during_its_question_is_told_as_not_run(workspace):
    asked = asyncio.Event()

    async def never_answer(request):
        asked.set()
        await asyncio.Event().wait()

    async with AsyncBashTool(workspace, config=Config(policy={"ask": ["rm"]}), approver=never_answer) as bash:
        call = asyncio.create_task(bash.run("rm -f x"))
        await asked.wait()
        call.cancel()
        await asyncio.wait([call])
        assert (await bash.run("true")).content.endswith(
            "before it was approved, so it was not run: rm -f x]"
        )
