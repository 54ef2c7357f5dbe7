"""Each example as its own process, unchanged. Only the environment points it at loopback."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integrations.agents_service import AgentsService
from tests.integrations.helpers import audit_records
from tests.support.model_server import ModelServer, bash, edit, reply

EXAMPLES = Path(__file__).parents[2] / "examples"
TYPESCRIPT = EXAMPLES / "typescript"
LOOPS = ["claude_api.py", "bedrock.py", "tool_runner.py", "langchain_agent.py", "typescript/agent.ts"]
WITHOUT_A_MODEL = ["mcp_client.py", "serve.sh"]


@pytest.fixture(autouse=True)
def bashward_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def node_program(name):
    program = TYPESCRIPT / "node_modules/.bin" / name
    assert program.exists(), "run: npm install --prefix examples/typescript"
    return program


def run(name, workspace, *arguments, env=None, typed=""):
    runner = node_program("tsx") if name.endswith(".ts") else "sh" if name.endswith(".sh") else sys.executable
    done = subprocess.run(
        [runner, EXAMPLES / name, *arguments],
        cwd=workspace,
        env=os.environ | (env or {}),
        input=typed,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_example_is_run_here():
    found = {
        str(path.relative_to(EXAMPLES)) for glob in ("*.py", "*.sh", "*/*.ts") for path in EXAMPLES.glob(glob)
    }
    assert found - {"approval_service.py", "demo.py", "episodes.py", "typescript/bashward.ts"} == {
        *LOOPS,
        *WITHOUT_A_MODEL,
        "managed_agents_worker.py",
        "ray_workers.py",  # in tests/evaluations
        *("claude_agent.py", "deep_agent.py", "pydantic_agent.py"),  # in tests/agents
    }


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_does_a_task(workspace, name):
    calls = [bash("x=é; echo $x > f"), bash("cat f; exit 3")]
    if name != "bedrock.py":
        calls.append(edit("view", "f"))
    with ModelServer(reply(*calls), reply(bash("echo $x"), bash("git push")), reply("All done.")) as server:
        aws = {"ANTHROPIC_BEDROCK_BASE_URL": server.url, "AWS_REGION": "us-east-1"}
        aws |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
        output = run(name, workspace, "Do", "it.", env=server.environment() | aws, typed="n\n")
    first, second, third = server.requests
    assert "All done." in output
    assert first.path.startswith("/model/") == (name == "bedrock.py")
    assert first.messages[0]["content"] == "Do it."
    assert first.body["tools"][0] == {"type": "bash_20250124", "name": "bash"}
    assert (second.results[1]["content"], second.results[1]["is_error"]) == ("é\n[exit code 3]", True)
    assert all("é" in result["content"] for result in second.results[1:])
    assert third.results[0]["content"] == "é\n"
    assert third.results[1]["content"].startswith("[not run:")
    assert audit_records("call")[0]["call_id"] == calls[0]["id"]
    assert "thread" not in first.body
    assert audit_records("closed")


def test_the_typescript_agent_edits_a_file_gets_an_approval_and_undoes_a_call(workspace):
    (workspace / "f").write_text("one\n")
    settings = Path(os.environ["XDG_CONFIG_HOME"], "bashward")
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "config.toml").write_text('[policy]\nask = ["touch"]')
    calls = edit("str_replace", "f", old_str="one", new_str="two"), bash("touch made")
    with ModelServer(reply(*calls), reply("Done."), reply(bash("ls")), reply("Seen.")) as server:
        typed = "y\n/diff\n/undo\nLook again.\n"
        output = run("typescript/agent.ts", workspace, "Do it.", env=server.environment(), typed=typed)
    assert str(workspace) in server.requests[0].body["system"]
    assert all(text in output for text in ("> | touch made", "-one\n+two\n", "Took back: made\n"))
    assert audit_records("call")[1]["approved_by"] == "serve client"
    assert [result["is_error"] for result in server.requests[1].results] == [False, False]
    assert server.requests[3].results[0]["content"].startswith("f\n[")
    assert (workspace / "f").read_text() == "two\n"


@pytest.mark.parametrize("name", WITHOUT_A_MODEL)
def test_a_client_runs_its_arguments_in_one_shell(workspace, name):
    output = run(name, workspace, r"x='a\b" + "\"c'", 'echo "$x"; exit 3', "git push", typed="n\n")
    assert output.startswith('[no output]\na\\b"c\n[exit code 3]\n')
    assert "[not run:" in output


def test_the_worker_serves_a_session_until_ctrl_c(workspace):
    with AgentsService() as service:
        env = {"ANTHROPIC_BASE_URL": service.url, "ANTHROPIC_ENVIRONMENT_ID": "env_1"}
        worker = subprocess.Popen(
            # Its default action is put back, since a test run in the background inherits an ignored SIGINT.
            ["env", "--default-signal=INT", sys.executable, EXAMPLES / "managed_agents_worker.py"],
            cwd=workspace,
            env=os.environ | env | {"ANTHROPIC_ENVIRONMENT_KEY": "dummy"},
        )
        try:
            seen = service.new_session().call("bash", command='pwd; echo "[$ANTHROPIC_ENVIRONMENT_KEY]"')
            assert seen == (f"{workspace}\n[]\n", False)
            worker.send_signal(signal.SIGINT)
            assert worker.wait(60) == 0
        finally:
            worker.kill()
    assert audit_records("closed")


def test_the_typescript_has_no_type_error():
    node_program("tsc")
    done = subprocess.run(
        ["npm", "run", "--no-update-notifier", "check"], cwd=TYPESCRIPT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
