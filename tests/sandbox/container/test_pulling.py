"""Pulling, from a registry of our own on the test bed's loopback."""

import base64
import contextlib
import io
import json
import logging
import os
import subprocess
import sys

import pytest

from bashward.errors import SandboxError
from tests.support.testbed import SCRIPTS, run_script

pytestmark = pytest.mark.container


class Terminal(io.StringIO):
    def isatty(self):
        return True


@contextlib.contextmanager
def serving(podman_state, *login):
    rootfs = run_script("image.sh").strip()
    argv = [SCRIPTS / "isolate.sh", "run", podman_state, sys.executable, SCRIPTS / "registry.py", rootfs]
    with subprocess.Popen(
        [*argv, *login], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        yield f"localhost:{int(server.stdout.readline())}"


@pytest.fixture(scope="module")
def registry(podman_state):
    with serving(podman_state) as address:
        yield address


def test_a_private_image_is_pulled_with_the_users_login(open_tool, podman_state, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\necho '{"Username": "ann", "Secret": "pass:word?>"}'""")
    helper.chmod(0o755)
    with serving(podman_state, "ann:pass:word?>") as address:

        def pull(settings):
            (tmp_path / "config.json").write_text(json.dumps(settings))
            with open_tool(sandbox={"image": f"{address}/bash"}, container={"pull": "always"}) as bash:
                return bash.run("echo $PULLED").output

        def stored(login):
            return {"auths": {f"https://{address}": {"auth": base64.b64encode(login).decode()}}}

        for settings, advice in [
            ({}, "run `docker login`"),
            (stored(b"ann:stale"), "may have expired"),
            ({"credsStore": "absent"}, "docker-credential-absent, which is not on PATH"),
        ]:
            with pytest.raises(SandboxError, match=f"cannot pull.*{advice}"):
                pull(settings)
        assert pull(stored(b"ann:pass:word?>")) == "yes\n"
        assert pull({"credHelpers": {address: "test"}}) == "yes\n"


def test_a_missing_image_is_pulled_with_progress(open_tool, registry, monkeypatch, caplog, capfd):
    caplog.set_level(logging.INFO, "bashward.container")
    image = f"{registry}/bash"
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal := Terminal())
        with open_tool(sandbox={"image": image}) as bash:
            assert bash.run("echo $PULLED").output == "yes\n"
    assert terminal.getvalue().startswith(f"\rpulling {image}:latest")
    assert "layers" in terminal.getvalue()
    assert caplog.messages[-1].endswith("; done")

    for pull, logs in [("missing", False), ("always", True)]:
        caplog.clear()
        with open_tool(sandbox={"image": image}, container={"pull": pull}):
            assert bool(caplog.messages) == logs
    assert capfd.readouterr().err == ""


def test_an_image_that_the_registry_lacks_is_named(open_tool, registry):
    with pytest.raises(SandboxError, match=f"cannot pull the image {registry}/absent:1: .*unknown"):
        open_tool(sandbox={"image": f"{registry}/absent:1"}).__enter__()


def test_a_registry_that_stalls_does_not_hang_the_start(open_tool, registry):
    with pytest.raises(SandboxError, match=r"took more than container\.pull_timeout, 0\.5 s"):
        open_tool(sandbox={"image": f"{registry}/stalls:1"}, container={"pull_timeout": 0.5}).__enter__()
