"""A pytest plugin: a real Podman service of our own, and the settings that lead to it."""

import contextlib
import fcntl
import json
import os
from pathlib import Path

import pytest

from tests.support.testbed import run_script, shared_service

IMAGE = "localhost/bash:1"
DEV_IMAGE = "localhost/dev:1"


def settings_for(state):
    return {
        "sandbox": {"backend": "container", "image": IMAGE},
        "container": {"host": f"unix://{state}/podman.sock"},
    }


def merged(settings, sections):
    layers = [{"policy": {"preset": "sandbox-only"}}, settings, sections]
    names = {name for layer in layers for name in layer}
    return {name: {k: v for layer in layers for k, v in layer.get(name, {}).items()} for name in names}


def podman(state, *arguments):
    # Podman's listing of images fails if another test removes one meanwhile.
    for _ in range(5 if arguments[0] == "images" else 0):
        with contextlib.suppress(AssertionError):
            return run_script("podman.sh", "run", state, *arguments)
    return run_script("podman.sh", "run", state, *arguments)


def containers_on(state, workspace):
    """The names of the containers, running or not, that have `workspace` mounted."""
    listed = json.loads(podman(state, "ps", "--all", "--format", "json"))
    return [each["Names"][0] for each in listed if str(workspace) in (each["Mounts"] or ())]


@pytest.fixture(scope="session")
def podman_state(tmp_path_factory):
    """TESTBED_PODMAN may name the folder of a service that is up already."""
    if running := os.environ.get("TESTBED_PODMAN"):
        yield Path(running)
        return
    with shared_service(tmp_path_factory, "podman.sh") as state:
        yield state


@pytest.fixture(scope="session")
def container_settings(podman_state):
    """Sections for `Config`. Merge yours into them section by section, and do not change them."""
    return settings_for(podman_state)


@pytest.fixture(scope="session")
def dev_container_settings(podman_state):
    """The same, with an image that has git, Python and curl. Only runs that ask for it pay for its import."""
    with open(podman_state / "dev-image.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not podman(podman_state, "images", "--quiet", "--filter", f"reference={DEV_IMAGE}").strip():
            rootfs = run_script("image.sh", "--dev").strip()
            path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
            podman(podman_state, "import", "--quiet", "--change", path, rootfs, DEV_IMAGE)
    return settings_for(podman_state) | {"sandbox": {"backend": "container", "image": DEV_IMAGE}}
