"""What is built, and what importing it costs."""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import bashward

PROJECT = Path(__file__).parents[1]


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **options)


def modules_after(code, **options):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    return set(python(report + code, **options).stderr.split())


def command_line(*arguments):
    return f"sys.argv[1:] = {arguments!r}; from bashward.cli import main; main()"


def test_the_wheel_holds_every_source_file(tmp_path):
    python(f"import hatchling.build as b; b.build_wheel({str(tmp_path)!r})", cwd=PROJECT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("bashward/")}
    files = [path for path in (PROJECT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert packed == {str(path.relative_to(PROJECT / "src")) for path in files}


def test_the_sdist_leaves_out_what_was_installed_or_cached(tmp_path):
    python(f"import hatchling.build as b; b.build_sdist({str(tmp_path)!r})", cwd=PROJECT)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        names = {part for name in sdist.getnames() for part in name.split("/")}
    assert "agent.ts" in names
    assert not names & {"node_modules", ".venv", "__pycache__", ".mypy_cache", ".hypothesis"}


@pytest.mark.parametrize(
    ("redirection", "said"),
    [
        (">/dev/full", "[Errno 28] No space left on device"),
        (">&-", "stdout is closed; send it to /dev/null instead"),
    ],
)
def test_a_stdout_that_cannot_be_written_is_one_line_of_error(redirection, said):
    argv = ["bash", "-c", f'"$0" -m bashward -h {redirection}', sys.executable]
    ended = subprocess.run(argv, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (2, f"bashward: {said}\n")


def test_every_public_name_loads():
    assert [getattr(bashward, name).__name__ for name in bashward.__all__] == bashward.__all__


def test_importing_starts_nothing_and_leaves_the_sdk_alone():
    loaded = modules_after("from bashward import *; import threading; assert threading.active_count() == 1")
    assert "bashward.session.session" in loaded
    assert not loaded & {"anthropic", "rich", "typer"}


def test_help_imports_nothing_that_it_does_not_use():
    loaded = modules_after(command_line("--help"))
    assert "typer" in loaded
    assert not loaded & {"anthropic", "asyncio", "pydantic", "rich", "bashward.tool", "bashward.config"}


def test_exec_imports_nothing_that_it_does_not_use(workspace):
    loaded = modules_after(command_line("exec", "true"), cwd=workspace)
    assert "bashward.backends.bubblewrap" in loaded
    assert not loaded & {"anthropic", "h11", "rich", "bashward.agent", "bashward.backends.container"}
    assert not loaded & {"bashward.sandbox.exec", "bashward.editor"}
