"""The suite that we ship, on our own back ends and as an outsider would run it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import platformdirs
import pytest

from bashward import Config
from bashward.sandbox.backend import find_backend
from bashward.testing import BackendSuite, Subject
from tests.support import plugin

OUTSIDERS_TESTS = """
import bashward
from bashward.testing import BackendSuite
from plugin import Namespaces

assert "/installed/" in bashward.__file__


class TestNamespaces(BackendSuite):
    backend = Namespaces()


class Boastful(Namespaces):
    enforces = frozenset({"network", "sandbox.hide"})


class TestBoastful(BackendSuite):
    backend = Boastful()
"""


class TestOurBackEnds(BackendSuite):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, backend):
        return Subject(find_backend(backend["sandbox"]["backend"]), Config(**backend))


@pytest.mark.timeout(600)
def test_the_suite_in_the_wheel_tells_a_sound_plug_in(tmp_path):
    build = f"import hatchling.build as b; b.build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=Path(__file__).parents[2], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    shutil.copy(plugin.__file__, tmp_path)
    (tmp_path / "test_mine.py").write_text(OUTSIDERS_TESTS)
    chosen = "TestNamespaces or declared_guards_hold"
    cache = platformdirs.user_cache_dir()  # The scanner compiles its rules for seconds without it.
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rf", "test_mine.py", "-k", chosen, "--basetemp", "scratch"],
        cwd=tmp_path,
        env={
            "PATH": plugin.PATH["PATH"],
            "HOME": str(tmp_path / "home"),
            "PYTHONPATH": "installed",
            "XDG_CACHE_HOME": cache,
        },
        capture_output=True,
        text=True,
    )
    failed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert failed == ["test_mine.py::TestBoastful::test_the_declared_guards_hold"], done.stdout
    assert "error" not in done.stdout.splitlines()[-1]
    assert not (tmp_path / "home/.local").exists()
