import pytest

from bashward import BashTool, Config
from tests.support.container import merged


@pytest.fixture(scope="module")
def shared_tool(backend, tmp_path_factory):
    config = Config(**merged(backend, {"limits": {"timeout": 40, "on_timeout": "background", "jobs": 3}}))
    with BashTool(tmp_path_factory.mktemp("workspace"), config=config) as tool:
        yield tool
