"""LangChain's `create_agent` and ChatAnthropic as the client."""

import asyncio

import anyio.from_thread
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from bashward import AsyncBashTool, AsyncTextEditorTool, BashTool, BashwardError, TextEditorTool
from bashward.integrations import _conversations
from bashward.integrations.langchain import BashMiddleware, langchain_tool, pause_for_approval, thread_tool
from bashward.tool.base import runner_of
from tests.integrations.helpers import ASKS, Sleeper, audit_records
from tests.support.images import image_block, png
from tests.support.model_server import ModelServer, bash, call, edit, reply
from tests.support.waiting import eventually

GO = {"messages": [{"role": "user", "content": "Go."}]}
THREAD = {"configurable": {"thread_id": "1"}}


class Rig:
    """An agent on a scripted model, called in one of the three ways."""

    def __init__(self, way, workspace, server, portal):
        self.way, self.workspace, self.server, self.portal = way, workspace, server, portal
        self.models, self.saver, self.shell = [], InMemorySaver(), None
        self.reopen()

    def reopen(self, **options):
        """As a new process would. Only the graph's checkpoints stay."""
        if self.shell:
            self.close()
        kinds = (AsyncBashTool, AsyncTextEditorTool) if self.way == "async" else (BashTool, TextEditorTool)
        self.shell = kinds[0](self.workspace, config=ASKS, approver=pause_for_approval, **options)
        self.editor = kinds[1](self.shell)

    def close(self):
        self.portal.call(self.shell.aclose) if self.way == "async" else self.shell.close()

    def script(self, *turns, middleware=(), alone=False, nested=False, **options):
        self.server.add(*turns)
        model = ChatAnthropic(
            model="claude-opus-5-6", max_tokens=1000, api_key="dummy", base_url=self.server.url
        )
        self.models.append(model)
        if alone:
            options["tools"] = [langchain_tool(self.shell)]
        else:
            ours = BashMiddleware(self.shell, langchain_tool(self.editor, max_characters=5000))
            middleware = [ours, *middleware]
        saver = None if nested else self.saver
        self.agent = create_agent(model, middleware=middleware, checkpointer=saver, **options)
        if nested:
            graph = StateGraph(MessagesState).add_node("agent", self.agent).add_edge(START, "agent")
            self.agent = graph.compile(self.saver)

    def invoke(self, input=GO, thread="1"):
        config = {"configurable": {"thread_id": thread}}
        if self.way == "sync":
            return self.agent.invoke(input, config)
        return self.portal.call(self.agent.ainvoke, input, config)

    def run(self, command, thread):
        self.script(reply(bash(command)), reply("Done."))
        return self.invoke(thread=thread)["messages"][-2].text

    def results(self, number=1):
        return [result["content"] for result in self.server.requests[number].results]


@pytest.fixture(params=["sync", "async", "sync tool in ainvoke"])
def rig(request, workspace):
    with ModelServer() as server, anyio.from_thread.start_blocking_portal() as portal:
        rig = Rig(request.param, workspace, server, portal)
        yield rig
        rig.close()
        # ChatAnthropic has no `close`, and its client would close itself on some later test's loop.
        for model in rig.models:
            portal.call(model._async_client.close)


only_sync = pytest.mark.parametrize("rig", ["sync"], indirect=True)


def test_a_mixed_turn_runs_in_order_with_the_native_tools(rig, workspace):
    @tool
    def peek() -> str:
        """Read the file."""
        return (workspace / "f").read_text()

    calls = [
        bash("sleep 0.1; echo one > f"),
        call("peek", {}),
        edit("str_replace", "f", old_str="one", new_str="two"),
        *(bash(f"x+={number}") for number in range(8)),
        call("bash", {"command": "echo $x; cat f; exit 3", "config": 1, "self": 2}),
        call("bash", {}),
    ]
    rig.script(reply(*calls), reply("Done."), tools=[peek])
    state = rig.invoke()
    assert state["messages"][-1].text == "Done."
    assert state.keys() == {"messages"}
    assert rig.server.requests[0].body["tools"][:2] == [
        {"type": "bash_20250124", "name": "bash"},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 5000},
    ]
    results = rig.server.requests[1].results
    assert [result["tool_use_id"] for result in results] == [each["id"] for each in calls]
    assert [result["is_error"] for result in results] == [False] * 11 + [True, True]
    assert (results[1]["content"], results[-2]["content"]) == ("one\n", "01234567\ntwo\n[exit code 3]")
    assert audit_records("call")[0]["call_id"] == calls[0]["id"]


@pytest.mark.parametrize("stop_reason", ["refusal", "max_tokens", None])
def test_nothing_of_an_unfinished_turn_runs_and_the_run_ends(rig, workspace, stop_reason):
    turn = reply(bash("echo > a"), edit("create", "b", file_text=""), stop_reason=stop_reason)
    rig.script(turn, reply(bash("ls")), reply("Done."))
    answers = rig.invoke()["messages"][2:]
    assert [(each.status, "stop_reason" in each.text) for each in answers] == [("error", True)] * 2
    assert len(rig.server.requests) == 1
    assert len(audit_records("refused")) == 2
    assert rig.invoke()["messages"][-1].text == "Done."
    assert rig.results(2) == ["[no output]"]


@only_sync
def test_a_streamed_turn_runs_only_if_its_stream_is_whole(rig, workspace):
    rig.script(reply(bash("echo > whole")), reply(bash("echo > broken"), break_after=-2))
    *_, (last, _) = rig.agent.stream(GO, THREAD, stream_mode="messages")
    assert rig.server.requests[0].body["stream"]
    assert [(workspace / name).exists() for name in ("whole", "broken")] == [True, False]
    assert "has no stop_reason" in last.text


def test_a_pause_keeps_the_shell_and_the_order_and_repeats_nothing(rig, workspace):
    asked = bash("touch marker")
    rig.script(
        reply(bash("A+=1; cd /tmp"), asked, bash(f"echo $A; ls marker; echo > {workspace}/after")),
        reply("Done."),
    )
    (pause,) = rig.invoke()["__interrupt__"]
    assert pause.value.pop("reason")
    assert pause.value == {"command": "touch marker", "directory": "/tmp", "tool_call_id": asked["id"]}
    assert not (workspace / "after").exists()
    assert rig.invoke(Command(resume={"approved": True, "by": "operator"}))["messages"][-1].text == "Done."
    assert rig.results() == ["[no output]", "[no output]", "1\nmarker\n"]
    assert [record["approved_by"] for record in audit_records("call")] == [None, "operator", None]


@only_sync
@pytest.mark.parametrize(
    "answer", [False, "yes", {"approved": 1}, {"approved": False, "reason": "not today"}]
)
def test_each_question_has_its_own_answer_and_only_true_approves(rig, workspace, answer):
    rig.script(reply(bash("touch a"), bash("touch b"), bash("ls")), reply("Done."))
    rig.invoke()
    assert rig.invoke(Command(resume=True))["__interrupt__"][0].value["command"] == "touch b"
    rig.invoke(Command(resume=answer))
    _, refusal, listing = rig.results()
    assert "approval was refused" in refusal
    assert ("not today" in refusal) == ("not today" in str(answer))
    assert listing == "a\n"


@only_sync
@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_langchains_own_pause_keeps_the_shell_too(rig, mode):
    when = {
        "allowed_decisions": ["approve"],
        "when": lambda request: "echo" in request.tool_call["args"]["command"],
    }
    review = HumanInTheLoopMiddleware({"bash": when}, interrupt_mode=mode)
    rig.script(reply(bash("export A=1"), bash("echo $A"), bash("A=2")), reply("Done."), middleware=[review])
    (pause,) = rig.invoke()["__interrupt__"]
    approve = {"type": "approve"}
    rig.invoke(Command(resume={pause.id: {"decisions": [approve]} if mode == "batched" else approve}))
    assert rig.results() == ["[no output]", "1\n", "[no output]"]


@only_sync
def test_a_structured_response_leaves_no_call_unanswered(rig, workspace):
    class Report(BaseModel):
        done: bool

    turn = reply(
        bash("echo 1 >> f"), bash("echo 2 >> f"), bash("echo 3 >> f"), call("Report", {"done": True})
    )
    rig.script(turn, response_format=ToolStrategy(Report))
    assert rig.invoke()["structured_response"] == Report(done=True)
    assert (workspace / "f").read_text() == "1\n2\n3\n"


@pytest.mark.parametrize("rig", ["async", "sync tool in ainvoke"], indirect=True)
def test_cancelling_the_run_stops_the_command_and_the_next_result_says_so(rig):
    job = Sleeper()
    rig.script(reply(bash(job.command)))

    async def cancel_midway():
        running = asyncio.create_task(rig.agent.ainvoke(GO, THREAD))
        await asyncio.to_thread(eventually, job.is_running)
        running.cancel()
        await asyncio.wait([running])

    rig.portal.call(cancel_midway)
    eventually(job.is_gone)
    rig.saver = InMemorySaver()  # LangChain cannot go on from a call without a result.
    assert "an earlier call was cancelled" in rig.run("true", "1")


@pytest.mark.anyio
async def test_cancelling_a_call_that_waits_its_turn_spares_the_running_one(workspace):
    with BashTool(workspace) as shell:
        ours, calls = langchain_tool(shell), runner_of(shell).session._calls
        wait = "echo >began; until [ -e go ]; do sleep 0.01; done; echo whole"
        running = asyncio.create_task(ours.ainvoke({"command": wait}))
        await asyncio.to_thread(eventually, (workspace / "began").exists)
        queued = asyncio.create_task(ours.ainvoke({"command": "echo >unwanted"}))
        await asyncio.to_thread(eventually, lambda: len(calls) == 2)
        queued.cancel()
        await asyncio.to_thread(eventually, lambda: len(calls) < 2)
        (workspace / "go").touch()
        assert await running == "whole\n"
        assert shell.run("ls").output == "began\ngo\n"


def test_misuse_is_named(workspace):
    with pytest.raises(BashwardError, match="needs a tool"):
        BashMiddleware()
    with pytest.raises(BashwardError, match="expected a bash tool"):
        BashMiddleware(workspace)
    with pytest.raises(BashwardError, match="needs ainvoke"):
        langchain_tool(AsyncBashTool(workspace)).invoke({"command": "true"})
    with BashTool(workspace, config=ASKS, approver=pause_for_approval) as shell:
        assert "only in a call from a LangChain agent" in shell.run("touch marker").content


def test_an_image_reaches_the_model(rig, workspace):
    (workspace / "a.png").write_bytes(png())
    rig.script(reply(edit("view", "a.png")), reply("Done."))
    rig.invoke()
    assert rig.results()[0][1] == image_block(png())


def test_each_conversation_has_its_own_shell_which_closes_with_the_tool(rig):
    job = Sleeper()
    rig.run("x=ada", "ada")
    assert rig.run(f"echo [$x]; x=bob; {job.command} &", "bob") == "[]\n"
    assert [rig.run("echo $x", name) for name in ("ada", "bob")] == ["ada\n", "bob\n"]
    eventually(job.is_running)
    rig.close()
    eventually(job.is_gone)


@only_sync
def test_with_a_session_each_conversation_gets_its_own_shell_back(rig, monkeypatch):
    monkeypatch.setattr(_conversations, "MOST_OPEN", 1)
    rig.reopen(session="service")
    for name in ("ada", "bob", "eve"):
        rig.run(f"x={name}", name)
    rig.reopen(session="service")
    assert [rig.run("echo $x", name) for name in ("eve", "bob", "ada")] == ["eve\n", "bob\n", "ada\n"]
    assert thread_tool(rig.shell, "eve").run("echo $x").output == "eve\n"


@only_sync
def test_a_conversation_whose_idle_shell_had_to_go_is_told(rig, monkeypatch):
    monkeypatch.setattr(_conversations, "MOST_OPEN", 1)
    for name in ("ada", "bob", "eve"):
        rig.run(f"x={name}", name)
    assert rig.run("echo [$x]", "bob").startswith("[]\n[the shell was closed")


@pytest.mark.parametrize("rig", ["sync", "async"], indirect=True)
@pytest.mark.parametrize(
    ("before", "session", "fate"),
    [
        ("cd d; x=1", "s", "d/made1"),
        ("true", None, "made"),
        ("cd d", None, "refused"),
        ("x=1", None, "asked again"),
    ],
)
def test_a_yes_after_a_restart_counts_only_for_what_was_shown(rig, workspace, before, session, fate):
    (workspace / "d").mkdir()
    rig.reopen(session=session)
    rig.script(reply(bash(before)), reply(bash("touch made$x")), reply("Done."))
    assert rig.invoke()["__interrupt__"]
    rig.reopen(session=session)
    rig.script()
    state = rig.invoke(Command(resume=True))
    made = [str(path.relative_to(workspace)) for path in workspace.rglob("made*")]
    assert (made, "__interrupt__" in state) == ([fate] * ("made" in fate), fate == "asked again")
    if fate == "refused":
        assert f"it was asked about in {workspace}/d" in rig.results(2)[0]
    elif fate == "asked again":
        rig.invoke(Command(resume=True))
        assert (workspace / "made").exists()


@only_sync
@pytest.mark.parametrize(
    "options", [{"nested": True}, {"alone": True}, {"nested": True, "alone": True}], ids=str
)
def test_an_old_yes_never_answers_the_next_question(rig, workspace, options):
    rig.script(reply(bash("touch a")), reply(bash("touch b")), reply("Done."), **options)
    (first,) = rig.invoke()["__interrupt__"]
    (second,) = rig.invoke(Command(resume=True))["__interrupt__"]
    for no_answer in (None, Command(update={"messages": []}), Command(resume={first.id: True})):
        assert rig.invoke(no_answer)["__interrupt__"] == [second]
    assert rig.invoke(Command(resume={second.id: False}))["messages"][-1].text == "Done."
    assert [path.name for path in workspace.iterdir()] == ["a"]


@only_sync
def test_our_answer_does_not_reach_the_applications_next_interrupt(rig):
    @tool
    def confirm() -> str:
        """Ask the user."""
        return interrupt("Sure?")

    rig.script(reply(bash("touch a")), reply(call("confirm", {})), tools=[confirm], nested=True)
    rig.invoke()
    assert rig.invoke(Command(resume=True))["__interrupt__"][0].value == "Sure?"


@only_sync
def test_a_question_that_nobody_answered_does_not_hold_up_the_next_call(rig, workspace):
    rig.script(reply(bash("touch made")))
    rig.invoke()
    rig.saver = InMemorySaver()
    assert rig.run("ls", "1") == "[no output]"
    assert "without an answer" in audit_records("refused")[0]["content"]
