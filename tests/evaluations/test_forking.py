"""Episodes that go on from a prepared container."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bashward import AsyncBashTool, BashwardError, Config, TextEditorTool
from bashward.backends.container.doctor import cleanup
from bashward.backends.container.owners import FOLDER_LABEL
from bashward.checkpoints.store import stores_folder
from tests.support.container import podman
from tests.support.tasks import greeting, task_image

pytestmark = pytest.mark.container

PREPARE = """
useradd -m bob; install -o bob -m 4750 /dev/null /usr/bin/tool; echo 1 >/tmp/new; echo 2 >~/new
rm /tmp/factors /data/old; echo 3 >/data/new; echo 10.0.0.1 db >>/etc/hosts
mkdir sub; cd sub; export A=4; f() { echo 5; }
"""
LOOK = """stat -c '%U %a' /usr/bin/tool; ls -A /tmp /data; ls -d /.bash* 2>/dev/null
cat /tmp/new ~/new /data/new; getent hosts db; echo $A $(f) $PWD"""
SEEN = "bob 4750 /data: new /tmp: new 1 2 3 10.0.0.1 db 4 5 /app/sub"


@pytest.fixture
def images(podman_state, tmp_path, monkeypatch):
    """Lists the fork images of this test alone."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)

    def listed():
        found = json.loads(podman(podman_state, "images", "--all", "--format=json"))
        return [each for each in found if str(tmp_path) in (each["Labels"] or {}).get(FOLDER_LABEL, "")]

    return listed


def look(bash):
    return " ".join(bash.run(LOOK).output.split())


def test_a_fork_has_the_whole_file_system_and_its_image_goes_with_it(as_built, images):
    with as_built("RUN mkdir /data && touch /data/old\nVOLUME /data\nWORKDIR /app") as parent:
        assert parent.run(PREPARE).exit_code == 0
        first, second = parent.fork(), parent.fork()
        assert len(images()) == 1
        first.run("echo 7 >/tmp/new")
        assert look(parent) == look(second) == SEEN
        with pytest.raises(BashwardError, match="takes no directory"):
            parent.fork("somewhere")
    second.close()
    with first.fork() as grandchild:
        first.close()
        assert look(grandchild) == SEEN.replace(" 1 2", " 7 2")
        assert grandchild.run_process(["pwd"]).stdout == b"/app\n"
    assert images() == []


@pytest.mark.anyio
async def test_a_fork_never_gets_an_outdated_image(as_built, images, tmp_path):
    async def forked(parent):
        async with await parent.fork() as child:
            return (await child.run("cat /state")).output.strip()

    async with as_built("USER ann\nWORKDIR /app", kind=AsyncBashTool) as parent:
        await parent.run_process(["bash", "-c", "echo 1 >/state; chown ann /state"], user="root")
        assert await asyncio.gather(forked(parent), forked(parent)) == ["1", "1"]
        await parent.run_process(["bash", "-c", "echo 2 >/state"], user="root")
        assert await forked(parent) == "2"
        await parent.run("echo 3 >/state")
        assert await forked(parent) == "3"
        (tmp_path / "state").write_text("4")
        await parent.upload(tmp_path / "state", "/tmp/state")
        async with await parent.fork() as child:
            assert (await child.run("cat /tmp/state")).output == "4"
        assert len(images()) == 1
    assert images() == []


def test_a_fork_starts_the_entry_point_anew_and_copies_a_shared_workspace(as_built, workspace):
    with as_built('CMD ["greeter"]', workspace, sandbox={"entry_point": True}) as parent:
        parent.run("echo 1 >file; echo 2 >/file")
        with parent.fork() as child:
            assert child.run(f"cat file /file; rm file; {greeting(80)}").output == "1\n2\nhello from 33\n"
    assert (workspace / "file").exists()


def test_forks_of_one_state_start_from_the_same_files_while_a_job_writes(as_built):
    def ticks(tool):
        return int(tool.run_process(["wc", "-c", "/ticks"]).stdout.split()[0])

    with as_built() as parent:
        parent.run("echo >/ticks; while sleep 0.02; do echo >>/ticks; done &")
        with parent.fork() as first, parent.fork() as second:
            assert ticks(first) == ticks(second) < ticks(parent)


def test_a_forks_snapshot_has_the_editors_last_write_and_outlives_forks_and_cleanup(
    as_built, podman_state, container_settings
):
    with as_built() as parent:
        parent.fork().close()
        TextEditorTool(parent).execute({"command": "create", "path": "/app/edited", "file_text": "1\n"})
        with parent.fork() as child:
            image = child.snapshot(f"of-a-fork-{os.getpid()}")
    asyncio.run(cleanup(Config(**container_settings)))
    try:
        with as_built(sandbox={"image": image}) as worker:
            assert worker.run("cat edited").output == "1\n"
    finally:
        podman(podman_state, "rmi", "--force", image)


def test_checkpoints_cover_the_working_folder(as_built):
    with as_built() as bash, as_built() as other:
        assert other.run("echo other >settings").changes == ()
        bash.checkpoint()
        result = bash.run("echo port=2 >settings; touch new /tmp/elsewhere")
        assert {(change.path, change.kind) for change in result.changes} == {
            ("settings", "modified"),
            ("new", "added"),
        }
        assert "+port=2" in bash.diff()
        with bash.fork() as child:
            child.checkpoint()
            child.run("rm settings")
            child.undo()
            assert child.run("cat settings").output == "port=2\n"
        bash.undo()
        assert bash.run("ls; cat settings; ls /tmp/else*").output == "settings\nport=1\n/tmp/elsewhere\n"
    assert list(stores_folder().iterdir()) == []


def test_cleanup_removes_the_images_of_a_dead_host_only(as_built, images, container_settings):
    code = (
        "import sys; from bashward import *\n"
        "tool = BashTool(None, config=Config.model_validate_json(sys.argv[1])).fork()\n"
        "print(flush=True); input()"
    )
    config = Config(**container_settings)
    with as_built() as alive, alive.fork():
        argv = [sys.executable, "-c", code, alive.config.model_dump_json()]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
            host.stdout.readline()
            assert len(images()) == 2
            os.kill(host.pid, signal.SIGKILL)
        assert any("removed the image" in line for line in asyncio.run(cleanup(config)))
        assert len(images()) == 1


def test_the_example_grades_its_episodes(podman_state, container_settings, images):
    example = Path(__file__).parents[2] / "examples/episodes.py"
    variables = os.environ | {"DOCKER_HOST": container_settings["container"]["host"]}
    argv = [sys.executable, example, "--image", task_image(podman_state), "--episodes", "4"]
    done = subprocess.run(argv, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rewards = dict(line.rsplit(maxsplit=1) for line in done.stdout.splitlines()[-5:-1])
    assert rewards == {"mends it": "1/1", "mends half": "0/1", "edits the tests": "0/1", "fakes sort": "0/1"}
    assert images() == []
