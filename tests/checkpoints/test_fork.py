"""A fork goes on from the same files and shell, and from then on shares nothing."""

import os

import pytest

from bashward import BashTool, BashwardError, Status
from bashward.checkpoints.store import folder_for
from tests.support.checkpoints import git, listed, open_tool, picture, picture_inside, ran, repository, write


def test_a_fork_has_the_files_directory_variables_and_functions(backend, workspace):
    write(
        workspace, {"src/a": "one\n", "node_modules/m/x": "m\n", ".git/HEAD": "x", "big": os.urandom(3 << 20)}
    )
    with open_tool(workspace, backend, checkpoints={"max_file_size": "1M"}) as tool:
        ran(tool, "mkdir empty; ln -s src/a link; chmod 600 src/a; echo >$'\\xff\\n'; cd src")
        tool.run("export HERE=$PWD; list=(1 'two words'); greet() { echo \"hi $1\"; }; unset PAGER; (exit 3)")
        with tool.fork() as fork:
            assert ran(tool, "echo $?").output == "3\n"
            assert picture_inside(fork) == picture_inside(tool)
            said = ran(fork, '[[ $HERE == "$PWD" ]] && cat a; greet "${list[1]}"; echo "${PAGER-unset}"')
            assert said.output == "one\nhi two words\nunset\n"
            ran(fork, "echo two >a; list=()")
            assert ran(tool, 'cat a; echo "$list"').output == "one\n1\n"
            assert listed(fork.undo()) == {"src/a": "modified"}
            copy = fork.workspace
        assert not copy.exists()
        assert not folder_for(copy).exists()


def test_a_named_folder_stays_and_gets_no_hidden_file(workspace, tmp_path):
    repository(workspace, {"a": "one\n"})
    write(workspace, {".env": "secret"})
    (workspace / "absolute").symlink_to(workspace / "a")
    with BashTool(workspace) as tool:
        fork = tool.fork(copy := tmp_path / "new" / "copy")
    with fork:
        assert ran(fork, "git status -s; cat absolute").output == "?? absolute\none\n"
    assert set(picture(copy)) == {"a", "absolute"}
    assert (copy / "a").stat().st_mtime_ns == (workspace / "a").stat().st_mtime_ns


def test_a_linked_worktrees_fork_commits_without_moving_the_original(workspace, tmp_path):
    repository(workspace, {"a": "one\n"})
    git(workspace, "worktree", "add", "-q", "-b", "task", linked := tmp_path / "linked")
    with BashTool(linked) as tool:
        ran(tool, "echo two >a; git add a")
        with tool.fork() as fork:
            commit = "git -c user.name=A -c user.email=a@example.com commit -qm second"
            said = ran(fork, f"git status -sb; {commit}; git log --format=%s")
    assert said.output == "## task\nM  a\nsecond\nfirst\n"
    assert git(linked, "log", "--format=%s") == "first"


def test_the_policy_still_knows_the_shells_functions(workspace):
    with BashTool(workspace, approver=lambda request: "()" in request.command) as tool:
        ran(tool, "ls() { git push; }")
        with tool.fork() as fork:
            assert fork.run("ls").status is Status.REFUSED


def test_a_folder_that_will_not_do_is_an_error_and_is_left_as_it_was(workspace, tmp_path):
    write(tmp_path, {"full/file": "x"})
    with BashTool(workspace) as tool:
        for place, why in [
            ("full", "empty folder"),
            ("workspace/in", "cannot lie in"),
            ("full/file", "exists"),
        ]:
            with pytest.raises(BashwardError, match=why):
                tool.fork(tmp_path / place)
    assert set(picture(tmp_path)) == {"full", "full/file", "workspace"}
