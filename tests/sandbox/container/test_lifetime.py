"""Starting, losing and removing containers."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from bashward import Config
from bashward.backends.container import backend as container_backend
from bashward.backends.container import request
from bashward.cli import cleanup as cleanup_command
from bashward.errors import BashwardWarning, ConfigError, SandboxError
from bashward.sandbox.exec.framing import BASH
from bashward.sandbox.scripts import load_script
from tests.support.container import containers_on, merged, podman
from tests.support.waiting import eventually

pytestmark = pytest.mark.container

HOST = """
import json, sys
from bashward import BashTool, Config
with BashTool(sys.argv[1], config=Config(**json.loads(sys.argv[2]))) as bash:
    bash.run("(while :; do echo >>beat; sleep .1; done) & touch started; sleep 99")
"""


@pytest.fixture
def host(container_settings, workspace, short_folder):
    """Another process, in the middle of a call."""
    argv = [sys.executable, "-c", HOST, workspace, json.dumps(merged(container_settings, {}))]
    with subprocess.Popen(argv, env=os.environ | {"TMPDIR": str(short_folder)}) as process:
        try:
            eventually((workspace / "started").exists)
            yield process
        finally:
            process.kill()


def once_started(workspace, action):
    thread = threading.Thread(target=lambda: (eventually((workspace / "runs").exists), action()))
    thread.start()
    return thread


def run_cleanup(container_settings, tmp_path):
    file = tmp_path / "config.toml"
    file.write_text(
        f"sandbox.backend = 'container'\ncontainer.host = '{container_settings['container']['host']}'"
    )
    app = typer.Typer()
    app.command()(cleanup_command.command)
    result = CliRunner().invoke(app, ["--config", str(file)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def test_closing_leaves_nothing(open_tool, podman_state, workspace, short_folder, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(short_folder))
    with open_tool() as bash:
        bash.run("sleep 99 & mkdir -m 0 /tmp/closed; seq 100000")
        assert len(containers_on(podman_state, workspace)) == 1
        assert list(short_folder.iterdir())
    assert containers_on(podman_state, workspace) == []
    assert list(short_folder.iterdir()) == list(workspace.iterdir()) == []


def test_a_killed_container_is_a_result_and_the_next_call_works(open_tool, podman_state, workspace):
    with open_tool() as bash:
        [name] = containers_on(podman_state, workspace)
        killer = once_started(workspace, lambda: podman(podman_state, "kill", name))
        result = bash.run("touch /tmp/kept; echo before; echo x >>runs; sleep 99")
        killer.join()
        assert (result.is_error, result.timed_out, result.output) == (True, False, "before\n")
        assert "the container was stopped from outside; files are kept" in result.content
        assert bash.run("cat runs; ls /tmp/kept").output == "x\n/tmp/kept\n"


def test_a_container_killed_between_calls_is_replaced(open_tool, podman_state, workspace):
    with open_tool() as bash:
        podman(podman_state, "kill", *containers_on(podman_state, workspace))
        eventually(lambda: not containers_on(podman_state, workspace))
        result = bash.run("echo x >>runs; cat runs")
        assert (result.exit_code, result.output) == (0, "x\n")
        assert "stopped from outside" in result.content


def test_a_paused_container_is_replaced(open_tool, podman_state, workspace, monkeypatch):
    with open_tool() as bash:
        [name] = containers_on(podman_state, workspace)
        podman(podman_state, "pause", name)
        monkeypatch.setattr("bashward.sandbox.exec.session._ANSWER_SECONDS", 2)
        monkeypatch.setattr("bashward.sandbox.exec.sandbox._LOSS_SECONDS", 60)
        result = bash.run("true", timeout=0.1)
        assert "the container was paused from outside" in result.content
        assert bash.run("echo on").output == "on\n"
        assert name not in containers_on(podman_state, workspace)


def test_a_dropped_connection_is_a_result_and_leaves_no_process(open_tool, relay, workspace):
    with open_tool(container={"host": relay.host}) as bash:
        bash.run("setsid sleep 98 &>/dev/null & touch /dev/shm/kept")
        cutter = once_started(workspace, relay.cut)
        result = bash.run("echo x >>runs; sleep 99")
        cutter.join()
        assert (result.is_error, result.timed_out) == (True, False)
        assert "the connection to the sandbox broke" in result.content
        assert bash.run("cat runs; ls /dev/shm/kept; pgrep -c sleep").output == "x\n/dev/shm/kept\n0\n"


def test_an_engine_that_goes_away_costs_one_call_and_may_come_back(open_tool, relay, workspace, monkeypatch):
    monkeypatch.setattr("bashward.backends.container.sandbox.ContainerSandbox.grace", 2)
    monkeypatch.setattr("bashward.sandbox.exec.sandbox._LOSS_SECONDS", 60)
    socket = Path(relay.host.removeprefix("unix://"))
    with open_tool(container={"host": relay.host}) as bash:
        cutter = once_started(workspace, lambda: (socket.rename(f"{socket}.away"), relay.cut()))
        result = bash.run("echo x >>runs; sleep 99")
        cutter.join()
        assert (result.is_error, result.timed_out) == (True, False)
        assert "the container engine stopped" in result.content
        os.rename(f"{socket}.away", socket)
        assert bash.run("cat runs; pgrep -c sleep").output == "x\n0\n"


def test_the_container_ends_by_itself_when_the_host_dies(host, podman_state, workspace):
    assert containers_on(podman_state, workspace)
    host.kill()
    eventually(lambda: not containers_on(podman_state, workspace))


def test_the_container_ends_by_itself_when_the_host_dies_at_once(
    container_settings, podman_state, workspace, short_folder
):
    script = HOST.partition("    bash.run")[0] + "    import os; os.kill(os.getpid(), 9)"
    argv = [sys.executable, "-c", script, workspace, json.dumps(merged(container_settings, {}))]
    assert subprocess.run(argv, env=os.environ | {"TMPDIR": str(short_folder)}).returncode == -9
    eventually(lambda: not containers_on(podman_state, workspace))


def test_the_init_hears_a_knock_that_comes_while_it_gets_no_turn():
    """As on a busy machine, where it wakes up only after the time of its `read` has run out."""
    script = load_script("sandbox/proc_stat.bash", "sandbox/exec/init.bash")
    apart = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    with subprocess.Popen([*apart, *BASH, script, "bashward-init", "900", "1"]) as parent:
        try:
            init = Path("/proc", eventually(lambda: subprocess.getoutput(f"pgrep -P {parent.pid}")))
            eventually(lambda: (init / "fd/3").is_fifo())
            os.kill(int(init.name), signal.SIGSTOP)
            (init / "fd/3").write_text("\n")
            with pytest.raises(subprocess.TimeoutExpired):
                parent.wait(0.3)
            os.kill(int(init.name), signal.SIGCONT)
            assert parent.wait(60) == 0
        finally:
            parent.kill()


def test_cleanup_takes_what_is_dead_and_only_that(
    host, container_settings, podman_state, workspace, tmp_path
):
    [name] = containers_on(podman_state, workspace)
    assert name not in run_cleanup(container_settings, tmp_path)
    assert containers_on(podman_state, workspace) == [name]
    assert workspace.stat().st_uid != 0

    # Paused, it cannot end by itself.
    podman(podman_state, "pause", name)
    host.kill()
    host.wait()
    said = run_cleanup(container_settings, tmp_path)
    assert f"container: removed the container {name}\n" in said
    assert f"container: gave {workspace} back to root\n" in said
    assert containers_on(podman_state, workspace) == []
    assert {path.stat().st_uid for path in [workspace, *workspace.iterdir()]} == {0}


@pytest.mark.anyio
@pytest.mark.parametrize("delay", [0.02, 0.06, 0.15])
async def test_a_cancelled_start_leaves_nothing(open_sandbox, podman_state, workspace, delay):
    async def start():
        async with open_sandbox():
            await asyncio.sleep(99)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(start(), delay)
    assert (containers_on(podman_state, workspace), workspace.stat().st_uid) == ([], 0)


def test_an_image_without_bash_is_named(open_tool, podman_state, workspace, tmp_path):
    with tarfile.open(tmp_path / "bare.tar", "w") as archive:
        archive.add(workspace, "usr")
    podman(podman_state, "import", "--quiet", tmp_path / "bare.tar", "localhost/bare:1")
    with pytest.raises(SandboxError, match="the image localhost/bare:1 has no bash"):
        open_tool(sandbox={"image": "localhost/bare:1"}).__enter__()
    assert (containers_on(podman_state, workspace), workspace.stat().st_uid) == ([], 0)


def test_an_absent_image_is_named(open_tool):
    with pytest.raises(SandboxError, match=r"localhost/absent:1 is not on the engine"):
        open_tool(sandbox={"image": "localhost/absent:1"}, container={"pull": "never"}).__enter__()


def test_a_runtime_that_the_engine_ignores_is_an_error(open_tool, podman_state, workspace):
    with pytest.raises(SandboxError, match=r"container\.runtime is 'runsc', but Podman .* chose 'runc'"):
        open_tool(container={"runtime": "runsc"}).__enter__()
    assert containers_on(podman_state, workspace) == []


def test_a_limit_that_the_engine_drops_is_an_error_if_set_and_else_a_warning(open_tool, monkeypatch):
    def without_memory(asked, granted, engine):
        return request.dropped_limits(asked, granted | {"Memory": 0}, engine)

    monkeypatch.setattr("bashward.backends.container.trouble.dropped_limits", without_memory)
    with pytest.raises(ConfigError, match=r"limits\.memory cannot be enforced"):
        open_tool(limits={"memory": "1G"}).__enter__()
    with pytest.warns(BashwardWarning, match=r"not enforced: limits\.memory"), open_tool() as bash:
        assert bash.run("true").exit_code == 0


@pytest.mark.anyio
async def test_doctor_starts_a_container_and_lists_its_guards(container_settings):
    found = await container_backend.diagnose(Config(**container_settings))
    assert found.starts, found.detail
    assert found.detail.endswith("with runc")
    strengths = {guard.name: guard.strength for guard in found.guards}
    assert strengths.pop("disk") == "soft"
    assert strengths == dict.fromkeys(
        ["files", "privileges", "network", "memory", "cpu", "processes"], "hard"
    )
    absent = await container_backend.diagnose(
        Config(**merged(container_settings, {"sandbox": {"image": "localhost/absent:1"}}))
    )
    assert (absent.starts, "does not have the image" in absent.detail) == (False, True)
