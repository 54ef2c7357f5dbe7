"""The real frameworks, each put through the same work. Only the model is scripted."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError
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


def test_a_subagents_question_pauses_the_graph_and_its_shell_is_its_own(project, server, tmp_path):
    delegate = call("task", {"description": "Tidy.", "subagent_type": "general-purpose"})
    removal = call("delete", {"file_path": f"{project}/junk"})
    server.add(reply(call("execute", {"command": "x=parent"})), reply(delegate))
    server.add(reply(call("execute", {"command": "x=child"}), removal), reply("Tidied."))
    server.add(reply(last := call("execute", {"command": "echo $x"})), reply("Done."))
    with open_tool(project) as bash:
        assert Deepagents(bash, tmp_path).run() == removal["id"]
    with open_tool(project) as bash:
        assert Deepagents(bash, tmp_path).answer(True) is None
    assert not (project / "junk").exists()
    assert "parent" in results(server)[last["id"]][0]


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
