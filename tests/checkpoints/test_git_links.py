"""Bringing back a worktree or a submodule harms no other checkout, and writes nowhere else."""

import subprocess

import pytest

from bashward import BashwardError
from bashward.checkpoints import git_undo
from bashward.host.git import GitError
from tests.support.checkpoints import git, git_state, open_tool, ran, repository, undo_from_outside, write

pytestmark = pytest.mark.filterwarnings("ignore:undo")
LOCAL = "-c", "protocol.file.allow=always"


@pytest.fixture
def project(workspace):
    repository(workspace, {"a": "one\n"})
    return workspace


def submodule(top, tmp_path, path):
    repository(origin := tmp_path / "origins" / path, {"f": path})
    git(top, *LOCAL, "submodule", "add", "-q", origin, path)
    git(top, "commit", "-qm", path)
    return top / path


@pytest.mark.parametrize(
    "command", ["git worktree remove inner", "git submodule -q deinit -f inner", "git mv inner moved"]
)
def test_what_the_user_has_done_there_since_stays(project, tmp_path, command):
    adding = ("worktree", "add", "-q", "inner") if "worktree" in command else ()
    git(project, *adding) if adding else submodule(project, tmp_path, "inner")
    with open_tool(project) as tool:
        ran(tool, command)
    git(project, *adding or (*LOCAL, "submodule", "update", "--init"))
    git(used := project / command.split()[-1], "commit", "-q", "--allow-empty", "-m", "mine")
    write(used, {"new": "staged"})
    git(used, "add", "new")
    before = git_state(used), git(used, "rev-parse", "--show-toplevel")
    assert "someone else has used git since" in undo_from_outside(project).notes[-1]
    assert (git_state(used), git(used, "rev-parse", "--show-toplevel")) == before


def test_a_worktree_whose_name_was_taken_gets_another(project, tmp_path):
    git(project, "worktree", "add", "-q", "inner")
    before = git_state(project / "inner")
    with open_tool(project) as tool:
        ran(tool, "git worktree remove inner")
    git(project, "worktree", "add", "-q", "--detach", tmp_path / "inner")
    others = git_state(tmp_path / "inner")
    assert undo_from_outside(project).notes == ()
    assert (git_state(project / "inner"), git_state(tmp_path / "inner")) == (before, others)


def test_an_undo_that_a_full_disk_stops_in_git_can_be_repeated(project, monkeypatch):
    def fail(*arguments):
        raise GitError("git update-index: No space left on device")

    git(project, "worktree", "add", "-q", "inner")
    write(inner := project / "inner", {"new": "staged"})
    git(inner, "add", "new")
    before = git_state(inner)
    with open_tool(project) as tool:
        ran(tool, "git worktree remove --force inner")
    with monkeypatch.context() as patch:
        patch.setattr(git_undo, "restore", fail)
        with pytest.raises(BashwardError, match="undo again"):
            undo_from_outside(project)
    assert (undo_from_outside(project).notes, git_state(inner)) == ((), before)


def test_each_submodule_gets_its_own_folder_and_none_that_a_command_planted(project, tmp_path):
    modules = [submodule(project, tmp_path, f"{top}/lib") for top in "xy"]
    before = [*map(git_state, modules)]
    with open_tool(project) as tool:
        start = tool.checkpoint("start")
        for top in "xy":
            ran(tool, f"git submodule -q deinit -f {top}/lib; git rm -qf {top}/lib; rm -r .git/modules/{top}")
        write(project, {"HEAD": "", "bashward/removed-lib-2000-01-01-000000/hooks/pre-commit": "planted"})
        assert tool.undo(start).notes == ()
    assert [*map(git_state, modules)] == before
    assert not [*project.glob(".git/**/pre-commit")]


def test_a_link_in_a_worktrees_record_leads_no_write_outside(project, tmp_path):
    (other := tmp_path / "other").write_text("mine")
    with open_tool(project) as tool:
        ran(tool, "git clone -q --no-local . copy; git -C copy worktree add -q ../tree")
        ran(tool, f"ln -sf {other} copy/.git/worktrees/tree/gitdir")
        ran(tool, "rm tree/.git")
        assert "holds a link" in tool.undo().notes[0]
    assert other.read_text() == "mine"


def test_a_link_in_a_git_folder_that_is_not_kept_leads_to_no_other_repository(workspace, tmp_path):
    repository(other := tmp_path / "other", {"a": "one\n"})
    git(other, "tag", "mine")
    before = git_state(other)
    with open_tool(workspace) as tool:
        ran(tool, "mkdir node_modules; git init -q --separate-git-dir node_modules/git tree")
        ran(tool, f"(cd node_modules/git; rm -r refs objects; ln -s {other}/.git/{{refs,objects}} .); >new")
        tool.undo()
    assert git_state(other) == before


@pytest.mark.root
def test_what_root_brings_back_belongs_to_the_owner(project, tmp_path):
    submodule(project, tmp_path, "module")
    git(project, "worktree", "add", "-q", "-b", "topic/one", "tree")
    subprocess.run(["chown", "-R", "54321:54321", project], check=True)  # no account has this id
    with open_tool(project) as tool:
        ran(tool, "git worktree remove tree; git branch -D topic/one; git rm -qf module; rm -r .git/modules")
    assert undo_from_outside(project).notes == ()
    assert {path.lstat().st_uid for path in project.rglob("*")} == {54321}
