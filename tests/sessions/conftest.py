import pytest

from bashward import BashTool, ask_later
from tests.support.backends import open_config


@pytest.fixture
def reopen(workspace):
    """Makes a tool on the session "work". Its policy asks about `rm`, and its questions wait."""

    def make(session="work", approver=ask_later, settings=None, **more):
        config = open_config(**{"policy": {"ask": ["rm"]}, **(settings or {})})
        return BashTool(workspace, config=config, session=session, approver=approver, **more)

    return make
