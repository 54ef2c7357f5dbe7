"""A pytest plugin: a real Docker daemon of our own, and the settings that lead to it."""

import fcntl
import os
from pathlib import Path

import pytest

from tests.support.container import DEV_IMAGE, IMAGE
from tests.support.testbed import run_script, shared_service


def docker(state, *arguments):
    return run_script("docker.sh", "run", state, *arguments)


def settings_for(state, image=IMAGE):
    return {
        "sandbox": {"backend": "container", "image": image},
        "container": {"host": f"unix://{state}/docker.sock"},
    }


@pytest.fixture(scope="session")
def docker_state(tmp_path_factory):
    """TESTBED_DOCKER may name the folder of a daemon that is up already."""
    if running := os.environ.get("TESTBED_DOCKER"):
        yield Path(running)
        return
    with shared_service(tmp_path_factory, "docker.sh") as state:
        yield state


@pytest.fixture(scope="session")
def docker_settings(docker_state):
    return settings_for(docker_state)


@pytest.fixture(scope="session")
def docker_dev_image(docker_state):
    """The name of an image with git, Python and curl."""
    with open(docker_state / "dev-image.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not docker(docker_state, "images", "--quiet", DEV_IMAGE).strip():
            path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
            docker(
                docker_state, "import", "--change", path, run_script("image.sh", "--dev").strip(), DEV_IMAGE
            )
    return DEV_IMAGE
