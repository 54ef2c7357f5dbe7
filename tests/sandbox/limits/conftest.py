import contextlib

import pytest

from bashward import BashTool, Config
from bashward.guards.limits import limiter


@pytest.fixture(params=["watching", pytest.param("cgroup", marks=pytest.mark.root)])
def means(request, monkeypatch):
    if request.param == "watching":
        monkeypatch.setattr(limiter, "find_cgroup_parents", list)
    else:
        assert {name for home in limiter.find_cgroup_parents() for name in home.controllers} == {
            "memory",
            "pids",
            "cpu",
        }
    return request.param


@pytest.fixture
def limited(workspace):
    """Opens a real sandbox with the given limits."""
    with contextlib.ExitStack() as stack:

        def start(**limits):
            config = Config(limits={"timeout": 60, **limits}, policy={"preset": "sandbox-only"})
            return stack.enter_context(BashTool(workspace, config=config))

        yield start
