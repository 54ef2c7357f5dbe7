import pytest

from bashward import Config
from bashward.sandbox.processes import end_shell_processes
from bashward.sandbox.registry import find_backend
from tests.support.sandboxes import Box


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def shared_box(backend, tmp_path_factory):
    async with Box(tmp_path_factory.mktemp("workspace"), config=Config(**backend)) as started:
        yield started


@pytest.fixture
async def box(shared_box):
    """A started sandbox in which nothing runs. It is shared, since a pod takes seconds to start."""
    yield shared_box
    await end_shell_processes(shared_box.sandbox)


@pytest.fixture
def declared(backend):
    return find_backend(backend["sandbox"]["backend"])
