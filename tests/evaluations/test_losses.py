"""A sandbox that was lost gives an error, never a verdict on the wrong files."""

import asyncio
import contextlib

import pytest

from bashward import AsyncBashTool, BashTool, Config, SandboxLost
from bashward.sandbox import OneShotBackend
from bashward.tool.base import runner_of
from tests.sandbox.container.conftest import Relay
from tests.support.backends import open_config
from tests.support.container import merged, podman
from tests.support.tasks import greeting

pytestmark = pytest.mark.container


def kill_container(state, tool):
    podman(state, "kill", runner_of(tool).session.sandbox._name)


def test_nothing_is_graded_or_copied_after_a_loss_though_the_model_goes_on(as_built, podman_state, tmp_path):
    with as_built() as bash:
        bash.run("echo 42 >/answer")
        bash.fork().close()
        kill_container(podman_state, bash)
        with pytest.raises(SandboxLost, match="stopped from outside"):
            bash.run_process(["grep", "42", "/answer"])
        assert "No such file" in bash.run("cat /answer").output
        bash.restart()
        for attempt in (
            lambda: bash.run_process(["true"]),
            bash.fork,
            lambda: bash.snapshot("lost"),
            lambda: bash.upload(__file__, "/file"),
            lambda: bash.download("/etc/passwd", tmp_path / "copy"),
        ):
            with pytest.raises(SandboxLost):
                attempt()
        assert not (tmp_path / "copy").exists()


def test_nothing_is_graded_after_a_dropped_connection_but_the_files_can_be_saved(
    as_built, podman_state, tmp_path_factory, tmp_path
):
    with (
        contextlib.closing(Relay(tmp_path_factory.mktemp("r") / "s", podman_state / "podman.sock")) as relay,
        as_built(container={"host": relay.host}) as bash,
    ):
        bash.run("echo 42 >/answer; greeter &>/dev/null &")
        grader = ["bash", "-c", greeting(80)]
        assert bash.run_process(grader).stdout == b"hello from 33\n"
        relay.cut()
        for _ in range(2):
            with pytest.raises(SandboxLost, match=r"processes were lost.*files are kept"):
                bash.run_process(grader)
            assert bash.run("cat /answer").output == "42\n"
        bash.download("/answer", tmp_path / "answer")
        assert (tmp_path / "answer").read_text() == "42\n"
        with bash.fork() as again:
            assert again.run_process(["cat", "/answer"]).stdout == b"42\n"


def test_nothing_is_graded_after_a_new_hidden_file_has_cost_the_servers(as_built, workspace):
    with as_built(workspace=workspace, sandbox={"hide": ["key"]}) as bash:
        bash.run("greeter &>/dev/null &")
        (workspace / "key").write_text("unseen")
        with pytest.raises(SandboxLost, match="processes were lost"):
            bash.run_process(["bash", "-c", greeting(80)])


@pytest.mark.anyio
async def test_a_grader_that_is_running_at_the_loss_gives_no_result(as_built, podman_state):
    async with as_built(kind=AsyncBashTool) as bash:
        grader = asyncio.create_task(bash.run_process(["bash", "-c", "touch /began; sleep 600"]))
        await bash.run("until [[ -e /began ]]; do sleep 0.02; done")
        await asyncio.to_thread(kill_container, podman_state, bash)
        with pytest.raises(SandboxLost):
            await grader


@pytest.mark.parametrize("setting", ["tmpfs", "writable_root", None])
def test_a_loss_counts_only_if_some_files_were_the_containers_own(
    container_settings, podman_state, workspace, setting
):
    config = Config(**merged(container_settings, {"container": {setting: True} if setting else {}}))
    with BashTool(workspace, config=config) as bash:
        bash.run("echo 42 >/tmp/answer")
        kill_container(podman_state, bash)
        bash.run("true")
        with pytest.raises(SandboxLost) if setting else contextlib.nullcontext():
            assert bash.run_process(["cat", "/tmp/answer"]).stdout == b"42\n"


def test_an_exec_that_comes_to_run_in_a_new_sandbox_is_a_loss(as_built, monkeypatch):
    monkeypatch.setattr("bashward.sandbox.oneshot.link.Link._exec.__defaults__", ((0,),))
    with as_built() as first, as_built() as second:
        serving = [first]
        backend = OneShotBackend(lambda command: serving[0].run_process(["sh", "-c", command]).stdout)
        with BashTool(None, config=open_config(), backend=backend) as bash:
            assert bash.run("mv /tmp/.bashward-* /tmp/gone; sleep 1").status == "shell_lost"
            with pytest.raises(SandboxLost, match="processes were lost"):
                bash.run_process(["true"])
            assert bash.run("test -d /tmp/gone").exit_code == 0
            serving[0] = second
            assert bash.run("true").status == "shell_lost"
            assert bash.run("test -d /tmp/gone").exit_code == 1
            with pytest.raises(SandboxLost, match="new sandbox"):
                bash.run_process(["true"])
