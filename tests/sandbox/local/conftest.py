import tempfile

import pytest

from bashward.config import Config
from tests.support.container import merged
from tests.support.sandboxes import Box


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user with a git identity and nothing else."""
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / ".gitconfig").write_text("[user]\nname = Test User\nemail = user@example.com\n")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
    for name in ("GIT_CONFIG_GLOBAL", "PYENV_ROOT", "VIRTUAL_ENV", "RUSTUP_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    return folder


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Where this test's sandboxes, and no others, keep their folders."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(params=["none", "bubblewrap"])
def backend(request):
    return request.param


@pytest.fixture(params=["bubblewrap", pytest.param("container", marks=pytest.mark.container)])
def either_box(request):
    """`Box`, on each back end that shares the workspace through mounts."""
    base = request.getfixturevalue("dev_container_settings") if request.param == "container" else {}

    def opener(folder, **settings):
        return Box(folder, config=Config(**merged(base, {"sandbox": settings})))

    return opener
