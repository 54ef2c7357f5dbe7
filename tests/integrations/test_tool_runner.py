"""The SDK's own tool runner as the client. Runs on SDK 1 and 2."""

import pytest

from bashward import AsyncBashTool, AsyncTextEditorTool, BashTool, BashwardError, TextEditorTool
from bashward.integrations.tool_runner import runner_tool
from tests.integrations.helpers import ASKS, OPEN, audit_records
from tests.support.images import image_block, png
from tests.support.model_server import ModelServer, bash, call, edit, reply

REQUEST = {"model": "claude-opus-5-6", "max_tokens": 1000, "messages": [{"role": "user", "content": "Go."}]}


def a_session():
    first = reply(
        bash("x=1; echo one > f"),
        edit("str_replace", "f", old_str="one", new_str="two"),
        bash("echo $x; cat f; exit 3"),
        bash("touch marker"),
        call("bash", {}),
        edit("view", "absent"),
    )
    return ModelServer(first, reply(bash("echo $x")), reply("Done."))


def check(server, workspace):
    assert server.requests[0].body["tools"] == [
        {"type": "bash_20250124", "name": "bash", "cache_control": {"type": "ephemeral"}},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 5000},
    ]
    results = server.requests[1].results
    assert [result.get("is_error", False) for result in results] == [False, False, True, True, True, True]
    assert results[2]["content"] == "1\ntwo\n[exit code 3]"
    assert results[3]["content"].startswith("[not run: this needs approval")
    assert "has no command" in results[4]["content"]
    assert "does not exist" in results[5]["content"]
    assert not (workspace / "marker").exists()
    logged = [record["call_id"] for record in audit_records("call", "refused")]
    assert logged[: len(results)] == [result["tool_use_id"] for result in results]
    assert server.requests[2].results[0]["content"] == "1\n"


def tools(shell, editor):
    return [runner_tool(shell, cache_control={"type": "ephemeral"}), runner_tool(editor, max_characters=5000)]


@pytest.mark.parametrize("stream", [False, True])
def test_the_runner_sends_the_native_tools_and_flags_failures(workspace, stream):
    with a_session() as server, BashTool(workspace, config=ASKS) as shell:
        offered = tools(shell, TextEditorTool(shell))
        server.client().beta.messages.tool_runner(**REQUEST, tools=offered, stream=stream).until_done()
        assert shell.run("echo $x").output == "1\n"
    check(server, workspace)


@pytest.mark.anyio
@pytest.mark.parametrize("stream", [False, True])
async def test_so_does_the_async_runner(workspace, stream):
    with a_session() as server:
        async with AsyncBashTool(workspace, config=ASKS) as shell, server.client(asynchronous=True) as client:
            offered = tools(shell, AsyncTextEditorTool(shell))
            await client.beta.messages.tool_runner(**REQUEST, tools=offered, stream=stream).until_done()
    check(server, workspace)


@pytest.mark.parametrize("stop_reason", ["refusal", "max_tokens", "tool_use"])
def test_with_the_documented_setting_only_a_finished_turn_runs(workspace, stop_reason):
    turn = reply(bash("touch marker"), bash("true"), stop_reason=stop_reason)
    with ModelServer(turn, reply("Done.")) as server, BashTool(workspace, config=OPEN) as shell:
        server.client().beta.messages.tool_runner(
            **REQUEST, tools=[runner_tool(shell)], stream=True, run_tools_eagerly=False
        ).until_done()
    assert (workspace / "marker").exists() == (stop_reason == "tool_use")


def test_misuse_is_named_at_once(workspace):
    with pytest.raises(BashwardError, match="takes a bash tool"):
        runner_tool(workspace)
    with pytest.raises(BashwardError, match="no option 'cache'"):
        runner_tool(BashTool(workspace), cache=True)


def test_the_runner_passes_an_image_on(workspace):
    (workspace / "a.png").write_bytes(png())
    with (
        ModelServer(reply(edit("view", "a.png")), reply("Done.")) as server,
        TextEditorTool(workspace) as editor,
    ):
        server.client().beta.messages.tool_runner(**REQUEST, tools=[runner_tool(editor)]).until_done()
    assert server.requests[1].results[0]["content"][1] == image_block(png())
