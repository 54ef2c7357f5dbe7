"""A pytest plugin: the same test on every back end."""

import pytest

from bashward import BashTool, Config
from bashward.backends.local.toolchains import ROOT_VARIABLES
from bashward.host.child import SYSTEM_PATH
from tests.support.container import merged

BACKENDS = [
    "bubblewrap",
    "landlock",
    "none",
    "namespaces",  # the plug-in in plugin.py
    pytest.param("container", marks=pytest.mark.container),
    pytest.param("docker", marks=pytest.mark.container),
    pytest.param("kubernetes", marks=pytest.mark.kubernetes),
]
# Counts `sleep 400` to `sleep 409` in the current folder alone: on some back ends other tests' are in view.
SLEEPERS = "for p in $(pgrep -f '^sleep 40[0-9]$'); do [ /proc/$p/cwd -ef . ] && echo; done | wc -l"


def open_config(**sections):
    """The default sandbox, with a policy that allows everything."""
    return Config(**merged({}, sections))


def until(bash, condition):
    """Wait inside the shell until a test command holds."""
    result = bash.run(f"until {condition}; do sleep 0.02; done", timeout=30)
    assert result.exit_code == 0, result.content
    return result


@pytest.fixture(scope="module")
def system_toolchains():
    """Or, as root, the landlock back end would put an ACL on this machine's /root to reach those in it."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PATH", SYSTEM_PATH)
        for name in ROOT_VARIABLES:
            monkeypatch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    """Sections for `Config`."""
    if request.param in ("container", "docker", "kubernetes"):
        return request.getfixturevalue(f"{request.param}_settings")
    if request.param == "landlock":
        request.getfixturevalue("system_toolchains")
    return {"sandbox": {"backend": request.param}}


@pytest.fixture(scope="module")
def shared_tool(backend, tmp_path_factory):
    config = Config(**merged(backend, {"limits": {"timeout": 40}}))
    with BashTool(tmp_path_factory.mktemp("workspace"), config=config) as tool:
        yield tool


@pytest.fixture
def shell(shared_tool):
    """A fresh shell in an empty workspace. The sandbox is shared, since a pod takes seconds to start."""
    shared_tool.restart()
    assert shared_tool.run("rm -rf ./*").content == "[no output]"
    return shared_tool
