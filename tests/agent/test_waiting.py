"""A run that ends on a question and goes on later, and one that starts from stored messages."""

import contextlib
import json

import pytest

from bashward import BashTool, BashwardError, Config, ask_later
from bashward.agent import Agent, Tool, Transcript
from bashward.agent.base import RESUMED
from bashward.agent.events import CallStarted, Outcome
from bashward.errors import ConfigError
from tests.support.model_server import bash, call, reply

ASKS = Config(policy={"preset": "sandbox-only", "ask": ["touch"]})
ASKED = "touch made; echo $x >>count"


def contents(request):
    return [result["content"] for result in request.results]


def test_a_run_ends_on_a_question_and_goes_on_once_it_is_resolved(rig, server, workspace):
    rig.bash = rig.own_tool(config=ASKS, approver=ask_later)
    server.add(reply(bash("x+=1"), bash(ASKED), bash("cat count")), reply("Done."))
    agent = rig.agent()
    last = rig.run(agent)[-1]
    assert (last.outcome, last.request.command, agent.unfinished) == (Outcome.NEEDS_APPROVAL, ASKED, True)
    assert rig.run(agent, None)[-1].request == last.request
    with pytest.raises(BashwardError, match="a question is open"):
        rig.run(agent, "Something else.")
    assert (len(server.requests), (workspace / "made").exists()) == (1, False)

    rig.wait_for(rig.bash.resolve(last.request.id, True))
    rig.run(agent, None, until=lambda event: isinstance(event, CallStarted))
    assert rig.run(agent, None)[-1].outcome is Outcome.DONE
    assert contents(server.requests[1]) == ["[no output]", "[no output]", "1\n"]


@pytest.mark.parametrize("stored_in", ["messages", "transcript"])
@pytest.mark.parametrize("task", [None, "Stop there."])
def test_another_process_goes_on_and_repeats_no_call(server, workspace, tmp_path, stored_in, task):
    rings = []
    bell = Tool("bell", "Rings.", {"type": "object"}, rings.append)
    server.add(reply(bash("x=1"), call("bell", {}), bash(ASKED), bash("cat count")), reply("Done."))

    def life(messages, task, approve=None):
        with (
            server.client() as client,
            BashTool(workspace, config=ASKS, approver=ask_later, session="s") as tool,
            Transcript(tmp_path / "chat.jsonl") as transcript,
        ):
            stored = {"messages": messages} if stored_in == "messages" else {"transcript": transcript}
            agent = Agent(client, tool, tools=[bell], **stored)
            if approve:
                tool.resolve(approve, True)
            return list(agent.run(task))[-1], json.loads(json.dumps(agent.messages))

    first, messages = life([], "Go.")
    again, same = life(messages, None)
    assert (again.request.id, same) == (first.request.id, messages)
    assert life(messages, task, approve=first.request.id)[0].outcome is Outcome.DONE
    assert (len(rings), (workspace / "count").read_text()) == (1, "1\n")
    results = server.requests[1].messages[2]["content"]
    assert results[3]["content"] == ("[not run: the user sent a new message first]" if task else "1\n")
    assert RESUMED not in str(server.requests[1].messages)


def test_a_server_that_reuses_its_ids_gets_no_old_result(server, workspace):
    for expected in ("1\n", "11\n"):
        server.add(reply({**bash("x+=1; echo $x"), "id": "call_0"}), reply("Done."))
        with server.client() as client, contextlib.closing(BashTool(workspace, session="s")) as tool:
            list(Agent(client, tool).run("Go."))
        assert contents(server.requests[-1]) == [expected]


def test_a_call_that_never_got_its_approval_is_told_as_not_run(server, workspace, tmp_path):
    def leave(request):
        raise KeyboardInterrupt

    server.add(reply(bash(ASKED)), reply("Done."))
    with server.client() as client, BashTool(workspace, config=ASKS, approver=leave) as tool:
        agent = Agent(client, tool)
        with pytest.raises(KeyboardInterrupt):
            list(agent.run("Go."))
        list(agent.run())
    assert contents(server.requests[1])[0].startswith("[not run")


def test_stored_messages_may_be_the_sdks_and_their_open_calls_never_run(server, workspace):
    server.add(reply("First.", bash("echo >ran")), reply("Done."))
    mark = {"cache_control": {"type": "ephemeral"}}
    with server.client() as client, BashTool(workspace) as tool:
        messages = [{"role": "user", "content": [{"type": "text", "text": "Go.", **mark}] * 4}]
        given = client.messages.create(model="m", max_tokens=100, messages=messages, tools=[tool.to_dict()])
        messages.append({"role": "assistant", "content": given.content})
        assert list(Agent(client, tool, messages=messages).run("And now?"))[-1].text == "Done."
    sent = server.requests[1].messages
    assert "may have run" in sent[2]["content"][0]["content"]
    assert [message["content"][0]["text"] for message in sent[3:]] == [RESUMED, "And now?"]
    assert not (workspace / "ran").exists()


USER = {"role": "user", "content": "Go."}
CALLS = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "bash", "input": {}}]}


@pytest.mark.parametrize(
    ("messages", "said"),
    [
        ("Go.", "should be a list"),
        ([CALLS], "begin with one of the user's"),
        ([{"role": "user", "content": []}], r"messages\[0\] should have the role"),
        ([{"role": "user", "content": [object()]}], "only JSON data"),
        ([{**CALLS, "role": "user"}], "out of place"),
        ([USER, CALLS, USER], r"messages\[2\] lacks a result"),
        ([{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}], "answers no call"),
    ],
)
def test_messages_that_the_api_would_refuse_are_refused_at_once(server, workspace, messages, said):
    with server.client() as client, pytest.raises(ConfigError, match=said):
        Agent(client, BashTool(workspace), messages=messages)
