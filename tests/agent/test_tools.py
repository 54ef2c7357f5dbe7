import pytest
from anthropic.types import TextBlock

from bashward import AsyncTextEditorTool, TextEditorTool
from bashward.agent import Tool
from tests.support.images import image_block, png
from tests.support.model_server import bash, call, edit, reply

sync_only = pytest.mark.parametrize("rig", ["sync"], indirect=True)
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
CODE = "code_execution_20260120"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def editor(rig):
    return (AsyncTextEditorTool if rig.asynchronous else TextEditorTool)(rig.bash)


def test_own_tools_the_editor_and_bash_keep_their_order(rig, server, workspace):
    read = Tool("read", "Reads a file.", SCHEMA, lambda input: (workspace / input["name"]).read_text())
    look = {"name": "f"}
    change = edit("str_replace", workspace / "f", old_str="1", new_str="2")
    server.add(
        reply(
            call("read", look),
            bash("echo 1 > f"),
            call("read", look),
            change,
            call("read", look),
            call("nope", {}),
        ),
        reply("Done."),
    )
    rig.run(rig.agent(tools=[editor(rig), read]))
    missing, _, one, _, two, unknown = server.requests[1].results
    assert missing["is_error"]
    assert missing["content"].startswith("[read failed: FileNotFoundError: ")
    assert (one["content"], two["content"]) == ("1\n", "2\n")
    assert "no tool named 'nope'" in unknown["content"]
    assert server.requests[0].body["tools"][2] == {
        "name": "read",
        "description": "Reads a file.",
        "input_schema": SCHEMA,
    }


@pytest.mark.parametrize("rig", ["async"], indirect=True)
def test_an_async_function_is_awaited(rig, server):
    async def greet(input):
        return f"hello {input.pop('name')}"

    server.add(reply(call("greet", {"name": "you"})), reply("Done."))
    rig.run(rig.agent(tools=[Tool("greet", "Greets.", SCHEMA, greet)]))
    assert server.requests[1].results[0]["content"] == "hello you"
    assert server.requests[1].messages[1]["content"][0]["input"] == {"name": "you"}


@sync_only
def test_whatever_a_function_returns_can_be_sent(rig, server):
    sent = {0: "0", None: "[no output]", "": "[no output]", "a\ud800": "a?"}
    cases = [
        *sent.items(),
        ({"a": [1]}, '{"a": [1]}'),
        (["é"], '["é"]'),
        ([IMAGE], [IMAGE]),
        ([TextBlock(type="text", text="a"), {"type": "text", "text": " "}], [{"type": "text", "text": "a"}]),
        ([{"type": "image", "size": 3}], '[{"type": "image", "size": 3}]'),
        ([{"type": "cat"}], '[{"type": "cat"}]'),
    ]
    server.add(reply(*(call("give", {"n": n}) for n in range(len(cases)))), reply("Done."))
    rig.run(rig.agent(tools=[Tool("give", "Gives.", SCHEMA, lambda input: cases[input["n"]][0])]))
    turn = {**server.requests[1].messages[1], "stop_reason": "tool_use"}
    handled = rig.bash.handle(turn, others={"give": lambda input: cases[input["n"]][0]})
    for results in (server.requests[1].results, handled):
        assert [result["content"] for result in results] == [wire for _, wire in cases]


@sync_only
@pytest.mark.parametrize(
    ("tool", "second_environment"),
    [
        ({"type": CODE, "name": "code_execution"}, True),
        ({"type": "web_search_20260209", "name": "web_search"}, True),
        ({"type": "web_fetch_20260318", "name": "web_fetch"}, True),
        ({"type": "web_search_20260209", "name": "web_search", "allowed_callers": ["direct"]}, False),
        ({"type": "web_search_20250305", "name": "web_search"}, False),
    ],
)
def test_the_model_is_told_of_a_second_environment(rig, server, tool, second_environment):
    server.add(reply("Done."))
    rig.run(rig.agent(tools=[tool], system="Be brief."))
    facts = rig.bash.system_prompt(code_execution=second_environment)
    assert facts != rig.bash.system_prompt(code_execution=not second_environment)
    assert server.requests[0].body["system"][0]["text"] == f"Be brief.\n\n{facts}".strip()


def test_a_programmatic_call_carries_its_container(rig, server, workspace):
    code = {"type": "server_tool_use", "id": "srv", "name": "code_execution", "input": {"code": "..."}}
    ended = {
        "type": "code_execution_tool_result",
        "tool_use_id": "srv",
        "content": {"type": "code_execution_tool_result_error", "error_code": "unavailable"},
    }
    container = {"id": "container_1", "expires_at": "2020-01-01T00:00:00Z"}
    server.add(
        reply(
            code, bash("echo hi", caller={"type": CODE, "tool_id": "srv"}), fields={"container": container}
        ),
        reply(ended, bash("touch ran", caller={"type": "direct"})),
        reply("Done."),
    )
    rig.run(
        rig.agent(tools=[{"type": CODE, "name": "code_execution"}], bash_options={"allowed_callers": [CODE]})
    )
    assert [request.body.get("container") for request in server.requests] == [None, "container_1", None]
    assert server.requests[1].results[0]["content"].strip() == "hi"
    assert "cannot be called directly" in server.requests[2].results[0]["content"]
    assert not (workspace / "ran").exists()


@sync_only
def test_the_explicit_schema_mode_sends_nothing_that_only_claude_knows(rig, server):
    server.add(reply(bash("echo hi")), reply("Done."))
    rig.run(rig.agent(tools=[editor(rig)], explicit_schema=True, model="local"))
    request = server.requests[1]
    assert all("command" in tool["input_schema"]["properties"] for tool in request.body["tools"])
    assert {tool.get("type", "custom") for tool in request.body["tools"]} == {"custom"}
    assert (request.betas, request.body.get("context_management")) == ([], None)
    assert request.results[0]["content"].strip() == "hi"


@sync_only
def test_the_callers_own_cache_marks_leave_no_more_than_the_api_takes(rig, server):
    mark = {"cache_control": {"type": "ephemeral"}}
    server.add(reply(bash("true")), reply("Done."))
    tools = [Tool(name, "A tool.", SCHEMA, str, mark) for name in "ab"]
    assert rig.run(rig.agent(tools=tools, bash_options=mark))[-1].text == "Done."
    assert "cache_control" in server.requests[1].results[0]


def test_images_reach_the_model_while_a_request_can_hold_them(rig, server, workspace, monkeypatch):
    monkeypatch.setattr("bashward.agent.loop.most_images", lambda model: 2)
    (workspace / "a.png").write_bytes(png())
    server.add(
        reply(edit("view", "a.png")), reply(edit("view", "a.png"), edit("view", "a.png")), reply("Done.")
    )
    rig.run(rig.agent(tools=[editor(rig)]))
    second, third = (result["content"][1] for result in server.requests[2].results)
    assert server.requests[1].results[0]["content"][1] == second == image_block(png())
    assert third["text"] == "[the image is not shown: a conversation can hold 2 images]"


@sync_only
def test_images_from_before_a_summary_neither_count_nor_are_sent(rig, server, workspace):
    (workspace / "a.png").write_bytes(png(2001, 1))
    summary = {"type": "compaction", "content": "Twenty pictures were seen."}
    views = [edit("view", "a.png") for _ in range(21)]
    server.add(reply(*views[1:]), reply(summary, views[0]), reply("Done."))
    rig.run(rig.agent(tools=[editor(rig)]))
    assert server.requests[2].results[0]["content"][1]["type"] == "image"
    assert server.requests[2].messages[0]["content"][0] == summary
