"""The real Inspect and Harbor, from the environment that scripts/setup makes. Only the model is scripted."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.container import IMAGE
from tests.support.model_server import ModelServer, bash, edit, reply
from tests.support.offline import offline
from tests.support.tasks import greeting, task_image
from tests.support.testbed import SCRIPTS

pytestmark = [pytest.mark.container, pytest.mark.timeout(300)]

PROJECT = Path(__file__).parents[2]
PROGRAMS = Path(os.environ.get("TESTBED_FRAMEWORKS", PROJECT / ".venv/frameworks"), "bin")
FILES = Path(__file__).with_name("frameworks")
START = ("cd /tmp; PORT=80", f"greeter $PORT & {greeting(80)}; pwd; false")
NEED_ANOTHER_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture
def run(tmp_path):
    def runner(program, *arguments, **variables):
        variables |= {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        variables["PYTHONPATH"] = f"{os.environ['PYTHONPATH']}:{FILES}"
        argv = [PROGRAMS / program, *map(str, arguments)]
        done = subprocess.run(argv, env=os.environ | variables, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    with offline(tmp_path):
        yield runner


@pytest.fixture
def config(podman_state, container_settings, tmp_path):
    (file := tmp_path / "container.toml").write_text(
        f'[sandbox]\nbackend = "container"\nas_built = true\nimage = "{task_image(podman_state)}"\n'
        f'[container]\nhost = "{container_settings["container"]["host"]}"\n'
    )
    return file


def test_the_provider_passes_inspects_own_checks(run, config, tmp_path):
    (default := tmp_path / "default.toml").touch()
    container, bubblewrap = json.loads(run("python", FILES / "run_self_check.py", config, default))
    assert len(container) >= 50
    assert {name: outcome for name, outcome in container.items() if outcome != "passed"} == {}
    failed = {name: outcome for name, outcome in bubblewrap.items() if outcome != "passed"}
    assert set(failed) == NEED_ANOTHER_USER, failed
    assert all(outcome.startswith("SandboxUserUnsupportedError") for outcome in failed.values())


@pytest.mark.parametrize(("sandbox", "provider"), [("bashward", "bashward"), ("stranger", "anthropic")])
def test_inspect_scores_a_server_that_outlives_the_agent(run, config, tmp_path, sandbox, provider):
    script = [reply(bash("cat note; " + START[0])), reply(bash(START[1])), reply("Started.")]
    (tmp_path / "task.py").write_text((FILES / "inspect_task.py").read_text())
    with ModelServer(*script) as server:
        options = f"--model={provider}/claude-opus-4-5", f"--sandbox={sandbox}:{config}", "--log-format=json"
        run("inspect", "eval", "task.py", *options, "--display=plain", **server.environment())
    [log] = (json.loads(file.read_text()) for file in tmp_path.glob("logs/2*.json"))
    assert log["status"] == "success", log["error"]["traceback"]
    [score] = log["samples"][0]["scores"].values()
    assert score["value"] == 1
    assert "No such file" in score["explanation"]
    first, second = (request.results[0] for request in server.requests[1:])
    assert "from the sample" in str(first["content"])
    assert second["is_error"]
    assert "hello from 33\\n/tmp\\n[exit code 1]" in json.dumps(second["content"])
    [tool] = server.requests[0].body["tools"]
    assert (tool["name"], tool.get("type")) == ("bash", "bash_20250124" if provider == "bashward" else None)


def test_inspect_gets_the_tasks_own_image_and_an_error_for_a_loss(run, podman_state, container_settings):
    arguments = FILES / "inspect_cases.py", IMAGE, SCRIPTS / "podman.sh", "run", podman_state
    printed = run("python", *arguments, DOCKER_HOST=container_settings["container"]["host"])
    outcomes = json.loads(printed.splitlines()[-1])
    assert outcomes["dockerfile"] == ["set built tail"]
    assert 'use_tools(bash()), generate()], sandbox=("docker", "compose.yaml")' in outcomes["compose"]
    kept, *lost = outcomes["configs"]
    assert kept == "a"
    assert [error.partition("(")[0] for error in lost] == ["SandboxLost", "SandboxLost"]


def harbor_trial(run, podman_state, folder, server):
    run(
        *("harbor", "run", "--path", FILES / "harbor_task", "--model", "anthropic/claude-opus-4-5"),
        *("--agent", "bashward.integrations.harbor:BashwardAgent", "--env", "podman_environment:Podman"),
        TEST_PODMAN=shlex.join(map(str, [SCRIPTS / "podman.sh", "run", podman_state])),
        TEST_IMAGE=task_image(podman_state),
        **server.environment(),
    )
    [trial] = (file.parent for file in folder.glob("jobs/*/*/result.json"))
    return trial, json.loads((trial / "result.json").read_text())


def test_harbor_grades_nothing_once_its_environment_is_lost(run, podman_state, tmp_path):
    with ModelServer(reply(bash("touch /fragile")), reply(bash("true")), reply("Done.")) as server:
        _, result = harbor_trial(run, podman_state, tmp_path, server)
    assert result["exception_info"]["exception_type"] == "RuntimeRequestError"
    assert result["verifier_result"] is None


def test_harbor_scores_a_server_that_outlives_the_agent(run, podman_state, tmp_path):
    note = edit("create", "/app/note", file_text="done")
    script = [reply("First.", bash(START[0])), reply(bash(START[1]), note), reply("Started.")]
    with ModelServer(*script) as server:
        trial, result = harbor_trial(run, podman_state, tmp_path, server)
    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 1}
    trajectory = json.loads((trial / "agent/trajectory.json").read_text())
    system, user, *turns = trajectory["steps"]
    assert r"/skills/greet/SKILL.md\ndescription: How to greet\n\n" in json.dumps(server.requests[0].body)
    assert "workspace, /app." in system["message"]
    assert user["message"].strip() == "Start the greeter."
    assert [turn["message"] for turn in turns] == ["First.", "", "Started."]
    assert [call["function_name"] for call in turns[1]["tool_calls"]] == ["bash", note["name"]]
    assert turns[1]["observation"]["results"][0]["content"].endswith("/tmp\n[exit code 1]")
    usage = result["agent_result"]
    for ours, theirs in [("prompt_tokens", "n_input_tokens"), ("completion_tokens", "n_output_tokens")]:
        assert usage[theirs] == sum(turn["metrics"][ours] for turn in turns) > 0
    assert usage["metadata"]["outcome"] == "done"
