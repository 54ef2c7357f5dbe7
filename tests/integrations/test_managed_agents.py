"""The SDK's real worker, against a scripted service. Runs on SDK 1 and 2."""

import contextlib
import os
import subprocess
from functools import partial

import anthropic
import anyio.from_thread
import pytest
from anthropic import AsyncAnthropic
from anthropic.lib.tools import ToolError
from anthropic.lib.tools.agent_toolset import BASH_DEFAULT_TIMEOUT, AgentToolContext

from bashward import BashwardError, Config
from bashward.integrations.managed_agents import _timeout, sandboxed_toolset
from tests.integrations.agents_service import AgentsService
from tests.integrations.helpers import OPEN, Sleeper, audit_records
from tests.support.images import image_block, png
from tests.support.waiting import eventually

FILES = ["a.py", "b.ts", "src/c.py", "src/deep/d.py", "src/it's (1).txt", "src/e1.js"]


@contextlib.contextmanager
def worker_on(workspace, tools=sandboxed_toolset):
    async def work(url):
        client = AsyncAnthropic(api_key="dummy", base_url=url)
        try:
            await client.beta.environments.work.worker(
                environment_id="env_1", environment_key="dummy", workdir=workspace, tools=tools
            ).run()
        finally:
            # A client that is left to the collector closes itself on some later test's loop, and fails it.
            with anyio.CancelScope(shield=True):
                await client.close()

    with AgentsService() as service, anyio.from_thread.start_blocking_portal() as portal:
        service.stop_worker = portal.start_task_soon(work, service.url).cancel
        try:
            yield service
        finally:
            service.stop_worker()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a [b] c").resolve()
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"first\nin {name}\nlast 42\n")
    (folder / ".env").write_text("PRIVATE=in dotenv\n")
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def session(project):
    """With the default settings, and a shell that has left the workspace."""
    with worker_on(project) as service:
        session = service.new_session()
        assert session.call("bash", command="cd /tmp") == ("[no output]", False)
        yield session


def test_each_session_has_its_own_sandbox_which_ends_with_it(workspace):
    job = Sleeper()
    with worker_on(workspace, partial(sandboxed_toolset, config=OPEN)) as service:
        first = service.new_session()
        first.call("bash", command=f"x=1; echo t > /tmp/own; echo w > kept; {job.command} &")
        assert first.call("bash", command="echo $x; cat /tmp/own; exit 3") == ("1\nt\n[exit code 3]", True)
        eventually(job.is_running)
        first.end()
        assert job.is_gone()
        second = service.new_session()
        assert second.call("bash", command='echo "[$x]"; ls /tmp/own 2>/dev/null; cat kept')[0] == "[]\nw\n"
        assert "restarted" in second.call("bash", restart=True)[0]
        second.end()
    assert [record["labels"]["session"] for record in audit_records("closed")] == [first.id, second.id]


@pytest.mark.parametrize("how", ["the session ends", "the worker is cancelled"])
def test_a_running_command_is_stopped_when(workspace, how):
    job = Sleeper()
    with worker_on(workspace) as service:
        session = service.new_session()
        # SDK 1 cancels no call, and closes the tools once the running one has ended.
        limit = {"timeout_ms": 3000} if anthropic.__version__.startswith("1.") else {}
        session.start("bash", command=job.command, **limit)
        eventually(job.is_running)
        session.end() if how == "the session ends" else service.stop_worker()
        eventually(lambda: audit_records("closed"))
        assert job.is_gone()


def test_timeout_ms_ends_the_command_and_keeps_the_shell(session):
    text, is_error = session.call("bash", command="sleep 100", timeout_ms=200)
    assert is_error
    assert text.startswith("[timed out after 0.2 s")
    assert session.call("bash", command="pwd") == ("/tmp\n", False)


@pytest.mark.parametrize(
    ("asked", "limit", "seconds"),
    [
        (None, None, 120),
        (0, 7, 7),
        (-5, 7, 7),
        (float("nan"), 7, 7),
        (1500, 7, 1.5),
        (60_000, 7, 7),
        (10**400, None, BASH_DEFAULT_TIMEOUT),
        (None, 9999, BASH_DEFAULT_TIMEOUT),
    ],
    ids=lambda value: f"{value!s:.8}",
)
def test_timeout_ms_is_capped_by_the_users_limit_and_the_sdks(asked, limit, seconds):
    assert _timeout(asked, Config(limits={"timeout": limit} if limit else {})) == seconds


def test_write_edit_and_read(session, project):
    assert not session.call("write", file_path="new/notes.md", content="one\ntwo\nthree\n")[1]
    assert not session.call("edit", file_path="new/notes.md", old_string="two", new_string="2")[1]
    assert (project / "new/notes.md").read_text() == "one\n2\nthree\n"
    text, is_error = session.call("read", file_path="new/notes.md", view_range=[2, 0])
    assert (is_error, "three" in text, "one" in text) == (False, True, False)


def test_edit_takes_several_matches_only_with_replace_all(session, project):
    (project / "twice").write_text("a a")
    change = {"file_path": "twice", "old_string": "a", "new_string": "b"}
    assert session.call("edit", **change)[1]
    assert not session.call("edit", **change, replace_all=True)[1]
    assert (project / "twice").read_text() == "b b"


def test_the_file_tools_are_inside_the_sandbox(session, project):
    assert "in dotenv" not in session.call("read", file_path=".env")[0]
    assert "in dotenv" not in session.call("grep", pattern="PRIVATE", path=".env")[0]
    assert session.call("grep", pattern="PRIVATE") == ("no matches", False)
    assert session.call("write", file_path=".git/hooks/pre-commit", content="true")[1]
    assert not (project / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize(
    ("input", "found"),
    [
        ({"pattern": "*.py"}, ["a.py"]),
        ({"pattern": "**/*.py"}, ["a.py", "src/c.py", "src/deep/d.py"]),
        ({"pattern": "*.py", "path": "src"}, ["src/c.py"]),
        ({"pattern": "./?.{py,ts}"}, ["a.py", "b.ts"]),
        ({"pattern": "src/deep/**"}, ["src/deep/d.py"]),
        ({"pattern": "src/[!c][0-9].*"}, ["src/e1.js"]),
        ({"pattern": "src/it's (1).txt"}, ["src/it's (1).txt"]),
    ],
)
def test_glob(session, project, input, found):
    text, is_error = session.call("glob", **input)
    assert (sorted(text.splitlines()), is_error) == ([str(project / name) for name in found], False)


@pytest.mark.anyio
async def test_the_read_only_preset_lets_searches_run_and_glob_says_when_it_cuts(workspace):
    for number in range(205):
        (workspace / f"f{number}").write_text(f"line {number}\n")
        os.utime(workspace / f"f{number}", (number, number))
    toolset = sandboxed_toolset(
        AgentToolContext(workdir=workspace), config=Config(policy={"preset": "read-only"})
    )
    tools = {tool.name: tool for tool in toolset}
    try:
        assert await tools["grep"].call({"pattern": "e 7$"}) == f"{workspace}/f7:1:line 7\n"
        *found, last = (await tools["glob"].call({"pattern": "f*"})).splitlines()
        with pytest.raises(ToolError, match="not run"):
            await tools["write"].call({"file_path": "f0", "content": ""})
    finally:
        await tools["bash"].aclose()
    assert found == [f"{workspace}/f{number}" for number in range(204, 4, -1)]
    assert last == "[only the 200 newest matches are shown]"


def test_the_log_has_the_id_of_the_calls_event(workspace):
    with worker_on(workspace) as service:
        session = service.new_session()
        session.result(event := session.start("grep", pattern="x"))
    assert audit_records("call")[0]["call_id"] == event


def test_grep(session, project):
    assert session.call("grep", pattern=r"\d\d$", path="a.py") == (f"{project}/a.py:3:last 42\n", False)
    assert session.call("grep", pattern="it's") == (f"{project}/{FILES[4]}:2:in {FILES[4]}\n", False)


@pytest.mark.parametrize("name", ["glob", "grep"])
def test_a_pattern_is_never_a_command(session, project, name):
    assert session.call(name, pattern="-x'; touch ran; echo `touch ran`") == ("no matches", False)
    assert session.call("bash", command="ls /tmp/ran")[1]


@pytest.mark.parametrize(
    ("name", "input", "said"),
    [
        ("bash", {}, "has no command"),
        ("bash", {"command": "true", "timeout_ms": "soon"}, "timeout_ms must be a number"),
        ("bash", {"command": "git push"}, "needs approval"),
        ("read", {"path": "a.py"}, "file_path must be a string"),
        ("edit", {"file_path": "a.py", "old_string": "first"}, "new_string must be a string"),
        ("grep", {"pattern": "("}, "parenthesis"),
        ("grep", {"pattern": "x", "path": "absent"}, "No such file"),
        ("glob", {"pattern": "*", "path": "absent"}, "No such file"),
        ("glob", {"pattern": "[z-a]"}, "regular expression"),
        ("glob", {"pattern": "../*"}, "must be relative"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(session, name, input, said):
    text, is_error = session.call(name, **input)
    assert is_error
    assert said in text


@pytest.mark.anyio
async def test_memory_folders_are_shown_as_the_worker_allows(workspace, tmp_path):
    notes, facts, inner = tmp_path / "notes", tmp_path / "facts", workspace / "memory"
    for folder in notes, facts, inner:
        folder.mkdir()
        (folder / "m").write_text("known\n")
    context = AgentToolContext(
        workdir=workspace, allowed_roots=[notes, facts], read_only_roots=[facts, inner]
    )
    tools = {
        tool.name: tool
        for tool in sandboxed_toolset(context, approver=lambda request: "cp " in request.command)
    }
    try:
        await tools["write"].call({"file_path": f"{notes}/new", "content": "learnt"})
        assert await tools["bash"].call({"command": f"cat {facts}/m {notes}/new"}) == "known\nlearnt"
        for folder in facts, inner:
            with pytest.raises(ToolError, match="Read-only file system"):
                await tools["bash"].call({"command": f"cp {notes}/new {folder}/m"})
    finally:
        await tools["bash"].aclose()


def test_misuse_is_named_at_once(workspace):
    with pytest.raises(BashwardError, match="AgentToolContext"):
        sandboxed_toolset(workspace)
    with pytest.raises(BashwardError, match="config's env"):
        sandboxed_toolset(AgentToolContext(workdir=workspace, env={"A": "1"}))


def test_read_gives_an_image(workspace):
    (workspace / "a.png").write_bytes(png())
    with worker_on(workspace) as service:
        session = service.new_session()
        assert "3 x 2 pixels" in session.call("read", file_path="a.png")[0]
        assert any(image_block(png()) in event.get("content", ()) for event in session.events)
