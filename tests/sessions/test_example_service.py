import contextlib
import os
import re
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer, bash, reply

SERVICE = Path(__file__).parents[2] / "examples/approval_service.py"


@contextlib.contextmanager
def service(workspace, model):
    """A function that gets the page, or posts its keywords. The service is killed at the end."""
    with subprocess.Popen(
        [sys.executable, SERVICE, "0"],
        cwd=workspace,
        env=os.environ | model.environment(),
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = process.stdout.readline().strip()
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def visit(headers=(), **form):
                body = urllib.parse.urlencode(form).encode() if form else None
                with opener.open(urllib.request.Request(url, body, dict(headers))) as response:
                    return response.read().decode()

            yield visit
        finally:
            process.kill()


def test_a_question_outlives_the_service_and_is_approved_afterwards(workspace):
    (workspace / "drafts").mkdir()
    for name in ("thesis.tex", "drafts/old.tex"):
        (workspace / name).write_text("content\n")
    calls = (
        bash("echo '<b>new</b>' >>notes; cd drafts; word=clean"),
        bash("rm -rf ./*; echo $word"),
        bash("ls .."),
    )
    with ModelServer(reply(*calls), reply("All clean.")) as model:
        with service(workspace, model) as visit:
            asked = visit(task="Clean the drafts.")
        assert f"Run this in {workspace}/drafts?" in asked
        assert "+&lt;b&gt;new&lt;/b&gt;" in asked
        question = re.search(r'name="question" value="(\w+)"', asked)[1]

        with service(workspace, model) as visit:
            assert visit() == asked
            with pytest.raises(urllib.error.HTTPError, match="403") as refused:
                visit({"Origin": "http://another.test"}, question=question, answer="yes")
            refused.value.close()
            assert (workspace / "drafts/old.tex").exists()
            for _ in range(2):  # A second click changes nothing.
                assert "All clean." in visit(question=question, answer="yes")
    assert [result["content"] for result in model.requests[1].results] == [
        "[no output]",
        "clean\n",
        "drafts\nnotes\nthesis.tex\n",
    ]
    assert (workspace / "notes").read_text() == "<b>new</b>\n"
    assert os.listdir(workspace / "drafts") == []
    assert len(SERVICE.read_text().splitlines()) < 150
