import pytest

from bashward import BashTool, Config
from bashward.backends.landlock import ruleset
from tests.support.container import merged


@pytest.fixture(autouse=True, scope="module")
def _toolchains(system_toolchains):
    pass


def landlock(workspace, **sections):
    return BashTool(workspace, config=Config(**merged({"sandbox": {"backend": "landlock"}}, sections)))


@pytest.fixture(scope="session")
def open_tool():
    return landlock


@pytest.fixture(scope="module", params=[4, 6, 99], ids=["v4", "v6", "newest"])
def version(request):
    """Older kernels are imitated: the rights that they lack are left out of the ruleset."""
    number = min(request.param, ruleset.kernel_version())
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(ruleset, "kernel_version", lambda: number)
        yield number


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """Open to every user, so that only the sandbox keeps a command out."""
    folder = tmp_path_factory.mktemp("outside")
    folder.chmod(0o777)
    (folder / "private").write_text("heliotrope\n")
    (folder / "private").chmod(0o666)
    return folder


@pytest.fixture(scope="module")
def bash(version, tmp_path_factory):
    with landlock(tmp_path_factory.mktemp("workspace")) as tool:
        yield tool
