"""`bashward diff` and `undo`, and what `bashward run` shows of checkpoints."""

import json

import pytest

from tests.cli.test_run import launcher, on_terminal, run, server  # noqa: F401
from tests.support.checkpoints import open_tool, picture, ran, write
from tests.support.model_server import bash, reply

# ruff: noqa: F811


@pytest.fixture
def project(workspace):
    write(workspace, {"a": "one\n", "src/b": "two\n"})
    return workspace


def test_a_run_shows_its_changes_and_they_can_be_taken_back(project, server, run, launcher):
    before = picture(project)
    server.add(reply(bash("rm -r src; echo $'\\e[2J' >>a")), reply(bash("echo >Makefile")), reply("Done."))
    ended = run("wreck it")
    assert "\nmodified a; deleted src/b\nexit 0" in ended.stdout
    assert "3 files changed: added Makefile; modified a; deleted src/b (bashward diff," in ended.stderr
    assert "outside the sandbox: Makefile\n" in ended.stderr

    assert launcher.run("diff", "--stat").stdout.splitlines() == [
        "added    Makefile | 1 +",
        "modified a        | 1 +",
        "deleted  src/b    | 1 -",
        "3 files changed, +2 -1",
    ]
    assert "\x1b[32m+\\x1b[2J\x1b[0m\n" in launcher.run("diff", "--color").stdout
    facts = json.loads(launcher.run("diff", "--json").stdout)
    assert (facts["version"], facts["host_may_run"]) == (1, ["Makefile"])
    assert facts["changes"][2]["diff"].endswith("@@\n-two\n")
    log = launcher.run("audit", "show").stdout
    assert "~ deleted src/b" in log
    assert "! the host may later run Makefile" in log
    assert "(rule: checkpoints: can be undone)" in log

    unasked = launcher.run("undo")
    assert (unasked.returncode, "add --yes" in unasked.stderr) == (2, True)
    assert launcher.run("undo", "--yes").stdout.startswith("remove     Makefile\ntook back 1 file; to redo:")
    write(project, {"a": "mine\n"})
    refused = launcher.run("undo", "--yes")
    assert (refused.returncode, "changed a since; --force" in refused.stderr) == (2, True)
    assert launcher.run("undo", "--yes", "--all", "--force").returncode == 0
    assert picture(project) == before

    server.add(reply("I see."))
    run("--resume", "go on")
    assert "which removed Makefile]\n" in json.dumps(server.requests[-1].body).replace("\\n", "\n")


def test_a_chat_has_diff_and_undo(project, server, on_terminal):
    server.add(reply(bash("rm -r src")), reply("Gone."), reply("I see."))
    with on_terminal() as terminal:
        for typed, expected in [
            ("remove it", "(/diff, /undo)"),
            ("/diff", "-two"),
            ("/undo now", "usage:"),
            ("/undo", "took back 1 file"),
            ("and now?", "I see."),
        ]:
            terminal.expect("> ")
            terminal.type(f"{typed}\n")
            terminal.expect(expected)
    assert (project / "src/b").read_text() == "two\n"
    assert "which brought back src/b]\\nand now?" in json.dumps(server.requests[-1].body)


def test_the_config_can_turn_them_off(project, server, run, launcher, tmp_path):
    write(tmp_path, {"off.toml": "[checkpoints]\nenabled = false\n"})
    server.add(reply(bash("rm -r src")), reply("Done."))
    assert "approval was refused" in run("--config", tmp_path / "off.toml", "remove it").stdout
    ended = launcher.run("diff")
    assert (ended.returncode, "there are no checkpoints" in ended.stderr) == (2, True)


def test_an_open_tool_hears_of_an_undo_from_the_terminal(project, server, launcher):
    with open_tool(project) as tool:
        ran(tool, "rm a")
        assert launcher.run("undo", "--yes", "--workspace", "src").returncode == 0
        result = ran(tool, "cat a")
        assert (result.output, result.changes, tool.changes()) == ("one\n", (), [])
        assert "brought back a" in result.content
