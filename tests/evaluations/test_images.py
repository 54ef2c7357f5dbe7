"""Snapshots, Dockerfiles and a task's own network, on both engines."""

import asyncio
import json
import secrets
import subprocess
import sys

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError, Config
from bashward.backends.container.build_context import base_images, list_context
from bashward.backends.container.owners import owner_is_alive, owner_labels
from bashward.errors import ConfigError, SandboxError
from bashward.host.folder import Folder
from tests.support import container, docker
from tests.support.container import IMAGE, merged
from tests.support.tasks import greeting, task_image

SERVICE = f"""FROM {IMAGE}
COPY greeting /etc/
RUN mkdir /data && touch /data/old && date +%N >/built-at
VOLUME /data
WORKDIR /app
ENTRYPOINT ["sh", "-c"]
CMD ["echo from the image >/started"]
"""


class Engine:
    def __init__(self, kind, state, folder):
        self.settings = (container if kind == "podman" else docker).settings_for(state)
        self.run = lambda *words: (container.podman if kind == "podman" else docker.docker)(state, *words)
        self._folder = folder

    def config(self, **sandbox):
        return Config(**merged(self.settings, {"sandbox": {"image": "", "as_built": True} | sandbox}))

    def cleanup(self, *options):
        file = self._folder / "engine.toml"
        file.write_text(f'[container]\nhost = "{self.settings["container"]["host"]}"')
        argv = [
            sys.executable,
            "-m",
            "bashward",
            "cleanup",
            "--backend=container",
            "--config",
            file,
            *options,
        ]
        return subprocess.run(argv, capture_output=True, text=True)

    def exists(self, image_id):
        return image_id.removeprefix("sha256:")[:12] in self.run("images", "--all", "--quiet")

    def id_of(self, image):
        return json.loads(self.run("image", "inspect", image))[0]["Id"]


@pytest.fixture(params=["podman", "docker"])
def engine(request, tmp_path):
    return Engine(request.param, request.getfixturevalue(f"{request.param}_state"), tmp_path)


@pytest.fixture
def dockerfile(workspace):
    (workspace / "greeting").write_text(secrets.token_hex(8))
    (workspace / "Dockerfile").write_text(SERVICE)
    return workspace / "Dockerfile"


@pytest.mark.container
def test_a_snapshot_outlives_its_tool_and_goes_only_on_request(engine, dockerfile):
    name = secrets.token_hex(8)
    with BashTool(None, config=engine.config(dockerfile=dockerfile)) as prepared:
        prepared.run("rm /data/old; echo 1 >/data/new; echo 2 >file; echo 127.0.0.1 db >>/etc/hosts")
        replaced = engine.id_of(prepared.snapshot(name))
        with prepared.fork() as fork:
            fork.run("echo 3 >file")
            image = fork.snapshot(name)
    assert not engine.exists(replaced)
    assert f"kept {image}" in engine.cleanup().stdout
    with BashTool(None, config=engine.config(image=image, entry_point=True)) as worker:
        look = (
            "until [ -s /started ]; do sleep 0.02; done; cat /data/* file /started; getent hosts db; ls -A /"
        )
        seen = worker.run(look).output.split()
        assert seen[:7] == ["1", "3", "from", "the", "image", "127.0.0.1", "db"]
        assert ".bashward-volumes" not in seen
        assert "still uses it" in engine.cleanup("--remove", name).stderr
    assert engine.cleanup("--remove", name).stdout == f"removed the image {image}\n"
    with pytest.raises(SandboxError, match="was removed"):
        BashTool(None, config=engine.config(image=image)).__enter__()


@pytest.mark.container
def test_a_snapshot_keeps_nothing_of_our_own_start(engine):
    with BashTool(None, config=engine.config(image=IMAGE)) as prepared:
        with pytest.raises(BashwardError, match="needs a name"):
            prepared.snapshot("a/b")
        image = prepared.snapshot(secrets.token_hex(8))
    settings = json.loads(engine.run("image", "inspect", image))[0]["Config"]
    engine.run("rmi", image)
    assert (settings.get("Entrypoint") or None, settings["Cmd"]) == (None, ["bash"])
    assert settings["Labels"]["app.kubernetes.io/managed-by"] != "bashward"


@pytest.mark.container
@pytest.mark.anyio
async def test_a_dockerfile_is_built_once_for_each_state_of_its_folder(engine, dockerfile):
    async def look():
        async with AsyncBashTool(None, config=engine.config(dockerfile=dockerfile)) as bash:
            return (await bash.run("cat /built-at /etc/greeting")).output.split()

    first, second = await asyncio.gather(look(), look())
    assert first == second
    dockerfile.with_name("greeting").write_text("changed")
    assert (await look())[1] == "changed"
    dockerfile.write_text(f"FROM {IMAGE}\nRUN echo no such $((6 * 7)); false")
    with pytest.raises(SandboxError, match=r"(?s)cannot build.*no such 42"):
        await look()


@pytest.mark.container
@pytest.mark.parametrize(
    "text", ["FROM --platform=linux BASE", "ARG FIRST=BASE\nFROM $FIRST", "ARG FIRST\nFROM ${FIRST:-BASE}"]
)
def test_a_dockerfile_is_built_again_on_a_new_base_however_that_is_named(docker_state, workspace, text):
    engine, name = Engine("docker", docker_state, workspace), secrets.token_hex(8)
    with BashTool(None, config=engine.config(image=IMAGE)) as base:
        for version in "12":
            base.run(f"echo {version} >/version")
            (workspace / "Dockerfile").write_text(
                text.replace("BASE", base.snapshot(name)) + "\nWORKDIR /app"
            )
            with BashTool(None, config=engine.config(dockerfile=workspace / "Dockerfile")) as built:
                assert built.run("cat /version").output == f"{version}\n"


@pytest.mark.container
def test_a_container_that_must_be_replaced_keeps_its_files(as_built, workspace):
    with as_built(workspace=workspace, sandbox={"hide": ["key"]}, limits={"disk": "8M"}) as bash:
        bash.run("echo 42 >/answer; head -c 6M /dev/zero >/first")
        (workspace / "key").write_text("unseen")
        assert "unseen" not in bash.run("cat key").output
        assert bash.run_process(["cat", "/answer"]).stdout == b"42\n"
        assert "disk limit of 8M passed" in bash.run("head -c 6M /dev/zero >/second; sleep 100").content


@pytest.mark.container
def test_a_container_joins_the_tasks_network(as_built, podman_state):
    def podman(*words):
        return container.podman(podman_state, *words).strip()

    name = secrets.token_hex(8)
    podman("network", "create", "--internal", name)
    try:
        podman("run", "--detach", "--name", name, "--network", name, task_image(podman_state), "greeter")
        address = podman("inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", name)
        with as_built(network={"open": True}, container={"network": name}) as bash:
            assert bash.run(greeting(80).replace("127.0.0.1", address)).output == "hello from 33\n"
        for absent in ("absent", "host"):
            with pytest.raises(ConfigError, match=r"container\.network"):
                as_built(network={"open": True}, container={"network": absent}).__enter__()
        with pytest.raises(ConfigError, match=r"needs network\.open"):
            as_built(container={"network": name})
    finally:
        podman("rm", "--force", "--time=0", name)
        podman("network", "rm", name)


def test_a_host_whose_folder_was_swept_away_is_known_to_be_dead(tmp_path):
    folder = Folder(str(tmp_path))
    labels = owner_labels(folder.path)
    assert owner_is_alive(labels) is True
    folder.remove()
    assert owner_is_alive(labels) is False
    assert owner_is_alive(labels | {"bashward.place": "another machine"}) is None


def test_only_a_container_as_built_has_snapshots(workspace):
    with BashTool(workspace) as bash, pytest.raises(BashwardError, match="as_built"):
        bash.snapshot("task")


def test_the_context_follows_dockers_ignore_rules(workspace):
    for path in ("a.log", "src/b.log", "src/c.tmp", "out/keep", "out/drop", "Dockerfile"):
        (workspace / path).parent.mkdir(exist_ok=True)
        (workspace / path).touch()
    (workspace / "link").symlink_to("/")
    (workspace / ".dockerignore").write_text("# note\n*.log\n**/*.tmp\n./out/\n!out/keep\nDockerfile\n.*\n")
    assert list_context(workspace / "Dockerfile") == ["Dockerfile", "link", "out/keep", "src", "src/b.log"]


def test_base_images_are_told_from_stages_and_scripts():
    text = """ARG TAG="3" UNSET
ARG BASE=d:$TAG
from a:1 as build
RUN echo \\
    from nowhere
RUN psql <<'END'
FROM users
END
# FROM old
FROM build
FROM scratch
FROM $CHOSEN
FROM --platform=linux/amd64 b/c:2 AS last
FROM ${BASE}
COPY --from=0 a b
COPY --from=last a b
COPY --chown=1 --from=e:5 a b
RUN --mount=type=bind,from=f:6,target=/f tool --from=nowhere
"""
    plain = dict.fromkeys(["a:1", "$CHOSEN", "d:3", "e:5", "f:6"], False)
    assert base_images(text) == plain | {"b/c:2": True}
