"""The MCP SDK's client, on both generations of the protocol."""

import asyncio
import base64
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult, ErrorData

from bashward import Config
from bashward.integrations import _mcp
from tests.integrations.helpers import ASKS, Sleeper, audit_records
from tests.support.egress import serving
from tests.support.images import png
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio

EDITOR = "str_replace_based_edit_tool"
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
YES = ElicitResult(action="accept", content={"approve": True})


@pytest.fixture(params=["2026-07-28", "legacy"])
def mode(request):
    return request.param


@contextlib.asynccontextmanager
async def connected(workspace, mode, ask=None, config=ASKS):
    """In this process, which is quicker than stdio and lets a test shorten the waits."""
    service = _mcp.Service(workspace, config)
    async with service.bash, Client(service.server, mode=mode, elicitation_callback=ask) as client:
        yield client


async def run(client, command, **options):
    result = await client.call_tool("bash", {"command": command}, **options)
    return result.content[0].text, result.is_error


async def test_what_the_instructions_have_no_room_for_is_in_the_tools_description(workspace):
    config = Config(network={"allow": [f"mirror-{number}.site.test" for number in range(30)]})
    service = _mcp.Service(workspace, config)
    async with service.bash, Client(service.server) as client:
        texts = client.instructions, (await client.list_tools()).tools[0].description
    assert max(len(text.encode()) for text in texts) <= 2048
    assert set(service.bash.system_prompt().splitlines()) < set("\n".join(texts).splitlines())


async def test_claude_code_is_told_to_load_the_tools_and_its_call_id_is_logged(workspace, mode):
    async with connected(workspace, mode) as client:
        tools = (await client.list_tools()).tools
        await run(client, "true", meta={"claudecode/toolUseId": "toolu_1"})
    assert [tool.meta for tool in tools] == [{"anthropic/alwaysLoad": True}] * 2
    assert audit_records("call")[0]["call_id"] == "toolu_1"


async def test_a_whole_session_over_stdio(workspace, tmp_path, mode):
    (tmp_path / "config.toml").write_text('[policy]\npreset = "sandbox-only"\nask = ["touch"]')
    arguments = [
        "-m",
        "bashward",
        "mcp",
        "--workspace",
        str(workspace),
        "--config",
        f"{tmp_path}/config.toml",
    ]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    questions, job, background = [], Sleeper(), Sleeper()

    async def ask(context, question):
        questions.append(question.message)
        return YES

    async def on_progress(progress, total, message):
        if message == "half way":
            (workspace / "seen").touch()

    async with Client(server, mode=mode.replace("2026-07-28", "auto"), elicitation_callback=ask) as client:
        assert client.protocol_version == {"legacy": "2025-11-25"}.get(mode, mode)
        assert str(workspace) in client.instructions
        assert [tool.name for tool in (await client.list_tools()).tools] == ["bash", EDITOR]
        await client.call_tool(EDITOR, {"command": "create", "path": "f", "file_text": "é\n"})
        assert await run(client, "x=1; cat f; exit 3") == ("é\n[exit code 3]", True)

        assert await run(client, "touch approved") == ("[no output]", False)
        assert ["> | touch approved" in question.splitlines() for question in questions] == [True]

        waiting = "echo start; echo half way; until [ -e seen ]; do sleep 0.02; done"
        assert await run(client, waiting, progress_callback=on_progress) == ("start\nhalf way\n", False)

        call = asyncio.create_task(run(client, job.command))
        await asyncio.to_thread(eventually, job.is_running)
        call.cancel()
        await asyncio.to_thread(eventually, job.is_gone)

        results = await asyncio.gather(*(run(client, f"x+=.{n}; echo $x") for n in range(20)))
        assert results[-1][0] == "1" + "".join(f".{n}" for n in range(20)) + "\n"

        await run(client, f"{background.command} &")
        await asyncio.to_thread(eventually, background.is_running)
    await asyncio.to_thread(eventually, background.is_gone)
    assert (workspace / "approved").exists()
    assert [r["approved_by"] for r in audit_records("call") if r["verdict"] == "ask"] == ["MCP client"]
    assert not audit_records("refused")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (None, "cannot ask its user"),
        (ElicitResult(action="decline"), "said no"),
        (ElicitResult(action="accept", content={"approve": False}), "said no"),
        (ElicitResult(action="accept", content={"approve": "true"}), "no clear answer"),
        (ElicitResult(action="accept"), "no clear answer"),
        (ElicitResult(action="cancel", content={"approve": True}), "no clear answer"),
    ],
)
async def test_anything_but_a_yes_refuses(workspace, mode, answer, said):
    async def ask(context, question):
        return answer

    async with connected(workspace, mode, ask if answer else None) as client:
        text, is_error = await run(client, "touch marker")
    assert is_error
    assert said in text
    assert not (workspace / "marker").exists()


async def test_a_question_keeps_its_calls_place_and_shows_hidden_characters(workspace, mode, monkeypatch):
    monkeypatch.setattr(_mcp, "PROGRESS_SECONDS", 0.02)
    queued, questions = asyncio.Event(), []

    async def ask(context, question):
        questions.append(question.message)
        await queued.wait()
        return YES

    async def on_progress(progress, total, message):
        if message == "waiting for an earlier call":
            queued.set()

    async with connected(workspace, mode, ask) as client:
        first = asyncio.create_task(run(client, "touch first # \x1b[2K\u202e"))
        await asyncio.to_thread(eventually, lambda: questions)
        assert await run(client, "ls", progress_callback=on_progress) == ("first\n", False)
        await first
    assert r"touch first # \x1b[2K\u202e" in questions[0]


async def test_a_dropped_question_does_not_block_the_shell_for_ever(workspace, mode, monkeypatch):
    monkeypatch.setattr(_mcp, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(_mcp, "PROGRESS_SECONDS", 0.02)

    async def ask(context, question):
        return ErrorData(code=-32603, message="the dialog broke")

    async with connected(workspace, mode, ask) as client:
        with contextlib.suppress(MCPError):
            await run(client, "touch marker")
        assert await run(client, "ls") == ("[no output]", False)
    assert [record["command"] for record in audit_records("refused")] == ["touch marker"]


async def test_an_answer_counts_once_and_only_for_its_own_call(workspace):
    async def unused(context, question):
        raise AssertionError

    async with connected(workspace, "2026-07-28", unused) as client:
        asked = await client.session.call_tool("bash", {"command": "touch a"}, allow_input_required=True)
        answer = {"input_responses": {"approval": YES}, "request_state": asked.request_state}
        assert "answers no open question" in (await run(client, "touch b", **answer))[0]
        assert await run(client, "touch a", **answer) == ("[no output]", False)
        assert "answers no open question" in (await run(client, "touch a", **answer))[0]
    assert [path.name for path in workspace.glob("?")] == ["a"]


async def test_bad_calls_get_error_results(workspace, mode):
    calls = [
        ("bash", None, "has no command"),
        (EDITOR, {}, "must be one of"),
    ]
    async with connected(workspace, mode) as client:
        for name, arguments, said in calls:
            result = await client.call_tool(name, arguments)
            assert result.is_error
            assert said in result.content[0].text
        with pytest.raises(MCPError, match="no tool named 'zsh'") as caught:
            await client.call_tool("zsh", {})
        assert caught.value.code == -32602


async def test_one_call_can_ask_about_its_command_and_then_about_each_host(workspace, mode):
    questions = []

    async def ask(context, question):
        questions.append(question.message)
        return YES

    config = Config(policy=ASKS.policy, network={"ask": True})
    with serving(workspace, address="127.0.0.1") as one, serving(workspace, address="127.0.0.1") as two:
        urls = f"http://{one.host}/hello http://{two.host}/hello"
        async with connected(workspace, mode, ask, config) as client:
            answer = await run(client, f"touch a; curl -s --noproxy '' {urls}")
    assert answer == ("hello from outside\n" * 2, False)
    assert len(questions) == 3
    assert f"connects to {two.host}" in " ".join(questions[2].split())


async def test_an_image_is_image_content(workspace, mode):
    (workspace / "a.png").write_bytes(png())
    async with connected(workspace, mode) as client:
        text, image = (await client.call_tool(EDITOR, {"command": "view", "path": "a.png"})).content
    assert "3 x 2 pixels" in text.text
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", png())


def test_it_answers_while_the_sandbox_starts_and_goes_on_after_bad_lines(workspace, tmp_path):
    engine = socket.create_server(("127.0.0.1", 0))  # It takes the connection, and says nothing.
    address = f"tcp://127.0.0.1:{engine.getsockname()[1]}"
    settings = f'sandbox = {{backend = "container", image = "any"}}\ncontainer.host = "{address}"'
    (tmp_path / "c.toml").write_text(settings)
    argv = [sys.executable, "-m", "bashward", "mcp", "--config", tmp_path / "c.toml"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with engine, subprocess.Popen(argv, cwd=workspace, **pipes) as server:

        def ask(line):
            line = (
                json.dumps({"jsonrpc": "2.0", "id": 1, **line}).encode() if isinstance(line, dict) else line
            )
            server.stdin.write(line + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())

        with engine.accept()[0]:
            assert (
                ask({"method": "initialize", "params": HELLO})["result"]["serverInfo"]["name"] == "bashward"
            )
            bad = {b"{": -32700, b"\xff": -32700, b"[" * 100_000: -32700, b"[]": -32600, b"{}": -32600}
            for line, code in {**bad, b"x" * (33 << 20): -32600}.items():
                answer = ask(line)
                assert (answer["id"], answer["error"]["code"]) == (None, code)
            engine.close()
        result = ask({"method": "tools/call", "params": {"name": "bash", "arguments": {"command": "true"}}})
        assert result["result"]["isError"]
        assert address in result["result"]["content"][0]["text"]
        assert b"Traceback" not in server.communicate()[1]
    assert server.returncode == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, None], ids=["SIGTERM", "end of input"])
def test_the_server_ends_its_command_and_exits_on(workspace, number):
    job = Sleeper()
    messages = [
        {"id": 1, "method": "initialize", "params": HELLO},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "bash", "arguments": {"command": job.command}}},
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-m", "bashward", "mcp"], cwd=workspace, text=True, **pipes
    ) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        eventually(job.is_running)
        server.send_signal(number) if number else server.stdin.close()
        assert server.wait(60) == (128 + number if number else 0)
        assert "Traceback" not in server.stderr.read()
    assert job.is_gone()
    assert audit_records("closed")


async def test_a_named_session_goes_on_in_the_next_server(workspace):
    arguments = ["-m", "bashward", "mcp", "--workspace", str(workspace), "--session", "desk"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    for count in "12":
        async with Client(server) as client:
            assert await run(client, "echo $((++count))") == (f"{count}\n", False)
