import pytest
from hypothesis import settings

pytest_plugins = [
    "tests.support.container",
    "tests.support.docker",
    "tests.support.kubernetes",
    "tests.support.backends",
]

pytest.register_assert_rewrite("tests.support.soak")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--soak-calls", type=int, default=1000, help="how many calls the soak test makes")
    parser.addoption(
        "--soak-trouble", type=float, default=0.25, help="the share of its steps that are faults or costly"
    )
    parser.addoption("--soak-seed", type=int, default=0)


def _use_private_directories(tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("xdg")
    monkeypatch.setenv("XDG_STATE_HOME", str(root / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(root / "config"))


@pytest.fixture(autouse=True, scope="session")
def private_directories_for_shared_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        _use_private_directories(tmp_path_factory, monkeypatch)
        yield


@pytest.fixture(autouse=True)
def private_directories(tmp_path_factory, monkeypatch):
    """No test reads the user's config or writes to the user's audit log."""
    _use_private_directories(tmp_path_factory, monkeypatch)


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def anyio_backend():
    return "asyncio"
