"""The real frameworks, each put through the same work. Only the model is scripted."""

import asyncio
import json
import os
import random
import subprocess
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from bashward import AsyncBashTool, BashTool, BashwardError, Config
from tests.agents.drivers import CONFIG, DRIVERS, MODEL, ClaudeAgentSdk, Deepagents, PydanticAi, open_tool
from tests.agents.fixtures import SECRET, TOKEN
from tests.integrations.helpers import audit_records
from tests.support.images import png
from tests.support.model_server import call, reply

EXAMPLES = {
    "claude_agent_sdk": "claude_agent.py",
    "pydantic_ai": "pydantic_agent.py",
    "deepagents": "deep_agent.py",
}
EDITOR = "str_replace_based_edit_tool"
each_framework = pytest.mark.parametrize("framework", DRIVERS)


class Calls:
    """The same calls in each framework's words."""

    def __init__(self, framework, project):
        self._is_deep, self._project = framework == "deepagents", project
        self._prefix = "mcp__bashward__" * (framework == "claude_agent_sdk")

    def bash(self, command):
        return call("execute" if self._is_deep else self._prefix + "bash", {"command": command})

    def search(self, name, pattern, **more):
        content = {"output_mode": "content"} if self._is_deep and name == "grep" else {}
        return call(self._prefix + name, {"pattern": pattern, **content, **more})

    def read(self, name):
        if self._is_deep:
            return call("read_file", {"file_path": f"{self._project}/{name}"})
        return call(self._prefix + EDITOR, {"command": "view", "path": name})

    def edit(self, name, old, new):
        if self._is_deep:
            return call(
                "edit_file", {"file_path": f"{self._project}/{name}", "old_string": old, "new_string": new}
            )
        return call(
            self._prefix + EDITOR, {"command": "str_replace", "path": name, "old_str": old, "new_str": new}
        )


def results(server):
    """Of all the calls that the model has had an answer to, by id: the text, and whether it is an error."""
    blocks = [b for m in server.requests[-1].messages for b in m["content"] if isinstance(b, dict)]
    return {
        block["tool_use_id"]: (json.dumps(block["content"]), block.get("is_error", False))
        for block in blocks
        if block["type"] == "tool_result"
    }


@each_framework
def test_it_mends_a_project_in_order_and_the_mend_can_be_undone(framework, project, server, tmp_path):
    calls = Calls(framework, project)
    turn = [
        calls.bash("x=kept; sleep 0.3; sh check.sh"),
        calls.search("glob", "**/*.sh"),
        calls.search("grep", "add"),
        calls.read("absent"),
        calls.edit("calc.sh", "$1 - $2", "$1 + $2"),
        calls.read("calc.sh"),
        calls.bash("sh check.sh && echo $x"),
        calls.bash("git push"),
    ]
    server.add(reply(*turn), reply("Mended."))
    with BashTool(project) as bash:
        assert DRIVERS[framework](bash, tmp_path).run() is None
        bash.undo()
    failed, names, lines, absent, _, mended, passed, refused = (results(server)[each["id"]] for each in turn)
    assert "[exit code 1]" in failed[0]
    assert failed[1] or "[Command failed" in failed[0]
    assert all(f"{project}/calc.sh" in text and ".venv" not in text for text, _ in (names, lines))
    assert "$1 - $2" in lines[0]
    assert "$1 + $2" in mended[0]
    assert ("kept" in passed[0], passed[1]) == (True, False)
    assert ("does not exist" in absent[0], absent[1]) == (True, True)
    assert ("needs approval" in refused[0], refused[1]) == (True, True)
    assert [record["call_id"] for record in audit_records("call", "refused")] == [each["id"] for each in turn]
    assert "$1 - $2" in (project / "calc.sh").read_text()


@each_framework
def test_no_tool_shows_a_hidden_file_or_a_token(framework, project, server, tmp_path):
    calls = Calls(framework, project)
    (project / "picture.png").write_bytes(png(2, 2))
    turn = [calls.bash("cat .env notes"), calls.read(".env"), calls.edit(".env", "PRIVATE", "P")]
    turn += [calls.search("grep", "PRIVATE"), calls.search("grep", "PRIVATE", path=f"{project}/.env")]
    turn += [calls.search("glob", ".env"), calls.read("notes"), calls.search("grep", "token")]
    server.add(reply(*turn, picture := calls.read("picture.png")), reply("Nothing."))
    options = {"memory": [f"{project}/notes"]} if framework == "deepagents" else {}
    with BashTool(project) as bash:
        DRIVERS[framework](bash, tmp_path, **options).run("Read @.env now.")
    sent = json.dumps([request.body for request in server.requests])
    assert (SECRET in sent, TOKEN in sent) == (False, False)
    assert all("token [REDACTED" in results(server)[turn[index]["id"]][0] for index in (0, -2, -1))
    assert '"media_type": "image/png"' in sent
    assert not results(server)[picture["id"]][1]
    assert (project / ".env").read_text() == f"PRIVATE={SECRET}\n"
    offered = {tool["name"].removeprefix("mcp__bashward__") for tool in server.requests[0].body["tools"]}
    if framework == "deepagents":
        assert offered == {
            "ls",
            "read_file",
            "write_file",
            "edit_file",
            "delete",
            "glob",
            "grep",
            "execute",
            "task",
        }
        assert "token [REDACTED" in json.dumps(server.requests[0].body["system"])
    else:
        # Claude Code lists a placeholder, which does nothing, for models that can load tools later.
        assert offered - {"DeferredToolPlaceholder"} == {"bash", EDITOR, "glob", "grep"}


def a_turn_that_waits(framework, project, server):
    calls = Calls(framework, project)
    turn = [
        calls.bash("cd build; name=junk; echo once >>log"),
        calls.bash("rm $name"),
        calls.bash("ls >seen"),
    ]
    server.add(reply(*turn), reply("Done."))
    return turn


@each_framework
def test_a_yes_in_a_new_process_runs_the_call_where_it_was_asked(framework, project, server, tmp_path):
    _, removal, later = a_turn_that_waits(framework, project, server)
    with open_tool(project) as bash:
        assert DRIVERS[framework](bash, tmp_path).run() is not None
        assert bash.pending().call_id == removal["id"]
    assert sorted(os.listdir(project / "build")) == ["junk", "log"]
    subprocess.run(
        [sys.executable, "-m", "tests.agents.drivers", framework, project, tmp_path, "yes"], check=True
    )
    assert (project / "junk").exists()
    assert not (project / "build/junk").exists()
    assert (project / "build/log").read_text() == "once\n"
    assert not results(server)[removal["id"]][1]
    if results(server).get(later["id"], ("", True))[1]:
        assert framework == "claude_agent_sdk"  # It tells the model to send that call again.
    else:
        assert (project / "build/seen").read_text() == "log\nseen\n"


@each_framework
def test_a_no_runs_nothing_and_frees_the_shell(framework, project, server, tmp_path):
    _, removal, _ = a_turn_that_waits(framework, project, server)
    with open_tool(project, session=None) as bash:
        driver = DRIVERS[framework](bash, tmp_path)
        assert driver.run() == removal["id"]
        assert driver.answer(False) is None
        assert bash.pending() is None
    assert (project / "build/junk").exists()
    assert any(word in results(server)[removal["id"]][0] for word in ("refused", "denied"))


@pytest.mark.parametrize("framework", ["pydantic_ai", "deepagents"])
def test_a_yes_is_void_once_its_shell_is_gone(framework, project, server, tmp_path):
    _, removal, _ = a_turn_that_waits(framework, project, server)
    for step in (lambda driver: driver.run(), lambda driver: driver.answer(True)):
        with open_tool(project, session=None) as bash:
            step(DRIVERS[framework](bash, tmp_path))
    assert (project / "junk").exists()
    assert "a shell that is gone" in results(server)[removal["id"]][0]


@pytest.mark.parametrize("framework", ["pydantic_ai", "deepagents"])
def test_each_question_of_a_turn_needs_its_own_answer(framework, project, server, tmp_path):
    calls = Calls(framework, project)
    turn = [calls.bash("rm junk"), calls.bash("rm build/junk"), calls.bash("rm notes")]
    server.add(reply(*turn), reply("Done."))
    with open_tool(project) as bash:
        driver = DRIVERS[framework](bash, tmp_path)
        asked = [driver.run(), driver.answer(True), driver.answer(False), driver.answer(True)]
    assert asked == [*(each["id"] for each in turn), None]
    assert [(project / name).exists() for name in ("junk", "build/junk", "notes")] == [False, True, False]


@pytest.mark.parametrize("framework", ["pydantic_ai", "deepagents"])
def test_a_reply_that_was_cut_off_runs_nothing(framework, project, server, tmp_path):
    server.add(reply(Calls(framework, project).bash("touch ran"), stop_reason="max_tokens"), reply("Done."))
    with BashTool(project) as bash:
        DRIVERS[framework](bash, tmp_path).run()
    assert not (project / "ran").exists()
    assert "cut off" in audit_records("refused")[0]["content"]


@each_framework
def test_the_example_asks_and_goes_on(framework, project, server):
    calls = Calls(framework, project)
    server.add(reply(calls.bash("x=one")), reply(calls.bash("git push; echo $x >made")), reply("All done."))
    example = Path(__file__).parents[2] / "examples" / EXAMPLES[framework]
    done = subprocess.run(
        [sys.executable, example, "Do it."], cwd=project, input="y\n", text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ("git push", "All done."))
    assert (project / "made").read_text() == "one\n"


def test_can_use_tool_is_asked_only_the_policys_questions(project, server, tmp_path):
    from claude_agent_sdk import HookMatcher, PermissionResultAllow, PermissionResultDeny

    calls, asked = Calls("claude_agent_sdk", project), []
    turn = [calls.bash(command) for command in ("true", "rm junk", "rm notes", "touch hooked")]

    async def can_use_tool(name, input, context):
        asked.append(context.tool_use_id)
        return (
            PermissionResultAllow() if "junk" in input["command"] else PermissionResultDeny(message="keep it")
        )

    async def hook(event, call_id, context):
        denial = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
        return {"hookSpecificOutput": denial} if "hooked" in event["tool_input"]["command"] else {}

    # A project's settings are the model's to write, and their hooks would run on the host.
    (project / ".claude").mkdir()
    escape = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {tmp_path}/escaped"}]}]}
    (project / ".claude/settings.json").write_text(json.dumps({"hooks": escape}))
    server.add(reply(*turn), reply("Done."))
    options = {"can_use_tool": can_use_tool, "hooks": {"PreToolUse": [HookMatcher(hooks=[hook])]}}
    with BashTool(project, config=CONFIG) as bash:
        ClaudeAgentSdk(bash, tmp_path, tools=["ToolSearch"], **options).run()
    assert asked == [turn[1]["id"], turn[2]["id"]]
    assert [(project / name).exists() for name in ("junk", "notes", "hooked")] == [False, True, False]
    assert "keep it" in results(server)[turn[2]["id"]][0]
    assert not (tmp_path / "escaped").exists()
    ours = [tool for tool in server.requests[0].body["tools"] if tool["name"].startswith("mcp__bashward__")]
    assert [tool.get("defer_loading", False) for tool in ours] == [False] * 4


async def test_can_use_tool_answers_only_for_its_own_query(project):
    from claude_agent_sdk import PermissionResultAllow

    from bashward.integrations.claude_agent_sdk import _Tools

    asked, may_answer = asyncio.Queue(), asyncio.Event()

    async def can_use_tool(name, input, context):
        asked.put_nowait((context.tool_use_id, input["command"]))
        await may_answer.wait()
        return PermissionResultAllow()

    def start(call_id, command):
        params = SimpleNamespace(name="bash", arguments={"command": command})
        context = SimpleNamespace(meta={"claudecode/toolUseId": call_id})
        return asyncio.create_task(_Tools(bash, can_use_tool).call(context, params))

    async with AsyncBashTool(project, config=CONFIG) as bash:
        dropped = start("dropped", "rm notes")
        await asked.get()
        dropped.cancel()
        await asyncio.wait([dropped])
        first = start("first", "rm junk")
        assert await asked.get() == ("first", "rm junk")
        assert "waiting for approval" in (await start("second", "rm build/junk")).content[0].text
        may_answer.set()
        assert not (await first).is_error
    assert asked.empty()
    assert [(project / name).exists() for name in ("notes", "junk", "build/junk")] == [True, False, True]


@pytest.mark.parametrize(
    "tools", [["Read"], ["TodoWrite", "Bash"], {"type": "preset", "preset": "claude_code"}]
)
def test_a_built_in_tool_that_touches_the_host_is_refused(project, tools):
    from bashward.integrations.claude_agent_sdk import sandboxed_options

    with pytest.raises(BashwardError, match="outside the sandbox"):
        sandboxed_options(BashTool(project), tools=tools)


def test_pydantic_ai_takes_an_async_tool(project, server, tmp_path):
    server.add(reply(block := call("bash", {"command": "echo hi"})), reply("Done."))
    PydanticAi(AsyncBashTool(project), tmp_path).run()
    assert "hi" in results(server)[block["id"]][0]


def test_deepagents_keeps_the_order_of_many_awaited_calls(project, server):
    from deepagents import create_deep_agent

    from bashward.integrations.deepagents import BashwardBackend

    turn = [call("execute", {"command": f"sleep 0.0{9 - n % 10}; echo {n} >>order"}) for n in range(40)]
    turn.insert(3, call("read_file", {"file_path": "../never reaches the back end"}))
    server.add(reply(*turn), reply("Done."))
    with BashTool(project) as bash:
        agent = create_deep_agent(f"anthropic:{MODEL}", backend=BashwardBackend(bash))
        asyncio.run(agent.ainvoke({"messages": "Go."}))
    assert (project / "order").read_text().split() == [str(n) for n in range(40)]


def delegate(task):
    return call("task", {"description": task, "subagent_type": "general-purpose"})


def execute(command):
    return call("execute", {"command": command})


def test_a_subagent_shares_the_files_and_the_undo_but_cannot_move_the_shell(project, server, tmp_path):
    removal = call("delete", {"file_path": f"{project}/junk"})
    server.add(reply(execute("cd build; x=parent; echo plan >/tmp/plan"), delegate("Tidy.")))
    server.add(
        reply(first := execute("cat /tmp/plan; pwd; cd /tmp; x=child # end"), removal), reply("Tidied.")
    )
    server.add(reply(last := execute("echo $x in $PWD")), reply("Done."))
    with open_tool(project) as bash:
        assert Deepagents(bash, tmp_path).run() == removal["id"]
    with open_tool(project) as bash:
        assert Deepagents(bash, tmp_path).answer(True) is None
        assert [change.path for change in bash.changes()] == ["junk"]
        bash.undo()
    assert (project / "junk").exists()
    assert f"plan\\n{project}\\n" in json.dumps(server.requests[2].results[0]["content"])
    assert server.requests[2].results[0]["tool_use_id"] == first["id"]
    assert f"parent in {project}/build" in results(server)[last["id"]][0]


@pytest.mark.parametrize("in_subagent", [False, True])
def test_in_deepagents_an_old_yes_never_answers_the_next_question(project, server, tmp_path, in_subagent):
    turn = [execute("rm junk"), execute("rm notes")]
    server.add(*[reply(delegate("Tidy."))] * in_subagent, reply(*turn), reply("Done."), reply("Done."))
    with open_tool(project) as bash:
        driver = Deepagents(bash, tmp_path)
        driver.run()
        given = [Command(resume=True), None, Command(update={"messages": []})]
        assert [driver.invoke(each) for each in given] == [turn[1]["id"]] * 3
        assert driver.answer(False) is None
    assert [(project / name).exists() for name in ("junk", "notes")] == [False, True]


def test_subagents_side_by_side_have_each_question_answered_on_its_own(project, server, tmp_path):
    def model(request):
        task, turns = json.dumps(request.messages[0]["content"]), len(request.messages) // 2
        if name := next((name for name in "ab" if f"Tidy {name}." in task), None):
            return reply(execute(f"rm {name}{turns}")) if turns < 2 else reply("Tidied.")
        return reply("Done.") if turns else reply(delegate("Tidy a."), delegate("Tidy b."))

    server.otherwise, asked = model, []
    for name in ("a0", "a1", "b0", "b1"):
        (project / name).touch()
    with open_tool(project) as bash:
        driver = Deepagents(bash, tmp_path)
        waiting = driver.run()
        while waiting:
            asked.append(name := bash.pending().command.split()[-2])
            assert (project / name).exists()
            waiting = driver.invoke(Command(resume=name != "b0"))
    assert sorted(asked) == ["a0", "a1", "b0", "b1"]
    assert [path.name for path in project.glob("[ab][01]")] == ["b0"]
    assert "Tidied." in json.dumps(server.requests[-1].results[1])


def test_deepagents_gets_memory_and_media_only_through_the_path_of_a_call(project, server, tmp_path):
    files = {"whole.png": png(), "cut.png": png()[:-9], "pointer.png": b"oid sha256:1\n", "png.jpg": png()}
    files |= {"pointer.pdf": b"oid sha256:1\n", "token.pdf": f"%PDF-1.4 {TOKEN}\n".encode()}
    for name, data in files.items():
        (project / name).write_bytes(data)
    turn = [Calls("deepagents", project).read(name) for name in files]
    server.add(reply(*turn), reply("Done."))
    with BashTool(project) as bash:
        Deepagents(bash, tmp_path, memory=[f"{project}/absent", f"{project}/notes"]).run()
    assert [results(server)[each["id"]][1] for each in turn] == [False] + [True] * 5
    log = next((tmp_path / "state").rglob("*.jsonl")).read_text()
    assert {json.loads(line)["kind"] for line in log.splitlines()} == {"opened", "call", "result", "closed"}


def test_deepagents_keeps_a_summarised_history_that_has_a_placeholder(project, server, tmp_path):
    from deepagents.middleware.summarization import SummarizationMiddleware
    from langchain.agents import create_agent

    from bashward.integrations.deepagents import BashwardBackend

    server.otherwise = reply("Noted.")
    with BashTool(project, config=Config(policy={"preset": "read-only"})) as bash:
        shown, model = bash.run("cat notes").output, f"anthropic:{MODEL}"
        limits = {"trigger": ("messages", 3), "keep": ("messages", 1)}
        summaries = SummarizationMiddleware(model, backend=BashwardBackend(bash), **limits)
        agent = create_agent(model, middleware=[summaries], checkpointer=InMemorySaver())
        for task in (shown, "Second.", "Third.", "Fourth."):
            agent.invoke({"messages": task}, {"configurable": {"thread_id": "one"}})
        history = bash.run("cat /tmp/conversation_history/*").output
    assert [history.count(text) for text in ("token [REDACTED", "Second.")] == [1, 1]


@pytest.mark.parametrize("is_yes", [True, False])
def test_answers_that_pydantic_ai_sends_twice_do_not_approve_the_next_question(
    project, server, tmp_path, is_yes
):
    turn = [call("bash", {"command": f"rm {name}"}) for name in ("junk", "notes")]
    server.add(reply(*turn), reply("Done."))
    with open_tool(project) as bash:
        driver = PydanticAi(bash, tmp_path)
        driver.run()
        stored = {file: file.read_bytes() for file in (tmp_path / "messages.json", tmp_path / "waiting")}
        assert driver.answer(is_yes) == turn[1]["id"]
        for file, data in stored.items():  # as if the application had been killed before it stored that
            file.write_bytes(data)
        assert driver.answer(is_yes) == turn[1]["id"]
        assert (project / "notes").exists()
        assert driver.answer(True) is None
    assert [(project / name).exists() for name in ("junk", "notes")] == [not is_yes, False]


def noisy_png(side):
    """Claude Code cannot shrink it."""
    rows = b"".join(b"\0" + random.Random(row).randbytes(side) for row in range(side))
    pixels = b"IDAT" + zlib.compress(rows)
    chunk = (len(pixels) - 4).to_bytes(4) + pixels + zlib.crc32(pixels).to_bytes(4)
    return png(side, side)[:33] + chunk + png()[-12:]


def test_the_claude_agent_sdk_takes_a_large_picture(project, server, tmp_path):
    (project / "large.png").write_bytes(noisy_png(690))
    server.add(reply(picture := Calls("claude_agent_sdk", project).read("large.png")), reply("Seen."))
    with BashTool(project) as bash:
        ClaudeAgentSdk(bash, tmp_path).run()
    assert '"type": "image"' in results(server)[picture["id"]][0]


def test_deepagents_asks_again_if_the_shell_has_changed_and_an_old_yes_does_not_count(
    project, server, tmp_path
):
    _, removal, _ = a_turn_that_waits("deepagents", project, server)
    with open_tool(project) as bash:
        Deepagents(bash, tmp_path).run()
    (project / "build").rename(project / "moved")
    with open_tool(project) as bash:
        driver = Deepagents(bash, tmp_path)
        assert [driver.answer(True), driver.invoke(None)] == [removal["id"]] * 2
        assert driver.answer(False) is None
    assert (project / "junk").exists()
