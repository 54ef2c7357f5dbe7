import pytest

from bashward import BashTool, Config
from tests.support.container import merged
from tests.support.tasks import task_image


@pytest.fixture(scope="session")
def as_built(podman_state, container_settings):
    """Makes a tool with no workspace, on the tasks' image with some further lines of Dockerfile."""

    def opener(dockerfile="WORKDIR /app", workspace=None, kind=BashTool, **sections):
        image = {"sandbox": {"image": task_image(podman_state, dockerfile), "as_built": True}}
        return kind(workspace, config=Config(**merged(merged(container_settings, image), sections)))

    return opener
