import asyncio

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError, Config
from bashward.agent import Agent, AsyncAgent, ModelError, events, loop
from bashward.agent.events import Outcome
from tests.support.model_server import Failure, bash, reply, thinking

sync_only = pytest.mark.parametrize("rig", ["sync"], indirect=True)
SEARCH = {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {"query": "q"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv", "content": []}


def of(kind, seen):
    return [event for event in seen if isinstance(event, kind)]


def test_calls_run_in_order_in_one_shell_and_their_results_go_back(rig, server):
    server.add(
        reply(thinking(), "Looking.", bash("cd /tmp; A=1"), bash("false"), bash("echo $A $PWD")),
        reply("Done."),
    )
    live = []
    seen = rig.run(rig.agent(), on_output=lambda *piece: live.append(piece))

    results = server.requests[1].results
    assert [result["is_error"] for result in results] == [False, True, False]
    assert results[2]["content"].strip() == "1 /tmp"
    assert "".join(text for call_id, text in live if call_id == results[2]["tool_use_id"]).strip() == "1 /tmp"
    assert "".join(event.text for event in of(events.Text, seen)) == "Looking.Done."
    assert "".join(event.text for event in of(events.Thinking, seen)) == "Let me think."
    assert (seen[-1].outcome, seen[-1].text, seen[-1].turns) == (Outcome.DONE, "Done.", 2)
    assert [e.id for e in of(events.CallDrafting, seen)] == [result["tool_use_id"] for result in results]
    assert server.requests[0].body["tools"] == [{"type": "bash_20250124", "name": "bash"}]
    assert not any("thread" in request.body for request in server.requests)


@sync_only
@pytest.mark.parametrize(
    ("reason", "outcome", "kept"),
    [
        ("end_turn", Outcome.STOPPED, True),
        ("stop_sequence", Outcome.STOPPED, True),
        ("max_tokens", Outcome.TRUNCATED, True),
        ("pause_turn", Outcome.STOPPED, True),
        ("refusal", Outcome.REFUSED, False),
        ("model_context_window_exceeded", Outcome.CONTEXT_FULL, False),
        ("schema_enforcement_failed", Outcome.STOPPED, False),
        ("server_timeout", Outcome.STOPPED, False),
        ("something_new", Outcome.STOPPED, False),
        (None, Outcome.STOPPED, False),
    ],
)
def test_only_tool_use_runs_a_command(rig, server, workspace, reason, outcome, kept):
    server.otherwise = lambda request: reply("partial", bash("touch ran"), stop_reason=reason)
    agent = rig.agent()
    assert rig.run(agent)[-1].outcome is outcome
    assert not (workspace / "ran").exists()
    assert ("partial" in str(agent.messages)) is kept

    server.add(reply(bash("touch ran")), reply("Done."))
    assert rig.run(agent, "again")[-1].outcome is Outcome.DONE
    assert (workspace / "ran").exists()


@sync_only
def test_a_refusal_reports_its_details(rig, server):
    details = {"type": "refusal", "category": "cyber", "explanation": "Not this."}
    server.add(reply(stop_reason="refusal", fields={"stop_details": details}))
    assert rig.run(rig.agent())[-1].message == "the model declined to go on (cyber): Not this."


@sync_only
def test_the_calls_of_a_model_that_declined_do_not_run_when_another_takes_over(rig, server, workspace):
    handover = {
        "type": "fallback",
        "from": {"model": "a"},
        "to": {"model": "b"},
        "trigger": {"type": "refusal"},
    }
    server.add(reply(thinking(), "So", SEARCH, bash("touch a"), handover, bash("touch b")), reply("Done."))
    assert rig.run(rig.agent())[-1].outcome is Outcome.DONE
    assert [path.name for path in workspace.iterdir()] == ["b"]
    echoed = server.requests[1].messages[1]["content"]
    assert ([block["type"] for block in echoed], echoed[1]) == (["text", "fallback", "tool_use"], handover)


@sync_only
@pytest.mark.parametrize("ids", [("same", "same"), ("",), (None,)])
def test_calls_that_no_result_could_be_matched_to_do_not_run(rig, server, workspace, ids):
    server.add(reply(*(bash("touch ran", id=call_id) for call_id in ids)), reply("Done."))
    agent = rig.agent()
    last = rig.run(agent)[-1]
    assert (last.outcome, "id of their own" in last.message) == (Outcome.STOPPED, True)
    assert not (workspace / "ran").exists()
    assert rig.run(agent, None)[-1].text == "Done."


@sync_only
def test_a_cut_off_call_is_answered_and_the_next_reply_gets_more_room(rig, server):
    server.add(reply(bash("echo hal"), stop_reason="max_tokens"), reply("Done."))
    assert rig.run(rig.agent())[-1].outcome is Outcome.DONE
    assert "cut off" in server.requests[1].results[0]["content"]
    assert [request.body["max_tokens"] for request in server.requests] == [32_000, 64_000]


@sync_only
def test_the_callers_own_reply_limit_is_never_exceeded(rig, server):
    server.add(reply("Half a sent", stop_reason="max_tokens"))
    last = rig.run(rig.agent(max_tokens=100))[-1]
    assert (last.outcome, last.text) == (Outcome.TRUNCATED, "Half a sent")
    assert [request.body["max_tokens"] for request in server.requests] == [100]


def test_a_paused_turn_is_sent_back(rig, server):
    server.add(reply(SEARCH, stop_reason="pause_turn"), reply(FOUND, "Found."))
    seen = rig.run(rig.agent())
    assert server.requests[1].messages[-1] == {"role": "assistant", "content": [SEARCH]}
    assert of(events.ServerCall, seen) == [events.ServerCall("srv", "web_search", {"query": "q"})]
    assert seen[-1].text == "Found."


@sync_only
def test_the_users_words_wait_for_a_server_tool_and_nothing_runs_before_they_are_heard(
    rig, server, workspace
):
    server.add(reply(SEARCH, stop_reason="pause_turn"), reply(FOUND, bash("touch ran")), reply("Stopped."))
    agent = rig.agent()
    rig.run(agent, until=lambda event: isinstance(event, events.TurnEnded))
    assert rig.run(agent, "stop that")[-1].text == "Stopped."
    assert server.requests[-1].messages[-1]["content"][0]["text"] == "stop that"
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize("platform", ["anthropic", "bedrock"])
@pytest.mark.parametrize("break_by", ["closing", "dropping", "error", "garbage"])
def test_a_broken_stream_runs_nothing_and_is_asked_again(rig, server, workspace, break_by, platform):
    broken = [reply(bash("echo broken >> log"), break_after=at, break_by=break_by) for at in (0, -2, -1)]
    server.add(*broken, reply(bash("echo whole >> log")), reply("Done."))
    seen = rig.run(rig.agent(platform))
    assert (workspace / "log").read_text() == "whole\n"
    assert [event.kept for event in of(events.TurnEnded, seen)] == [False] * 3 + [True] * 2


@sync_only
def test_retries_are_bounded_and_the_run_can_go_on_later(rig, server):
    server.otherwise = reply("Hello there, this is long.", break_after=3)
    agent = rig.agent()
    with pytest.raises(ModelError, match="broke off"):
        rig.run(agent)
    assert len(server.requests) == 1 + len(loop.RETRY_DELAYS)
    assert agent.usage.total > 0
    server.add(reply("Done."))
    assert rig.run(agent, None)[-1].text == "Done."


@sync_only
@pytest.mark.parametrize("content", [(), ("",), (" \n",)])
def test_an_empty_reply_ends_the_task_and_does_not_spoil_the_next(rig, server, content):
    server.add(reply(*content), reply("Done."))
    agent = rig.agent()
    assert rig.run(agent)[-1].outcome is Outcome.DONE
    assert rig.run(agent, "more \ud800")[-1].text == "Done."


def test_an_interrupted_command_keeps_its_output_and_the_rest_of_its_turn_does_not_run(
    rig, server, workspace
):
    server.add(reply(bash("echo one"), bash("echo two; sleep 60"), bash("touch three")), reply("Done."))
    rig.run(rig.agent(), on_output=lambda _, text: "two" in text and rig.bash.interrupt())
    done, interrupted, skipped = (result["content"] for result in server.requests[1].results)
    assert done.strip() == "one"
    assert interrupted.startswith("two\n")
    assert "interrupted" in interrupted
    assert skipped.startswith("[not run")
    assert not (workspace / "three").exists()


def test_leaving_the_loop_leaves_the_announced_call_unrun(rig, server, workspace):
    server.add(reply(bash("touch ran")), reply("Done."))
    agent = rig.agent()
    rig.run(agent, until=lambda event: isinstance(event, events.CallStarted))
    rig.run(agent, "never mind")
    assert server.requests[1].results[0]["content"].startswith("[not run")
    assert not (workspace / "ran").exists()


@pytest.mark.anyio
async def test_cancelling_stops_the_command_and_a_second_run_cannot_overlap_it(server, workspace):
    server.add(
        reply(bash("A=kept; echo begun; sleep 60"), bash("touch ran")), reply(bash("echo $A")), reply("Done.")
    )
    begun, running = asyncio.Event(), asyncio.get_running_loop()

    async def work(task):
        return [
            event
            async for event in agent.run(task, on_output=lambda *_: running.call_soon_threadsafe(begun.set))
        ]

    config = Config(policy={"preset": "sandbox-only"})
    async with server.client(asynchronous=True) as client, AsyncBashTool(workspace, config=config) as shell:
        agent = AsyncAgent(client, shell)
        first = asyncio.create_task(work("go"))
        await begun.wait()
        with pytest.raises(BashwardError, match="one task at a time"):
            await work("meanwhile")
        first.cancel()
        with pytest.raises(asyncio.CancelledError):
            await first
        await work("go on")
    cancelled, skipped = server.requests[1].results
    assert "may have run" in cancelled["content"]
    assert skipped["content"].startswith("[not run")
    assert server.requests[2].results[0]["content"].startswith("kept\n[an earlier call was cancelled")


@sync_only
def test_the_turn_limit_keeps_the_last_results_for_the_next_run(rig, server):
    server.otherwise = lambda request: reply(bash("echo again"))
    agent = rig.agent(max_turns=2)
    assert rig.run(agent)[-1].outcome is Outcome.TURN_LIMIT
    assert len(server.requests) == 2
    assert agent.unfinished
    server.add(reply("Done."))
    assert rig.run(agent, None)[-1].outcome is Outcome.DONE
    assert server.requests[2].results[0]["content"].strip() == "again"


@sync_only
def test_usage_counts_the_cache_and_summaries_against_the_budget(rig, server):
    counts = {
        "input_tokens": 1,
        "output_tokens": 2,
        "cache_read_input_tokens": 30,
        "cache_creation_input_tokens": 4,
    }
    iterations = [
        {"type": "compaction", "input_tokens": 10, "output_tokens": 3},
        {"type": "message", **counts},
    ]
    server.otherwise = lambda request: reply(bash("true"), usage={**counts, "iterations": iterations})
    last = rig.run(rig.agent(token_budget=100))[-1]
    assert (last.outcome, last.usage) == (Outcome.TOKEN_LIMIT, events.Usage(22, 10, 60, 8))


@sync_only
@pytest.mark.parametrize("kinds", [("advisor_message", "message"), ("message", "fallback_message")])
def test_usage_counts_an_advisor_and_an_attempt_that_declined(rig, server, kinds):
    hidden, shown = {"input_tokens": 900, "output_tokens": 20}, {"input_tokens": 5, "output_tokens": 1}
    shown |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    iterations = [{"type": kinds[0], **hidden}, {"type": kinds[1], **shown}]
    server.add(reply("Done.", usage={**shown, "iterations": iterations}))
    assert rig.run(rig.agent())[-1].usage == events.Usage(905, 21)


@sync_only
def test_each_request_reads_all_of_the_one_before_from_the_cache(rig, server):
    server.add(reply(*(bash(f"echo {n}") for n in range(12))), reply(bash("true")), reply("Done."))
    first, second, third = (event.usage for event in of(events.TurnEnded, rig.run(rig.agent())))
    assert second.cache_read_input_tokens == first.cache_creation_input_tokens > 0
    assert third.cache_read_input_tokens > second.cache_read_input_tokens
    marked = [i for i, m in enumerate(server.requests[2].messages) if "cache_control" in m["content"][-1]]
    assert marked == [2, 4]


@sync_only
def test_a_summary_is_sent_back_and_replaces_the_past_once_a_request_is_too_large(rig, server):
    summary = {"type": "compaction", "content": "So far: nothing."}
    server.add(reply(bash("true")), reply(summary, thinking(), bash("true")), Failure(413), reply("Done."))
    assert rig.run(rig.agent())[-1].outcome is Outcome.DONE
    assert server.requests[0].body["context_management"] == {"edits": [{"type": "compact_20260112"}]}
    assert [len(request.messages) for request in server.requests] == [1, 3, 5, 2]
    assert server.requests[3].messages[0]["content"][0] == summary


@sync_only
def test_without_context_management_a_long_task_ends_with_a_clear_message(rig, server):
    lacking = Failure(400, "context_management: Extra inputs are not permitted")
    server.add(
        lacking, lacking, reply(bash("true")), Failure(400, "prompt is too long: 201000 tokens > 200000")
    )
    seen = rig.run(rig.agent())
    assert [request.betas for request in server.requests] == [
        ["compact-2026-01-12"],
        ["context-management-2025-06-27"],
        [],
        [],
    ]
    assert len(of(events.Notice, seen)) == 2
    assert seen[-1].outcome is Outcome.CONTEXT_FULL
    assert "filled the context window" in seen[-1].message


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"max_turns": 0}, "max_turns should be"),
        ({"request_options": {"thread": {"type": "create"}}}, "no history on the server"),
        ({"tools": [{"name": "mine", "input_schema": {}}]}, "use Tool"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "two tools are named 'bash'"),
        ({"tools": [print]}, "expected a tool"),
    ],
)
def test_misuse_is_named_at_once(server, workspace, options, complaint):
    with pytest.raises(BashwardError, match=complaint):
        Agent(server.client(), BashTool(workspace), **options)


def test_sync_and_async_parts_do_not_mix(server, workspace):
    with pytest.raises(BashwardError, match="needs a sync client and tools, not AsyncAnthropic"):
        Agent(server.client(asynchronous=True), BashTool(workspace))
    with pytest.raises(BashwardError, match="needs an async client and tools, not BashTool"):
        AsyncAgent(server.client(asynchronous=True), BashTool(workspace))
