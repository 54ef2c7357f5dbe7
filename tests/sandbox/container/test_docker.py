"""Where engines differ, and how one is found. tests/shell and tests/contract run on Docker too."""

import hashlib
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bashward import BashTool, BashwardWarning, Config
from bashward.backends.container import trouble
from bashward.backends.container.address import Address, find_engine, listens
from bashward.backends.container.engine import Engine
from bashward.errors import ConfigError, SandboxError
from tests.support.container import IMAGE, merged, podman
from tests.support.docker import docker, settings_for
from tests.support.testbed import run_script, shared_service

on_an_engine = pytest.mark.container
WITH_VOLUME = "localhost/volume:1"


def tool(workspace, settings, **sections):
    return BashTool(workspace, config=Config(**merged(settings, sections)))


def use_context(home, name, url):
    """The files that `docker context create` and `use` write."""
    folder = home / ".docker/contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
    folder.mkdir(parents=True)
    (folder / "meta.json").write_text(json.dumps({"Name": name, "Endpoints": {"docker": {"Host": url}}}))
    (home / ".docker/config.json").write_text(json.dumps({"currentContext": name}))


def test_the_current_context_comes_after_variables_and_before_the_usual_sockets(tmp_path):
    use_context(tmp_path, "remote", "ssh://builder")
    use_context(tmp_path, "colima", "unix:///colima.sock")

    def found(**environ):
        return find_engine("", environ, tmp_path, lambda _: True)

    assert str(found()) == "unix:///colima.sock (from the Docker context 'colima')"
    assert found(DOCKER_HOST="unix:///named.sock") == Address("/named.sock")
    assert found(DOCKER_CONTEXT="default").host == f"{tmp_path}/.docker/run/docker.sock"
    for name, words in (("remote", "'remote' should be unix://"), ("absent", "'absent' is not in")):
        with pytest.raises(ConfigError, match=words):
            found(DOCKER_CONTEXT=name)
    (tmp_path / ".docker/config.json").write_text("[1")
    with pytest.raises(ConfigError, match=r"cannot read .*config\.json"):
        found()


def test_a_stale_socket_file_gives_way_to_a_live_engine(short_folder):
    stale, live = (short_folder / name / "docker.sock" for name in (".docker/run", ".colima/default"))
    with socket.socket(socket.AF_UNIX) as dead, socket.socket(socket.AF_UNIX) as server:
        for each, path in ((dead, stale), (server, live)):
            path.parent.mkdir(parents=True)
            each.bind(str(path))
        server.listen()
        assert find_engine("", {}, short_folder, listens) == Address(str(live))


@pytest.mark.parametrize("arguments", [[], ["--backend", "container"]])
def test_cleanup_succeeds_where_there_is_no_engine(tmp_path, arguments):
    program = (
        "from bashward.backends.container import address; address.usual_sockets = lambda *_: ['absent'];"
        "from bashward.cli import main; main()"
    )
    environment = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    argv = [sys.executable, "-c", program, "cleanup", *arguments]
    done = subprocess.run(argv, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "container: there is no engine here" in done.stdout) == (0, True), done.stderr


@on_an_engine
def test_a_context_that_docker_itself_made_is_followed(docker_state, workspace, tmp_path, monkeypatch):
    client = ["--config", tmp_path / "docker", "context"]
    docker(docker_state, *client, "create", "mine", "--docker", f"host=unix://{docker_state}/docker.sock")
    docker(docker_state, *client, "use", "mine")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    for name in ("DOCKER_HOST", "CONTAINER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("bashward.backends.container.address.usual_sockets", lambda *_: [])
    with tool(workspace, {"sandbox": {"backend": "container", "image": IMAGE}}) as bash:
        assert bash.run("ls /.dockerenv").exit_code == 0


@on_an_engine
def test_an_engine_with_no_cgroup_driver_is_not_believed(docker_settings, workspace, monkeypatch):
    """Rootless Docker on cgroup v1 answers so, and then accepts every limit."""
    describe_itself = Engine.describe_itself

    async def as_if_rootless(self, path, *more):
        reply = await describe_itself(self, path, *more)
        return reply | {"CgroupDriver": "none"} if path == "/info" else reply

    monkeypatch.setattr(Engine, "describe_itself", as_if_rootless)
    with pytest.raises(ConfigError, match=r"limits\.memory cannot be enforced"):
        tool(workspace, docker_settings, limits={"memory": "32M"}).__enter__()
    with (
        pytest.warns(BashwardWarning, match=r"not enforced: limits.memory, limits.cpus, limits.processes"),
        tool(workspace, docker_settings),
    ):
        pass


@pytest.fixture(params=["docker", "podman"])
def engine(request):
    """Its client, and the settings that lead to it."""
    client = {"docker": docker, "podman": podman}[request.param]
    state = request.getfixturevalue(f"{request.param}_state")
    settings = request.getfixturevalue("docker_settings" if client is docker else "container_settings")
    return lambda *arguments: client(state, *arguments), settings


@on_an_engine
def test_an_images_volume_keeps_its_files_and_does_not_escape_the_disk_limit(engine, workspace):
    client, settings = engine
    maker = f"volume-{workspace.parent.name}-{id(workspace)}"
    client(
        "run", "--name", maker, "--network=none", IMAGE, "sh", "-c", "mkdir -m 777 /data; echo seed >/data/a"
    )
    client("commit", "--change", "VOLUME /data", maker, WITH_VOLUME)
    client("rm", maker)
    limited = {"limits": {"disk": "8M"}}
    with tool(workspace, settings, sandbox={"image": WITH_VOLUME}, **limited) as bash:
        result = bash.run("cat /data/a; echo x >/data/b")
        assert result.output.startswith("seed\n")
        assert "Read-only file system" in result.output
        # Other tests have volumes on this engine too.
        [container] = client("ps", "--quiet", "--filter", f"ancestor={WITH_VOLUME}").split()
        mounts = json.loads(client("inspect", container))[0]["Mounts"]
        own = {mount["Name"] for mount in mounts if mount["Type"] == "volume"}
        assert own & set(client("volume", "ls", "--quiet").split())
    assert not own & set(client("volume", "ls", "--quiet").split())
    with tool(workspace, settings, sandbox={"image": WITH_VOLUME, "as_built": True}, **limited) as bash:
        result = bash.run("for i in 1 2 3; do head -c 5M /dev/zero >/data/$i; done; sleep 50", timeout=60)
        assert "disk limit of 8M passed" in result.content


@on_an_engine
@pytest.mark.parametrize(("contained", "remedy"), [(False, "TMPDIR=~/"), (True, "-v /srv/work:/srv/work")])
def test_an_engine_that_cannot_see_the_workspace_gets_a_remedy(engine, monkeypatch, contained, remedy):
    monkeypatch.setattr(trouble, "in_container", lambda: contained)
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as unseen,  # the test bed has one of its own
        pytest.raises(SandboxError, match="does not see this machine's files") as raised,
    ):
        tool(Path(unseen), engine[1]).__enter__()
    assert remedy in str(raised.value)


@on_an_engine
def test_a_restart_of_the_engine_is_told_from_a_stopped_container(tmp_path_factory, workspace):
    with (
        shared_service(tmp_path_factory, "docker.sh", "for restarts") as state,
        tool(workspace, settings_for(state)) as bash,
    ):
        bash.run("echo kept >/tmp/file")
        docker(state, "kill", docker(state, "ps", "--quiet").strip())
        assert "stopped from outside" in bash.run("true").content + bash.run("true").content
        run_script("docker.sh", "restart", state)
        content = bash.run("cat /tmp/file").content
        assert content.startswith("kept\n")
        assert ("container engine" in content, "from outside" in content) == (True, False), content
