"""Every code block of the manual runs here, or is listed with the test that runs its like."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.container import IMAGE
from tests.support.manual import PAGES, PROJECT, Block, blocks_of, matches, model, run
from tests.support.model_server import ModelServer
from tests.support.offline import offline

# These install, or need an environment of their own. Each is known by a piece of its text.
RUN_ELSEWHERE = {
    "scripts/demo": "cli/test_run.py::test_the_demo_needs_no_key_and_says_that_it_is_scripted",
    "bashward init\n": "cli/test_init.py::test_an_install_from_the_users_mirror_works_after_init",
    "BackendSuite": "contract/test_suite.py::test_the_suite_in_the_wheel_tells_a_sound_plug_in",
    "npm start": "integrations/test_examples.py::test_a_loop_does_a_task",
    **dict.fromkeys(
        ("sandboxed_options(", "BashToolset(", "BashwardBackend("),
        "agents/framework_cases.py::test_the_example_asks_and_goes_on",
    ),
    "use_tools(": "evaluations/test_frameworks.py::test_inspect_scores_a_server_that_outlives_the_agent",
    "harbor run": "evaluations/test_frameworks.py::test_harbor_scores_a_server_that_outlives_the_agent",
}
# The pages whose examples need an engine or a cluster.
MARKS = {"evaluations.md": [pytest.mark.container], "kubernetes.md": [pytest.mark.kubernetes]}
PREPARE = """
git init -q; mkdir src; echo 'print("hi")' >app.py; echo 'items = []' >src/cart.py
git add .; git -c user.name=a -c user.email=a@example.com commit -qm first
echo 'print("hello")' >app.py; echo notes >NOTES.md
"""


def to_run(page):
    return [block for block in blocks_of(page) if not any(piece in block.text for piece in RUN_ELSEWHERE)]


@pytest.fixture
def server(workspace, tmp_path, monkeypatch):
    """The scripted model, for a reader who is in a small project with uncommitted work."""
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TERM", "xterm")
    for name in ("COLUMNS", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    (home := tmp_path / "home").mkdir()
    with offline(home), ModelServer(otherwise=model) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment().items():
            patch.setenv(name, value)
        (authorities := tmp_path / "authorities").mkdir()  # none, but not the home, which commands would get
        patch.setenv("SSL_CERT_DIR", str(authorities))
        subprocess.run(["bash", "-ec", PREPARE], check=True)
        yield server


@pytest.fixture
def stand_ins(request, workspace, monkeypatch):
    found = {"/path/to/repo": str(workspace), "/path/to/venv/bin": str(Path(sys.executable).parent)}
    if request.node.get_closest_marker("container"):
        monkeypatch.setenv("DOCKER_HOST", request.getfixturevalue("container_settings")["container"]["host"])
        found['"debian:12"'] = repr(IMAGE)
    if request.node.get_closest_marker("kubernetes"):
        # This cluster's network plugin ignores NetworkPolicy.
        found['"debian:12"'] = f'{IMAGE!r}, "network_enforced": False'
        found['{"namespace": "bashward"}'] = repr(
            request.getfixturevalue("kubernetes_settings")["kubernetes"]
        )
    return found


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.stem, marks=MARKS.get(page.name, ())) for page in PAGES if to_run(page)],
)
def test_a_pages_examples_do_what_it_says(page, stand_ins, server):
    for block in to_run(page):
        run(block, stand_ins)
    results = [result for request in server.requests for result in request.results]
    assert 2 * len(results) == len(server.requests), "a loop did not answer the model's call"
    assert [result for result in results if result.get("is_error")] == []


@pytest.mark.parametrize(("piece", "test"), RUN_ELSEWHERE.items())
def test_a_block_that_runs_elsewhere_is_one_block_and_has_its_test(piece, test):
    assert len([block for page in PAGES for block in blocks_of(page) if piece in block.text]) == 1
    file, _, name = test.partition("::")
    assert f"def {name}(" in (PROJECT / "tests" / file).read_text()


def test_no_block_is_overlooked():
    for page in PAGES:
        assert page.read_text().count("```") == 2 * len(blocks_of(page)), page.name


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("text", "anything\n"),
        ("console", "$ echo one\ntwo\n"),
        ("console", "$ false\n...\n"),
        ("sh", "false\ntrue\n"),
        ("python", "print(1)  # prints 2\n"),
    ],
)
def test_a_wrong_block_fails(language, text):
    with pytest.raises(AssertionError, match="in the block at page:1"):
        run(Block("page", 1, language, text), {})


def test_dots_stand_for_lines_and_nothing_else_does():
    assert matches(["a", "...", "took 3 ms"], "a\nb\nc\ntook 10.5 ms\n")
    assert not matches(["a", "c"], "a\nb\nc\n")
